"""A value comes back exactly, or its write raises and names the field."""

import dataclasses
import enum
import ipaddress
import re
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PureWindowsPath
from typing import Generic, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, AIMessageChunk, ChatMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.types import Command, Interrupt, Overwrite, Send, interrupt
from pydantic import BaseModel, ConfigDict, HttpUrl, PrivateAttr, RootModel, SecretStr

from support.plain_graphs import Box, on, one_node, put, stored_bytes, values_of
from teamgraph.state.errors import InvalidInput, UnstorableValue

T = TypeVar("T")
ODD_TEXT = "nul \0, lone \ud800, halves \ud83d\ude00, whole \U0001f600"


class Colour(enum.StrEnum):
    RED = "red"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Code(enum.IntEnum):
    OK = 0

    @classmethod
    def _missing_(cls, value):
        made_up = int.__new__(cls, value)
        made_up._name_, made_up._value_ = "OTHER", value
        return made_up


class Point(NamedTuple):
    x: int
    y: tuple


@dataclasses.dataclass(frozen=True, slots=True)
class Price:
    amount: Decimal


@dataclasses.dataclass
class Problem(Exception):
    code: int


class Order(BaseModel, Generic[T]):
    model_config = ConfigDict(extra="allow")
    item: T
    note: str = ""
    _seen: int = PrivateAttr(0)


class Tags(RootModel[list[str]]):
    pass


def nested(wrap, depth):
    value = 1
    for _ in range(depth):
        value = wrap([value])
    return value


def holding_itself():
    value = []
    value.append(value)
    return value


EXACT = [
    *(ODD_TEXT, "", b"\0\xff", None, True, float("nan"), float("-inf"), -0.0, 1e20, 2**70, -(2**70), 2**63),
    *((), (1, (2, [3])), {1, 2}, frozenset({(1,)}), {1: "a", (2, 3): None, None: b""}, {"b": 1, "a": 2}, [], {}),
    *(Decimal("1.10"), Decimal("NaN"), Fraction(1, 3), 1 - 2j, UUID(int=7), range(1, 9, 2), re.compile("a", re.I)),
    *(date(2027, 1, 2), time(1, 2, 3, 4), timedelta(-1, 2, 3), datetime(2027, 1, 2, tzinfo=UTC)),
    datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    datetime(2027, 1, 2, tzinfo=timezone(timedelta(hours=-3))),
    *(deque([1], 3), OrderedDict(b=1, a=2), Counter("aab"), defaultdict(list, a=[1])),
    *(Path("a/b"), PureWindowsPath("c:/d"), ipaddress.ip_network("10.0.0.0/8"), HttpUrl("https://example.com/a")),
    *(Colour.RED, Access.READ | Access.WRITE, Point(1, (2,)), Price(Decimal("9.90")), Tags(["a"])),
    *(Order[Price](item=Price(Decimal(1)), gift=True), Order(item=(1, 2))),
    *(numpy.arange(4, dtype="float32").reshape(2, 2), numpy.float64(0.5), nested(tuple, 40), nested(list, 200)),
    HumanMessage([{"type": "text", "text": ODD_TEXT}], id="1", an_extra=(1,)),
    AIMessage(ODD_TEXT, tool_calls=[{"name": "f", "args": {"n": 2**70}, "id": "c"}]),
    ToolMessage("done", tool_call_id="c", artifact=Price(Decimal(2)), status="error"),
    *(AIMessageChunk("a"), ChatMessage("a", role="critic"), RemoveMessage("1"), Document("text", metadata={"a": (1,)})),
    *(Send("node", (1,)), Send("node", 1, timeout=2.0), Command(goto="a"), Overwrite([1]), Interrupt((1,), "id")),
]


def round_trips(saver, fresh, value):
    """The value as read back from a channel, a list's item, the metadata and a task's write."""
    config = put(saver, "t", {"label": value}, whole=value, among=[value, "." * 100])
    saver.put_writes(config, [("whole", value)], "task")
    found = fresh.get_tuple(config)
    values = found.checkpoint["channel_values"]
    return [values["whole"], values["among"][0], found.metadata["label"], found.pending_writes[0][2]]


def test_values_come_back_with_their_types(saver, fresh):
    for value in EXACT:
        for back in round_trips(saver, fresh, value):
            assert (type(back), repr(back)) == (type(value), repr(value))
            assert getattr(back, "__dict__", None) == getattr(value, "__dict__", None)


def exactly(value):
    if isinstance(value, set | frozenset):
        return type(value), sorted(map(repr, value))
    if isinstance(value, dict):
        return dict, [exactly(pair) for pair in value.items()]
    return (type(value), list(map(exactly, value))) if isinstance(value, list | tuple) else repr(value)


def test_random_values_come_back(saver, fresh):
    keys = st.none() | st.integers() | st.text(st.characters(exclude_categories=())) | st.binary() | st.uuids()
    moments = st.datetimes(timezones=st.none() | st.sampled_from([UTC, ZoneInfo("America/St_Johns")]))
    leaves = keys | moments | st.floats() | st.decimals() | st.timedeltas() | st.sets(keys) | st.complex_numbers()
    values = st.recursive(
        leaves, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(keys, inner), max_leaves=12
    )

    @seed(5)
    @settings(max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(values)
    def check(value):
        assert list(map(exactly, round_trips(saver, fresh, value))) == [exactly(value)] * 4

    check()


def test_a_model_keeps_its_private_and_unset_fields(saver, fresh):
    order = Order(item=1)
    order._seen = 3
    put(saver, "t", order=order)

    back = values_of(fresh, "t")["order"]

    assert (back._seen, back.model_dump(exclude_unset=True)) == (3, {"item": 1})


def test_what_could_not_come_back_is_refused_by_name(saver, db_url):
    refused = [
        *(object(), len, Order, SecretStr("hunter2"), ValueError("no"), Problem(1), Code(7), defaultdict(lambda: 1)),
        *(type("Text", (str,), {})("a"), numpy.array([object()]), holding_itself()),
        *(nested(tuple, 250), nested(list, 2000)),
    ]
    config = put(saver, "t", value="kept")

    for value in refused:
        with pytest.raises(UnstorableValue, match="'basket'"):
            put(saver, "t", basket={"a": [value]})
        with pytest.raises(UnstorableValue, match="'basket'"):
            saver.put_writes(config, [("fine", 1), ("basket", value)], "task")

    assert [(step.config, step.pending_writes) for step in saver.list(on("t"))] == [(config, [])]
    assert b"hunter2" not in stored_bytes(db_url)


@pytest.mark.parametrize("db_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize(("wrap", "limit"), [(tuple, 50), (list, 512), (list, 1024)])
def test_at_the_limit_of_depth_whatever_is_written_can_be_read(saver, fresh, wrap, limit):
    for depth in range(limit - 6, limit + 4):
        try:
            found = round_trips(saver, fresh, nested(wrap, depth))
        except UnstorableValue:
            assert depth > 45
        else:
            assert {type(value) for value in found} == {wrap}


def test_odd_text_passes_through_a_run_a_pause_and_a_filter(saver, fresh):
    def node(state):
        return {"value": [state["value"], interrupt(ODD_TEXT)]}

    config = on("t") | {"metadata": {"run_id": ODD_TEXT, "note": ODD_TEXT}}
    one_node(saver, Box, node).invoke({"value": ODD_TEXT}, config)
    graph = one_node(fresh, Box, node)

    assert graph.get_state(on("t")).interrupts[0].value == ODD_TEXT
    assert graph.invoke(Command(resume=ODD_TEXT), on("t")) == {"value": [ODD_TEXT] * 2}
    assert len(list(fresh.list(None, filter=config["metadata"]))) == 2
    fresh.delete_for_runs([ODD_TEXT])
    assert len(list(fresh.list(None))) == 1


def test_changing_an_object_changes_nothing_stored(saver):
    message = AIMessage("." * 200, additional_kwargs={"seen": []})
    put(saver, "t", log=[message])

    message.additional_kwargs["seen"].append("by the writer")
    values_of(saver, "t")["log"][0].additional_kwargs["seen"].append("by a reader")

    assert values_of(saver, "t")["log"][0].additional_kwargs == {"seen": []}


@pytest.mark.parametrize("db_url", ["sqlite"], indirect=True)
def test_langchains_classes_load_in_a_process_that_never_named_them(saver, db_url):
    put(saver, "t", value=[Document("a"), ChatMessage("a", role="critic"), RemoveMessage("1")])
    program = (
        "import sys; from teamgraph.checkpoints import SQLCheckpointer\n"
        "found = SQLCheckpointer(sys.argv[1]).get({'configurable': {'thread_id': 't'}})\n"
        "print(*[type(item).__name__ for item in found['channel_values']['value']])"
    )

    printed = subprocess.check_output([sys.executable, "-c", program, db_url], text=True)

    assert printed == "Document ChatMessage RemoveMessage\n"


def test_thread_ids_are_kept_apart_or_refused(saver):
    names = ["a", "A", "a ", "a%", "it's", "é", "e\u0301", "\U0001f600" * 400, 7, UUID(int=1)]
    for name in names:
        put(saver, name, value=name)

    assert [values_of(saver, name)["value"] for name in names] == names
    for name in "", "a\0", "\ud800", "a" * 401:
        with pytest.raises(InvalidInput, match="thread id"):
            put(saver, name, value=1)
