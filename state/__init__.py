"""Typed data, reducers and errors. No I/O."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from teamgraph.state.team_state import TeamState

__all__ = ["TeamState"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """`TeamState` needs LangChain, which the errors and the records do not."""
        if name != "TeamState":
            raise AttributeError(f"module 'teamgraph.state' has no attribute {name!r}")
        from teamgraph.state.team_state import TeamState

        return TeamState
