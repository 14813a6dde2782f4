"""A maker works, and a critic who sees only the work and the criteria sends it back until it is good."""

from collections.abc import Callable
from copy import copy
from typing import Any, Literal

from teamgraph.graphs.fitting import require_fit
from teamgraph.nodes import prompts
from teamgraph.nodes.agent import Agent, Member, Part
from teamgraph.nodes.pattern import Flow, Pattern
from teamgraph.state.errors import SetupError
from teamgraph.state.outcomes import Refined, Result, Review, Tally

REVISE = "{task}\n\nYour last draft:\n{draft}\n\nRevise it. The critic says:\n{feedback}"


class Refine(Pattern[Refined]):
    """Its output is a `Refined`, which says whether the work was approved.

    Args:
        critic: An agent, whose output is made a `Review`; or a member that gives a `Review` or a bool.
        criteria: What an agent as critic is shown beside the work.
        rounds: The most drafts.
        fallback: If no draft is approved: give the `last` one, `stop`, or let another member have the last word.
    """

    def __init__(
        self,
        maker: Part,
        critic: Part,
        *,
        criteria: str = "",
        rounds: int = 3,
        fallback: "Literal['last', 'stop'] | Member" = "last",
        name: str | None = None,
        description: str = "",
    ) -> None:
        if not (isinstance(rounds, int) and rounds >= 1):
            raise SetupError(f"rounds must be 1 or more, not {rounds!r}.")
        if isinstance(fallback, str) and fallback not in ("last", "stop"):
            raise SetupError(f"{fallback!r} is not a fallback. Use 'last', 'stop' or a member.")
        if isinstance(critic, Agent) and critic.output is None:
            critic = copy(critic)
            critic.output, critic.renamable = Review, True
        super().__init__([maker, critic, *([] if isinstance(fallback, str) else [fallback])], name, description)
        self.maker, self.critic, self.criteria, self.rounds, self.fallback = maker, critic, criteria, rounds, fallback

    async def play(self, flow: Flow, input: Any) -> Refined:
        task = input
        for number in range(1, self.rounds + 1):
            draft = await flow.output(self.maker, task)
            shown = f"The criteria:\n{self.criteria}\n\nThe work:\n{prompts.as_text(draft)}" if self.criteria else draft
            verdict = await flow.run(self.critic, shown if flow.is_agent(self.critic) else draft)
            approved, feedback = _read(flow, verdict)
            if approved:
                return Refined(draft, True, number, feedback)
            task = REVISE.format(task=prompts.as_text(input), draft=prompts.as_text(draft), feedback=feedback)
            task = prompts.with_files(task, input)
        if self.fallback == "stop":
            flow.stop(f"no draft was approved in {self.rounds} rounds: {feedback}")
        return Refined(
            draft if self.fallback == "last" else await flow.output(self.fallback, task), False, self.rounds, feedback
        )

    def signature(self, of: Callable[[Any], tuple[Any, Any]]) -> tuple[Any, Any]:
        takes, gives = of(self.maker)
        require_fit(self.maker, gives, self.critic, of(self.critic)[0])
        if of(self.critic)[1] is str:
            raise SetupError("A critic must give a Review or a bool, not text. Give one that is named output=Review.")
        require_fit("a revision's request", str, self.maker, takes)
        return takes, Refined[gives]  # type: ignore[valid-type]


def _read(flow: Flow, verdict: Result) -> tuple[bool, str]:
    if not verdict.ok:
        flow.fail(f"the critic failed: {verdict.error}", verdict)
    review: Any = verdict.output.winner or False if isinstance(verdict.output, Tally) else verdict.output
    approved = review if isinstance(review, bool) else getattr(review, "approved", None)
    if not isinstance(approved, bool):
        flow.fail(f"the critic must give a Review or a bool, and gave {review!r:.80}")
    return approved, getattr(review, "feedback", "") or ("" if approved else "It does not meet the criteria.")
