"""A trace as dicts and lists, for JSON. Messages and tools are listed once, and events refer to them by position."""

from dataclasses import fields, replace
from typing import Any

from teamgraph.state.records import Usage
from teamgraph.state.shape import Edge, Node, Shape
from teamgraph.traces.data import (
    AgentTotals,
    Event,
    Message,
    Messages,
    ModelCall,
    Request,
    Stretch,
    ToolSpec,
    Trace,
    TracedRun,
)


def plain(trace: Trace) -> dict[str, Any]:
    toolsets = {id(call.tools): call.tools for call in trace.of(ModelCall)}
    positions = {key: n for n, key in enumerate(toolsets)}

    def convert(value: Any) -> Any:
        match value:
            case Messages():
                return [[part.start, part.stop] for part in value.ranges]
            case ModelCall():
                return {"type": "ModelCall"} | members(replace(value, tools=())) | {"tools": positions[id(value.tools)]}
            case Event():
                return {"type": type(value).__name__} | members(value)
            case Message() | TracedRun() | Usage():
                return members(value)
            case AgentTotals() | Edge() | Node() | Request() | Shape() | Stretch() | ToolSpec():
                return {name: convert(member) for name, member in value._asdict().items()}
            case tuple():
                return list(map(convert, value))
        return value

    def members(value: Any) -> dict[str, Any]:
        return {field.name: convert(getattr(value, field.name)) for field in fields(value)}

    return members(trace) | {
        "status": trace.status,
        "messages": list(map(convert, trace.messages)),
        "toolsets": [list(map(convert, tools)) for tools in toolsets.values()],
        "agents": {name: convert(totals) for name, totals in trace.agents.items()},
        "findings": trace.findings,
    }
