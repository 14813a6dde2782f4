"""What the page says about each run, event, artifact and finding. Its script shows every kind of card alike."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from teamgraph.cli.display import call_text, money
from teamgraph.state.shared import Artifact
from teamgraph.traces.data import (
    Event,
    Finding,
    Handoff,
    LimitReached,
    Message,
    Messages,
    ModelCall,
    Pause,
    Retry,
    Task,
    ToolCall,
    ToolSpec,
    Trace,
    TracedRun,
)
from teamgraph.traces.formats import counted, duration, readable, tokens

BRIEF = 160
PAUSES = {"approval": "Approval", "question": "Question", "unknown_outcome": "Unknown outcome"}
ANSWERS = {"approve": "approved", "reject": "rejected", "respond": "answered", "retry": "tried again"}
EXPLAINED = {
    "lost": "The run crashed or was stopped before the reply came.",
    "unknown": "It may or may not have had its effect.",
    "dropped": "It succeeded, but its state updates could not be merged.",
}

Part = tuple[str, str, Any]
"""A heading, the way to show what follows, and that."""


@dataclass
class Card:
    kind: str
    title: str
    summary: int
    """Like all that may be long, a position in `Pool.texts`."""
    status: str | None = None
    facts: dict[str, str | None] = field(default_factory=dict)
    parts: list[Part | None] = field(default_factory=list)
    links: dict[str, Sequence[str | None]] = field(default_factory=dict)


class Pool:
    """Holds each text, message and set of tools once, however many cards show it."""

    def __init__(self) -> None:
        self.texts: dict[str, int] = {}
        self.messages: list[dict[str, Any]] = []
        self.tools: list[list[tuple[str, int, int]]] = []
        self._places: dict[int, int] = {}

    def text(self, value: Any) -> int:
        return self.texts.setdefault(readable(value), len(self.texts))

    def fields(self, values: Mapping[str, Any]) -> list[tuple[str, int]]:
        return [(readable(name), self.text(value)) for name, value in values.items()]

    def ranges(self, messages: Messages) -> list[tuple[int, int]]:
        if id(messages.pool) not in self._places:
            self._places[id(messages.pool)] = len(self.messages)
            self.messages += map(self._message, messages.pool)
        first = self._places[id(messages.pool)]
        return [(first + part.start, first + part.stop) for part in messages.ranges]

    def single(self, message: Message) -> list[tuple[int, int]]:
        self.messages.append(self._message(message))
        return [(len(self.messages) - 1, len(self.messages))]

    def toolset(self, tools: tuple[ToolSpec, ...]) -> int:
        if id(tools) not in self._places:
            self._places[id(tools)] = len(self.tools)
            self.tools.append([(readable(name), self.text(about), self.text(schema)) for name, about, schema in tools])
        return self._places[id(tools)]

    def _message(self, message: Message) -> dict[str, Any]:
        content = map(_block, message.blocks) if message.blocks else filter(None, [message.text])
        found = {
            "role": message.role,
            "name": "from the runtime" if message.note else readable(message.name or ""),
            "content": list(map(self.text, content)),
            "calls": [(readable(call.tool), self.fields(call.args)) for call in message.calls],
        }
        return {name: value for name, value in found.items() if value}


class Cards:
    def __init__(self, trace: Trace) -> None:
        self.pool = Pool()
        self._led_to: dict[str | None, list[str]] = defaultdict(list)
        for event in trace.events:
            self._led_to[_cause(event)].append(event.id)
        for artifact in trace.artifacts:
            self._led_to[artifact.call].append(artifact.ref)

    def run(self, run: TracedRun, number: int) -> Card:
        usage = run.usage
        facts = {
            "Reason": run.reason,
            "Running time": duration(run.seconds),
            "Model calls": f"{usage.calls:,}",
            "Tokens": tokens(usage.tokens, usage.estimated),
            "Cost": money(usage.cost),
        }
        stretches = [
            f"{duration(part.seconds)}, {part.status}" + (f": {part.reason}" if part.reason else "")
            for part in run.stretches
        ]
        parts = [self._text("Input", run.input), self._text("Answer", run.output)]
        parts.append(self._text("Start and resumes", "\n".join(stretches)) if len(stretches) > 1 else None)
        return Card("run", f"Run {number}", self.pool.text(run.input), run.status, facts, parts)

    def artifact(self, artifact: Artifact) -> Card:
        content = artifact.content
        shown = counted(len(content), "byte") if isinstance(content, bytes) else content
        links: dict[str, Sequence[str | None]] = {
            "Written by": [artifact.call],
            "Rests on": [*artifact.calls, *artifact.artifacts],
        }
        return Card(
            "artifact", artifact.ref, self.pool.text(shown or ""), None, {}, [self._text("Content", shown)], links
        )

    def finding(self, finding: Finding) -> Card:
        title, facts = finding.rule.replace("_", " ").capitalize(), {"MAST category": finding.category}
        parts = [self._text("What the rule saw", finding.text)]
        return Card("finding", title, self.pool.text(finding.text), None, facts, parts, {"Events": finding.events})

    def event(self, event: Event) -> Card:
        match event:
            case ModelCall():
                card = self._model_call(event)
            case ToolCall():
                card = self._tool_call(event)
            case Task():
                card = self._task(event)
            case Handoff():
                card = self._handoff(event)
            case Pause():
                card = self._pause(event)
            case Retry() | LimitReached():
                title = f"Retry ({event.kind})" if isinstance(event, Retry) else f"Limit reached ({event.limit})"
                card = Card("trouble", title, self.pool.text(event.reason), parts=[self._text("Reason", event.reason)])
            case _:
                raise TypeError(f"The page cannot show a {type(event).__name__}.")
        card.parts.insert(0, self._text("Note", EXPLAINED.get(card.status or "")))
        card.links = {"Follows from": [_cause(event)], "Led to": self._led_to[event.id], "Within": [event.task]}
        return card

    def _model_call(self, call: ModelCall) -> Card:
        used = f"{tokens(call.input_tokens, call.estimated)} in, {tokens(call.output_tokens, call.estimated)} out"
        facts = {
            "Model": call.model,
            "Attempt": str(call.attempt) if call.attempt > 1 else None,
            "Tokens": used + " (as reserved)" * call.estimated if call.charged else None,
            "Cost": money(call.cost) if call.charged else "not charged",
        }
        parts = [
            self._text("Error", call.error),
            ("Said", "messages", self.pool.single(call.reply)) if call.reply else None,
            ("Saw", "prompt", self.pool.ranges(call.prompt)),
            ("Tools on offer", "tools", self.pool.toolset(call.tools)) if call.tools else None,
        ]
        said = call.reply and (call.reply.text or _asked_for(call.reply))
        title = "Model call" if call.purpose == "reply" else f"Model call ({call.purpose})"
        return Card("model", title, self.pool.text(said or call.error or ""), call.status, facts, parts)

    def _tool_call(self, call: ToolCall) -> Card:
        facts = {"Side effects": "yes" if call.effect else None}
        parts = [
            self._fields("Arguments, as an approver changed them" if call.edited else "Arguments", call.args),
            self._text("Result", call.result),
        ]
        return Card("tool", call.tool, self._brief("", call.args), call.status, facts, parts)

    def _task(self, task: Task) -> Card:
        background = "yes" if task.collected else "yes, and its result was not fetched"
        facts = {"Given by": task.caller, "In the background": background if task.background else None}
        parts = [
            self._text("Task", task.input),
            self._text("Error", task.error),
            self._text("Answer" if task.status == "done" else "Found so far", task.output),
        ]
        return Card("task", f"Task from {task.caller}", self.pool.text(task.input), task.status, facts, parts)

    def _handoff(self, handoff: Handoff) -> Card:
        parts = [
            self._fields("Passed along", handoff.args),
            ("Crossed", "messages", self.pool.ranges(handoff.crossed)),
            ("Left out, or changed by a view", "omitted", self.pool.ranges(handoff.left_out)),
        ]
        summary = f"{counted(len(handoff.crossed), 'message')} crossed, {len(handoff.left_out):,} left out"
        return Card("handoff", f"Handoff to {handoff.to}", self.pool.text(summary), parts=parts)

    def _pause(self, pause: Pause) -> Card:
        answer = pause.action and ANSWERS[pause.action] + (f" by {pause.by}" if pause.by else "")
        parts = [
            self._text("Question", pause.question),
            self._text("Note", pause.note),
            self._fields(f"Arguments of {pause.tool}", {} if pause.kind == "question" else pause.args),
            self._text("With the answer", pause.value),
        ]
        summary = self.pool.text(pause.question) if pause.kind == "question" else self._brief(pause.tool, pause.args)
        status = "rejected" if pause.action == "reject" else pause.status
        return Card("pause", PAUSES[pause.kind], summary, status, {"Answer": answer}, parts)

    def _text(self, heading: str, value: Any) -> Part | None:
        return (
            None
            if value is None or (isinstance(value, str) and not value)
            else (heading, "text", self.pool.text(value))
        )

    def _fields(self, heading: str, values: Mapping[str, Any]) -> Part | None:
        return (heading, "fields", self.pool.fields(values)) if values else None

    def _brief(self, tool: str, args: dict[str, Any]) -> int:
        return self.pool.text(call_text(tool, args)[:BRIEF])


def _asked_for(reply: Message) -> str:
    times = Counter(request.tool for request in reply.calls)
    tools = ", ".join(tool if count == 1 else f"{tool} ({count:,} times)" for tool, count in times.items())
    return tools and f"→ {tools[:BRIEF]}"


def _cause(event: Event) -> str | None:
    if isinstance(event, ToolCall | Task | Handoff):
        return event.asked_by
    return event.call if isinstance(event, Pause) else event.of if isinstance(event, Retry) else None


def _block(block: Any) -> Any:
    """The text of a text block and the data URL of an embedded picture. Any other block is shown as it is."""
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image", "base64": str(data), "mime_type": str(kind)}:
            return f"data:{kind};base64,{data}"
        case {"type": "image_url", "image_url": {"url": str(url)}} if url.startswith("data:"):
            return url
    return block
