import random
import re

import pytest

from support.talk import by_agent, echo_results, scripted, then
from teamgraph import Agent, Artifact, Context, Limits, Team, UnknownArtifact, tool, write_artifact
from teamgraph.testing import ScriptedModel, call, crash_everywhere

FACT = "The vault code is 7431."


def haystack(size):
    rng = random.Random(1)
    words = " ".join(rng.choices(["the", "ledger", "is", "long", "code", "and", "dull"], k=size // 4))
    return f"{words[: size * 3 // 4]} {FACT} {words[size * 3 // 4 : size]}"


def reference(request):
    return re.search(r"artifact:[\w-]+", str(request.messages))[0]


def test_a_huge_result_leaves_the_prompt_small_and_a_fact_inside_it_can_be_read(db_url):
    text = haystack(2_000_000)

    def fetch() -> str:
        return text

    team, model = scripted(
        Agent("a", tools=[fetch]),
        call("fetch"),
        lambda request: call("read_artifact", ref=reference(request), search="what is the VAULT code?"),
        lambda request: call("read_artifact", ref=reference(request), start=text.index(FACT), length=len(FACT)),
        echo_results,
        db=db_url,
    )
    assert team.run("Go", thread="t").output.endswith(f"\n{FACT}")
    assert [request.tools for request in model.requests[:2]] == [["fetch"], ["fetch", "read_artifact"]]
    assert FACT in model.requests[2].last.split("\n\n")[0]
    assert max(len(str(request.messages)) for request in model.requests) < 8_000
    assert team.shelf("t").artifact(reference(model.requests[1])).content == text


@pytest.mark.parametrize("query", ["", " ", '"', "a AND (", "*", "\\", "\0\ud800", "x" * 100_000, "金庫"])
def test_any_text_is_a_valid_search(query):
    calls = call("write_artifact", name="n", content='金庫 a \\ * "'), call("read_artifact", ref="n", search=query)
    run = scripted(Agent("a", tools=[write_artifact]), *calls, echo_results)[0].run("Go")
    assert run.output.startswith("[artifact:n@1")


def test_a_huge_worker_result_is_previewed_forwarded_whole_and_traced_to_its_calls():
    essay = haystack(100_000)

    def measure() -> int:
        return 42

    lead = Agent("lead", workers=[Agent("w", tools=[measure])])
    team, model = scripted(
        lead, call("delegate_to_w", task="Write"), call("measure"), essay, call("forward_answer", worker="w")
    )
    assert team.run("Go", thread="t").output == essay
    assert len(model.requests[-1].last) < 2_000
    sources = team.shelf("t").sources(reference(model.requests[-1]))
    assert [(source.agent, source.tool) for source in sources] == [("w", "measure"), ("lead", "delegate_to_w")]


def test_a_claim_can_be_followed_to_its_source(db_url):
    def measure(plant: str) -> str:
        return f"{plant}: 71%"

    def lead(request):
        moves = [
            call("delegate_to_w", task="north"),
            call("read_artifact", ref="data"),
            call("write_artifact", name="report", content="Yield is low."),
            call("write_artifact", name="report", content="Yield is 71%."),
            "Done.",
        ]
        return moves[len(request.messages) // 2 - 1]

    worker = [call("measure", plant="north"), call("write_artifact", name="data", content="71"), echo_results]
    entry = Agent(
        "lead",
        "lead",
        tools=[write_artifact],
        workers=[Agent("w", tools=[measure, write_artifact], model=ScriptedModel(*worker))],
    )
    team, _ = scripted(entry, lead, db=db_url)
    run = team.run("Go", thread="t")
    shelf = team.shelf("t")
    assert [(a.ref, a.agent, a.task) for a in shelf.artifacts()] == [
        ("artifact:data@1", "w", run.results[0].task),
        ("artifact:report@1", "lead", None),
        ("artifact:report@2", "lead", None),
    ]
    assert [shelf.artifact(ref).content for ref in ("report", "artifact:report@1")] == [
        "Yield is 71%.",
        "Yield is low.",
    ]
    sources = shelf.sources("report")
    assert [source.ref for source in sources if isinstance(source, Artifact)] == ["artifact:data@1"]
    assert (sources[-1].tool, sources[-1].args, sources[-1].result) == ("measure", {"plant": "north"}, "north: 71%")


@tool(idempotent=True)
def save(kind: str, ctx: Context) -> str:
    contents = {"json": {"rows": [1, 2.5]}, "bytes": b"\0\xff", "huge": "x" * (64 * 2**20 + 1), "a b": "text"}
    artifact = ctx.artifacts.write(kind, contents[kind])
    return f"{artifact.ref} {ctx.artifacts.read(kind).content!r}"


def test_tools_store_json_and_bytes_within_limits():
    calls = [call("save", kind=kind) for kind in ("json", "bytes", "huge", "a b")]
    assert scripted(Agent("a", tools=[save]), calls, echo_results)[0].run("Go").output.split(" | ") == [
        "artifact:json@1 {'rows': [1, 2.5]}",
        "artifact:bytes@1 b'\\x00\\xff'",
        "Error: The artifact 'huge' is over the limit of 67,108,864 bytes.",
        "Error: 'a b' cannot name an artifact. Use up to 200 letters, digits and ./_-",
    ]


def test_no_crash_adds_a_version():
    def long() -> str:
        return "words " * 200

    def make(db):
        script = then([call("save", kind="json"), call("long")], "Done.")
        return Team(
            Agent("a", tools=[save, long]), model=ScriptedModel(script), db=db, limits=Limits(result_tokens=100)
        )

    assert "artifact:json@1" in crash_everywhere(make, "Go").run.messages[2].content


def test_a_fork_has_the_artifacts_of_its_time_and_deleting_removes_them():
    writes = [reply for text in ("old", "new") for reply in (call("write_artifact", name="n", content=text), "Ok.")]
    team, _ = scripted(Agent("a", tools=[write_artifact]), *writes, "Hi.")
    team.run("One", thread="t")
    step = team.history("t")[-1]
    team.run("Two", thread="t")
    assert team.shelf(team.fork("t", at=step).thread).artifact("n").content == "old"
    team.delete("t")
    team.run("Anew", thread="t")
    with pytest.raises(UnknownArtifact):
        team.shelf("t").artifact("n")


@pytest.mark.parametrize("seed", range(3))
def test_no_artifact_crosses_users(db_url, seed):
    rng, users = random.Random(seed), ["ann", "Ann", "ann.b", "a%", "a_n"]

    def reply(request):
        if request.results:
            return request.last
        action, name, user = request.last.split()[:3]
        return (
            call("write_artifact", name=name, content=f"<{user}>")
            if action == "write"
            else call("read_artifact", ref=name)
        )

    team, _ = scripted(Agent("a", "artifact: a", tools=[write_artifact]), by_agent(**{"artifact:": reply}), db=db_url)
    written = set()
    for _ in range(30):
        user, action, name = rng.choice(users), rng.choice(["write", "read"]), rng.choice(["x", "y"])
        output = team.run(f"{action} {name} {user}", thread=user, user=user).output
        if action == "write":
            written.add((user, name))
        else:
            assert re.findall("<(.*)>", output) == ([user] if (user, name) in written else [])


def test_a_users_own_tool_of_a_built_in_name_is_spilled_like_any():
    def search_log(query: str) -> str:
        return haystack(100_000)

    run = scripted(Agent("a", tools=[search_log]), call("search_log", query="x"), echo_results)[0].run("Go")
    assert run.output.startswith("This result has")
