"""Typed data, reducers and errors. No I/O."""

from teamgraph.state import events
from teamgraph.state.team_state import TeamState

__all__ = ["TeamState", "events"]
