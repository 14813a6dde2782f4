"""A remote agent in the trace and in the spans."""

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from support.peers import serving
from support.talk import scripted
from teamgraph import Agent, ask_user, respond
from teamgraph.a2a import RemoteAgent, create_app
from teamgraph.testing import Fault, call
from teamgraph.traces import Pause, Task, ToolCall


def test_a_remote_task_is_one_call_with_its_question_and_its_failure(monkeypatch):
    exporter, tracers = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: tracers)
    theirs, _ = scripted(Agent("hatter", tools=[ask_user]), call("ask_user", question="Size?"), Fault(401))
    with serving(create_app(theirs)) as url:
        buyer = Agent("buyer", workers=[RemoteAgent("hatter", url)])
        team, _ = scripted(buyer, call("delegate_to_hatter", task="A hat"), "No hat.", db="sqlite:///ours.db")
        [item] = team.run("Go", thread="t").pending
        team.resume("t", {item.id: respond("58")})

    traced = team.trace("t")
    [task], [remote], [pause] = (traced.of(kind) for kind in (Task, ToolCall, Pause))
    assert (task.status, remote.tool, remote.status, remote.task) == ("failed", "hatter", "error", task.id)
    assert (pause.call, pause.question, pause.value, traced.usage.calls) == (remote.id, "Size?", "58", 2)
    spans = [span for span in exporter.get_finished_spans() if span.name == "execute_tool hatter"]
    assert [(span.attributes.get("error.type"), span.status.description) for span in spans] == [
        (None, None),
        ("tool_error", None),
    ]
