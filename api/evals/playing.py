"""Takes a team through one case: its messages or its simulated user, and whatever the team waits for."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from secrets import token_hex
from typing import Any, TypeAlias

from teamgraph.evals.assistants import DONE, Assistant, Unavailable, briefing
from teamgraph.evals.case import Case
from teamgraph.evals.teams import AnyTeam
from teamgraph.inputs import Input
from teamgraph.nodes.functions import call_function
from teamgraph.nodes.prompts import as_text
from teamgraph.run import Run
from teamgraph.state.answers import ACTIONS, Answer, Pending, reject, respond
from teamgraph.state.errors import InvalidAnswer, StorageError, TeamError, UnknownThread

OnPending: TypeAlias = Callable[[Pending], Answer | Awaitable[Answer | None] | None]

MOST_RESUMES = 100


@dataclass
class Play:
    team: AnyTeam
    case: Case
    deps: Any
    on_pending: OnPending | None
    threads: list[str] = field(default_factory=lambda: [f"eval-{token_hex(8)}"])
    run: Run[Any, Any] | None = None
    simulator: Assistant | None = None

    async def scripted(self) -> None:
        for message in self.case.input, *self.case.then:
            if (await self._send(message)).status != "done":
                break

    async def simulated(self, simulator: Assistant, turns: int) -> None:
        self.simulator, unheard = simulator, ""
        for number, goal in enumerate([self.case.text, *self.case.then]):
            said: str = await simulator.ask(unheard + briefing(self.case, goal, first=not number))
            if not said.replace(DONE, "").strip():
                raise Unavailable("it ended the conversation before it had said anything")
            if number:
                self.threads.append(f"{self.threads[0]}+{number}")
            for turn in range(1, turns + 1):
                run = await self._send(said.replace(DONE, "").strip(), first=turn == 1)
                if run.status != "done":
                    return
                unheard = f"The assistant says: {as_text(run.output)}\n"
                if DONE in said or turn == turns:
                    break
                said, unheard = await simulator.ask(unheard), ""
                if not said.replace(DONE, "").strip(" \n.*`"):
                    break

    async def withdraw(self) -> None:
        """The tools are real, so nobody must come upon a trial's approval and grant it."""
        with suppress(UnknownThread):
            await asyncio.to_thread(self.team.cancel, self.threads[-1])

    async def _send(self, message: Input, *, first: bool = False) -> Run[Any, Any]:
        thread, state = self.threads[-1], self.case.state if first or not self.run else None
        user = self.case.user or self.threads[0]
        run = await self._ended(self.team.arun(message, thread=thread, user=user, deps=self.deps, state=state))
        for _ in range(MOST_RESUMES):
            if run.status != "waiting":
                break
            answers = {item.id: answer for item in run.pending if (answer := await self._answer(item))}
            if run.pending and not answers:
                break
            run = await self._ended(self.team.aresume(thread, answers, deps=self.deps, by="evals"))
        return run

    async def _ended(self, work: Awaitable[Run[Any, Any]]) -> Run[Any, Any]:
        try:
            run = await work
        except TeamError as error:
            if (run := error.run) is None or isinstance(error, StorageError):
                raise
        self.run = run
        return run

    async def _answer(self, item: Pending) -> Answer | None:
        answer = await call_function(self.on_pending, item) if self.on_pending else None
        if not isinstance(answer, Answer | None):
            raise InvalidAnswer(f"on_pending must return an answer, such as approve(), or None, not {answer!r:.60}.")
        if answer and answer.action in ACTIONS[item.kind]:
            return answer
        if item.kind == "question" and self.simulator:
            said = (await self.simulator.ask(f"The assistant asks: {as_text(item.question)}")).replace(DONE, "")
            return respond(said.strip()) if said.strip() else reject()
        return None
