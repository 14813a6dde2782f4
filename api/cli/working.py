"""`teamgraph worker`."""


def worker() -> None:
    raise NotImplementedError
