"""`teamgraph trace`."""


def trace() -> None:
    raise NotImplementedError
