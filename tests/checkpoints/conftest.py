import pytest

from teamgraph.checkpoints import SQLCheckpointer


@pytest.fixture
def saver(db_url):
    with SQLCheckpointer(db_url) as saver:
        yield saver


@pytest.fixture
def fresh(db_url):
    """A second saver on the same database. It shares no cache with `saver`, like another process."""
    with SQLCheckpointer(db_url) as saver:
        yield saver
