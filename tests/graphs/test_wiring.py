"""A programmer's mistake raises before any model call, and names the value and the choices."""

import socket

import pytest
from langchain_core.language_models import FakeListChatModel
from pydantic import RootModel

from support.talk import scripted
from teamgraph import Agent, Limits, SetupError, StorageError, Team, UnknownThread, tool
from teamgraph.testing import Endpoint, ScriptedModel


def team(*members, **options):
    return Team(*members, **{"model": ScriptedModel()} | options)


def fine(order: int) -> str: ...
def unannotated(order): ...
def starred(*orders: int): ...
def opaque(connection: socket.socket): ...
def transfer_to_b() -> str: ...


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Agent("order desk"), "'order desk' cannot name an agent. Use up to 52 letters"),
        (lambda: Agent("__end__"), "'__end__' cannot name an agent"),
        (lambda: Agent("a" * 53), "cannot name an agent"),
        (lambda: team(Agent("a", handoffs=[Agent("b")], workers=[Agent("b")])), "Two members are named 'b'.*'a', 'b'"),
        (
            lambda: team(Agent("a", handoffs=["billing"]), Agent("b")),
            "'a' hands off to 'billing'.*members are: 'a', 'b'",
        ),
        (lambda: team(Agent("a", workers=["w"])), "'a' delegates to 'w', which is not in the team"),
        (lambda: team(Agent("a", handoffs=["a"]), Agent("b")), "cannot hand off to 'a', only to another agent: 'b'"),
        (lambda: team(Agent("a", handoffs=["b", "b"]), Agent("b")), "hands off to 'b' twice"),
        (lambda: Agent("a", handoffs="triage"), r"must be a list, such as \['triage'\]"),
        (lambda: team("a"), "'a' cannot be a member"),
        (lambda: team(transfer_to_b), "'transfer_to_b' must take its input as one parameter"),
        (lambda: team(Agent("a", tools=[fine, fine])), "two tools named 'fine'"),
        (lambda: team(Agent("a", tools=[transfer_to_b], handoffs=[Agent("b")])), "two tools named 'transfer_to_b'"),
        (lambda: Agent("a", tools=[unannotated]), "'unannotated' has no usable schema: its parameter 'order' needs"),
        (lambda: Agent("a", tools=[starred]), "'starred' has no usable schema: its parameter 'orders'"),
        (lambda: Agent("a", tools=[opaque]), "'opaque' has no usable schema.*socket"),
        (lambda: Agent("a", tools=[lambda: 1]), "'<lambda>' cannot name a tool"),
        (lambda: Agent("a", tools=["fine"]), "'fine' is not a tool"),
        (
            lambda: tool(fine, approval=lambda order, amount: True),
            "asks for 'amount'. The tool's arguments are: 'order'",
        ),
        (lambda: tool(fine, timeout=0), "positive number of seconds"),
        (lambda: Agent("a", output=dict), "must be a pydantic model"),
        (lambda: team(Agent("a", output=RootModel[list[int]])), "must be a model with fields"),
        (lambda: Team(Agent("a")), "'a' has no model.*TEAMGRAPH_MODEL"),
        (lambda: Team(Agent("a"), model="gpt-5-mini"), "'gpt-5-mini' needs a key. Set OPENAI_API_KEY"),
        (lambda: Team(Agent("a"), model=5), "5 is not a model"),
        (lambda: Team(Agent("a", tools=[fine]), model=FakeListChatModel(responses=[""])), "has no bind_tools"),
        (lambda: team(Agent("a"), db="desk.db"), "'desk.db' is not a database URL.*sqlite:///"),
        (lambda: team(Agent("a"), db="mysql://u:secret@host/db"), r"mysql://u:\*\*\*@host/db.*SQLite or PostgreSQL"),
        (lambda: team(Agent("a"), db="sqlite:///no/such/folder/a.db"), "folder .* does not exist"),
        (lambda: team(Agent("a"), limits={"tokens": 5}), "must be a Limits"),
    ],
)
def test_bad_wiring_is_refused(build, message):
    with pytest.raises(SetupError, match=message):
        build()


@pytest.mark.parametrize("fields", [{"tokens": 0}, {"cost": -1}, {"seconds": float("inf")}, {"token": 5}])
def test_bad_limits_are_refused(fields):
    with pytest.raises(ValueError, match=next(iter(fields))):
        Limits(**fields)


def test_an_unreachable_database_fails_before_any_model_call(closed_port):
    unreachable, model = scripted(Agent("a"), db=f"postgresql://u:secret@127.0.0.1:{closed_port}/db")
    with pytest.raises(StorageError, match=rf"u:\*\*\*@127.0.0.1:{closed_port}"):
        unreachable.run("Go")
    assert model.requests == []


@pytest.mark.parametrize("method", ["get", "resume", "history", "fork", "cancel", "delete"])
def test_an_unknown_thread_is_named_with_the_known_ones(method):
    known, _ = scripted(Agent("a"), "Hi.")
    known.run("Go", thread="customer-42")
    with pytest.raises(UnknownThread, match=r"no thread 'customer-43'.*'customer-42'"):
        getattr(known, method)("customer-43")
    assert [info.thread for info in known.threads()] == ["customer-42"]


def test_the_environment_names_the_defaults(monkeypatch, tmp_path):
    with Endpoint("Hi.", "Hi.") as endpoint:
        for name, value in endpoint.env.items():
            monkeypatch.setenv(name, value)
        Team(Agent("a")).run("Go")
        monkeypatch.setenv("TEAMGRAPH_DB", "sqlite:///other.db")
        Team(Agent("a"), model="gpt-5-codex").run("Go")
    assert [request.body["model"] for request in endpoint.requests] == ["scripted", "gpt-5-codex"]
    assert sorted(path.name for path in tmp_path.glob("*.db")) == ["other.db", "teamgraph.db"]


def test_the_graph_can_be_drawn_but_not_run_around_the_team():
    graph = team(Agent("triage", handoffs=[Agent("lead", workers=[Agent("w")])])).graph
    edges = {(edge.source, edge.target) for edge in graph.get_graph().edges}
    assert {("triage", "lead"), ("lead", "w.task"), ("w.task", "lead.results"), ("lead.results", "lead")} <= edges
    with pytest.raises((SetupError, TypeError)):
        graph.invoke({"messages": []}, {"configurable": {"thread_id": "t"}})
