"""Teams of LLM agents on LangGraph that can be trusted with real money."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from teamgraph.nodes import views
    from teamgraph.nodes.agent import Agent
    from teamgraph.nodes.builtin_tools import ask_user, record_decision, update_plan, write_artifact
    from teamgraph.nodes.context import Context
    from teamgraph.nodes.contracts import Board, Delegation, Handoff
    from teamgraph.nodes.guardrails import Guardrails, SendBack, Stop
    from teamgraph.nodes.tools import tool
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
        UnknownArtifact,
        UnknownThread,
        WriteConflict,
        WrongUser,
    )
    from teamgraph.state.limits import Limits, Price
    from teamgraph.state.memory import Memory, Recollection
    from teamgraph.state.records import Call, TaskResult, Usage
    from teamgraph.state.shared import Artifact, Assignment, Brief
    from teamgraph.state.team_state import TeamState
    from teamgraph.team import Team

__all__ = [
    "Agent", "Answer", "Artifact", "Assignment", "Board", "Brief", "Call", "Context", "Delegation", "Guardrails",
    "Handoff", "InvalidAnswer", "InvalidInput", "InvalidState", "Limits", "Memory", "Pending", "Price", "Recollection",
    "Run", "SendBack", "SetupError", "Stop", "StorageError", "TaskResult", "Team", "TeamChanged", "TeamError",
    "TeamState", "ThreadBusy", "ThreadUnfinished", "UnknownArtifact", "UnknownThread", "Usage", "WriteConflict",
    "WrongUser", "approve", "ask_user", "events", "record_decision", "reject", "respond", "retry", "tool",
    "update_plan", "views", "write_artifact",
]  # fmt: skip

# Names are imported on use, from the lightest module up, so that `teamgraph --help` need not load LangGraph.
_MODULES = {"events": "state.events", "views": "nodes.views"}
_HOMES = (
    "state.errors", "state.answers", "state.limits", "state.memory", "state.records", "state.shared",
    "state.team_state", "nodes.contracts", "nodes.guardrails", "nodes.builtin_tools", "nodes.agent", "run", "team",
)  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return import_module(f"teamgraph.{_MODULES[name]}")
        for home in _HOMES if name in __all__ else ():
            if hasattr(module := import_module(f"teamgraph.{home}"), name):
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module 'teamgraph' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
