"""Teams of LLM agents on LangGraph that can be trusted with real money."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from teamgraph.nodes.agent import Agent, Handoff
    from teamgraph.nodes.context import Context
    from teamgraph.nodes.guardrails import Guardrails, SendBack, Stop
    from teamgraph.nodes.tools import ask_user, tool
    from teamgraph.run import Run
    from teamgraph.state import events
    from teamgraph.state.answers import Answer, Pending, approve, reject, respond, retry
    from teamgraph.state.errors import (
        InvalidAnswer,
        InvalidInput,
        InvalidState,
        SetupError,
        StorageError,
        TeamChanged,
        TeamError,
        ThreadBusy,
        ThreadUnfinished,
        UnknownThread,
        WrongUser,
    )
    from teamgraph.state.limits import Limits, Price
    from teamgraph.state.records import Call, TaskResult, Usage
    from teamgraph.state.team_state import TeamState
    from teamgraph.team import Team

__all__ = [
    "Agent", "Answer", "Call", "Context", "Guardrails", "Handoff", "InvalidAnswer", "InvalidInput", "InvalidState",
    "Limits", "Pending", "Price", "Run", "SendBack", "SetupError", "Stop", "StorageError", "TaskResult", "Team",
    "TeamChanged", "TeamError", "TeamState", "ThreadBusy", "ThreadUnfinished", "UnknownThread", "Usage", "WrongUser",
    "approve", "ask_user", "events", "reject", "respond", "retry", "tool",
]  # fmt: skip

# Lightest first. Names are imported when they are used, so that `teamgraph --help` need not load LangGraph.
_HOMES = (
    "state.errors", "state.answers", "state.limits", "state.records", "state", "nodes.context", "nodes.guardrails",
    "nodes.tools", "nodes.agent", "run", "team",
)  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in __all__:
            for home in _HOMES:
                if hasattr(module := import_module(f"teamgraph.{home}"), name):
                    return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module 'teamgraph' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
