"""Members talk in turn, each seeing what the others said."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langgraph.types import interrupt

from teamgraph.graphs.choosing import choose, chooser
from teamgraph.graphs.fitting import require_function
from teamgraph.nodes import prompts
from teamgraph.nodes.agent import ModelChoice, Part
from teamgraph.nodes.functions import call_function
from teamgraph.nodes.pattern import Flow, Pattern
from teamgraph.nodes.tools import Tool
from teamgraph.state.errors import SetupError, choices
from teamgraph.state.outcomes import Chat, Turn


def human(name: str = "human", description: str = "A person.") -> Tool[[str], Any]:
    """A member that is a person: each of its tasks becomes a pending question."""

    async def seat(task: str) -> Any:
        return interrupt(task)

    return Tool(seat, name=name, idempotent=True, description=description)


class GroupChat(Pattern[Chat]):
    """It ends on the signal, at the cap, or in a stall: as many turns as there are seats with nothing new said.

    Args:
        speaker: `round_robin`; `model`, which falls back to round robin; or a function from the turns to a seat's name.
        until: A word that a speaker ends on, alone on its last line; or a function of the turns.
        turns: The cap.
        model: For choosing the speaker; by default the team's.
    """

    def __init__(
        self,
        *seats: Part,
        speaker: Literal["round_robin", "model"] | Callable[[list[Turn]], str] = "round_robin",
        until: str | Callable[[list[Turn]], bool] = "DONE",
        turns: int = 12,
        model: ModelChoice | None = None,
        name: str | None = None,
        description: str = "",
    ) -> None:
        if len(seats) < 2 or not (isinstance(turns, int) and turns >= 1):
            raise SetupError(f"A GroupChat needs two seats and one turn at the least, not {len(seats)} and {turns!r}.")
        if not (callable(speaker) or speaker in ("round_robin", "model")):
            raise SetupError(f"{speaker!r} cannot pick a speaker. Use 'round_robin', 'model' or a function.")
        if not isinstance(until, str):
            require_function(until, "until, unless it is a word,")
        self.seats, self.speaker, self.until, self.turns = seats, speaker, until, turns
        self.chooser = chooser("Choose who should speak next.", model) if speaker == "model" else None
        super().__init__([*seats, *filter(None, [self.chooser])], name, description)

    async def play(self, flow: Flow, input: Any) -> Chat:
        turns: list[Turn] = []
        said, stale, place = set[str](), 0, -1
        for _ in range(self.turns):
            seat = self.seats[place := await self._next_seat(flow, input, turns, place)]
            *earlier, latest = self._transcript(flow, seat, input, turns)
            result = await flow.run(seat, latest.text if isinstance(latest.content, str) else latest, after=earlier)
            if result.ok:
                turns.append(Turn(result.member, prompts.as_text(result.output or "").strip() or "(nothing)"))
                if await self._has_signal(turns):
                    return Chat(turns, "signal")
            gist = " ".join(turns[-1].text.casefold().split()) if result.ok else ""
            stale = stale + 1 if not gist or gist in said else 0
            said.add(gist)
            if stale >= len(self.seats):
                break
        if not turns:
            flow.fail(f"nobody could speak; {result.member}: {result.error}", *flow.failures)
        return Chat(turns, "stall" if stale >= len(self.seats) else "cap")

    def signature(self, of: Callable[[Any], tuple[Any, Any]]) -> tuple[Any, Any]:
        return Any, Chat

    async def _next_seat(self, flow: Flow, input: Any, turns: list[Turn], last: int) -> int:
        if callable(self.speaker):
            names = [flow.name(seat) for seat in self.seats]
            if (name := await call_function(self.speaker, list(turns))) not in names:
                flow.fail(f"the speaker rule chose {name!r}. The seats are: {choices(names)}")
            return names.index(name)
        so_far = "\n\n".join([prompts.as_text(input), *map(_quoted, turns)])
        chosen = self.chooser and await choose(flow, self.chooser, self.seats, so_far)
        return self.seats.index(chosen) if chosen else (last + 1) % len(self.seats)

    def _transcript(self, flow: Flow, seat: Any, input: Any, turns: list[Turn]) -> list[BaseMessage]:
        """An agent's own words are its own turns, and its peers' are labelled input: that is what pins the roles."""
        me, shown = flow.name(seat), _latest(turns, flow.room(seat))
        others = ", ".join(dict.fromkeys(name for other in self.seats if (name := flow.name(other)) != me))
        opening = f"You are {me}, in a conversation with {others}. Speak only for yourself."
        if isinstance(self.until, str):
            opening += f" When the matter is settled, end with {self.until} on a line of its own."
        heard = [opening, prompts.as_text(input), *(["(Earlier turns are left out.)"] if shown != turns else [])]
        messages: list[BaseMessage] = []
        for turn in shown:
            if turn.speaker == me and flow.is_agent(seat):
                messages += [HumanMessage("\n\n".join(heard) or "Go on."), AIMessage(turn.text, name=me)]
                heard = []
            else:
                heard.append(_quoted(turn))
        messages.append(HumanMessage("\n\n".join(heard) or "Go on."))
        return [HumanMessage(prompts.as_content(prompts.with_files(messages[0].text, input))), *messages[1:]]

    async def _has_signal(self, turns: list[Turn]) -> bool:
        if isinstance(self.until, str):
            return turns[-1].text.strip().rpartition("\n")[2].strip(" *.") == self.until.strip(" *.")
        return bool(await call_function(self.until, list(turns)))


def _latest(turns: list[Turn], room: float) -> list[Turn]:
    """Each turn is a task of its own, which could keep no summary. So the oldest turns that do not fit are dropped."""
    sizes = accumulate(len(turn.text) + 60 for turn in reversed(turns))
    return turns[-max(sum(size <= room for size in sizes), 1) :]


def _quoted(turn: Turn) -> str:
    """Further lines are indented, so that nobody can write a turn in another's name."""
    return f"{turn.speaker}: " + "\n  ".join(turn.text.splitlines())
