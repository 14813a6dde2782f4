"""OpenTelemetry spans and metrics, by the GenAI conventions. They go nowhere until the program sets up an SDK."""

import os
import time
from functools import cache
from types import TracebackType
from typing import Any, Literal, Self

from langchain_core.messages import AIMessage, BaseMessage
from langgraph.errors import GraphInterrupt
from opentelemetry import context, metrics, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from teamgraph.checkpoints.lease import Lease
from teamgraph.nodes import conventions, prompts
from teamgraph.state.errors import explain
from teamgraph.state.records import Entry, Line

CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
Kind = Literal["invoke_workflow", "invoke_agent", "execute_tool", "chat"]


class Telemetry:
    """What the operations of one stretch of a run share."""

    def __init__(self, thread: str) -> None:
        self.thread, self.tracer = thread, trace.get_tracer_provider().get_tracer("teamgraph")
        self.durations, self.counters = _instruments(metrics.get_meter_provider())
        self.shows_content = os.environ.get(CONTENT, "").upper() in ("SPAN_ONLY", "SPAN_AND_EVENT")


class Operation:
    """A span and its duration's metric. Within a `with` block it is the current span."""

    def __init__(
        self, telemetry: Telemetry, kind: Kind, name: str, labels: dict[str, str], parent: trace.Span, **options: Any
    ) -> None:
        self.telemetry, self._kind, self._began = telemetry, kind, time.monotonic()
        self._labels = {"gen_ai.operation.name": kind, **labels}
        """The attributes that metrics have too, which must be few in kind."""
        self.span = telemetry.tracer.start_span(
            f"{kind} {name}",
            trace.set_span_in_context(parent),
            trace.SpanKind.CLIENT if kind == "chat" else trace.SpanKind.INTERNAL,
            self._labels | {"gen_ai.conversation.id": telemetry.thread},
            **options,
        )

    def __enter__(self) -> Self:
        self._token = context.attach(trace.set_span_in_context(self.span))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        context.detach(self._token)
        self.fail(error)
        self.end()

    @property
    def shows_content(self) -> bool:
        return self.telemetry.shows_content and self.span.is_recording()

    def fail(self, error: BaseException | None) -> None:
        """A pause is no error."""
        if error and not isinstance(error, GraphInterrupt):
            self._fail_as(type(error).__name__, explain(error))

    def end(self) -> None:
        self.span.end()
        if histogram := self.telemetry.durations.get(self._kind):
            histogram.record(time.monotonic() - self._began, self._labels)

    def _fail_as(self, kind: str, message: str) -> None:
        """The first error counts. Its message may quote a prompt, so that is content."""
        if "error.type" not in self._labels:
            self._labels["error.type"] = kind
            self.span.set_attribute("error.type", kind)
            self.span.set_status(trace.StatusCode.ERROR, conventions.text(message) if self.shows_content else None)


class Chat(Operation):
    def sent(self, messages: list[BaseMessage], cap: int, purpose: str) -> None:
        self.span.set_attributes({"gen_ai.request.max_tokens": cap, "teamgraph.purpose": purpose})
        if self.shows_content:
            self.span.set_attributes(conventions.prompt(messages))

    def received(self, raw: AIMessage, reply: AIMessage, line: Line) -> None:
        """Only what the provider has counted is reported, never an estimate."""
        tokens = {} if line.estimated else conventions.tokens(raw)
        for name, count in tokens.items():
            self.telemetry.counters[name].add(count, self._labels)
        if self.span.is_recording():
            self.span.set_attributes({f"gen_ai.usage.{name}": count for name, count in tokens.items()})
            self.span.set_attributes(conventions.response(raw, reply if self.shows_content else None))
            if tokens and line.cost is not None:
                self.span.set_attribute("teamgraph.cost", float(line.cost))


class ToolUse(Operation):
    def ended_with(self, entry: Entry, error: BaseException | None) -> None:
        self.fail(error)
        if entry.outcome == "error":  # a remote agent's failure comes with no exception
            self._fail_as("tool_error", str(entry.result))
        self.span.set_attribute("teamgraph.outcome", entry.outcome or entry.kind or "")
        if self.shows_content and entry.outcome == "ok":
            self.span.set_attribute("gen_ai.tool.call.result", conventions.text(prompts.as_text(entry.result)))


class Conversation(Operation):
    """A stretch of the run, or a task. An agent's turn in it spans many steps of the graph, so it is kept here."""

    _turn: Operation | None = None
    _speaker: str | None = None

    def task(self, entry: Entry, *, by_agent: bool, to_agent: bool) -> "Conversation":
        worker = entry.worker or ""
        kind: Kind = "invoke_agent" if to_agent else "invoke_workflow"
        parent = self._turn_of(entry.agent) if by_agent else self.span
        task = Conversation(self.telemetry, kind, worker, {"gen_ai.agent.name": worker}, parent)
        task.span.set_attribute("teamgraph.task.id", entry.id)
        task._speaker = worker if to_agent else None  # the task is its worker's first turn
        return task

    def chat(self, agent: str, model: str, client: type) -> Chat:
        provider = conventions.provider(client)
        labels = {"gen_ai.agent.name": agent, "gen_ai.request.model": model, "gen_ai.provider.name": provider}
        return Chat(self.telemetry, "chat", model, labels, self._turn_of(agent))

    def tool(self, agent: str, call: str, tool: str, args: Any = None, *, by_agent: bool = True) -> ToolUse:
        labels = {"gen_ai.agent.name": agent, "gen_ai.tool.name": tool, "gen_ai.tool.type": "function"}
        use = ToolUse(self.telemetry, "execute_tool", tool, labels, self._turn_of(agent) if by_agent else self.span)
        use.span.set_attribute("gen_ai.tool.call.id", call)
        if use.shows_content and args is not None:
            use.span.set_attribute("gen_ai.tool.call.arguments", conventions.text(prompts.as_text(args)))
        return use

    def fail(self, error: BaseException | None) -> None:
        super().fail(error)
        if self._turn:
            self._turn.fail(error)

    def end_turn(self) -> None:
        if self._turn:
            self._turn.end()
        self._turn = self._speaker = None

    def end(self) -> None:
        self.end_turn()
        super().end()

    def _turn_of(self, agent: str) -> trace.Span:
        if agent != self._speaker:
            self.end_turn()
            self._turn = Operation(self.telemetry, "invoke_agent", agent, {"gen_ai.agent.name": agent}, self.span)
            self._speaker = agent
        return (self._turn or self).span


def stretch(lease: Lease, entry: str) -> Conversation:
    """Under the caller's span. A resume links to the stretch before, and with no such span goes on in its trace."""
    propagator, parent, links = TraceContextTextMapPropagator(), trace.get_current_span(), []
    if line := lease.run.ledger.get("span"):
        earlier = trace.get_current_span(propagator.extract(line.detail))
        parent, links = (
            parent if parent.get_span_context().is_valid else earlier,
            [trace.Link(earlier.get_span_context())],
        )
    labels = {"gen_ai.agent.name": entry}
    root = Conversation(Telemetry(lease.thread), "invoke_workflow", entry, labels, parent, links=links)
    if root.span.is_recording():
        root.span.set_attribute("teamgraph.run.id", lease.run.id)
        propagator.inject(carrier := dict[str, Any](), trace.set_span_in_context(root.span))
        lease.log(Line("span", "span", entry, time.time(), detail=carrier))
    return root


@cache
def _instruments(provider: metrics.MeterProvider) -> tuple[dict[str, metrics.Histogram], dict[str, metrics.Counter]]:
    meter, buckets = provider.get_meter("teamgraph"), [0.01 * 2**power for power in range(17)]
    names = {"chat": "client.inference", "invoke_agent": "invoke_agent", "execute_tool": "execute_tool"}
    durations = {
        kind: meter.create_histogram(f"gen_ai.{name}.duration", "s", explicit_bucket_boundaries_advisory=buckets)
        for kind, name in names.items()
    }
    counters = {
        name: meter.create_counter(f"gen_ai.client.inference.usage.{name}", "{token}") for name in conventions.TOKENS
    }
    return durations, counters
