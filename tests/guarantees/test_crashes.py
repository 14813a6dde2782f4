"""Guarantees 2 and 3: whenever the process dies, the run resumes to the same result and repeats nothing."""

from itertools import count

import pytest

from support import processes
from support.shop import Books, World, answer_all, desk, office, results, solo
from teamgraph import Agent, Context, Team, approve, ask_user, respond, retry, tool
from teamgraph.testing import ScriptedModel, call, crash_everywhere

EFFECTS = {"refund": "refund 1", "email": "email ann"}
TOOL_POINTS = [f"{when} {deed}" for deed in ("lookup 1", *EFFECTS.values()) for when in ("before", "after")]


@pytest.mark.parametrize(("make_team", "inputs"), [(desk, ["Order 1 is broken", "Thanks"]), (office, ["Go"])])
def test_a_crash_at_every_commit_resumes_to_the_same_result(db_url, make_team, inputs, record_property):
    world, retried = World(), []

    def answer(item):
        if item.kind == "approval":
            return approve()
        retried.append(item.tool)
        return retry()

    def before():
        world.reset()
        retried.clear()

    def after(run):
        for name, deed in EFFECTS.items():
            assert 1 <= world.deeds[deed] <= 1 + retried.count(name)

    report = crash_everywhere(
        lambda db: make_team(db, world), *inputs, answer=answer, before=before, after=after, db=db_url
    )

    record_property("crashes", report.crashes)
    assert report.crashes > 30
    assert {item.tool for item in report.unknown_outcomes} == set(EFFECTS)
    assert (report.run.status, report.run.state.refunded) == ("done", 25)
    assert sorted(report.run.state.seen) == ["emailed ann", "order 1"]


def test_questions_and_function_members_survive_a_crash_at_every_commit():
    def shout(task: str) -> str:
        return task.upper()

    def brain(request):
        if request.results:
            return " and ".join(request.results)
        return [call("ask_user", question="Which?"), call("delegate_to_shout", task="hello")]

    def make_team(db):
        return Team(Agent("boss", tools=[ask_user], workers=[shout]), model=ScriptedModel(brain), db=db)

    report = crash_everywhere(make_team, "Go", answer=lambda item: respond("red") if item.question else retry())

    assert report.run.output == "red and HELLO"
    assert {item.tool for item in report.unknown_outcomes} == {"shout"}


def take_over(make_team, db_url):
    """Finish the killed run, and check all that must hold wherever it died. Returns the tools that were unknown."""
    world = World()
    team = make_team(db_url, world)
    assert team.get("t").status in ("crashed", "waiting")
    stored, before = team.get("t").usage, world.deeds

    run = answer_all(team, team.run("Order 1 is broken", thread="t", key="k"))

    assert (run.status, run.state.refunded, sorted(run.state.seen)) == ("done", 25, ["emailed ann", "order 1"])
    unknown = [decision.pending.tool for decision in run.decisions if decision.answer.action == "retry"]
    for name, deed in EFFECTS.items():
        assert world.deeds[deed] == (before[deed] + 1 if name in unknown else 1)
    asked_again = [deed for deed, times in world.deeds.items() if deed.startswith("model") and times > 1]
    assert len(asked_again) <= (2 if make_team is office else 1)  # the calls in flight
    assert run.usage.calls - stored.calls == sum(n for d, n in (world.deeds - before).items() if d.startswith("model"))
    return unknown, asked_again


@pytest.mark.parametrize("point", TOOL_POINTS)
@pytest.mark.parametrize("make_team", [desk, office])
def test_kill_9_in_the_middle_of_every_tool(db_url, make_team, point):
    processes.crash(make_team, db_url, point)

    unknown, asked_again = take_over(make_team, db_url)

    assert (point.split()[1] in unknown) == ("lookup" not in point)
    assert make_team is office or not asked_again


@pytest.mark.parametrize(("make_team", "commits"), [(desk, 1), (desk, 6), (desk, 11), (office, 7), (office, 13)])
def test_kill_9_at_a_commit(db_url, make_team, commits):
    processes.crash(make_team, db_url, commits)

    take_over(make_team, db_url)


def test_kill_9_during_a_model_call_repeats_that_call_alone(db_url):
    processes.crash(desk, db_url, "after model refunds 6")

    assert take_over(desk, db_url) == ([], ["model refunds 6"])


def test_a_killed_refund_that_a_person_confirms_is_paid_once(db_url):
    processes.crash(desk, db_url, "after refund 1")
    team = desk(db_url, world := World())

    (item,) = team.get("t").pending
    assert (item.kind, item.tool, item.args) == ("unknown_outcome", "refund", {"order": 1})
    assert team.resume("t").pending == [item]
    run = team.resume("t", {item.id: respond("The bank shows it.")})

    assert results(run)[-2:] == ["The bank shows it.", "sent"]
    assert (world.deeds["refund 1"], world.deeds["email ann"]) == (1, 1)


def test_crash_everywhere_catches_a_tool_that_is_wrongly_called_idempotent():
    tickets = []

    @tool(idempotent=True)
    def open_ticket(ctx: Context[Books]) -> int:
        tickets.append(None)
        return len(tickets)

    with pytest.raises(AssertionError, match=r"After a crash at commit \d+: the log is"):
        crash_everywhere(lambda db: solo(db, [open_ticket], call("open_ticket"), "Done."), "Go", before=tickets.clear)


def test_crash_everywhere_catches_a_team_that_keeps_its_state_in_memory():
    def make_team(db):
        numbers = count()

        @tool(idempotent=True)
        def number() -> int:
            return next(numbers)

        return solo(db, [number], call("number"), call("number"), "Done.")

    with pytest.raises(AssertionError, match="After a crash at commit"):
        crash_everywhere(make_team, "Go")


def test_crash_everywhere_names_the_commit_after_which_your_own_check_fails():
    paid = []

    def pay() -> str:
        paid.append(None)
        return "paid"

    def paid_once(run):
        assert len(paid) == 1, "paid twice"

    with pytest.raises(AssertionError, match=r"After a crash at commit \d+: paid twice"):
        crash_everywhere(lambda db: solo(db, [pay], call("pay"), "Done."), "Go", before=paid.clear, after=paid_once)


def test_crash_everywhere_can_take_a_sample():
    assert crash_everywhere(lambda db: solo(db, [], "Hello."), "Hi", sample=3).crashes == 3
