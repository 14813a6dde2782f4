"""State, deps and output types reach a user's type checker."""

import subprocess
import sys

PROGRAM = """
from dataclasses import dataclass
from typing import assert_type

from pydantic import BaseModel

from teamgraph import Agent, Context, Team, TeamState, tool

class Shop(TeamState):
    tier: str = "basic"

class Verdict(BaseModel):
    stars: int

@dataclass
class Deps:
    limit: int

@tool(approval=True)
def refund(amount: float, ctx: Context[Shop, Deps]) -> str:
    assert_type(ctx.state.tier, str)
    assert_type(ctx.deps.limit, int)
    return "ok"

plain = Team(Agent("a", tools=[refund]))
assert_type(plain.run("Hi").output, str | None)
assert_type(plain.run("Hi").state, TeamState)

typed = Team(Agent("a", output=Verdict), state=Shop, deps_type=Deps)
assert_type(typed.run("Hi", deps=Deps(1)).output, Verdict | None)
assert_type(typed.resume("t").state, Shop)
with typed.stream("Hi") as events:
    assert_type(events.run.state, Shop)
typed.run("Hi", deps="wrong")  # type: ignore[arg-type]
"""


def test_types_reach_the_caller(request):
    cache = request.config.rootpath / ".mypy_cache"
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", cache, "-c", PROGRAM]
    checked = subprocess.run(command, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stdout
