"""What a team did and what it cost. See docs/traces.md."""

from teamgraph.traces.data import (
    AgentTotals,
    Event,
    Finding,
    Handoff,
    Hop,
    LimitReached,
    Message,
    Messages,
    ModelCall,
    Pause,
    Request,
    Retry,
    Stretch,
    Task,
    ToolCall,
    ToolSpec,
    Trace,
    TracedRun,
)
from teamgraph.traces.reading import read_trace

__all__ = [
    "AgentTotals", "Event", "Finding", "Handoff", "Hop", "LimitReached", "Message", "Messages", "ModelCall", "Pause",
    "Request", "Retry", "Stretch", "Task", "ToolCall", "ToolSpec", "Trace", "TracedRun", "read_trace",
]  # fmt: skip
