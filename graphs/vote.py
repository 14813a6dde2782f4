"""Several voters answer the same question, and a rule or a judge decides."""

from collections.abc import Callable
from enum import Enum
from typing import Any, Literal

from pydantic import BaseModel

from teamgraph.graphs.fitting import require_function
from teamgraph.nodes import prompts
from teamgraph.nodes.agent import Part
from teamgraph.nodes.functions import call_function
from teamgraph.nodes.pattern import Flow, Pattern
from teamgraph.state.errors import SetupError, choices
from teamgraph.state.outcomes import Result, Tally

RULES = ("majority", "unanimous", "any")


class Vote(Pattern[Tally]):
    """A voter that fails still counts among the voters, so a failure never helps a ballot to win.

    Args:
        rule: `majority` needs more than half of the voters, and `unanimous` all. Under `any`, one vote for `alarm`
            wins, and anything else must be unanimous.
        ballot: What of a voter's output is counted. By default a model's `vote` field, or text without regard to
            case and closing punctuation.
        judge: A member that is shown the question and all the votes, and whose output is the winner, whatever the rule.
        seconds: The deadline for the voters.
    """

    def __init__(
        self,
        *voters: Part,
        rule: Literal["majority", "unanimous", "any"] = "majority",
        alarm: Any = None,
        ballot: Callable[[Any], Any] | None = None,
        judge: "Part | None" = None,
        seconds: float | None = None,
        name: str | None = None,
        description: str = "",
    ) -> None:
        if rule not in RULES:
            raise SetupError(f"{rule!r} is not a rule. Choose from: {choices(RULES)}.")
        if (rule == "any") != (alarm is not None):
            raise SetupError("rule='any' and alarm=, the ballot that one voter is enough for, go together.")
        super().__init__([*voters, judge] if voters and judge else voters, name, description)
        self.voters, self.rule, self.judge, self.seconds = voters, rule, judge, seconds
        self.ballot, self.alarm = ballot and require_function(ballot, "ballot"), alarm
        if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
            raise SetupError(f"seconds must be a positive number, not {seconds!r}.")

    async def play(self, flow: Flow, input: Any) -> Tally:
        votes = await flow.gather([(voter, input) for voter in self.voters], seconds=self.seconds)
        if len(failed := [vote for vote in votes if not vote.ok]) == len(votes):
            flow.fail(f"every voter failed; {failed[0].member}: {failed[0].error}", *failed)
        ballots = [await call_function(self.ballot or _ballot, vote.output) for vote in votes if vote.ok]
        keys = [_key(ballot) for ballot in ballots]  # they may not hash
        firsts = [
            (ballot, keys.count(key))
            for n, (ballot, key) in enumerate(zip(ballots, keys, strict=True))
            if key not in keys[:n]
        ]
        counts = sorted(firsts, key=lambda pair: -pair[1])
        if self.judge:
            outcome, winner = "decided", await flow.output(self.judge, prompts.with_files(_case(input, votes), input))
        else:
            outcome, winner = self._decide(counts, len(votes))
        return Tally(outcome, winner, counts, votes, [vote.member for vote in failed])  # type: ignore[arg-type]

    def signature(self, of: Callable[[Any], tuple[Any, Any]]) -> tuple[Any, Any]:
        return next((kind for voter in self.voters if (kind := of(voter)[0]) is not Any), Any), Tally

    def _decide(self, counts: list[tuple[Any, int]], voters: int) -> tuple[str, Any]:
        leader, votes = counts[0]
        if self.rule == "any" and any(_key(ballot) == _key(self.alarm) for ballot, _ in counts):
            return "decided", self.alarm
        # Under `any`, an all-clear must be unanimous: a stray ballot may be an alarm in other words.
        if votes == voters or (self.rule == "majority" and votes > voters / 2):
            return "decided", leader
        return "tie" if len(counts) > 1 and counts[1][1] == votes else "undecided", None


def _ballot(output: Any) -> Any:
    return getattr(output, "vote", output) if isinstance(output, BaseModel) else output


def _key(ballot: Any) -> Any:
    ballot = ballot.value if isinstance(ballot, Enum) else ballot
    return ballot.strip().rstrip(".!").casefold() if isinstance(ballot, str) else ballot


def _case(question: Any, votes: list[Result]) -> str:
    lines = (f"- {vote.member}: {prompts.as_text(vote.output) if vote.ok else '(failed)'}" for vote in votes)
    return f"The question:\n{prompts.as_text(question)}\n\nThe votes:\n" + "\n".join(lines)
