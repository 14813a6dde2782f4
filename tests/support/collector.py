import gc


def spare_imports():
    """The imports leave many objects that never die. Collecting garbage among them took an eighth of the time."""
    gc.freeze()
    gc.set_threshold(20_000)
