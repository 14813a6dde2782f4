"""The store and recall take any count, and refuse by name what they cannot take."""

import sys

import pytest
from langgraph.store.base import GetOp, PutOp, SearchOp

from teamgraph import Agent, InvalidInput, Memory, Team
from teamgraph.checkpoints import SQLStore
from teamgraph.testing import ScriptedModel


def aide(db, *replies):
    return Team(Agent("aide", memory=Memory()), model=ScriptedModel(*replies), db=db)


def test_a_huge_limit_is_no_limit(db_url):
    team = aide(db_url, "Hello.")
    with team.checkpointer as saver:
        team.run("Hi")
        team.store.put(("docs",), "one", {"text": "tea"})
        team.memory("ann").remember("Likes tea")
        for limit in 2**31, sys.maxsize, 10**30:
            for query in "", "tea":
                assert len(team.memory("ann").recall(query, limit=limit)) == 1
                assert len(team.store.search(("docs",), query=query, limit=limit)) == 1
                assert team.store.search(("docs",), query=query, limit=limit, offset=limit) == []
            assert team.store.list_namespaces(prefix=("docs",), limit=limit, max_depth=limit) == [("docs",)]
            assert list(saver.list(None, limit=limit)) == list(saver.list(None))


@pytest.mark.parametrize(
    ("use", "named"),
    [
        (lambda store: store.search(("a",), limit="5"), "limit and offset"),
        (lambda store: store.search(("a",), limit=None), "limit and offset"),
        (lambda store: store.search(("a",), offset=1.5), "limit and offset"),
        (lambda store: store.search(("a",), query=5), "query"),
        (lambda store: store.search(("a",), query=b"tea"), "query"),
        (lambda store: store.search(("a",), filter="year > 1"), "filter"),
        (lambda store: store.search({"a"}), "namespace"),
        (lambda store: store.batch([SearchOp(None)]), "namespace"),
        (lambda store: store.batch([GetOp(("a",), 5)]), "key"),
        (lambda store: store.list_namespaces(prefix="docs"), "namespace"),
        (lambda store: store.list_namespaces(max_depth="2"), "max_depth"),
        (lambda store: store.list_namespaces(max_depth=-1), "max_depth"),
        (lambda store: store.put(("a",), "k", {}, index=[5]), "index"),
        (lambda store: store.clear(None), "namespace"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(use, named):
    with SQLStore("sqlite://") as store, pytest.raises(InvalidInput, match=named):
        use(store)


def test_the_store_reads_memories_and_cannot_change_them(sqlite_url):
    team = aide(sqlite_url)
    with team.store as store:
        kept = team.memory("ann").remember("Likes tea")
        [item] = store.search(("teamgraph",))
        for change in (
            lambda: store.put(item.namespace, item.key, {"text": "Likes coffee"}),
            lambda: store.batch([PutOp(("mine",), "k", {}), PutOp(["teamgraph"], "k", {})]),
            lambda: store.delete(item.namespace, item.key),
            lambda: store.clear(("teamgraph",)),
        ):
            with pytest.raises(InvalidInput, match="reserved"):
                change()
        assert (team.memories("ann"), store.search(())) == ([kept], [item])
        store.put(("mine", "teamgraph"), "k", {})
