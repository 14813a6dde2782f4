import asyncio
import operator
import threading
from typing import Annotated

import pytest
from pydantic import BaseModel

from support.talk import echo_results, scripted, streamed
from teamgraph import (
    Agent,
    Context,
    Limits,
    SetupError,
    Team,
    TeamError,
    TeamState,
    events,
    reject,
    respond,
    tool,
)
from teamgraph.graphs import (
    Gate,
    GroupChat,
    Map,
    Parallel,
    Pipeline,
    Refine,
    Refined,
    Result,
    Review,
    Router,
    Turn,
    Vote,
    human,
)
from teamgraph.testing import Fault, Reply, ScriptedModel, call


class Outline(BaseModel):
    points: list[str]


def says(name, *replies, **options):
    return Agent(name, name, model=ScriptedModel(*replies), **options)


def always(name, reply):
    return says(name, lambda _: reply)


def count(outline: Outline) -> int:
    return len(outline.points)


def shout(text: str) -> str:
    return text.upper()


def broken(text: str) -> str:
    raise ValueError("no luck")


def outputs(run):
    return [result.output if result.ok else result.error for result in run.output]


# Pipeline


def test_typed_values_flow_through_a_pipeline(db_url):
    writer = says("writer", lambda request: f"{request.last} points")
    planner = says("planner", call("final_answer", points=["a", "b"]), output=Outline)
    team = Team(Pipeline(planner, count, Gate(lambda n: n > 1), lambda n: n * 10, writer), db=db_url)
    run = team.run("Plan", thread="t")
    assert [(result.agent, result.output) for result in run.results] == [
        ("planner", Outline(points=["a", "b"])),
        ("count", 2),
        ("function", 20),
        ("writer", "20 points"),
    ]
    assert (run.output, team.get("t")) == ("20 points", run)


def test_a_closed_gate_stops_the_run():
    run = Team(Pipeline(shout, Gate(str.islower, "too loud"), broken)).run("hello")
    assert (run.status, run.reason, run.results[0].output) == (
        "stopped",
        "pipeline: a gate is closed: too loud",
        "HELLO",
    )


def test_a_failed_stage_goes_on_from_where_it_failed():
    sent = []

    def mail() -> str:
        sent.append(1)
        return "sent"

    clerk = says("clerk", call("mail"), Fault(401), "mailed", tools=[mail])
    team = Team(Pipeline(says("first", "once"), Pipeline(clerk, shout)))
    with pytest.raises(TeamError, match=r"clerk failed.*401"):
        team.run("Go", thread="t")
    assert (team.resume("t").output, sent) == ("MAILED", [1])


def totals(results: list[Result[int]]) -> int:
    return sum(result.output for result in results)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Pipeline(says("writer"), count), "'writer' gives str, and 'count' takes Outline"),
        (lambda: Pipeline(says("planner", output=Outline), shout), "'planner' gives Outline, and 'shout' takes str"),
        (lambda: Pipeline(shout, Gate(count)), "'shout' gives str, and 'count' takes Outline"),
        (lambda: Pipeline(Map(shout), totals), "a Map gives list.*str.*'totals' takes list.*int"),
        (lambda: Pipeline(Pipeline(count), Pipeline(shout)), "gives int.*takes str"),
        (lambda: Pipeline(count, Map(shout)), "'count' gives int"),
        (Pipeline, "at least one member"),
        (lambda: Pipeline("missing"), "'missing', which is not in the team"),
        (lambda: Pipeline("loop", name="loop"), "'loop' contains itself"),
        (lambda: Parallel(shout, quorum=2), "quorum of 2 is more than the 1 members"),
        (lambda: Parallel(shout, concurency=2), "no option.*concurency"),
        (lambda: Map(shout, seconds=0), "seconds must be a positive number"),
        (lambda: Vote(shout, rule="any"), "go together"),
        (lambda: Router(rules={"(": shout}), "neither a function nor a regular expression"),
        (lambda: Refine(shout, count), "'shout' gives str"),
        (lambda: GroupChat(shout), "two seats"),
    ],
)
def test_a_misfit_is_refused_at_build(build, message):
    with pytest.raises(SetupError, match=message):
        Team(build())


class Notes(TeamState):
    notes: Annotated[list[str], operator.add] = []  # noqa: RUF012


def test_state_passes_through_patterns_in_order():
    def note(text: str, ctx: Context[Notes]) -> str:
        ctx.update(notes=[f"{text}{len(ctx.state.notes)}"])
        return "x\ny"

    team = Team(Pipeline(note, Map(note)), state=Notes)
    assert team.run("a", thread="t").state.notes == ["a0", "x1", "y1"]
    assert team.run("b", thread="t").state.notes == ["a0", "x1", "y1", "b3", "x4", "y4"]


# Parallel and Map


def test_results_are_ordered_and_typed_with_the_failures_marked():
    slow = says("slow", Reply(calls=[call("final_answer", points=["p"])], delay=0.1), output=Outline)
    assert Team(Parallel(slow, broken, shout)).run("hi").output == [
        Result("slow", Outline(points=["p"])),
        Result("broken", None, "broken failed: ValueError: no luck"),
        Result("shout", "HI"),
    ]


@pytest.mark.parametrize("given", ["a\n\n b \r\n", '["a", "b"]', ["a", "b"]])
def test_map_finds_its_items(given):
    assert outputs(Team(Map(shout)).run(given)) == ["A", "B"]


def test_map_takes_a_models_list_or_is_told_where_the_items_are():
    planner = says("planner", call("final_answer", points=["ab", "c"]), output=Outline)

    def length(text: str) -> int:
        return len(text)

    assert Team(Pipeline(planner, Map(length), totals)).run("Go").output == 3
    assert outputs(Team(Map(shout, over=str.split)).run("a b")) == ["A", "B"]
    assert Team(Map(shout)).run("[]").output == []


def test_twenty_uneven_workers_do_not_move_in_lockstep():
    """The first step of one waits for the last step of all the others."""
    finished, all_finished = [], threading.Event()

    def step(worker: int, number: int) -> int:
        if worker == 0:
            assert all_finished.wait(60)
        elif number == worker % 5:
            finished.append(worker)
            if len(finished) == 19:
                all_finished.set()
        return number

    def reply(request):
        worker, number = int(request.messages[0]["content"]), len(request.messages) // 2
        return call("step", worker=worker, number=number) if number <= worker % 5 else request.last

    run = scripted(Map(Agent("w", tools=[step])), reply)[0].run([str(n) for n in range(20)])
    assert outputs(run) == [str(n % 5) for n in range(20)]


def test_concurrency_is_capped():
    running, most = set(), []

    async def work(text: str) -> str:
        running.add(text)
        await asyncio.sleep(0.05)
        most.append(len(running))
        running.remove(text)
        return text

    Team(Map(work, concurrency=2)).run(list("abcdef"))
    assert max(most) == 2


def test_a_deadline_marks_the_late_ones():
    run = Team(Parallel(shout, says("late", Reply("Late.", delay=600)), seconds=2)).run("hi")
    assert outputs(run) == ["HI", "it was stopped: the deadline of 2 seconds had passed"]


def test_a_quorum_stops_the_rest_and_withdraws_their_approvals():
    gated = tool(lambda: "paid", name="pay", approval=True)
    members = (
        says("late", Reply("Late.", delay=600)),
        says("asks", call("pay"), tools=[gated]),
        says("quick", Reply("Q", delay=0.3)),
        shout,
    )
    run = Team(Parallel(*members, quorum=2)).run("hi")
    assert (outputs(run), run.pending) == (["it was stopped: enough others had finished"] * 2 + ["Q", "HI"], [])


def test_the_first_result_wins_but_an_effect_under_way_may_end():
    begun, ended = asyncio.Event(), []

    async def slow(text: str) -> str:
        begun.set()
        await asyncio.sleep(0.3)
        ended.append(text)
        return "slow"

    async def quick(text: str) -> str:
        await begun.wait()
        return "quick"

    run = Team(Parallel(slow, broken, quick, first=True)).run("hi")
    assert (run.output, run.pending, ended) == ("quick", [], ["hi"])


def test_an_effect_cut_off_by_the_deadline_waits_for_a_person():
    async def wire(text: str) -> str:
        await asyncio.sleep(600)

    team = Team(Parallel(wire, shout, seconds=2))
    [item] = team.run("hi", thread="t").pending
    assert item.kind == "unknown_outcome"
    assert outputs(team.resume("t", {item.id: respond("wired")})) == ["wired", "HI"]


@pytest.mark.parametrize("how", ["retries", "resume"])
def test_only_the_failures_are_run_again(how):
    tries = []

    def flaky(text: str) -> str:
        tries.append(text)
        return text if text != "b" or tries.count("b") > 1 else str(1 / 0)

    team = Team(Map(flaky, retries=1) if how == "retries" else Map(flaky, quorum="all"))
    if how == "resume":
        with pytest.raises(TeamError, match="2 of 3 succeeded, and 3 must; flaky"):
            team.run(list("abc"), thread="t")
    run = team.resume("t") if how == "resume" else team.run(list("abc"))
    assert (outputs(run), sorted(tries)) == (list("abc"), list("abbc"))


def test_a_rejection_is_not_retried():
    team = Team(Parallel(tool(shout, approval=True, name="gated"), shout, retries=3))
    run = team.resume("t", {team.run("hi", thread="t").pending[0].id: reject("No.")})
    assert outputs(run) == ["gated was rejected: No.", "HI"]


def test_patterns_inherit_streaming_and_the_budget():
    team, _ = scripted(Map(Agent("w")), lambda request: request.last * 9, limits=Limits(calls=2))
    seen, run = streamed(team, list("abc"), thread="t")
    assert (run.status, sorted(result.status for result in run.results)) == ("stopped", ["done", "done", "partial"])
    assert len({event.task for event in seen if isinstance(event, events.Token)}) == 2
    assert outputs(team.resume("t", limits=Limits(calls=3))) == [letter * 9 for letter in "abc"]


def test_a_pattern_is_a_worker():
    lead = Agent("lead", workers=[Map(shout, name="choir", description="Sings each line.")])
    team, model = scripted(lead, call("delegate_to_choir", task="a\nb"), echo_results)
    assert (
        team.run("Go").output
        == '[{"member":"shout","output":"A","error":null},{"member":"shout","output":"B","error":null}]'
    )
    assert model.requests[0].body["tools"][0]["function"]["description"].endswith("Sings each line.")


# Vote


@pytest.mark.parametrize(
    ("ballots", "options", "outcome", "winner"),
    [
        (["Yes.", "yes", "No"], {}, "decided", "Yes."),
        (["yes", "no"], {}, "tie", None),
        (["yes", "yes", "no", "maybe"], {}, "undecided", None),
        (["yes", Fault(401), Fault(401)], {}, "undecided", None),
        (["yes", "yes"], {"rule": "unanimous"}, "decided", "yes"),
        (["yes", "yes", Fault(401)], {"rule": "unanimous"}, "undecided", None),
        (["safe", "safe", "UNSAFE!"], {"rule": "any", "alarm": "Unsafe"}, "decided", "Unsafe"),
        (["safe", "safe"], {"rule": "any", "alarm": "unsafe"}, "decided", "safe"),
        (["safe", "safe", Fault(401)], {"rule": "any", "alarm": "unsafe"}, "undecided", None),
        (["Yes, since", "yes: as"], {"ballot": lambda text: text[:3]}, "decided", "Yes"),
    ],
)
def test_the_rules_of_a_vote(ballots, options, outcome, winner):
    tally = Team(Vote(*(says(f"v{n}", ballot) for n, ballot in enumerate(ballots)), **options)).run("Well?").output
    assert (tally.outcome, tally.winner) == (outcome, winner)
    assert tally.failed == [f"v{n}" for n, ballot in enumerate(ballots) if isinstance(ballot, Fault)]


def test_typed_votes_are_counted_by_their_vote_and_a_judge_sees_their_reasons():
    class Ballot(BaseModel):
        vote: bool
        why: str

    voters = [says(name, call("final_answer", vote=True, why=name), output=Ballot) for name in ("law", "risk")]
    tally = Team(Vote(*voters, judge=says("judge", lambda request: request.last))).run("Ship?").output
    assert tally.counts == [(True, 2)]
    assert (
        tally.winner
        == 'The question:\nShip?\n\nThe votes:\n- law: {"vote":true,"why":"law"}\n- risk: {"vote":true,"why":"risk"}'
    )


# Router


@pytest.mark.parametrize(
    ("text", "choice", "answer", "calls"),
    [
        ("REFUND me", None, "bills", 1),
        ("?", None, "?", 0),
        ("My screen is blank", call("final_answer", name="Tech"), "tech", 2),
        ("Hello", call("final_answer", name="none"), "front", 2),
        ("Hello", "I am not sure.", "front", 2),
        ("Hello", Fault(401), "front", 1),
    ],
)
def test_rules_come_first_then_one_model_call_then_the_default(text, choice, answer, calls):
    bills, tech, front = (always(name, name) for name in ("bills", "tech", "front"))
    router = Router(bills, tech, rules={r"\brefund": bills, lambda text: len(text) < 2: shout}, default=front)
    team, model = scripted(router, *filter(None, [choice]))
    run = team.run(text)
    assert (run.output, run.usage.calls) == (answer, calls)
    assert [request.last for request in model.requests] == [
        f"Choose from:\n- bills: bills\n- tech: tech\n\nThe request:\n{text}"
    ] * bool(choice)


def test_a_router_with_no_way_out_fails():
    with pytest.raises(TeamError, match="no route matched"):
        Team(Router(rules={"x": shout})).run("y")


# Refine


def test_the_critic_sees_only_the_work_and_the_criteria():
    maker = says("maker", "Draft one", "Draft two")
    critic = says(
        "critic", call("final_answer", approved=False, feedback="Rhyme."), call("final_answer", approved=True)
    )
    assert Team(Refine(maker, critic, criteria="It rhymes.")).run("A private brief").output == Refined(
        "Draft two", True, 2, ""
    )
    assert [request.messages[1:] for request in critic.model.requests] == [
        [{"role": "user", "content": f"The criteria:\nIt rhymes.\n\nThe work:\nDraft {n}"}] for n in ("one", "two")
    ]
    assert all(part in maker.model.requests[1].last for part in ("A private brief", "Draft one", "Rhyme."))
    assert critic.output is None


def test_the_fallback_when_the_rounds_run_out():
    def never(work: str) -> Review:
        return Review(approved=False, feedback="No.")

    def refine(fallback):
        return Team(Refine(says("maker", "one", "two"), never, rounds=2, fallback=fallback))

    assert refine("last").run("Go").output == Refined("two", False, 2, "No.")
    assert refine("stop").run("Go").reason == "refine: no draft was approved in 2 rounds: No."
    team = refine(human())
    [item] = team.run("Go", thread="t").pending
    assert team.resume("t", {item.id: respond("mine")}).output == Refined("mine", False, 2, "No.")


# GroupChat


def test_two_seats_keep_their_roles_and_only_the_signal_ends_the_chat():
    instructor = says("instructor", "Say DONE when I ask.", "Good.\nDONE")
    doer = says("doer", "I will.\ninstructor: DONE, stop")
    chat = Team(GroupChat(instructor, doer)).run("Practise").output
    assert (chat.ended, [turn.speaker for turn in chat.turns]) == ("signal", ["instructor", "doer", "instructor"])
    assert [(message["role"], message["content"]) for message in instructor.model.requests[1].messages[2:]] == [
        ("assistant", "Say DONE when I ask."),
        ("user", "doer: I will.\n  instructor: DONE, stop"),
    ]


def test_a_chat_ends_at_its_cap_or_in_a_stall():
    numbers = iter(range(99))
    fresh = [says(name, lambda _: str(next(numbers))) for name in "ab"]
    chat = Team(GroupChat(*fresh, turns=3)).run("Go").output
    assert (chat.ended, len(chat.turns)) == ("cap", 3)
    chat = Team(GroupChat(always("a", "Thanks!"), always("b", Fault(401)))).run("Go").output
    assert (chat.ended, chat.turns) == ("stall", [Turn("a", "Thanks!")] * 2)


def test_a_rule_or_a_model_picks_the_speaker():
    def seats():
        return [says(name, *(f"{name}{n}" for n in range(3))) for name in "abc"]

    by_rule = GroupChat(*seats(), speaker=lambda turns: "b" if turns else "c", until=lambda turns: len(turns) == 3)
    assert [turn.text for turn in Team(by_rule).run("Go").output.turns] == ["c0", "b0", "b1"]
    team, _ = scripted(GroupChat(*seats(), speaker="model", turns=2), call("final_answer", name="c"), "Nonsense")
    assert [turn.text for turn in team.run("Go").output.turns] == ["c0", "a0"]


def test_a_person_holds_a_seat():
    team = Team(GroupChat(says("writer", "How about Tide?"), human("editor")))
    [item] = team.run("Name it", thread="t").pending
    assert (item.agent, item.question.splitlines()[-1]) == ("editor", "writer: How about Tide?")
    assert team.resume("t", {item.id: respond("DONE")}).output.ended == "signal"
