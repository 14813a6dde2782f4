"""The trace tells what happened: exactly what each model was sent, and all that it cost."""

import json
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path
from threading import Event

import pytest
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from support import processes, shop
from support.talk import by_agent, scripted, then
from teamgraph import (
    Agent,
    Brief,
    Context,
    Delegation,
    Handoff,
    Limits,
    Memory,
    Team,
    TeamError,
    TeamState,
    UnknownThread,
    approve,
    reject,
    respond,
    tool,
    traces,
    update_plan,
    views,
)
from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.graphs import GroupChat, Parallel, Pipeline
from teamgraph.nodes import faults
from teamgraph.testing import Endpoint, Fault, Reply, ScriptedModel, call
from teamgraph.traces import LimitReached, ModelCall, Pause, Retry, Task, ToolCall


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(faults, "backoff", lambda attempt: 0)


@tool(idempotent=True)
def look(order: int) -> str:
    """Look an order up."""
    return f"order {order} is late" if order else ""


@tool(approval=True)
def refund(order: int) -> str:
    return "refunded"


def as_sent(request):
    def said(message):
        content = message.get("content") or ""
        calls = [
            (c["id"], c["function"]["name"], json.loads(c["function"]["arguments"]))
            for c in message.get("tool_calls", ())
        ]
        text = content if isinstance(content, str) else "".join(block.get("text", "") for block in content)
        return [
            message["role"],
            text,
            calls,
            message.get("tool_call_id"),
            message["role"] != "tool" and message.get("name"),
        ]

    tools = [[spec["function"][part] for part in ("name", "parameters")] for spec in request.body.get("tools", ())]
    return json.dumps([request.body["model"], list(map(said, request.messages)), tools])


def as_traced(event):
    prompt = [[m.role, m.text, m.calls, m.answers, m.role != "tool" and m.name] for m in event.prompt]
    return json.dumps([event.model, prompt, [[spec.name, spec.parameters] for spec in event.tools]])


def exact(team, *models, thread="t"):
    """The thread's trace, once it is seen to hold every request that the models had, and no other."""
    trace = team.trace(thread)
    sent = Counter(as_sent(request) for model in models for request in model.requests)
    assert Counter(map(as_traced, trace.of(ModelCall))) == sent
    assert len(trace.by_id) == len(trace.events)
    assert {event.task for event in trace.events} <= {None, *(task.id for task in trace.of(Task))}
    assert not trace.gaps
    return trace


def texts(messages):
    return [message.text or message.calls[0].tool for message in messages]


def test_usage_adds_up_to_what_the_endpoint_counted_with_nested_workers_retries_and_resumes(db_url):
    prices, served, failures = (
        {"lead": (100, 1), "boss": (2_000, 20), "clerk": (30_000, 300)},
        Counter(),
        [Fault(503)] * 2,
    )

    def answer(request):
        agent = request.system
        if agent == "clerk" and failures:
            return failures.pop()
        served[agent] += 1
        asks = {
            "lead": [call("delegate_to_boss", task=name) for name in "ab"],
            "boss": [call("delegate_to_clerk", task="c")],
        }
        calls = [] if request.results else asks.get(agent, [call("refund", order=1)])
        return Reply("" if calls else "Done.", calls, usage=prices[agent])

    lead = Agent("lead", "lead", workers=[Agent("boss", "boss", workers=[Agent("clerk", "clerk", tools=[refund])])])
    with Endpoint(answer) as endpoint:
        team = Team(lead, model=endpoint.model(), db=db_url)
        for item in team.run("Go", thread="t").pending:
            team.resume("t", {item.id: approve()}, by="ann")
    trace = exact(team, endpoint)

    assert {agent: (totals.usage.calls, totals.usage.tokens) for agent, totals in trace.agents.items()} == {
        agent: (count, count * sum(prices[agent])) for agent, count in served.items()
    }
    assert trace.usage.tokens == endpoint.script.input_tokens + endpoint.script.output_tokens == 129_482
    assert sum(event.tokens for event in trace.of(ModelCall)) == trace.usage.tokens
    [run] = trace.runs
    assert (run.input, run.output, [part.status for part in run.stretches]) == (
        "Go",
        "Done.",
        ["waiting"] * 2 + ["done"],
    )
    assert [(trace.by_id[retry.of].status, "503" in retry.reason) for retry in trace.of(Retry)] == [("error", True)] * 2
    assert Counter(hop[:2] for hop in trace.path) == {("lead", "boss"): 2, ("boss", "clerk"): 2}
    assert trace.shape == team._crew.shape
    for pause in trace.of(Pause):
        clerk = trace.by_id[pause.task]
        assert (pause.status, pause.action, pause.by, clerk.agent) == ("answered", "approve", "ann", "clerk")
        assert clerk.at < pause.at < pause.end < trace.by_id[pause.call].at < clerk.end


def test_a_handoff_shows_what_crossed_and_what_was_left_out():
    legal = Agent("legal", "legal", handoffs=["triage"])
    billing = Agent("billing", "billing", handoffs=[Handoff(legal, view=Brief)])
    triage = Agent("triage", "triage", tools=[look], handoffs=[Handoff(billing, view=views.without_tools)])
    brief = {"done": ["looked"], "open": ["decide"]}
    team, model = scripted(
        triage, call("look", order=1), call("transfer_to_billing"), "Billed.",
        call("transfer_to_legal", **brief), call("transfer_to_triage"), "Back.", "Still here.",
    )  # fmt: skip
    for message in "Hi", "More", "Again":
        team.run(message, thread="t")
    trace = exact(team, model)

    first, second, third = trace.of(traces.Handoff)
    assert texts(first.crossed) == ["Hi", "transfer_to_billing", "Transferred to billing."]
    assert texts(first.left_out) == ["look", "order 1 is late"]
    assert (second.args, texts(second.crossed)) == (brief, ["transfer_to_legal", "Transferred to legal."])
    assert texts(second.left_out) == ["Hi", "look", "order 1 is late", *texts(first.crossed)[1:], "Billed.", "More"]
    assert texts(third.left_out) == ["Billed.", "More"]
    assert trace.by_id[first.asked_by].reply.calls[0].id == first.call
    assert [(run.input, run.output) for run in trace.runs] == [
        ("Hi", "Billed."),
        ("More", "Back."),
        ("Again", "Still here."),
    ]


def test_without_a_view_all_that_the_receiver_missed_crosses():
    a = Agent("a", handoffs=[Agent("b", handoffs=["a"])])
    team, model = scripted(a, call("transfer_to_b"), "B.", call("transfer_to_a"), "A.")
    team.run("One", thread="t")
    team.run("Two", thread="t")
    there, back = exact(team, model).of(traces.Handoff)
    assert (texts(there.crossed), there.left_out) == (["One", "transfer_to_b", "Transferred to b."], [])
    assert texts(back.crossed) == ["B.", "Two", "transfer_to_a", "Transferred to a."]


def test_prompts_are_exact_with_compaction_news_memory_inherited_messages_and_changing_instructions():
    def answer(request):
        agent, step = request.system.split()[0], len(model.requests)
        if agent == "Summarise":
            return f"Summary {step}."
        if request.results or (
            agent == "lead" and len(request.messages) > 2 and request.messages[-2]["role"] == "tool"
        ):
            return f"Answer {step}. " + "word " * 150
        if agent == "helper":
            return call("update_plan", plan=f"Plan {step}")
        if agent == "other":
            return call("transfer_to_lead")
        moves = [call("delegate_to_helper", task="Help"), call("look", order=0)]
        return moves + [call("transfer_to_other")] * ("hand" in json.dumps(request.messages[-2:]))

    workers = [Delegation(Agent("helper", "helper", tools=[update_plan]), trace=True)]
    other = Handoff(Agent("other", "other", handoffs=["lead"]), view=views.without_tools)
    lead = Agent(
        "lead", lambda state: f"lead at {len(state.messages)}", tools=[look], workers=workers,
        handoffs=[other], memory=Memory(),
    )  # fmt: skip
    team, model = scripted(lead, answer, limits=Limits(context_tokens=3_000))
    team.memory("ann").remember("Likes\n tea", core=True)
    for turn in range(7):
        team.run("hand over" if turn in (1, 4) else f"Turn {turn} \ud800", thread="t", user="ann")
    calls = exact(team, model).of(ModelCall)

    assert {event.purpose for event in calls} == {"reply", "compaction"}
    helpers = [texts(event.prompt) for event in calls if event.agent == "helper"]
    assert helpers[-1][1].startswith("Here is a summary")
    assert [event for event in calls if event.agent == "lead" and event.prompt[-1].text.startswith("The team's plan")]
    assert calls[0].prompt[0].text.endswith("] Likes tea")


def test_prompts_are_exact_in_patterns_and_background_tasks():
    chat = GroupChat(Agent("a", "a"), Agent("b", "b"), turns=5, name="chat")
    workers = [Delegation(Agent("slow", "slow"), background=True, trace=True)]
    lead = Agent("lead", "lead", workers=workers)

    def answer(request):
        if request.system != "lead" or (request.results and "Started" not in request.last):
            return f"Point {len(model.requests)}"
        return call("collect_task", number=1) if request.results else call("start_slow", task="Dig")

    team, model = scripted(Pipeline(Parallel(chat, str.upper), lead), answer)
    assert team.run("Talk", thread="t").status == "done"
    trace = exact(team, model)
    [task] = [task for task in trace.of(Task) if task.background]
    assert (task.caller, task.agent, task.collected, trace.by_id[task.asked_by].agent) == ("lead", "slow", True, "lead")
    assert [(event.tool, event.result) for event in trace.of(ToolCall)][:2] == [
        ("upper", "TALK"),
        ("start_slow", "Started task 1."),
    ]


class Reasoner(ScriptedModel):
    async def _agenerate(self, *args, **options):
        result = await super()._agenerate(*args, **options)
        reply = result.generations[0].message
        blocks = [{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": reply.text}]
        result.generations[0].message = AIMessage(blocks, tool_calls=reply.tool_calls)
        return result


def test_a_fallback_model_is_shown_what_it_was_sent_without_the_others_reasoning():
    first, second = Reasoner("One.", Fault(401), "Three."), ScriptedModel("Two.", model_name="spare")
    team = Team(Agent("a"), model=[first, second])
    for message in "123":
        team.run(message, thread="t")
    one, refused, two, three = exact(team, first, second).of(ModelCall)
    assert (refused.status, refused.charged, two.attempt, two.model, one.estimated) == (
        "error",
        False,
        2,
        "spare",
        True,
    )
    assert [bool(event.prompt[1].blocks) for event in (refused, two, three)] == [True, False, True]


def test_mistakes_refusals_retries_and_answers_are_events():
    faults_left = [ConnectionResetError("reset")]

    @tool(idempotent=True)
    def flaky() -> str:
        if faults_left:
            raise faults_left.pop()
        return "fine"

    calls = [call("flaky"), call("invented"), call("refund", order=1), call("refund", order=2), call("refund", order=3)]
    team, model = scripted(Agent("a", tools=[flaky, refund]), "", calls, "Over.")
    pending = team.run("Go", thread="t").pending
    before = team.trace("t")
    assert [(pause.status, pause.seconds) for pause in before.of(Pause)] == [("waiting", 0)] * 3
    team.resume("t", {pending[0].id: approve({"order": 9}), pending[1].id: reject("no")})
    team.run("Never mind", thread="t", abandon=True)
    trace = exact(team, model)

    assert before.by_id.keys() < trace.by_id.keys()
    assert {(event.tool, event.args.get("order"), event.status, event.edited) for event in trace.of(ToolCall)} == {
        ("flaky", None, "ok", False), ("invented", None, "refused", False), ("refund", 9, "ok", True),
        ("refund", 2, "rejected", False), ("refund", 3, "not_run", False),
    }  # fmt: skip
    assert {pause.args["order"]: (pause.status, pause.value) for pause in trace.of(Pause)} == {
        1: ("answered", {"order": 9}), 2: ("answered", "no"), 3: ("withdrawn", None),
    }  # fmt: skip
    assert [(retry.kind, type(trace.by_id[retry.of])) for retry in trace.of(Retry)] == [
        ("mistake", ModelCall),
        ("tool", ToolCall),
    ]
    assert [(run.input, run.status, run.reason) for run in trace.runs] == [
        ("Go", "stopped", "abandoned"),
        ("Never mind", "done", None),
    ]


@pytest.mark.parametrize(
    ("limits", "own", "reached"),
    [(Limits(calls=3), None, "calls"), (Limits(), Limits(turns=2), "turns"), (Limits(), None, "loop")],
)
def test_a_limit_is_an_event_of_the_run_or_of_its_task(limits, own, reached):
    script = by_agent(lead=then(call("delegate_to_clerk", task="Look"), "Over."), clerk=call("look", order=1))
    lead = Agent("lead", "lead", workers=[Agent("clerk", "clerk", tools=[look], limits=own)])
    team, model = scripted(lead, script, limits=limits)
    stopped = team.run("Go", thread="t").status == "stopped"
    trace = exact(team, model)
    [limit], [task] = trace.of(LimitReached), trace.of(Task)
    assert (limit.limit, limit.agent, stopped) == (reached, "clerk", reached == "calls")
    assert (limit.task, task.status) == ((None, "unfinished") if stopped else (task.id, "failed"))


def test_a_running_thread_shows_what_is_under_way():
    began, go_on = Event(), Event()

    def pay(ctx: Context) -> str:
        ctx.artifacts.write("receipt", "paid")
        ctx.artifacts.write("scan", b"0" * 100_000)
        began.set()
        go_on.wait(60)
        return "paid"

    team, model = scripted(Agent("a", "a", tools=[pay]), call("pay"), "Paid.")
    with team.stream("Go", thread="t") as events:
        assert began.wait(60)
        running = exact(team, model)
        go_on.set()
        list(events)
    [paying] = running.of(ToolCall)
    assert (running.status, running.runs[0].input, paying.status, running.of(Pause)) == ("running", "Go", "running", [])
    assert [(a.ref, a.content, a.call) for a in running.artifacts] == [
        ("artifact:receipt@1", "paid", paying.id),
        ("artifact:scan@1", None, paying.id),
    ]


def test_a_process_killed_in_a_tool_leaves_an_unknown_outcome(sqlite_url):
    processes.crash(shop.office, sqlite_url, "after refund 1")
    team = shop.office(sqlite_url, world := shop.World())
    crashed = team.trace("t")
    approval, pause = crashed.of(Pause)
    assert (crashed.status, crashed.runs[0].input, approval.action) == ("crashed", "Order 1 is broken", "approve")
    assert (pause.kind, crashed.by_id[pause.call].status) == ("unknown_outcome", "unknown")
    assert crashed.by_id[pause.task].status == "unfinished"

    team.resume("t", {pause.id: respond("it went through")})
    trace = team.trace("t")
    assert [stretch.status for stretch in trace.runs[0].stretches] == ["waiting", "crashed", "done"]
    assert (trace.by_id[pause.id].at, trace.by_id[pause.id].action) == (pause.at, "respond")
    asked = Counter(f"model {event.agent} {len(event.prompt)}" for event in trace.of(ModelCall))
    assert asked == {deed: count for deed, count in world.deeds.items() if deed.startswith("model")}


def test_a_process_killed_in_a_model_call_leaves_it_lost_and_charged(sqlite_url):
    saver = SQLCheckpointer(sqlite_url)
    with processes.child(processes.run_gated, sqlite_url, "model"):
        processes.until(Path("held").exists)
        [asking] = processes.until(lambda: traces.read_trace(saver, "t").of(ModelCall))
    trace = traces.read_trace(saver, "t")
    [lost] = trace.of(ModelCall)
    assert (asking.status, lost.status, lost.estimated, texts(lost.prompt)) == (
        "running",
        "lost",
        True,
        ["solo", "Pay"],
    )
    assert trace.usage.tokens == lost.tokens > 0


def test_a_failed_run_and_a_cancelled_call_are_told_as_such():
    team, _ = scripted(Agent("a"), Fault(401), Reply("Late.", delay=60), "Fine.")
    with pytest.raises(TeamError):
        team.run("One", thread="t")
    team.resume("t", limits=Limits(seconds=team.trace("t").seconds + 1))
    team.run("Two", thread="t")
    trace = team.trace("t")
    assert [(run.input, [s.status for s in run.stretches]) for run in trace.runs] == [
        ("One", ["failed", "stopped"]),
        ("Two", ["done"]),
    ]
    assert [event.status for event in trace.of(ModelCall)] == ["error", "lost", "ok"]
    assert [limit.limit for limit in trace.of(LimitReached)] == ["seconds"]


def test_forks_and_pruning_say_what_is_gone():
    script = by_agent(lead=then(call("delegate_to_clerk", task="Look"), "Over."), clerk="Seen.")
    team, model = scripted(Agent("lead", "lead", workers=[Delegation(Agent("clerk", "clerk"), trace=True)]), script)
    team.run("One", thread="t")
    second = team.run("Two", thread="t")
    whole = list(map(as_traced, exact(team, model).of(ModelCall)))

    team.fork(
        "t", at=next(step for step in team.history("t") if any(node.endswith(".task") for node in step.next)), to="fork"
    )
    assert (team.trace("fork").events, team.trace("fork").shape) == ((), None)
    team.resume("fork")
    fork = team.trace("fork")
    assert list(map(as_traced, fork.of(ModelCall))) == whole[1:3]
    assert ("fork" in fork.gaps[0], fork.runs[0].input, fork.runs[0].output) == (True, "One", "Over.")

    team.checkpointer.copy_thread("t", "copy")
    with pytest.raises(UnknownThread, match="no team has run"):
        team.trace("copy")

    team.checkpointer.delete_for_runs([second.id])
    team.run("Something else", thread="t")
    team.checkpointer.prune(["t"])
    trace = team.trace("t")
    calls = trace.of(ModelCall)
    assert list(map(as_traced, calls[:3] + calls[6:])) == whole[:3] + list(map(as_sent, model.requests[-3:]))
    assert [[message.role for message in event.prompt] for event in calls[3:5]] == [["system", "gone"]] * 2
    assert ([run.input for run in trace.runs], len(trace.gaps)) == (["One", "", "Something else"], 1)


def everything_in(path):
    with closing(sqlite3.connect(path)) as connection:
        tables = [name for [name] in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {name: repr(connection.execute(f"SELECT * FROM {name}").fetchall()) for name in tables}


def test_a_forgotten_memory_leaves_the_trace_and_an_erased_user_leaves_nothing():
    agent = Agent("a", "Be discreet.", memory=Memory(reflect_after=2))
    team, model = scripted(agent, call("remember", text="Has a cat"), "An insight", "Noted.")
    memory = team.memory("ann")
    secrets = [memory.remember("Is diabetic", core=True), memory.remember("Takes insulin")]
    team.run("Hello", thread="t", user="ann")
    _, reflection, _ = exact(team, model).of(ModelCall)
    assert (reflection.purpose, reflection.reply.text) == ("reflection", "- An insight")

    for secret in secrets:
        memory.forget(secret.id)
    trace = team.trace("t")
    shown = repr([[*event.prompt, event.reply] for event in trace.of(ModelCall)])
    assert not [
        word for word in ("diabetic", "insulin", "An insight") if word in shown + repr(everything_in("teamgraph.db"))
    ]
    assert "- Has a cat" in shown and "forgotten" in trace.gaps[0]

    assert "discreet" in everything_in("teamgraph.db")["teamgraph_parts"]
    team.erase_user("ann")
    assert "discreet" not in repr(everything_in("teamgraph.db"))
    model = ScriptedModel("Hello again.")
    (team := Team(agent, model=model)).run("Hello", thread="t", user="bob")
    exact(team, model)


def test_with_a_key_neither_instructions_nor_their_digests_are_readable():
    for name, key in ("plain", False), ("secret", "k" * 32):
        team, model = scripted(
            Agent("a", "Be discreet.", tools=[look]), "Hi.", db=SQLCheckpointer(f"sqlite:///{name}.db", key=key)
        )
        team.run("Hello", thread="t")
        exact(team, model)
    with closing(sqlite3.connect("plain.db")) as connection:
        digests = [digest for [digest] in connection.execute("SELECT digest FROM teamgraph_parts")]
    assert len(digests) == 3
    assert not [word for word in ("discreet", "Look an order", *digests) if word in repr(everything_in("secret.db"))]


def test_neither_the_ledger_nor_the_trace_grows_with_the_history():
    b = Agent("b", "b " * 500, handoffs=[Handoff("a", view=views.without_tools)])
    a = Agent("a", "a " * 500, handoffs=[b])
    team, model = scripted(a, lambda request: "Yes." if request.results else call(request.tools[0]))
    for turn in range(20):
        team.run(f"Turn {turn}", thread="t")
    trace = exact(team, model)
    with closing(sqlite3.connect("teamgraph.db")) as connection:
        sizes = [
            n for [n] in connection.execute("SELECT length(data) FROM teamgraph_ledger WHERE kind = 'call' ORDER BY at")
        ]
        [[parts]] = connection.execute("SELECT count(*) FROM teamgraph_parts")
    assert max(sizes[-4:]) <= max(sizes[:4]) + 2
    assert parts <= 6
    assert max(len(event.prompt.ranges) for event in trace.of(ModelCall)) <= 3
    assert len(trace.messages) <= 3 * len(team.get("t").messages) + 2


class Parcel(BaseModel):
    weight: int


class Depot(TeamState):
    parcel: Parcel = Parcel(weight=0)


def test_it_is_read_without_the_team_its_classes_or_the_model_stack():
    def weigh(text: str, ctx: Context[Depot]) -> Parcel:
        ctx.update(parcel=Parcel(weight=3))
        return Parcel(weight=3)

    team, _ = scripted(Pipeline(weigh, Agent("a")), "Heavy.", state=Depot)
    team.run("Go", thread="t")
    Path("read.py").write_text(
        "import sys\n"
        "from teamgraph.checkpoints import SQLCheckpointer\n"
        "from teamgraph.traces import Task, read_trace\n"
        "trace = read_trace(SQLCheckpointer('sqlite:///teamgraph.db'), 't')\n"
        "print([task.output for task in trace.of(Task)], trace.events[-1].prompt[0].text)\n"
        "print([name for name in ('openai', 'langgraph.graph', 'langgraph.pregel') if name in sys.modules])\n"
    )
    printed = subprocess.run([sys.executable, "read.py"], capture_output=True, text=True, check=True).stdout
    assert printed == "[Parcel({'weight': 3}), 'Heavy.'] {\"weight\":3}\n[]\n"
