"""The calls that a team made, and how they differ from those that it should have made."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from teamgraph.state.errors import InvalidInput
from teamgraph.traces.data import Event, Handoff, ModelCall, Task, ToolCall, Trace

ANY_STEPS = "..."
_NAME = r"[A-Za-z](?:\w|-(?!>))*"
_STEP = re.compile(rf"(?:({_NAME})\s*:\s*)?({_NAME}|\.\.\.|…)[ \t]*")
_BETWEEN = re.compile(r"(?:[\s,;→]|->)*")


class Step(NamedTuple):
    """A tool call, a handoff or a task. As text, it is a line of a golden trajectory."""

    agent: str | None
    tool: str
    args: dict[str, Any]
    status: str = "ok"
    """As in the trace, such as `error`, `rejected` or `waiting`."""
    result: Any = None

    @property
    def routes(self) -> bool:
        return self.tool.startswith(("transfer_to_", "delegate_to_"))

    def __str__(self) -> str:
        args = f" {json.dumps(self.args, ensure_ascii=False, default=str)}" if self.args else ""
        return f"{self.agent}: {self.tool}{args}" if self.agent else self.tool + args


def steps_of(trace: Trace) -> Iterator[Step]:
    """In the order asked for. A task's steps follow it, so parallel workers give the same order each time."""
    asked = [call.id for event in trace.of(ModelCall) if event.reply for call in event.reply.calls]
    place = {id: n for n, id in enumerate(asked)}
    handoffs = {event.call for event in trace.of(Handoff)}
    within = defaultdict(list)
    for event in trace.events:
        within[event.task].append(event)

    def order(event: Event) -> tuple[Any, ...]:
        reply = trace.by_id.get(getattr(event, "asked_by", None) or "", event)
        return reply.at, place.get(getattr(event, "call", event.id), 0)

    def steps(task: str | None) -> Iterator[Step]:
        for event in sorted(within[task], key=order):
            if isinstance(event, Handoff):
                yield Step(event.agent, f"transfer_to_{event.to}", event.args)
            elif isinstance(event, Task):
                yield Step(event.caller, f"delegate_to_{event.agent}", {}, event.status, event.error or event.output)
                yield from steps(event.id)
            elif isinstance(event, ToolCall) and event.status != "refused" and event.id not in handoffs:
                yield Step(event.agent, event.tool, event.args, event.status, event.result)

    return steps(None)


def parse(trajectory: str | Sequence[object]) -> list[Step]:
    if not isinstance(trajectory, Sequence):
        raise InvalidInput(f"A trajectory must be text or a list of steps, not {trajectory!r:.60}.")
    text = trajectory if isinstance(trajectory, str) else "\n".join(map(str, trajectory))
    steps, at = [], 0
    while (gap := _BETWEEN.match(text, at)) and (at := gap.end()) < len(text):
        step, args = _STEP.match(text, at), dict[str, Any]()
        end = step.end() if step else at
        try:
            if text.startswith("{", end):
                args, end = json.JSONDecoder().raw_decode(text, end)
        except (ValueError, RecursionError):
            step = None
        if not step:
            raise InvalidInput(
                f"The trajectory cannot be read at {text[at : at + 40]!r}. "
                'A step is written as `tool`, `agent: tool`, `tool {"name": 1}` or `...`.'
            )
        steps.append(Step(step[1], step[2].replace("…", ANY_STEPS), args))
        at = end
    return steps


def difference(golden: list[Step], made: Sequence[Step], *, alone: bool = False) -> str | None:
    """A diff, unless they agree. Routing counts only if the golden names some, and never for an agent `alone`."""
    if alone:
        golden = [step._replace(agent=None) for step in golden if not step.routes]
    if not any(step.routes for step in golden):
        made = [step for step in made if not step.routes]

    def moves(g: int, m: int) -> Iterator[tuple[int, int, str]]:
        """From a position in each: the next positions, and the sign of the line that leads there."""
        if g < len(golden) and golden[g].tool == ANY_STEPS:
            yield g + 1, m, ""
            if m < len(made):
                yield g, m + 1, " "
            return
        if g < len(golden):
            if m < len(made) and _fits(golden[g], made[m]):
                yield g + 1, m + 1, " "
            yield g + 1, m, "-"
        if m < len(made):
            yield g, m + 1, "+"

    def cost(move: tuple[int, int, str]) -> int:
        return edits[move[0]][move[1]] + (move[2] in ("-", "+"))

    edits = [[0] * (len(made) + 1) for _ in range(len(golden) + 1)]
    for g in reversed(range(len(golden) + 1)):
        for m in reversed(range(len(made) + 1)):
            edits[g][m] = min(map(cost, moves(g, m)), default=0)
    if not edits[0][0]:
        return None
    lines, g, m = ["(- is missing, + was not expected)"], 0, 0
    while (g, m) != (len(golden), len(made)):
        *after, sign = min(moves(g, m), key=cost)
        if sign:
            lines.append(f"{sign} {golden[g] if sign == '-' else made[m]}")
        g, m = after
    return "\n".join(lines)


def as_json(value: Any) -> Any:
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")


def has(value: Any, wanted: Any) -> bool:
    """Whether they are equal as JSON, except that a dict may have more keys than are wanted."""
    value, wanted = as_json(value), as_json(wanted)
    if isinstance(wanted, Mapping) and isinstance(value, Mapping):
        return all(name in value and has(value[name], item) for name, item in wanted.items())
    return bool(value == wanted) and isinstance(value, bool) == isinstance(wanted, bool)


def _fits(wanted: Step, made: Step) -> bool:
    return wanted.tool == made.tool and wanted.agent in (None, made.agent) and has(made.args, wanted.args)
