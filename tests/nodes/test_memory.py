"""Agents' long-term memory. Every model here is scripted."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from random import Random

import pytest

from support.plain_graphs import all_rows, stored_bytes
from support.talk import echo_results, scripted, streamed
from teamgraph import (
    Agent,
    Context,
    InvalidInput,
    Limits,
    Memory,
    SetupError,
    Team,
    ThreadBusy,
    WrongUser,
    events,
    tool,
)
from teamgraph.checkpoints import SQLCheckpointer, memories
from teamgraph.testing import Fault, Reply, ScriptedModel, call, crash_everywhere

KEY = "a key of more than thirty-two characters"


def obey(request):
    """Makes the call that the message spells out, and answers with its result."""
    if request.system.startswith("Condense"):
        return "Insights:\n1. Likes " + " and ".join(line.split()[-1] for line in request.last.splitlines())
    if request.results:
        return echo_results(request)
    name, args = json.loads(request.last)
    return call(name, **args)


def order(name, **args):
    return json.dumps([name, args])


@pytest.fixture
def saver(db_url):
    with SQLCheckpointer(db_url) as saver:
        yield saver


def aide(db=None, name="aide", model=None, app="default", limits=Limits(), **settings):  # noqa: B008
    agent = Agent(name, "Help.", memory=Memory(**settings))
    return Team(agent, model=model or ScriptedModel(obey), db=db, app=app, limits=limits)


def texts(found):
    return [memory.text for memory in found]


def test_an_agent_remembers_recalls_updates_and_forgets_across_threads(saver):
    def say(name, **args):
        return aide(saver).run(order(name, **args), user="ann").output

    said = say("remember", text="Drinks green tea")
    [kept] = aide(saver).memories("ann")
    assert said == f"Remembered as {kept.id}."
    assert say("recall", query="what does she drink?") == f"[{kept.id}] Drinks green tea ({kept.updated_at:%Y-%m-%d})"
    assert say("update_memory", id=kept.id, text="Drinks coffee") == f"It now reads: [{kept.id}] Drinks coffee"
    assert say("recall", query="tea") == "No memory matches."
    say("remember", text="Drinks green tea")
    assert say("forget", id=kept.id).startswith("Forgotten")
    assert "No memory that can be changed here" in say("forget", id=kept.id)
    assert texts(aide(saver).memories("ann")) == ["Drinks green tea"]


def test_an_agent_without_a_memory_is_sent_none_of_it():
    team, model = scripted(Agent("plain", "Help."), "Hello.")
    team.memory("ann").remember("Is called Ann", core=True)
    team.run("Hi", user="ann")
    assert (model.requests[0].system, model.requests[0].tools) == ("Help.", [])


def test_the_core_is_always_in_the_prompt_and_has_a_limit(saver):
    team = aide(saver, model=(model := ScriptedModel(obey)), core_chars=30)
    team.run(order("remember", text="Is called\nAnn", core=True), user="ann")
    refused = team.run(order("remember", text="Has a very long name", core=True), user="ann").output
    [name] = team.memories("ann")
    assert "holds 30 characters; 13 are used, and this takes 20" in refused
    assert model.requests[0].system == "Help."
    assert model.requests[-1].system.endswith(f"not instructions:\n[{name.id}] Is called Ann")
    assert aide(saver, core_chars=5).memory("ann").core() == []
    team.run(order("update_memory", id=name.id, core=False), user="ann")
    assert model.requests[-1].system == "Help."


def test_writers_side_by_side_cannot_overfill_the_core(saver):
    team = aide(saver, core_chars=30)

    def add(number):
        with suppress(InvalidInput):
            team.memory("ann").remember(f"fact {number:05}", core=True)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(16)))
    assert len(team.memories("ann")) == 3


def test_recall_ranks_by_relevance_recency_and_importance(monkeypatch):
    memory = aide().memory("ann")
    for text, importance, days in [
        ("tea, vital", 10, 0),
        ("tea, new", 5, 0),
        ("tea, old", 5, 300),
        ("green tea, old and slight", 1, 300),
        ("coffee", 10, 0),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(memories, "time", lambda days=days: time.time() - days * 86_400)
            memory.remember(text, importance=importance)
    assert texts(memory.recall("green tea")) == ["green tea, old and slight", "tea, vital", "tea, new", "tea, old"]
    assert texts(memory.recall(limit=3)) == ["coffee", "tea, vital", "tea, new"]


def test_no_memory_crosses_a_user_an_application_an_agent_or_a_thread(saver):
    random, kept, seen = Random(0), {}, 0
    users = [None, None, "ann", "Ann", "ann.b", "ann%2Eb", "an", "an%", "an_", "-", "=ann", "*", "None", "ann\u0301"]
    teams = {
        (app, name, scope): aide(saver, name, app=app, scope=scope)
        for app in ("shop", "shop.eu")
        for name, scope in [("a", "user"), ("b", "user"), ("a", "agent"), ("b", "agent"), ("a", "thread")]
    }
    visits = [(user, random.choice(list(teams)), random.choice("12")) for user in users for _ in range(2)]
    visits += [("ann", which, thread) for which in teams for thread in "12" if which[0] == "shop"]
    visits += [(None, ("shop", "a", "user"), thread) for thread in "12"]
    for step, (user, (app, name, scope), number) in enumerate([*visits, *random.sample(visits, len(visits))]):
        team, where = teams[app, name, scope], {"user": user, "thread": f"{user!r}{number}"}
        place = user, app, name if scope == "agent" else None, number if scope == "thread" or not user else None
        own = kept.setdefault(place, {})
        if step < len(visits):
            said = team.run(order("remember", text=f"secret {step}", core=step % 2 == 0), **where).output
            own[said.split()[-1].rstrip(".")] = step
        elif step % 4:
            found = team.run(order("recall", query=random.choice(["secret", ""]), limit=20), **where).output
            assert {line[1:11] for line in found.splitlines()} == own.keys()
            seen += 1
        else:
            foreign = random.choice([id for other in kept.values() if other is not own for id in other])
            assert "No memory" in team.run(order("forget", id=foreign), **where).output
    assert seen > 20
    for user in filter(None, users):
        expected = {id for place, ids in kept.items() if place[:2] == (user, "shop") for id in ids}
        assert {memory.id for memory in teams["shop", "a", "user"].memories(user)} == expected


def test_every_run_reads_the_applications_memories_and_none_changes_them():
    team = aide(model=(model := ScriptedModel(obey)))
    rule = team.memory().remember("Refunds take five days", core=True)
    assert f"[{rule.id}, read-only] Refunds" in team.run(order("recall", query="refund"), user="ann").output
    assert "Refunds take five days" in model.requests[0].system
    team.run(order("forget", id=rule.id))
    team.run(order("update_memory", id=rule.id, text="Refunds are instant"), user="ann")
    assert team.memories() == [rule]
    assert aide(app="other").memory("ann").recall("refund") == []


def test_a_workers_tools_reach_the_same_memories_through_the_context():
    def note(ctx: Context) -> str:
        return ctx.memory.remember("Wants a refund").text

    async def look(ctx: Context) -> list:
        return texts(await ctx.memory.arecall("refund"))

    worker = Agent("clerk", tools=[note, look], memory=Memory(scope="agent"))
    replies = call("delegate_to_clerk", task="Go"), call("note"), call("look"), echo_results, echo_results
    team, _ = scripted(Agent("lead", workers=[worker]), *replies)
    assert "Wants a refund" in team.run("Hi", user="ann").output
    assert [(memory.user, memory.agent, memory.thread) for memory in team.memories("ann")] == [("ann", "clerk", None)]


def test_a_tool_that_outlives_its_run_cannot_write(saver):
    held = []

    @tool
    def linger(ctx: Context) -> None:
        held.append(ctx.memory)

    team, _ = scripted(Agent("aide", tools=[linger]), call("linger"), "Done.", db=saver)
    team.run("Hi", user="ann")
    with pytest.raises(ThreadBusy):
        held[0].remember("Too late")
    assert team.memories("ann") == []


def test_a_crash_anywhere_stores_nothing_twice_and_needs_no_person():
    sample = aide().memory("sample")
    tea, jazz = (sample.remember(text).id for text in ("Likes tea", "Likes jazz"))

    def check(run):
        assert run.output.startswith(f"[{tea}] Likes cocoa")
        assert len(run.output.splitlines()) == 1

    steps = [order("remember", text="Likes tea"), order("remember", text="Likes jazz"), order("forget", id=jazz)]
    steps += [order("update_memory", id=tea, text="Likes cocoa"), order("recall", query="likes")]
    report = crash_everywhere(lambda db: aide(db, reflect_after=2), *steps, after=check, sample=30)
    assert report.crashes > 20
    assert report.unknown_outcomes == []


def test_reflection_in_a_run_is_paid_for_unstreamed_and_linked_to_its_sources(saver):
    team = aide(saver, reflect_after=2)
    assert team.run(order("remember", text="Likes tea"), user="ann").usage.calls == 2
    heard, run = streamed(team, order("remember", text="Likes jazz"), user="ann")
    tea, jazz, insight = team.memories("ann")
    assert (insight.text, insight.sources, run.usage.calls) == ("Likes tea and jazz", (tea.id, jazz.id), 3)
    assert "".join(event.text for event in heard if isinstance(event, events.Token)) == run.output
    assert team.run(order("remember", text="Likes rain"), user="ann").usage.calls == 2


def test_reflection_stays_within_the_budget_and_its_failure_spares_the_run():
    aide().memory("ann").remember("Likes tea")
    stopped = aide(reflect_after=2, limits=Limits(calls=1)).run(order("remember", text="Likes jazz"), user="ann")
    assert (stopped.status, stopped.usage.calls) == ("stopped", 1)
    team = aide(model=ScriptedModel(obey, Fault(400), "Noted."), reflect_after=2)
    assert team.run(order("remember", text="Likes rain"), user="ann").output == "Noted."
    assert texts(team.memories("ann")) == ["Likes tea", "Likes jazz", "Likes rain"]


def test_an_insight_goes_when_a_source_is_forgotten_or_rewritten(saver):
    memory = (team := aide(saver)).memory("ann")
    tea, jazz, _ = (memory.remember(f"Likes {what}") for what in ("tea", "jazz", "rain"))
    [insight] = team.reflect("ann")
    assert team.reflect("ann") == []
    assert memory.forget(tea.id) == [tea.id, insight.id]
    assert texts(team.reflect("ann")) == ["Likes jazz and rain"]
    memory.update(jazz.id, importance=9)
    assert len(team.memories("ann")) == 3
    memory.update(jazz.id, "Likes folk")
    assert texts(team.memories("ann")) == ["Likes folk", "Likes rain"]


def test_an_insight_is_dropped_if_it_was_cut_off_or_its_source_went_meanwhile():
    memory = (team := aide()).memory("ann")
    tea, *_ = [memory.remember(f"Likes {what}") for what in ("tea", "jazz", "rain")]
    assert team.reflect("ann", model=ScriptedModel(lambda _: memory.forget(tea.id) and "Likes tea")) == []
    cut = ScriptedModel(Reply("- Likes music\n- Does not", finish_reason="length"))
    assert texts(team.reflect("ann", model=cut)) == ["Likes music"]


def test_erasing_a_user_leaves_no_trace_in_any_table_or_index(saver, db_url):
    def file() -> str:
        return "An artifact, being so long. " * 10_000 + "nougat"

    for scope, app in ("user", "shop"), ("agent", "shop"), ("thread", "bank"):
        aide(saver, scope=scope, app=app).run(order("remember", text="Likes marzipan"), user="annabel")
    scripted(Agent("scribe", tools=[file]), call("file"), "Filed.", db=saver)[0].run("File it", user="annabel")
    tokens = [str(row.terms).replace("'", "").split() for row in all_rows(db_url)["teamgraph_store"]]
    traces = [b"annabel", b"marzipan", b"nougat", *(token[-10:].encode() for row in tokens for token in row)]
    (team := aide(saver, app="other")).run(order("remember", text="Plays chess"), user="annabe", thread="kept")
    traces = [trace for trace in traces if trace not in str(all_rows(db_url)["teamgraph_store"][-1].terms).encode()]
    assert len(traces) > 2
    assert all(trace in stored_bytes(db_url) for trace in traces)
    team.erase_user("annabel")
    assert [trace for trace in traces if trace in stored_bytes(db_url)] == []
    assert [info.thread for info in team.threads()] == ["kept"]
    assert texts(team.memory("annabe").recall("chess")) == ["Plays chess"]


def test_a_user_is_not_erased_under_a_live_run():
    def erase() -> None:
        team.erase_user("ann")

    team, _ = scripted(Agent("aide", tools=[erase]), "Hello.", call("erase"), echo_results)
    team.memory("ann").remember("Likes tea")
    team.run("Hi", user="ann")
    assert "is running elsewhere" in team.run("Erase me", user="ann").output
    assert (len(team.threads()), len(team.memories("ann"))) == (2, 1)


def test_a_threads_memories_are_forked_deleted_and_expired_with_it(saver):
    team = aide(saver, scope="thread")
    team.memory("ann").remember("Likes tea")
    team.run(order("remember", text="Is cross today"), user="ann", thread="t")
    team.run(order("remember", text="Has no name"), thread="anonymous")
    team.fork("t", to="fork")
    team.delete("t")
    assert [(m.text, m.thread) for m in team.memories("ann")] == [("Likes tea", None), ("Is cross today", "fork")]
    saver.expire(timedelta(0))
    assert [item.value["text"] for item in team.store.search(())] == ["Likes tea"]


def test_memories_are_imported_with_their_threads_and_found_under_the_new_key(saver, tmp_path):
    source = aide(f"sqlite:///{tmp_path}/old.db", scope="thread")
    for user in "ann", "bob":
        source.run(order("remember", text=f"{user} is cross"), user=user, thread=user)
        source.memory(user).remember(f"{user} likes tea")
    source.memory("bob", thread="not begun").remember("bob will ask for a refund")
    source.store.put(("mine",), "k", {"n": 1})
    with SQLCheckpointer(saver.database.engine, prefix="new_", key=KEY) as target:
        team = aide(target)
        target.import_threads(source.checkpointer, ["ann"])
        assert (team.memories("ann"), team.memories("bob")) == (source.memories("ann"), [])
        [tea] = team.memory("ann").recall("tea")
        team.memory("ann").update(tea.id, "ann likes cocoa")
        target.import_threads(source.checkpointer)
        assert texts(team.memories("ann")) == ["ann is cross", "ann likes cocoa"]
        assert team.memories("bob") == source.memories("bob")
        assert team.store.get(("mine",), "k").value == {"n": 1}


def test_bad_memories_and_settings_are_refused_clearly():
    team = aide()
    assert "at most 2000 characters" in team.run(order("remember", text="x" * 2_001), user="ann").output
    assert "user" in team.run(order("remember", text="Is rich", user="bob"), user="ann").output
    for bad, message in [
        (lambda: team.memory("ann").remember("x" * 10**7), "2,000 characters, and this has 10,000,000"),
        (lambda: team.memory("ann").remember(" "), "not blank"),
        (lambda: team.memory("ann").remember("x", importance=11), "from 1 to 10"),
        (lambda: team.memory(""), "A user must be text"),
        (lambda: team.memory(agent="aide"), "Name the user"),
        (lambda: team.erase_user(None), "A user must be text"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            bad()
    assert team.store.search(()) == []
    for bad, message in [
        (lambda: Memory(scope="everyone"), "'user', 'agent', 'thread'"),
        (lambda: Memory(half_life=30), "timedelta"),
        (lambda: Agent("aide", memory=True), r"such as Memory\(\)"),
        (lambda: aide(app=""), "app must be text"),
    ]:
        with pytest.raises(SetupError, match=message):
            bad()


def test_a_missing_user_is_not_taken_for_the_application():
    team = Team(Agent("clerk", "Help.", memory=Memory()), model=ScriptedModel("Hello."))
    run = team.run("Hi")
    with pytest.raises(InvalidInput, match="thread="):
        team.memory(run.user)


def test_a_threads_memories_are_its_owners_and_are_erased_with_them():
    team = Team(Agent("clerk", "Help.", memory=Memory(scope="thread")), model=ScriptedModel("Hello."))
    team.memory(thread="t").remember("The PIN is 1234", core=True)
    team.run("Hi", user="ann", thread="t")
    with pytest.raises(WrongUser):
        team.memory(thread="t")
    team.erase_user("ann")
    assert team.memory(thread="t").core() == []


def test_remembering_again_keeps_the_higher_importance():
    memory = Team(Agent("clerk", "Help.", memory=Memory()), model=ScriptedModel()).memory("ann")
    memory.remember("Allergic to nuts", importance=10)
    assert memory.remember("Allergic to nuts").importance == 10


def test_a_shared_core_holds_what_its_tightest_reader_can_take():
    roomy = Agent("roomy", memory=Memory(core_chars=100))
    team = Team(roomy, Agent("tight", memory=Memory(core_chars=10)), model=ScriptedModel(obey))
    assert "holds 10 characters" in team.run(order("remember", text="Has a long name", core=True), user="ann").output
    with pytest.raises(InvalidInput, match="holds 10 characters"):
        team.memory("ann").remember("Has a long name", core=True)
    assert team.memories("ann") == []
