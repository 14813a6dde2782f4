"""Replays recorded tau-bench conversations and prints what diagnosis flags. Then times it on long traces.

python benchmarks/diagnosis.py conversations.jsonl
"""

import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from guarantees.test_real_conversations import Recording

from teamgraph import Team
from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.testing import ScriptedModel
from teamgraph.traces import ToolCall
from teamgraph.traces.diagnosis import diagnose

calls: list[ToolCall] = []
with TemporaryDirectory() as folder, SQLCheckpointer(f"sqlite:///{folder}/replays.db") as db:
    lines = Path(sys.argv[1]).read_text(encoding="utf-8").splitlines()
    for recording in map(Recording, lines):
        team = Team(recording.agent, model=ScriptedModel(recording.reply), db=db)
        trace = team.trace(recording.play(team, str(recording.name)).thread)
        calls += trace.of(ToolCall)
        for finding in trace.findings:
            print(f"task and trial {recording.name}, {finding.rule}: {finding.text}")
print(f"{len(lines)} conversations, {len(calls)} tool calls")

for size in 500, 5_000, 50_000:
    one_turn = (replace(calls[n % len(calls)], id=f"call-{n}", run="one", asked_by=f"reply-{n}") for n in range(size))
    long = replace(trace, events=tuple(one_turn))
    began = time.process_time()
    diagnose(long)
    print(f"{size:,} tool calls in one turn: {(time.process_time() - began) * 1000:.0f} ms of CPU")
