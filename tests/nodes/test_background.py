import threading

from support.talk import by_agent, echo_results, scripted, then
from teamgraph import Agent, Context, Delegation, Team, TeamState, approve, tool
from teamgraph.testing import Reply, ScriptedModel, call, crash_everywhere


class Tally(TeamState):
    paid: int = 0


@tool(approval=True)
def pay(ctx: Context[Tally]) -> str:
    ctx.update(paid=ctx.state.paid + 5)
    return "paid"


def moves(*replies):
    """The lead's next move, by how many replies it has given."""
    return lambda request: replies[sum(message["role"] == "assistant" for message in request.messages)]


def lead(*tools, worker_tools=()):
    return Agent(
        "lead", "lead", tools=tools, workers=[Delegation(Agent("w", "w", tools=worker_tools), background=True)]
    )


def test_the_supervisor_goes_on_while_its_task_runs():
    meeting = threading.Barrier(2, timeout=30)

    def meet() -> str:
        meeting.wait()
        return "met"

    script = by_agent(
        lead=moves(call("start_w", task="Meet"), call("meet"), call("collect_task", number=1), echo_results),
        w=then(call("meet"), "We met."),
    )
    run = scripted(lead(meet, worker_tools=[meet]), script)[0].run("Go")
    assert (run.output, run.messages[2].content, run.results[0].status) == ("We met.", "Started task 1.", "done")


def test_no_task_is_forgotten_and_a_cancelled_one_reports_its_effects():
    mailed = threading.Event()

    def mail() -> str:
        mailed.set()
        return "sent"

    def wait() -> bool:
        return mailed.wait(30)

    replies = (
        call("start_w", task="Mail"),
        call("wait"),
        "Bye.",
        call("cancel_task", number=2),
        call("cancel_task", number=1),
        echo_results,
    )
    script = by_agent(lead=moves(*replies), w=then(call("mail"), Reply("Late.", delay=600)))
    team, model = scripted(lead(wait, worker_tools=[mail]), script)
    run = team.run("Go")
    told = [request.last for request in model.requests if request.system == "lead"]
    assert told[3:5] == [
        "Before you answer, collect or cancel the tasks that you started: [1].",
        "Not run. Give the `number` of a task that is open in this run: [1].",
    ]
    assert run.output.startswith("The task failed: it was cancelled")
    assert run.output.endswith("- mail({}): done")


PAYING = by_agent(
    lead=moves(
        [call("start_w", task="Pay"), call("start_w", task="Rest")],
        call("collect_task", number=2),
        call("collect_task", number=1),
        echo_results,
    ),
    w=lambda request: {"Pay": call("pay"), "Rest": "Rested."}.get(request.last, "Paid."),
)


def test_a_background_task_waits_for_approval_and_survives_every_crash():
    report = crash_everywhere(
        lambda db: Team(lead(worker_tools=[pay]), model=ScriptedModel(PAYING), db=db, state=Tally), "Go"
    )
    assert (report.run.output, report.run.state.paid, report.run.updates) == ("Paid.", 5, [{"paid": 5}])


def test_a_run_that_pauses_lets_its_background_tasks_finish_first(db_url):
    script = by_agent(
        lead=moves(call("start_w", task="Think"), call("pay"), call("collect_task", number=1), echo_results),
        w=Reply("Thought.", delay=0.3),
    )
    team, _ = scripted(lead(pay), script, db=db_url, state=Tally)
    run = team.run("Go", thread="t")
    assert (run.status, run.results[0].status) == ("waiting", "done")
    assert team.resume("t", {run.pending[0].id: approve()}).output == "Thought."


def test_the_model_is_told_of_a_task_that_was_abandoned():
    team, _ = scripted(lead(worker_tools=[pay]), PAYING, state=Tally)
    team.run("Go", thread="t")
    team, model = scripted(lead(worker_tools=[pay]), "Very well.", state=Tally)
    assert team.run("Never mind", thread="t", abandon=True).pending == []
    assert [message["content"] for message in model.requests[0].messages[-3:]] == [
        "Not run.",
        "Task 1 was abandoned before you collected it.",
        "Never mind",
    ]
