"""SQLStore as a LangGraph store."""

from dataclasses import dataclass
from decimal import Decimal
from random import Random
from typing import TypedDict

import pytest
from langgraph.graph import START, StateGraph
from langgraph.store.base import GetOp, InvalidNamespaceError, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore
from sqlalchemy import create_engine

from teamgraph import InvalidInput, SetupError, StorageError
from teamgraph.checkpoints import SQLCheckpointer, SQLStore

LABELS = ["a", "ab", "A", "a%", "a_", "é", "*"]
SCALARS = [0, 1, 2.5, "1", "x", None, True]


@pytest.fixture
def store(db_url):
    with SQLStore(db_url) as store:
        yield store


def random_op(random):
    def labels(least, most):
        return tuple(random.choices(LABELS, [6, 3, 1, 1, 1, 1, 1], k=random.randint(least, most)))

    def fields():
        scalar = random.choice(SCALARS)
        return {"s": scalar, "d": {"in": random.choice([1, 2])}, "l": [scalar, {"k": random.choice([1, 2])}]}

    kind, key = random.random(), random.choice(["k", "K", "k.1", ""])
    if kind < 0.35:
        return PutOp(labels(1, 3), key, fields() | {"n": random.choice([0, 1, 2.5, "3"])})
    if kind < 0.45:
        return PutOp(labels(1, 3), key, None)
    if kind < 0.6:
        return GetOp(labels(1, 3), key)
    if kind < 0.85:
        order = {name: random.choice([0, 1, "2.5"]) for name in random.sample(["$gt", "$gte", "$lt", "$lte"], 2)}
        tests = [*fields().items(), ("n", order), ("none", None), ("d", {}), ("d", {"in": {"$gt": 1}})]
        tests += [("s", {name: random.choice(SCALARS)}) for name in ("$eq", "$ne")]
        return SearchOp(labels(0, 2), dict(random.sample(tests, random.randint(0, 2))), limit=1_000)
    conditions = tuple(MatchCondition(end, labels(1, 2)) for end in ("prefix", "suffix") if random.random() < 0.5)
    return ListNamespacesOp(conditions, random.choice([None, 1, 2]), random.randint(0, 30), random.randint(0, 2))


def comparable(op, result):
    if isinstance(op, SearchOp):  # LangGraph gives namespaces no order, but keeps one within each
        return sorted(((item.namespace, item.key, item.value, item.score) for item in result), key=lambda i: i[0])
    return (result.namespace, result.key, result.value) if isinstance(op, GetOp) and result else result


@pytest.mark.parametrize("seed", range(3))
async def test_it_behaves_as_langgraphs_store_in_memory(store, seed):
    random, held, answers = Random(seed), {}, 0
    for number in range(120):
        ops = [random_op(random) for _ in range(random.randint(1, 4))]
        # Built anew, since it goes on listing a namespace that was emptied, or only looked at.
        expected = [(other := InMemoryStore(), other.batch(held.values()), other.batch([op]))[2][0] for op in ops]
        found = await store.abatch(ops) if number % 2 else store.batch(ops)
        assert list(map(comparable, ops, found)) == list(map(comparable, ops, expected)), ops
        held |= {op[:2]: op for op in ops if isinstance(op, PutOp)}
        held = {at: op for at, op in held.items() if op.value is not None}
        answers += sum(map(bool, found))
    assert answers > 40


@pytest.mark.parametrize("options", [{}, {"filter": {"odd": 1}}, {"query": "tea"}])
def test_pages_join_up(store, options):
    store.batch([PutOp(("a", str(n % 3)), str(n), {"odd": n % 2, "text": "tea"}) for n in range(450)])
    whole = [item.key for item in store.search(("a",), limit=1_000, **options)]
    pages = [store.search(("a",), limit=70, offset=start, **options) for start in range(0, 490, 70)]
    assert [item.key for page in pages for item in page] == whole
    assert len(set(whole)) == (225 if "filter" in options else 450)


@dataclass
class Address:
    city: str


def test_values_and_keys_come_back_exactly(store, db_url):
    value = {
        "odd": "a\0b\ud800",
        "big": 2**70,
        "pair": (1, 2.0),
        "due": Decimal("1.10"),
        7: b"\xff",
        "at": Address("Oslo"),
    }
    store.put(("a", "\ud800" * 3_000), "k\0" * 3_000, value)
    with SQLStore(db_url) as other:
        [item] = other.search(("a",), query="oslo")
    assert repr((item.namespace, item.key, item.value)) == repr((("a", "\ud800" * 3_000), "k\0" * 3_000, value))


def test_an_update_keeps_the_time_of_creation(store):
    store.put(("a",), "k", {"n": 1})
    first = store.get(("a",), "k")
    store.put(("a",), "k", {"n": 2})
    assert first.created_at == store.get(("a",), "k").created_at < store.get(("a",), "k").updated_at


def test_a_comparison_passes_over_items_that_have_no_such_number(store):
    store.batch([PutOp(("a",), key, value) for key, value in {"1": {"n": 5}, "2": {}, "3": {"n": "many"}}.items()])
    assert [item.key for item in store.search(("a",), filter={"n": {"$gt": 1}})] == ["1"]


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (PutOp(("a",), "big", {"text": "x" * 2**20}), StorageError, "'big'.* limit is 1,048,576"),
        (PutOp(("a",), "lock", {"it": object()}), StorageError, "Cannot store 'lock'"),
        (PutOp(("a",) * 33, "k", {}), InvalidInput, "32 labels"),
        (PutOp(("a.b",), "k", {}), InvalidNamespaceError, "periods"),
        (PutOp("users", "k", {}), InvalidInput, "tuple of labels"),
        (PutOp(("a",), "k", "text"), InvalidInput, "is a dict"),
        (PutOp(("a",), "k", {}, index="text"), InvalidInput, "list of fields"),
        (PutOp(("a",), "k", {}, ttl=5), InvalidInput, "no TTL"),
        (SearchOp(("a",), {"n": {"$in": [1]}}), InvalidInput, r"'\$in' is not a filter operator"),
        (SearchOp(("a",), limit=-1), InvalidInput, "must be counts"),
    ],
)
def test_a_bad_operation_is_refused_with_its_whole_batch(sqlite_url, bad, error, message):
    with SQLStore(sqlite_url) as store:
        store.put(("a",), "old", {})
        with pytest.raises(error, match=message):
            store.batch([PutOp(("a",), "new", {}), bad])
        assert [item.key for item in store.search(())] == ["old"]


def test_clear_takes_one_namespace_and_those_below_it(store):
    store.batch([PutOp(labels, "k", {}) for labels in [("a",), ("a", "b"), ("ab",), ("b", "a")]])
    assert store.clear(("a",)) == 2
    assert store.list_namespaces() == [("ab",), ("b", "a")]
    with pytest.raises(InvalidInput, match="whole store"):
        store.clear(())


async def test_it_serves_a_plain_graph_beside_the_saver(saver):
    class State(TypedDict):
        visits: int

    def visit(state, runtime):
        runtime.store.put(("visits",), str(visits := len(runtime.store.search(("visits",))) + 1), {})
        return {"visits": visits}

    graph = StateGraph(State).add_node(visit).add_edge(START, "visit").compile(saver, store=SQLStore(saver))
    assert graph.invoke({"visits": 0}, {"configurable": {"thread_id": "1"}}) == {"visits": 1}
    assert await graph.ainvoke({"visits": 0}, {"configurable": {"thread_id": "2"}}) == {"visits": 2}
    assert sorted(info.thread for info in saver.threads()) == ["1", "2"]


@pytest.mark.parametrize("where", ["engine", "in memory", "pooler"])
def test_it_opens_whatever_the_saver_opens(where, request):
    db = request.getfixturevalue("pooled_url") if where == "pooler" else "sqlite://"
    db = create_engine(request.getfixturevalue("sqlite_url")) if where == "engine" else db
    with SQLStore(db, prefix="mine_", schema="Odd one" if where == "pooler" else None) as store:
        store.put(("a",), "k", {"text": "tea"})
        assert [[item.key for item in store.search(("a",), query="tea")] for _ in range(3)] == [["k"]] * 3
    with pytest.raises(SetupError, match="shares the checkpointer's settings"):
        SQLStore(SQLCheckpointer(db), prefix="mine_")
    if where == "engine":
        db.dispose()
