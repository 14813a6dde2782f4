"""What a stored row may name, and what never reaches a row."""

import dataclasses
import enum
import sys
import types
import zlib
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langgraph.types import Command, interrupt
from pydantic import BaseModel, model_validator
from sqlalchemy import text

from support.plain_graphs import Log, all_rows, echo, on, one_node, put, raw, stored_bytes, talk, values_of
from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.state.errors import SetupError, StorageError, UnknownClass, UnstorableValue

KEY = "a key of thirty-two characters or more"


class Item(BaseModel):
    name: str


class Basket(BaseModel):
    items: list[Item]


@dataclasses.dataclass
class Stranger:
    name: str


@pytest.fixture
def shop(monkeypatch):
    """A module whose classes a test can replace, as a new release of a program would."""
    module = types.ModuleType("shop")
    monkeypatch.setitem(sys.modules, "shop", module)
    return module


def define(module, name, *fields):
    cls = dataclasses.make_dataclass(name, fields)
    cls.__module__ = module.__name__
    setattr(module, name, cls)
    return cls


def test_types_allows_the_given_classes_and_those_they_mention(db_url, saver):
    strict = SQLCheckpointer(db_url, types=[Basket])
    value = [Basket(items=[Item(name="tea")]), AIMessage("hello")]
    put(strict, "allowed", value=value)
    put(saver, "other", value=Stranger("x"))

    assert values_of(strict, "allowed") == {"value": value}
    with pytest.raises(UnstorableValue, match=r"'value'.*Stranger is not among"):
        put(strict, "refused", value=Stranger("x"))
    with pytest.raises(UnknownClass, match="Stranger"):
        values_of(strict, "other")


def test_a_renamed_class_raises_until_the_old_name_is_kept(saver, fresh, shop):
    put(saver, "t", value=define(shop, "Order", "number")(1))
    del shop.Order
    renamed = define(shop, "Purchase", "number")

    with pytest.raises(UnknownClass, match="shop:Order"):
        values_of(fresh, "t")
    shop.Order = renamed
    assert values_of(fresh, "t") == {"value": renamed(1)}


def test_a_class_that_moved_is_found_among_the_types(saver, db_url, shop):
    put(saver, "t", value=define(shop, "Stranger", "name")("x"))
    del shop.Stranger

    assert values_of(SQLCheckpointer(db_url, types=[Stranger]), "t") == {"value": Stranger("x")}


def test_a_class_may_gain_a_field_with_a_default_and_change_in_no_other_way(saver, fresh, shop):
    put(saver, "t", value=define(shop, "Order", "number")(1))

    grown = define(shop, "Order", "number", ("paid", bool, False))
    assert values_of(fresh, "t") == {"value": grown(1, False)}
    define(shop, "Order", "number", "paid")
    with pytest.raises(UnknownClass, match="lacks the field 'paid'"):
        values_of(fresh, "t")
    define(shop, "Order")
    with pytest.raises(UnknownClass, match=r"has lost: \['number'\]"):
        values_of(fresh, "t")


def test_an_enum_member_that_is_gone_raises(saver, fresh, shop):
    shop.Size = enum.Enum("Size", {"S": "small", "L": "large"}, module="shop")
    put(saver, "t", value=shop.Size.L)
    shop.Size = enum.Enum("Size", {"S": "small"}, module="shop")

    with pytest.raises(UnknownClass, match="'large' is no longer a member"):
        values_of(fresh, "t")


def test_loading_imports_nothing(saver, fresh, shop, monkeypatch):
    put(saver, "t", value=define(shop, "Order", "number")(1))
    Path("shop.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "shop")

    with pytest.raises(UnknownClass, match="shop:Order"):
        values_of(fresh, "t")
    assert not Path("imported").exists()


def test_loading_calls_nothing_that_a_row_names(saver, fresh, shop):
    calls = []
    put(saver, "t", value=define(shop, "Order", "number")(1))

    class Plain:
        def __new__(cls, *_, **__):
            calls.append("constructor")

    for named in Plain, lambda *_, **__: calls.append("function"):
        shop.Order = named
        with pytest.raises(UnknownClass):
            values_of(fresh, "t")
    assert calls == []


def test_loading_runs_no_validator_and_no_constructor(saver, fresh):
    calls = []

    class Checked(BaseModel):
        @model_validator(mode="after")
        def note(self):
            calls.append("validator")
            return self

    @dataclasses.dataclass
    class Built:
        def __post_init__(self):
            calls.append("constructor")

    put(saver, "t", value=(value := [Checked(), Built()]))
    calls.clear()

    assert [type(item).__qualname__ for item in values_of(fresh, "t")["value"]] == [
        type(item).__qualname__ for item in value
    ]
    assert calls == []


def test_a_row_nested_too_deep_is_refused_and_does_not_crash_the_process(saver, fresh, db_url):
    saver.put_writes(put(saver, "t"), [("value", 1)], "task")
    data = b"\x01"
    for _ in range(400):
        inner = b"\x92\xa5tuple\x91" + data
        data = b"\xc9" + len(inner).to_bytes(4) + b"\x00" + inner
    with raw(db_url) as connection:
        sealed = zlib.crc32(data).to_bytes(4) + data
        connection.execute(text("UPDATE teamgraph_writes SET data = :data"), {"data": sealed})

    with pytest.raises(StorageError, match=r"corrupt.*nested"):
        fresh.get_tuple(on("t"))


def test_nothing_in_configurable_is_stored(saver, db_url):
    graph = one_node(saver, Log, echo(None))
    config = on("t", api_key="sk-first", openai="sk-second") | {"metadata": {"customer": "acme"}}

    graph.invoke({"log": ["hello"]}, config)
    RunnableLambda(graph.invoke).invoke({"log": ["again"]}, config)
    graph.update_state(config, {"log": ["edited"]})

    assert b"acme" in stored_bytes(db_url)
    assert b"sk-" not in stored_bytes(db_url)


def test_filters_match_keys_and_values_literally(saver):
    labels = ["it's", 'say "hi"', "a.b", "$[0]", "') OR 1=1 --", "%", "\\"]
    for number, label in enumerate(labels):
        talk(echo(saver), f"t{number}", [0], metadata={label: label, "run_id": label})

    for number, label in enumerate(labels):
        for wanted in {label: label}, {"run_id": label}:
            found = [step.config["configurable"]["thread_id"] for step in saver.list(None, filter=wanted)]
            assert found == [f"t{number}"] * 3
        assert list(saver.list(None, filter={label: "other"})) == []


def ask(state):
    if len(state["log"]) > 2:
        raise ValueError("PRIVATE error")
    return {"log": [interrupt("PRIVATE question")]}


@pytest.mark.parametrize("key", [KEY, None])
def test_a_key_hides_all_that_users_wrote(db_url, key, tmp_path):
    saver, thread = SQLCheckpointer(db_url, key=key), "PRIVATE thread"
    graph = one_node(saver, Log, ask)
    graph.invoke({"log": ["PRIVATE input" * 20]}, on(thread) | {"metadata": {"run_id": "PRIVATE", "PRIVATE": 1}})
    graph.invoke(Command(resume="PRIVATE answer"), on(thread))
    with pytest.raises(ValueError, match="PRIVATE"):
        graph.invoke({"log": ["more"]}, on(thread))
    saver.fork(thread, to="PRIVATE fork")
    saver.prune(["PRIVATE fork"])

    files = b"".join(file.read_bytes() for file in tmp_path.iterdir())  # SQLite's, with its write-ahead log
    assert (b"PRIVATE" in stored_bytes(db_url) + files) == (key is None)
    saver.close()

    fresh = SQLCheckpointer(db_url, key=key)
    assert {info.thread for info in fresh.threads()} == {thread, "PRIVATE fork"}
    assert values_of(fresh, "PRIVATE fork")["log"] == ["PRIVATE input" * 20, "PRIVATE answer", "more"]
    assert len(list(fresh.list(on(thread), filter={"run_id": "PRIVATE"}))) == 2


def test_a_wrong_or_missing_key_is_refused_and_changes_nothing(db_url, monkeypatch):
    put(SQLCheckpointer(db_url, key=KEY), "t", value=1)
    before = all_rows(db_url)

    for key, problem in (KEY + "!", "the key is wrong"), (None, "no key was given"):
        with pytest.raises(SetupError, match=problem):
            put(SQLCheckpointer(db_url, key=key), "t", value=2)

    assert all_rows(db_url) == before
    monkeypatch.setenv("TEAMGRAPH_KEY", KEY)
    assert values_of(SQLCheckpointer(db_url), "t") == {"value": 1}


def test_a_key_must_be_long_and_cannot_be_added_later(saver, db_url):
    put(saver, "t", value=1)

    for key, problem in ("", "32 or more"), ("short", "32 or more"), (KEY, "not encrypted"):
        with pytest.raises(SetupError, match=problem):
            SQLCheckpointer(db_url, key=key).threads()
