"""Recorded GPT-4o support conversations from tau-bench, replayed over HTTP. The data is not part of the project."""

import json
from collections import Counter
from pathlib import Path
from random import Random

import pytest
from langchain_core.tools import StructuredTool

from teamgraph import Agent, Team, respond, tool
from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.testing import Endpoint, Reply
from teamgraph.testing.crashes import Fuse
from teamgraph.testing.script import ScriptedCall

DATA = Path(__file__).parents[3] / "shared" / "data" / "tau-airline" / "conversations.jsonl"
READS = ("get_", "search_", "list_", "think", "calculate")
PARTS = 4

pytestmark = pytest.mark.skipif(not DATA.exists(), reason=f"{DATA} is absent")


class Recording:
    """Plays both the model and the tools of one conversation."""

    def __init__(self, line):
        data = json.loads(line)
        self.name, (system, *self.log) = (data["task_id"], data["trial"]), data["traj"]
        if self.log[-1]["role"] == "user":  # the customer's goodbye got no reply
            self.log.pop()
        else:
            self.log.append({"role": "assistant", "content": "The recording ends here."})
        self.inputs = [message["content"] for message in self.log if message["role"] == "user"]
        self.calls = [call["function"] for message in self.log for call in message.get("tool_calls") or ()]
        names = sorted({call["name"] for call in self.calls})
        self.agent = Agent("airline", system["content"], tools=[self._tool(name) for name in names])
        self.ran, self.settled, self._next = Counter(), 0, 0

    def play(self, team, thread):
        """After a crash, the customer sends every message again, and a person looks up what is unknown."""
        for number, message in enumerate(self.inputs):
            run = team.run(message, thread=thread, key=str(number))
            for item in run.pending:
                self.settled += 1
                run = team.resume(thread, {item.id: respond(self.log[self._next]["content"])})
        return run

    def reply(self, request):
        message, self._next = self.log[len(request.messages) - 1], len(request.messages)
        calls = message.get("tool_calls") or ()
        return Reply(message["content"] or "", [ScriptedCall(**call["function"], id=call["id"]) for call in calls])

    def _tool(self, name):
        def recorded_tool(**args):
            (recorded,) = self.log[self._next - 1]["tool_calls"]
            assert (name, args) == (recorded["function"]["name"], json.loads(recorded["function"]["arguments"]))
            self.ran[name, self._next] += 1
            return self.log[self._next]["content"]

        schema = {"type": "object", "properties": {}}
        played = StructuredTool(name=name, description=name, args_schema=schema, func=recorded_tool)
        return tool(played, idempotent=name.startswith(READS))

    def check(self, run):
        assert (run.status, len(run.messages), len(self.ran)) == ("done", len(self.log), len(self.calls)), self.name
        for message, recorded in zip(run.messages, self.log, strict=True):
            calls = [call["function"] for call in recorded.get("tool_calls") or ()]
            text, warned, _ = message.text.partition("\n\nWarning: you are repeating")
            assert text == (recorded["content"] or ""), self.name
            assert not warned or self.name == (8, 1)  # the one real loop
            assert [(call["name"], call["args"]) for call in getattr(message, "tool_calls", ())] == [
                (call["name"], json.loads(call["arguments"])) for call in calls
            ]


@pytest.mark.parametrize("part", range(PARTS))
def test_real_conversations_replay_alike_with_and_without_a_crash(request, part, record_property):
    url = request.getfixturevalue("postgres_url" if part % 2 else "sqlite_url")
    lines, random, unknown = DATA.read_text(encoding="utf-8").splitlines(), Random(part), 0
    assert len(lines) == 100

    def reply(request):
        return recording.reply(request)

    with Endpoint(reply) as endpoint, SQLCheckpointer(url) as doomed, SQLCheckpointer(url) as survivor:
        model, fuse = endpoint.model("gpt-4o"), Fuse(doomed)
        for recording in map(Recording, lines[part::PARTS]):
            team, whole, broken = (
                Team(recording.agent, model=model, db=doomed),
                f"{recording.name}",
                f"{recording.name}!",
            )
            recording.check(recording.play(team, whole))
            assert set(recording.ran.values()) <= {1}

            recording.ran.clear()
            with fuse.blowing_at(broken, random.randint(1, fuse.writes[whole])):
                recording.play(team, broken)
            assert fuse.blown
            recording.check(recording.play(Team(recording.agent, model=model, db=survivor), broken))
            assert {times for (name, _), times in recording.ran.items() if not name.startswith(READS)} <= {1}
            unknown += recording.settled
    record_property("unknown outcomes", unknown)
