"""`teamgraph serve`."""


def serve() -> None:
    raise NotImplementedError
