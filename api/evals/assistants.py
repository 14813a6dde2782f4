"""The models that help with an evaluation: judges and simulated users. Each is a team of one."""

import asyncio
from contextlib import suppress
from secrets import token_hex
from typing import Any, Self

from teamgraph.evals.case import Case
from teamgraph.evals.teams import AnyTeam
from teamgraph.evals.trial import total
from teamgraph.state.errors import TeamError, UnknownThread
from teamgraph.state.records import Usage

DONE = "[DONE]"
USER = f"""You play a person who is writing to an assistant. Stay in that role, and never act as the assistant.
Write only that person's next message, briefly. Tell what you know when it is asked for, and invent no facts.
When your goal is reached, or clearly cannot be, write only {DONE}"""


class Unavailable(Exception):
    """A judge or a simulated user gave no answer."""


class Assistant:
    """One conversation with a helping model. Its thread holds a copy of the trial's words, so it is deleted after."""

    def __init__(self, team: AnyTeam, user: str | None) -> None:
        self._team, self._user, self._thread = team, user, f"eval-{token_hex(8)}"
        self.usage = Usage()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with suppress(UnknownThread):
            await asyncio.to_thread(self._team.delete, self._thread)

    async def ask(self, text: str) -> Any:
        try:
            run = await self._team.arun(text, thread=self._thread, user=self._user)
        except TeamError as error:
            if (run := error.run) is None:
                raise
        self.usage = total([self.usage, run.usage])
        if run.status != "done":
            raise Unavailable(run.reason)
        return run.output


def briefing(case: Case, goal: str, *, first: bool) -> str:
    """What a simulated user is told as a conversation begins. It remembers the earlier ones."""
    known = "".join(f"\n- {memory}" for memory in case.memories)
    opening = f"Who you are: {case.persona}" + (f"\nWhat you know:{known}" if known else "")
    return (
        f"{opening if first else 'Later, you begin a new conversation.'}\nYour goal: {goal}\nWrite your first message."
    )
