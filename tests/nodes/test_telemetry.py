"""Spans and metrics as the real OpenTelemetry SDK collects them, and LangChain's callbacks beside them."""

import json
from types import SimpleNamespace

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableLambda
from langchain_core.tracers.context import collect_runs
from opentelemetry import metrics, propagate, trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from support.talk import by_agent, scripted, streamed, then
from teamgraph import Agent, Team, TeamError, approve, tool
from teamgraph.graphs import Pipeline
from teamgraph.nodes import faults
from teamgraph.testing import Endpoint, Fault, Reply, call

CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@pytest.fixture
def sdk(monkeypatch):
    """A process can set its providers only once, so the tests stand in for the two functions that give them."""
    exporter, reader = InMemorySpanExporter(), InMemoryMetricReader()
    tracers, meters = TracerProvider(shutdown_on_exit=False), MeterProvider([reader], shutdown_on_exit=False)
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: tracers)
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: meters)
    monkeypatch.setattr(faults, "backoff", lambda attempt: 0)
    monkeypatch.delenv(CONTENT, raising=False)
    return SimpleNamespace(spans=exporter.get_finished_spans, reader=reader, tracer=tracers.get_tracer("test"))


def tree(spans, parent=None, depth=0):
    lines = []
    for span in sorted(spans, key=lambda span: span.start_time):
        if (span.parent and span.parent.span_id) == parent:
            lines += [f"{'  ' * depth}{span.name} {span.attributes.get('error.type', '')}".rstrip()]
            lines += tree(spans, span.context.span_id, depth + 1)
    return lines


def named(sdk, name):
    return [span for span in sdk.spans() if span.name == name]


@tool(approval=True)
def refund(reason: str) -> str:
    return "secret receipt"


def test_a_run_is_one_trace_under_the_callers_span_across_workers_handoffs_and_tools(sdk):
    headers = {}

    def fetch() -> str:
        with sdk.tracer.start_as_current_span("GET"):
            propagate.inject(headers)
        raise ValueError("no such order")

    lead = Agent("lead", "lead", workers=[Pipeline(str.upper, Agent("clerk", "clerk", tools=[fetch]), name="office")])
    script = by_agent(
        triage=call("transfer_to_lead"),
        lead=lambda request: "Over." if "Sorry" in request.last else call("delegate_to_office", task="Look"),
        clerk=then(call("fetch"), "Sorry."),
    )
    team, _ = scripted(Agent("triage", "triage", handoffs=[lead]), Fault(503), script)
    with sdk.tracer.start_as_current_span("request"):
        team.run("Go", thread="t")

    assert tree(sdk.spans()) == [
        "request",
        "  invoke_workflow triage",
        "    invoke_agent triage",
        "      chat scripted ScriptedFault",
        "      chat scripted",
        "      execute_tool transfer_to_lead",
        "    invoke_agent lead",
        "      chat scripted",
        "      invoke_workflow office",
        "        invoke_workflow upper",
        "          execute_tool upper",
        "        invoke_agent clerk",
        "          chat scripted",
        "          execute_tool fetch ValueError",
        "            GET",
        "          chat scripted",
        "      chat scripted",
    ]
    [request] = named(sdk, "GET")
    assert f"{request.context.trace_id:032x}-{request.context.span_id:016x}" in headers["traceparent"]
    assert named(sdk, "execute_tool fetch")[0].attributes["gen_ai.tool.call.id"] in team.trace("t").by_id


def test_a_resume_is_linked_and_without_a_span_of_its_caller_stays_in_the_trace(sdk):
    team, _ = scripted(
        Agent("a", tools=[refund]), call("refund", reason="1"), call("refund", reason="2"), "Done.", "Hi."
    )
    run = team.run("Go", thread="t")
    run = team.resume("t", {run.pending[0].id: approve()})
    with sdk.tracer.start_as_current_span("request") as request:
        team.resume("t", {run.pending[0].id: approve()})
    team.run("Hello", thread="t")

    first, second, third, later = roots = named(sdk, "invoke_workflow a")
    assert [[link.context.span_id for link in span.links] for span in roots] == [
        [],
        [first.context.span_id],
        [second.context.span_id],
        [],
    ]
    assert [span.context.trace_id == first.context.trace_id for span in roots] == [True, True, False, False]
    assert (third.parent.span_id, later.parent) == (request.get_span_context().span_id, None)
    assert [span.attributes["teamgraph.run.status"] for span in roots] == ["waiting", "waiting", "done", "done"]
    assert all(span.status.is_ok for span in sdk.spans())


def test_attributes_and_metrics_have_what_the_provider_counted(sdk):
    with Endpoint(
        Reply("One.", usage=(1_000, 10)), Reply("Two.", usage=(2_000, 20)), Reply("?", usage=False)
    ) as endpoint:
        team = Team(Agent("a"), model=endpoint.model("gpt-4o-mini"))
        cost = team.run("1", thread="t").usage.cost
        streamed(team, "2", thread="t")
        team.run("3", thread="t")

    span, _, uncounted = named(sdk, "chat gpt-4o-mini")
    assert span.kind == trace.SpanKind.CLIENT
    assert dict(span.attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.agent.name": "a",
        "gen_ai.conversation.id": "t",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.request.max_tokens": endpoint.requests[0].body["max_completion_tokens"],
        "gen_ai.response.id": "chatcmpl-scripted",
        "gen_ai.response.model": "gpt-4o-mini",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 1_000,
        "gen_ai.usage.output_tokens": 10,
        "teamgraph.cost": float(cost),
        "teamgraph.purpose": "reply",
    }
    assert "gen_ai.usage.input_tokens" not in uncounted.attributes
    [resource] = sdk.reader.get_metrics_data().resource_metrics
    points = {metric.name: metric.data.data_points for metric in resource.scope_metrics[0].metrics}
    assert {
        name: [getattr(point, "value", None) or point.count for point in found] for name, found in points.items()
    } == {
        "gen_ai.client.inference.usage.input_tokens": [3_000],
        "gen_ai.client.inference.usage.output_tokens": [30],
        "gen_ai.client.inference.duration": [3],
        "gen_ai.invoke_agent.duration": [3],
    }


@pytest.mark.parametrize("mode", [None, "SPAN_ONLY"])
def test_content_and_error_messages_are_exported_only_on_request(sdk, monkeypatch, mode):
    def leak(request):
        raise RuntimeError("secret error")

    if mode:
        monkeypatch.setenv(CONTENT, mode)
    team, _ = scripted(Agent("a", "secret rules", tools=[refund]), call("refund", reason="secret reason"), leak)
    run = team.run("secret question \ud800", thread="t", user="secret user")
    with pytest.raises(TeamError):
        team.resume("t", {run.pending[0].id: approve()})

    exported = encode_spans(sdk.spans()).SerializeToString()
    secrets = [
        word
        for word in ("rules", "question", "reason", "receipt", "error", "user")
        if f"secret {word}".encode() in exported
    ]
    assert secrets == (["rules", "question", "reason", "receipt", "error"] if mode else [])
    assert [span.name for span in sdk.spans() if not span.status.is_ok] == [
        "chat scripted",
        "invoke_agent a",
        "invoke_workflow a",
    ]
    if mode:
        first, second = named(sdk, "chat scripted")
        question, asked, result = json.loads(second.attributes["gen_ai.input.messages"])
        assert question == {"role": "user", "parts": [{"type": "text", "content": "secret question ?"}]}
        assert json.loads(first.attributes["gen_ai.output.messages"]) == [asked | {"finish_reason": "tool_calls"}]
        assert result["parts"] == [
            {"type": "tool_call_response", "id": asked["parts"][0]["id"], "response": "secret receipt"}
        ]


class Calls(BaseCallbackHandler):
    def __init__(self):
        self.seen = []

    def on_chat_model_start(self, serialized, messages, **_):
        self.seen.append(messages[0][0].text)


@pytest.mark.parametrize("way", ["on the model", "around the run", "around an async run", "by a context manager"])
async def test_langchain_callbacks_see_every_model_call(way):
    handler, lead = Calls(), Agent("lead", "lead", workers=[Agent("clerk", "clerk")])
    with Endpoint(by_agent(lead=then(call("delegate_to_clerk", task="Look"), "Over."), clerk="Seen.")) as endpoint:
        team = Team(lead, model=endpoint.model(callbacks=[handler] if way == "on the model" else None))
        if way == "around the run":
            RunnableLambda(lambda text: team.run(text).output).invoke("Go", {"callbacks": [handler]})
        elif way == "around an async run":
            await RunnableLambda(team.arun).ainvoke("Go", {"callbacks": [handler]})
        elif way == "on the model":
            team.run("Go")
        else:
            with collect_runs() as collector:
                team.run("Go")
            handler.seen = [prompt.split()[1] for run in collector.traced_runs for prompt in prompts_of(run)]
    assert handler.seen == ["lead", "clerk", "lead"]


def prompts_of(run):
    own = run.inputs["prompts"] if run.run_type == "llm" else []
    return own + [prompt for child in run.child_runs for prompt in prompts_of(child)]
