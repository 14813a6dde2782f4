"""The commands that only read start without the model stack."""

import subprocess
import sys

from teamgraph import Agent, Team
from teamgraph.testing import ScriptedModel

MODEL_STACK = (
    "openai", "langchain_openai", "langchain_core.language_models.chat_models", "langgraph.pregel", "genai_prices",
    "teamgraph.nodes.models", "alembic", "langsmith.client",
)  # fmt: skip
PROGRAM = """
import sys
from teamgraph.cli import app
for command in sys.argv[1:]:
    assert not app(command.split(), standalone_mode=False), command
print(*sys.modules, file=sys.stderr)
"""


def test_reading_commands_import_no_model_stack():
    team = Team(Agent("clerk"), model=ScriptedModel("Hello."))
    with team.checkpointer:
        team.run("Hi", thread="t")
    commands = "--help", "threads", "pending --json", "history t", "trace t --json"
    done = subprocess.run([sys.executable, "-c", PROGRAM, *commands], capture_output=True, text=True, check=True)
    assert "Hello." in done.stdout
    assert [name for name in done.stderr.split() if name.startswith(MODEL_STACK)] == []
