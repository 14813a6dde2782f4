"""Guarantee 5: an answer is used once, and a new message never runs over unfinished work unasked."""

from contextlib import ExitStack
from datetime import UTC, datetime

import pytest

from support import processes
from support.processes import PATIENCE, child
from support.shop import Books, World, desk, office, results, solo
from teamgraph import (
    InvalidAnswer,
    StorageError,
    ThreadUnfinished,
    approve,
    ask_user,
    reject,
    respond,
    retry,
    tool,
)
from teamgraph.nodes.results import UNKNOWN
from teamgraph.testing import ScriptedModel, call


@pytest.fixture
def world():
    return World()


@pytest.fixture
def two_refunds(db_url, world):
    reply = [call("refund", order=1), call("refund", order=2), call("email", to="ann")]
    return solo(db_url, world.tools(), reply, "Done.", state=Books)


def test_eight_processes_answer_one_approval_and_it_is_paid_once(db_url, world):
    team, rounds = processes.cashier(db_url, world), range(50)
    items = [(str(n), team.run(str(n), thread=str(n)).pending[0].id) for n in rounds]
    barrier, outcomes = processes.CONTEXT.Barrier(8), processes.CONTEXT.Queue()
    with ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(child(processes.approver, db_url, items, barrier, outcomes))
        ends = [outcomes.get(timeout=PATIENCE) for _ in range(8 * len(rounds))]

    assert world.deeds == {f"refund {n}": 1 for n in rounds}
    winners = [(thread, status, str(pid)) for thread, status, pid in ends if status != "refused"]
    recorded = [(thread, "done", decision.by) for thread, _ in items for decision in team.get(thread).decisions]
    assert sorted(winners) == sorted(recorded)


def test_some_items_are_answered_and_others_left(two_refunds, world):
    first, second = two_refunds.run("Go", thread="t").pending
    assert world.deeds == {"email ann": 1}

    run = two_refunds.resume("t", {second.id: approve()})
    assert (run.status, run.reason, run.pending) == ("waiting", "approval of refund", [first])
    assert world.deeds == {"email ann": 1, "refund 2": 1}

    run = two_refunds.resume("t", {first.id: reject("Too late.")})
    assert results(run) == ["A person rejected this call. Too late.", "refunded", "sent"]
    assert world.deeds == {"email ann": 1, "refund 2": 1}


@pytest.mark.parametrize(
    "wrong", [None, True, "approve", approve, retry(), respond("yes"), approve({"order": "x"}), approve({"sum": 1})]
)
def test_answers_are_taken_all_or_none(two_refunds, world, wrong):
    before = two_refunds.run("Go", thread="t")
    first, second = before.pending

    for answers in {first.id: approve(), second.id: wrong}, {first.id: approve(), "unknown": approve()}:
        with pytest.raises(InvalidAnswer):
            two_refunds.resume("t", answers)

    assert (two_refunds.get("t"), world.deeds) == (before, {"email ann": 1})


def test_an_answer_that_cannot_be_stored_spends_no_other(db_url, world):
    reply = [call("refund", order=1), call("ask_user", question="Why?")]
    team = solo(db_url, [*world.tools(), ask_user], reply, "Done.", state=Books)
    before = team.run("Go", thread="t")

    with pytest.raises(StorageError):
        team.resume("t", {before.pending[0].id: approve(), before.pending[1].id: respond(object())})

    assert (team.get("t"), world.deeds) == (before, {})


def test_an_answer_is_used_once_and_kept_with_who_and_when(two_refunds, world):
    first, _ = two_refunds.run("Go", thread="t").pending
    earliest = datetime.now(UTC)
    two_refunds.resume("t", {first.id: approve()}, by="maria")

    with pytest.raises(InvalidAnswer, match="was answered already"):
        two_refunds.resume("t", {first.id: approve()}, by="omar")

    (decision,) = two_refunds.get("t").decisions
    assert (decision.pending, decision.answer, decision.by) == (first, approve(), "maria")
    assert earliest <= decision.at <= datetime.now(UTC)
    assert world.deeds["refund 1"] == 1


def test_an_id_does_not_answer_on_another_thread(two_refunds, world):
    item = two_refunds.run("Go", thread="a").pending[0]
    two_refunds.run("Go", thread="b")

    with pytest.raises(InvalidAnswer, match="is not pending"):
        two_refunds.resume("b", {item.id: approve()})


@pytest.mark.parametrize("idempotent", [False, True])
def test_an_approval_says_that_the_same_call_already_succeeded(db_url, idempotent):
    @tool(approval=True, idempotent=idempotent)
    def refund(amount: float) -> str:
        return "refunded"

    again = [call("refund", amount=25.0), call("refund", amount=26)]
    team = solo(db_url, [refund], call("refund", amount=25), "Done.", again)
    (first,) = team.run("Refund me", thread="t").pending
    team.resume("t", {first.id: approve()})

    notes = [item.note for item in (first, *team.run("Refund me", thread="t").pending)]

    assert notes == ["", "The same call already succeeded on this thread.", ""]


def test_a_new_message_is_refused_while_items_are_pending(two_refunds):
    before = two_refunds.run("Go", thread="t")

    with pytest.raises(ThreadUnfinished, match="approval of refund"):
        two_refunds.run("Hello?", thread="t")

    assert two_refunds.get("t") == before


def test_a_new_message_is_refused_after_a_crash(db_url, world):
    processes.crash(desk, db_url, "before lookup 1")
    team = desk(db_url, world)

    with pytest.raises(ThreadUnfinished, match="is unfinished"):
        team.run("Hello?", thread="t")

    assert results(team.run("Hello?", thread="t", abandon=True)) == ["Transferred to refunds.", "Not run."]


def test_abandon_closes_each_open_call_truthfully(db_url, world):
    def wire() -> str:
        raise TimeoutError

    reply = [call("email", to="ann"), call("refund", order=1), call("wire")]
    team = solo(db_url, [*world.tools(), wire], reply, "Hello.", state=Books)
    old = team.run("Go", thread="t").pending

    run = team.run("Forget it", thread="t", abandon=True)

    done, not_run, unknown = results(run)
    assert (done, not_run) == ("sent", "Not run.") and unknown.startswith("The outcome is unknown")
    assert (run.output, run.state.seen, team.checkpointer.pending()) == ("Hello.", ["emailed ann"], [])
    for item, answer in zip(old, (approve(), retry()), strict=True):
        with pytest.raises(InvalidAnswer):
            team.resume("t", {item.id: answer})
    assert world.deeds == {"email ann": 1}


def test_an_abandoned_delegation_lists_its_effects(db_url, world):
    processes.crash(office, db_url, "after refund 1")

    lead, mailer = results(office(db_url, world).run("Forget it", thread="t", abandon=True))

    assert lead.startswith("The task was abandoned before it finished.")
    assert lead.endswith('It had made these calls with side effects:\n- refund({"order": 1}): outcome unknown')
    assert (mailer, world.deeds["refund 1"]) == ("Told.", 1)


@pytest.mark.parametrize("commits", [1, 2, 4, 6, 8, 11])
def test_abandon_after_a_kill_tells_the_model_no_untruth(sqlite_url, world, commits):
    processes.crash(desk, sqlite_url, commits)
    before = world.deeds

    run = desk(sqlite_url, world, model=ScriptedModel("Hello.")).run("Forget it", thread="t", abandon=True)

    told = {message.name: message.text for message in run.messages if message.type == "tool"}
    for name, deed, result in ("email", "email ann", "sent"), ("refund", "refund 1", "refunded"):
        assert told.get(name, "Not run.") in (result if before[deed] else "Not run.", UNKNOWN)
    assert (run.output, world.deeds) == ("Hello.", before)
