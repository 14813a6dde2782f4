"""One try of one case, and what came of it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.evals.case import Case
from teamgraph.evals.trajectories import Step
from teamgraph.nodes.prompts import as_text
from teamgraph.run import Run
from teamgraph.state.outcomes import Turn
from teamgraph.state.records import Status, Usage
from teamgraph.traces import ModelCall, Trace, read_trace


class Verdict(NamedTuple):
    check: str
    passed: bool | None
    """None if a judge or a simulated user failed, which says nothing of the team."""
    reason: str = ""


@dataclass(frozen=True, kw_only=True, repr=False)
class Trial:
    """What a check is given. `usage`, `seconds` and `errors` are the team's alone."""

    case: Case
    repeat: int
    db: SQLCheckpointer
    threads: Sequence[str]
    """In `db`, one for each conversation."""
    status: Status
    run: Run[Any, Any] | None
    """The last run, with the state and the workers' results. None if a simulated user never spoke."""
    transcript: Sequence[Turn]
    """The messages of the `user` and the answers of the `team`."""
    steps: Sequence[Step]
    usage: Usage
    seconds: float
    errors: Mapping[str, int]
    """By agent: model calls, tool calls and tasks that failed or were refused."""
    deps: Any = None
    """Only while it is being checked."""
    verdicts: Sequence[Verdict] = ()
    judge_usage: Usage = field(default_factory=Usage)
    simulator_usage: Usage = field(default_factory=Usage)
    reused: bool = False

    @property
    def output(self) -> Any:
        return self.run.output if self.run else None

    @property
    def passed(self) -> bool | None:
        """None whenever a judge failed. To keep just the trials that another check failed would bias the rate."""
        results = [verdict.passed for verdict in self.verdicts]
        return None if None in results else all(results)

    @property
    def why(self) -> str:
        """What kept it from passing."""
        return "\n".join(f"{v.check}: {v.reason}" for v in self.verdicts if not v.passed)

    def trace(self, conversation: int = -1) -> Trace:
        """All that happened in it. Only a simulated user has more than one conversation."""
        return read_trace(self.db, self.threads[conversation])

    def __repr__(self) -> str:
        return f"Trial({self.case.id!r}, repeat={self.repeat}, passed={self.passed})"


def total(usages: Iterable[Usage]) -> Usage:
    usages = list(usages)
    costs = [usage.cost for usage in usages if usage.cost is not None]
    agents = dict.fromkeys(agent for usage in usages for agent in usage.by_agent)
    return Usage(
        calls=sum(usage.calls for usage in usages),
        input_tokens=sum(usage.input_tokens for usage in usages),
        output_tokens=sum(usage.output_tokens for usage in usages),
        cost=sum(costs, Decimal(0)) if len(costs) == len(usages) else None,
        estimated=any(usage.estimated for usage in usages),
        by_agent={agent: total(u.by_agent[agent] for u in usages if agent in u.by_agent) for agent in agents},
    )


def transcript_of(traces: Iterable[Trace]) -> list[Turn]:
    turns = []
    for run in (run for trace in traces for run in trace.runs):
        turns.append(Turn("user", run.input))
        if run.status == "done":
            turns.append(Turn("team", as_text(run.output)))
    return turns


def errors_of(traces: Iterable[Trace]) -> Counter[str]:
    errors = Counter[str]()
    for trace in traces:
        errors.update({agent: totals.errors for agent, totals in trace.agents.items()})
    return errors


def had_outage(trace: Trace) -> bool:
    """Whether a provider's fault ended the conversation or one of its tasks."""
    last_calls = {(call.run, call.task): call for call in trace.of(ModelCall)}
    return any(call.status == "error" for call in last_calls.values())
