import json
from itertools import pairwise

import pytest

from support.talk import by_agent, echo_results, scripted, streamed, then
from teamgraph import Agent, Brief, Handoff, Limits, Team, TeamError, events, record_decision, tool, update_plan, views
from teamgraph.testing import Endpoint, ScriptedModel, call, crash_everywhere

PLAN = "1. Count the sheep. 2. Sleep."


@tool(idempotent=True)
def read(page: str) -> str:
    return f"Page {page} holds the word w{page}w. " + "filler " * 40


def tokens(request):
    return len(json.dumps([request.messages, request.body.get("tools", [])], separators=(",", ":"))) // 4


def is_summary(request):
    return request.system.startswith("Summarise")


def reader(request):
    if is_summary(request):
        return "They read pages. " * 30
    said = next(message for message in reversed(request.messages) if not str(message["content"]).startswith("The team"))
    if said["role"] == "tool":
        return said["content"][:600] if "[message" in said["content"] else "Read."
    verb, _, rest = said["content"].partition(" ")
    moves = {"read": call("read", page=rest), "find": call("search_log", query=rest)}
    return moves.get(verb, [call("update_plan", plan=PLAN), call("record_decision", decision="Count in tens.")])


def test_five_hundred_turns_fit_a_small_window_with_the_plan_in_sight():
    agent = Agent("a", "Read.", tools=[read, update_plan, record_decision])
    with ScriptedModel(reader, profile={"max_input_tokens": 8_000}) as model:
        team = Team(agent, model=model)
        team.run("plan", thread="t")
        for turn in range(500):
            run = team.run(f"read {turn}", thread="t")
        assert "Page 8 holds the word w8w" in Team(agent, model=model).run("find w8w", thread="t").output
    assert max(tokens(request) + request.body["max_tokens"] for request in model.requests) <= 8_000
    replies = [request for request in model.requests[1:] if not is_summary(request)]
    assert all(PLAN in str(request.messages) and "Count in tens." in str(request.messages) for request in replies)
    assert sum(message.type == "tool" for message in run.messages) == 502

    summaries = [request for request in model.requests if is_summary(request)]
    assert sum(request.last.count("holds the word w8w") for request in summaries) == 1
    cache_misses = sum(
        later.messages[: len(earlier.messages)] != earlier.messages for earlier, later in pairwise(replies)
    )
    assert cache_misses <= len(summaries) < 40


@pytest.mark.parametrize(
    "error",
    [
        "This model's maximum context length is 2000 tokens. However, you requested more.",
        "the request exceeds the available context size, try increasing it",
        "prompt is too long: 2300 tokens > 2000 maximum",
    ],
)
def test_an_overflow_teaches_the_window(error):
    def limited(request):
        if tokens(request) > 2_000:
            raise ValueError(error)
        return reader(request)

    with Endpoint(limited) as endpoint:
        team = Team(Agent("a", "Read.", tools=[read]), model=endpoint.model())
        assert [team.run(f"read {turn}", thread="t").output for turn in range(30)] == ["Read."] * 30
        assert 1 <= len(endpoint.script.problems) <= 4
        endpoint.script.problems.clear()


def test_one_long_turn_keeps_its_request_and_is_counted():
    pages = iter(range(40))

    def reply(request):
        page = None if is_summary(request) else next(pages, "end")
        return "So far so good." if page is None else "Done." if page == "end" else call("read", page=str(page))

    team, model = scripted(Agent("a", tools=[read]), reply, limits=Limits(context_tokens=2_000))
    seen, run = streamed(team, "Read the blue book")
    assert all("Read the blue book" in str(request.messages) for request in model.requests if not is_summary(request))
    assert run.usage.calls == len(model.requests) == 41 + sum(isinstance(event, events.Compacted) for event in seen)
    assert "".join(event.text for event in seen if isinstance(event, events.Token)) == "Done."


def test_many_results_at_once_are_made_to_fit():
    def reply(request):
        if is_summary(request):
            return "Pages."
        return [call("read", page=str(n)) for n in range(60)] if request.last == "Go" else "Done."

    team, model = scripted(Agent("a", tools=[read]), reply, limits=Limits(context_tokens=3_000))
    assert team.run("Go").output == "Done."
    assert max(map(tokens, model.requests)) < 3_000


def test_a_message_too_large_for_the_window_says_so_and_the_thread_goes_on():
    team, model = scripted(Agent("a"), lambda request: "Short.", limits=Limits(context_tokens=2_000))
    with pytest.raises(TeamError, match=r"too large for the model's window.*about 10,0\d\d tokens.*window is 2,000"):
        team.run("word " * 8_000, thread="t")
    assert model.requests == []
    assert team.run("Sorry", thread="t").output == "Short."
    assert max(map(tokens, model.requests)) < 2_000


def test_a_summary_or_a_search_never_shows_what_a_view_hid():
    def reply(request):
        if is_summary(request):
            return f"Summary: {'w1w' if 'w1w' in request.last else 'chat'}"
        if request.last == "find":
            return call("search_log", query="w1w")
        if request.system == "b":
            return echo_results(request) or "chat " * 100
        return call("transfer_to_b") if request.last == "move" else reader(request)

    a = Agent("a", "a", tools=[read], handoffs=[Handoff(Agent("b", "b"), view=views.without_tools)])
    team, model = scripted(a, reply, limits=Limits(context_tokens=2_000))
    for text in [*(f"read {page}" for page in range(1, 15)), "move"]:
        team.run(text, thread="t")
    assert "Summary: w1w" in str(model.requests[-2].messages)
    moved = len(model.requests) - 1
    for _ in range(14):
        team.run("talk", thread="t")
    assert any(map(is_summary, model.requests[moved:]))
    assert "w1w" not in str([request.messages for request in model.requests[moved:]])
    assert team.run("find", thread="t").output == "Nothing matches."


def test_no_crash_repeats_a_summary():
    def make(db):
        script = by_agent(a=then("talk " * 300, "unused"), Summarise="They talked.")
        return Team(Agent("a", "a"), model=ScriptedModel(script), db=db, limits=Limits(context_tokens=1_000))

    assert crash_everywhere(make, "One", "Two", "Three").run.usage.calls == 2


def reading_on(pages):
    numbers = iter(range(pages))

    def reply(request):
        if is_summary(request):
            return "word " * 5_000
        page = next(numbers, None)
        return "Done." if page is None else call("read", page=str(page))

    return reply


def test_long_instructions_leave_compaction_rare():
    team, model = scripted(
        Agent("a", "rule " * 4_000, tools=[read]), reading_on(40), limits=Limits(context_tokens=8_000)
    )
    assert team.run("Go").output == "Done."
    assert sum(map(is_summary, model.requests)) <= 8
    assert max(map(tokens, model.requests)) < 8_000


def test_the_end_of_a_long_request_stays_in_sight():
    team, model = scripted(Agent("a", tools=[read]), reading_on(40), limits=Limits(context_tokens=4_000))
    team.run("Please read. " * 300 + "NEVER email the customer.")
    assert "summary" in model.requests[-1].messages[0]["content"]
    assert "NEVER email the customer." in model.requests[-1].messages[0]["content"]


def test_after_a_brief_it_is_the_brief_that_stays_in_sight():
    b = Agent("b", "b", tools=[read], handoffs=["a"])
    a = Agent("a", "a", handoffs=[Handoff(b, view=Brief)])
    first = call("transfer_to_b", done=[], open=["Wait"]), "Yes?", call("transfer_to_a"), "Cancelled."
    brief = call("transfer_to_b", done=[], open=["Ship order 2"])
    team, model = scripted(a, *first, brief, reading_on(30), limits=Limits(context_tokens=3_000))
    for text in "Hello", "Cancel order 1", "A private wish":
        team.run(text, thread="t")
    summary = model.requests[-1].messages[1]["content"]
    assert [part in summary for part in ("Ship order 2", "Cancel order 1", "private")] == [True, False, False]
