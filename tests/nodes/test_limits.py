import time
from decimal import Decimal
from itertools import count

import pytest

from support.talk import by_agent, echo_results, scripted, then
from teamgraph import Agent, Limits, Price, SetupError, Team, approve, tool
from teamgraph.testing import Endpoint, Fault, Reply, ScriptedModel, call


@tool(idempotent=True)
def read(page: int) -> str:
    """Read a page."""
    return f"fact {page}. " + "words " * 150


def reads(pages):
    """Reads so many pages, one at a time, and then answers."""

    def reply(request):
        done = sum(message["role"] == "tool" for message in request.messages)
        return Reply(calls=[call("read", page=done)], delay=0.01) if done < pages else "Read it all."

    return reply


def test_eight_workers_share_one_budget_and_the_supervisor_sums_up(db_url, send):
    def lead(request):
        if "budget ran out" in request.last:
            return f"So far: {request.last.count('reader (unfinished): fact 0.')} readers began."
        return "All done." if request.results else [call("delegate_to_reader", task=f"Book {n}") for n in range(8)]

    with Endpoint(by_agent(lead=lead, reader=reads(12))) as endpoint:
        entry = Agent("lead", "lead", workers=[Agent("reader", "reader", tools=[read])])
        team = Team(entry, model=endpoint.model("gpt-4o"), db=db_url, limits=Limits(tokens=40_000))
        run, counted = send(team, "Read", thread="t"), endpoint.script
        assert (run.status, run.reason, run.output) == ("stopped", "the run reached Limits(tokens=40000)", None)
        assert 20_000 <= run.usage.tokens <= 40_000
        assert (run.usage.calls, run.usage.tokens) == (counted.calls, counted.input_tokens + counted.output_tokens)
        assert run.summary == "So far: 8 readers began."
        assert [(result.status, result.output[:7]) for result in run.results] == [("partial", "fact 0.")] * 8
        assert team.get("t") == run

        run = team.resume("t", limits=Limits(tokens=1_000_000))
        assert (run.output, run.summary, run.usage.by_agent["reader"].calls) == ("All done.", None, 8 * 13)
        assert run.usage.tokens == counted.input_tokens + counted.output_tokens


def test_models_that_use_their_whole_cap_cannot_overshoot():
    def greedy(request):
        return Reply(
            calls=[call("read", page=len(request.messages))], usage=(50, request.body["max_tokens"]), delay=0.01
        )

    script = by_agent(lead=then([call("delegate_to_w", task=str(n)) for n in range(8)], "Done."), w=greedy)
    team, _ = scripted(
        Agent("lead", "lead", workers=[Agent("w", "w", tools=[read])]), script, limits=Limits(tokens=30_000)
    )
    assert 15_000 < team.run("Go").usage.tokens <= 30_000


@pytest.mark.parametrize(
    ("limits", "reason", "calls"),
    [
        (Limits(calls=3), "the run reached Limits(calls=3)", 3),
        (Limits(turns=2), "'a' reached Limits(turns=2) without an answer", 2),
        (Limits(tokens=1_000), "the run reached Limits(tokens=1000)", 2),
        (Limits(cost=0.001), "the run reached Limits(cost=0.001)", 2),
    ],
)
def test_a_limit_stops_the_run_holds_across_resumes_and_can_be_raised(limits, reason, calls):
    prices = {"scripted": Price(input=1, output=1)}
    team, model = scripted(Agent("a", tools=[read]), reads(5), limits=limits, prices=prices)
    run = team.run("Go", thread="t")
    assert (run.status, run.reason, len(model.requests)) == ("stopped", reason, calls)
    assert (team.resume("t").reason, len(model.requests)) == (reason, calls)
    higher = Limits(**{name: value * 20 for name, value in limits.given.items()})
    assert (team.resume("t", limits=higher).output, len(model.requests)) == ("Read it all.", 6)


def test_limits_given_on_resume_last_for_the_rest_of_the_run():
    @tool(approval=True)
    def pay() -> str:
        return "paid"

    team, _ = scripted(
        Agent("a", tools=[read, pay]), call("read", page=1), call("pay"), "Done.", limits=Limits(calls=1)
    )
    team.run("Go", thread="t")
    [item] = team.resume("t", limits=Limits(calls=3)).pending
    assert team.resume("t", {item.id: approve()}).output == "Done."


def test_a_runaway_agent_is_bounded_by_default():
    def tick(n: int) -> int:
        return n

    numbers = count()
    run = scripted(Agent("a", tools=[tick]), lambda _: call("tick", n=next(numbers)))[0].run("Go")
    assert (run.status, run.usage.calls) == ("stopped", 100)


def test_an_agents_own_limit_fails_its_task_alone():
    workers = [Agent("frugal", "w", tools=[read], limits=Limits(calls=2)), Agent("free", "w", tools=[read])]
    script = by_agent(lead=then([call(f"delegate_to_{w.name}", task="Read") for w in workers], "Done."), w=reads(3))
    frugal, free = scripted(Agent("lead", "lead", workers=workers), script)[0].run("Go").results
    assert (frugal.status, frugal.error) == ("failed", "the agent 'frugal' reached Limits(calls=2)")
    assert "fact 1." in frugal.output
    assert free.status == "done"


def test_handoffs_are_limited():
    entry = Agent("a", handoffs=[Agent("b", handoffs=[Agent("c")])])
    team, model = scripted(entry, call("transfer_to_b"), call("transfer_to_c"), "Here.", limits=Limits(handoffs=1))
    run = team.run("Go", thread="t")
    assert (run.reason, run.agent) == ("the run reached Limits(handoffs=1)", "b")
    with model:
        assert team.resume("t", limits=Limits(handoffs=2)).agent == "c"


def test_seconds_count_running_and_not_waiting():
    @tool(approval=True)
    def pay() -> str:
        return "paid"

    team, _ = scripted(
        Agent("a", tools=[pay]), call("pay"), Reply("Late.", delay=600), "Done.", limits=Limits(seconds=2)
    )
    team.checkpointer.threads()
    [item] = team.run("Go", thread="t").pending
    time.sleep(2)
    run = team.resume("t", {item.id: approve()})
    assert (run.reason, run.messages[-1].content) == ("the run reached Limits(seconds=2)", "paid")
    assert run.usage.estimated
    assert team.resume("t").status == "stopped"
    assert team.resume("t", limits=Limits(seconds=60)).output == "Done."


def test_an_agents_own_seconds_count_its_calls():
    agent = Agent("a", tools=[read], limits=Limits(seconds=0.05))
    run = scripted(agent, Reply(calls=[call("read", page=1)], delay=0.06))[0].run("Go")
    assert run.reason == "the agent 'a' reached Limits(seconds=0.05)"


@pytest.mark.parametrize(
    ("name", "options", "limits", "cap"),
    [
        ("gpt-4o", {}, Limits(), 16_384),
        ("local", {}, Limits(), 4_096),
        ("gpt-5-mini", {}, Limits(), 32_768),
        ("gpt-4o", {"max_tokens": 300}, Limits(), 300),
        ("gpt-4o", {}, Limits(output_tokens=50), 50),
    ],
)
def test_the_output_cap_is_sent_to_the_provider(name, options, limits, cap):
    with Endpoint("Hi.") as endpoint:
        Team(Agent("a"), model=endpoint.model(name, **options), limits=limits).run("Go")
    assert endpoint.requests[0].body["max_completion_tokens"] == cap


def writes(needed, highest=None):
    def reply(request):
        cap = request.body["max_tokens"]
        if cap > (highest or cap):
            return Fault(400)
        if "briefly" in request.last:
            return "In short."
        return Reply("Long.", usage=(10, min(cap, needed)), finish_reason="length" if cap < needed else "stop")

    return reply


def test_the_default_cap_grows_until_the_answer_fits():
    team, model = scripted(Agent("a"), writes(10_000))
    assert [[message.content for message in team.run("Go").messages] for _ in range(2)] == [["Go", "Long."]] * 2
    assert [request.body["max_tokens"] for request in model.requests] == [4_096, 8_192, 16_384, 16_384]


def test_a_cap_that_the_provider_refuses_is_taken_back():
    team, model = scripted(Agent("a"), writes(10_000, highest=5_000))
    assert team.run("Go").output == "In short."
    assert [request.body["max_tokens"] for request in model.requests] == [4_096, 8_192, 4_096, 4_096]


def test_missing_usage_is_charged_at_the_reservation(send):
    with Endpoint(Reply("Hi.", usage=False)) as endpoint:
        usage = send(Team(Agent("a"), model=endpoint.model(), limits=Limits(output_tokens=200)), "Go").usage
    assert (usage.estimated, usage.output_tokens, usage.cost) == (True, 200, None)
    assert usage.input_tokens > 0


def test_the_users_price_outranks_the_table():
    model = ScriptedModel(Reply("Hi.", usage=(1_000, 100)), model_name="gpt-4o")
    usage = Team(Agent("a"), model=model, prices={"gpt-4o": Price(input=0.1, output=3)}).run("Go").usage
    assert usage.cost == Decimal("0.0004")


def test_a_cost_limit_needs_a_price_for_every_model():
    models = [ScriptedModel(model_name="gpt-4o"), ScriptedModel(model_name="home-made")]
    with pytest.raises(SetupError, match="price for the model 'home-made'"):
        Team(Agent("a"), model=models, limits=Limits(cost=1))
    with pytest.raises(SetupError, match="price for the model 'home-made'"):
        Team(Agent("a", limits=Limits(cost=1)), model=models)


def test_parallel_workers_share_the_rate_limit():
    began = time.monotonic()
    script = by_agent(lead=then([call("delegate_to_w", task=str(n)) for n in range(4)], echo_results), w="Ok.")
    team, _ = scripted(Agent("lead", "lead", workers=[Agent("w", "w")]), script, limits=Limits(requests_per_minute=300))
    team.run("Go")
    assert time.monotonic() - began >= 5 * 0.2  # a lower bound, which no slow machine can break
