"""One cheap typed model call that picks a member, for `Router` and `GroupChat`."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field

from teamgraph.nodes.agent import Agent, ModelChoice
from teamgraph.nodes.pattern import Flow
from teamgraph.state.limits import Limits

SHOWN_CHARS = 4_000


class Choice(BaseModel):
    name: str = Field(description="Exactly one of the names listed, or 'none'.")


def chooser(instructions: str, model: ModelChoice | None) -> Agent[Choice]:
    agent = Agent("chooser", instructions, model=model, output=Choice, limits=Limits(turns=1))
    agent.renamable = True
    return agent


async def choose(flow: Flow, agent: Agent[Choice], among: Sequence[Any], about: str) -> Any | None:
    """None if the model fails, declines or names no one."""
    menu = "\n".join(f"- {flow.name(member)}: {flow.describe(member)}".rstrip(": ") for member in among)
    shown = about if len(about) <= SHOWN_CHARS else f"{about[: SHOWN_CHARS // 2]} [...] {about[-SHOWN_CHARS // 2 :]}"
    result = await flow.run(agent, f"Choose from:\n{menu}\n\n{shown}")
    name = result.output.name.strip().casefold() if result.output else None
    return next((member for member in among if flow.name(member).casefold() == name), None)
