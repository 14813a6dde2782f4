import asyncio
import threading

import pytest

from support.talk import by_agent, echo_results, scripted, then, transcript
from teamgraph import Agent, Limits, Team
from teamgraph.testing import Endpoint, Fault, Reply, call


def tasks(worker, *texts):
    return [call(f"delegate_to_{worker}", task=str(text)) for text in texts]


def outcomes(run):
    return [(result.agent, result.input, result.status, result.output) for result in run.results]


def test_each_task_has_a_clean_context_and_results_come_in_call_order(db_url):
    script = by_agent(
        lead=then(tasks("reader", "slow", "fast"), echo_results),
        reader=lambda request: Reply(f"read {request.last}", delay=0.2 if request.last == "slow" else 0),
    )
    team, model = scripted(Agent("lead", "lead", workers=[Agent("reader", "reader")]), script, db=db_url)
    run = team.run("A secret of the user's", thread="t")
    assert run.output == "read slow | read fast"
    assert outcomes(run) == [("reader", "slow", "done", "read slow"), ("reader", "fast", "done", "read fast")]
    assert [len(request.messages) for request in model.requests if request.system == "reader"] == [2, 2]
    assert len(run.messages) == 5
    assert team.get("t") == run


@pytest.mark.parametrize("where", ["team", "supervisor"])
def test_tasks_run_at_once_up_to_the_cap(where):
    running, most, full = set(), [], asyncio.Event()

    async def work(task: str) -> str:
        running.add(task)
        most.append(len(running))
        if len(running) == 3:
            full.set()
        await full.wait()
        await asyncio.sleep(0.02)
        running.remove(task)
        return task

    cap = Limits(concurrency=3)
    lead = Agent("lead", workers=[work], limits=cap if where == "supervisor" else None)
    team, _ = scripted(lead, tasks("work", *range(10)), echo_results, limits=cap if where == "team" else Limits())
    assert team.run("Go").output == " | ".join(map(str, range(10)))
    assert max(most) == 3


def test_a_worker_does_not_wait_for_its_siblings_between_steps():
    finished = threading.Event()

    def wait() -> bool:
        return finished.wait(30)

    def count(n: int) -> int:
        if n == 3:
            finished.set()
        return n

    def quick(request):
        done = int(request.results[0]) if request.results else 0
        return call("count", n=done + 1) if done < 3 else "counted"

    workers = [Agent("slow", "slow", tools=[wait]), Agent("quick", "quick", tools=[count])]
    script = by_agent(
        lead=then(tasks("slow", "go") + tasks("quick", "go"), echo_results),
        slow=then(call("wait"), echo_results),
        quick=quick,
    )
    assert scripted(Agent("lead", "lead", workers=workers), script)[0].run("Go").output == "true | counted"


def test_workers_have_workers_even_under_a_cap_of_one():
    script = by_agent(
        lead=then(tasks("middle", "a", "b"), echo_results),
        middle=lambda r: "+".join(r.results) if r.results else tasks("leaf", f"{r.last}1", f"{r.last}2"),
        leaf=lambda request: request.last.upper(),
    )
    lead = Agent("lead", "lead", workers=[Agent("middle", "middle", workers=[Agent("leaf", "leaf")])])
    run = scripted(lead, script, limits=Limits(concurrency=1))[0].run("Go")
    assert run.output == "A1+A2 | B1+B2"
    inputs = {result.task: result.input for result in run.results}
    assert [(inputs.get(result.parent), result.input) for result in run.results] == [
        (None, "a"), ("a", "a1"), ("a", "a2"), (None, "b"), ("b", "b1"), ("b", "b2"),
    ]  # fmt: skip
    assert {agent: usage.calls for agent, usage in run.usage.by_agent.items()} == {"lead": 2, "middle": 4, "leaf": 4}


def test_an_agent_that_delegates_to_itself_stops_at_the_depth_limit():
    script = then(tasks("clerk", "You do it"), echo_results)
    run = scripted(Agent("clerk", workers=["clerk"]), script, limits=Limits(depth=2))[0].run("Go")
    assert run.output == "Not run. Delegation has reached Limits(depth=2). Do this task yourself."
    assert len(run.results) == 2


def test_a_worker_can_hand_off_within_its_task():
    front = Agent("front", "front", handoffs=[Agent("expert", "expert")])
    script = by_agent(
        lead=then(tasks("front", "hard"), echo_results), front=call("transfer_to_expert"), expert="Solved."
    )
    run = scripted(Agent("lead", "lead", workers=[front]), script)[0].run("Go")
    assert (run.output, run.agent) == ("Solved.", "lead")


def test_a_result_is_forwarded_word_for_word():
    essay = "  An essay,\n\nwith *its own* layout. " * 50
    script = tasks("writer", "Write"), essay, call("forward_answer", worker="writer")
    team, model = scripted(Agent("lead", workers=[Agent("writer")]), *script)
    with model:
        run = team.run("Go")
    assert (run.output, transcript(run)[-1]) == (essay, f"lead: {essay}")
    assert run.usage.by_agent["lead"].output_tokens < 30


def test_forwarding_never_guesses():
    forwards = iter(
        [
            call("forward_answer", worker="writer"),
            tasks("writer", "one", "fail", "three"),
            call("forward_answer", worker="writer"),
            call("forward_answer", worker="writer", number=2),
            call("forward_answer", worker="writer", number=3),
        ]
    )
    script = by_agent(lead=lambda _: next(forwards), writer=lambda r: Fault(400) if r.last == "fail" else r.last)
    team, model = scripted(Agent("lead", "lead", workers=[Agent("writer", "writer")]), script)
    assert team.run("Go").output == "three"
    told = [request.last for request in model.requests if request.last.startswith("Not run")]
    assert told == [
        "Not run. writer has no result to forward. Give it a task first.",
        "Not run. Say which of writer's tasks to forward: `number`, from 1 to 3.",
        "Not run. That task failed, so it has no answer to forward.",
    ]


def test_a_worker_that_fails_hangs_or_says_nothing_fails_alone():
    def send_mail(to: str) -> str:
        return "sent"

    def worker(request):
        task = request.messages[1]["content"]
        if task == "broken":
            return Fault(401) if request.results else call("send_mail", to="board")
        return {"fine": "Fine.", "blank": Reply(""), "hung": Reply("Late.", delay=600)}[task]

    script = by_agent(lead=then(tasks("w", "broken", "blank", "fine") + tasks("slow", "hung"), "Done."), w=worker)
    workers = [Agent("w", "w", tools=[send_mail]), Agent("slow", "w", limits=Limits(seconds=0.3))]
    team, model = scripted(Agent("lead", "lead", workers=workers), script)
    run = team.run("Go")
    assert (run.status, [result.status for result in run.results]) == ("done", ["failed", "failed", "done", "failed"])
    broken, blank, fine, hung = model.requests[-1].results
    assert broken.endswith('It had made these calls with side effects:\n- send_mail({"to": "board"}): done')
    assert "HTTP 401" in broken
    assert "4 mistakes in a row" in blank
    assert (fine, hung) == ("Fine.", "The task failed: it reached Limits(seconds=0.3)")


def test_usage_counts_every_call_once_with_one_model_for_all(send):
    script = by_agent(
        triage=call("transfer_to_lead"), lead=then(tasks("w", 1, 2, 3), "Done."), w=lambda request: request.last
    )
    entry = Agent("triage", "triage", handoffs=[Agent("lead", "lead", workers=[Agent("w", "w")])])

    def route(request):
        return tasks("w", 1, 2, 3) if request.last.startswith("Transferred") else script(request)

    with Endpoint(route) as endpoint:
        usage = send(Team(entry, model=endpoint.model("gpt-4o")), "Go").usage
    counted = endpoint.script
    assert (usage.calls, usage.input_tokens, usage.output_tokens) == (6, counted.input_tokens, counted.output_tokens)
    assert {agent: share.calls for agent, share in usage.by_agent.items()} == {"triage": 1, "lead": 2, "w": 3}
    assert sum(share.tokens for share in usage.by_agent.values()) == usage.tokens
    assert usage.cost * 1_000_000 * 2 == 5 * counted.input_tokens + 20 * counted.output_tokens
    assert not usage.estimated
