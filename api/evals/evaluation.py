"""`evaluate` and `compare`: every case, so many times, for each team."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, TypedDict, Unpack

from teamgraph.blocking import Job
from teamgraph.evals import records
from teamgraph.evals.bench import Bench, Plan
from teamgraph.evals.case import Case
from teamgraph.evals.checks import Check
from teamgraph.evals.comparison import Comparison
from teamgraph.evals.files import Source, read_cases
from teamgraph.evals.playing import OnPending
from teamgraph.evals.report import Report
from teamgraph.evals.teams import AnyTeam, single_agent
from teamgraph.evals.trial import Trial
from teamgraph.nodes.agent import ModelChoice
from teamgraph.nodes.functions import call_function
from teamgraph.state.errors import SetupError, choices
from teamgraph.team import Team

MOST_TRIALS = 100_000


class Options(TypedDict, total=False):
    checks: Sequence[Check]
    """`Judge`s, and functions of the `Trial` that return True. All must pass, as must the case's expectations."""
    repeats: int
    """Trials of each case. Default: 1."""
    concurrency: int
    """Trials at once. Default: 8."""
    deps: Callable[[Case], Any]
    """Makes each trial's own `deps`."""
    on_pending: OnPending
    """Answers what a run waits for. By default nothing is approved, and the trial ends there."""
    simulator: ModelChoice
    """The model that plays personas. Default: the team's."""
    turns: int
    """The most messages of a simulated user in one conversation. Default: 10."""
    reuse: bool
    """Also take unchanged trials from evaluations that ended. Those of an interrupted one are always taken."""
    on_trial: Callable[[Trial], Any]
    """Is given each trial as it ends."""


def evaluate(team: AnyTeam, cases: Source, **options: Unpack[Options]) -> Report:
    """Run the team, with its real tools, over the cases. If this is interrupted, the same call goes on from there."""
    return Job(aevaluate(team, cases, **options)).result()


async def aevaluate(team: AnyTeam, cases: Source, **options: Unpack[Options]) -> Report:
    [report] = await _reports({"team": team}, cases, options)
    return report


def compare(teams: AnyTeam | Mapping[str, AnyTeam], cases: Source, **options: Unpack[Options]) -> Comparison:
    """Evaluate named teams on the same cases, against the first. A lone team is set against its `single_agent`."""
    return Job(acompare(teams, cases, **options)).result()


async def acompare(teams: AnyTeam | Mapping[str, AnyTeam], cases: Source, **options: Unpack[Options]) -> Comparison:
    if isinstance(teams, Team):
        teams = {"single agent": single_agent(teams), "team": teams}
    if not (isinstance(teams, Mapping) and len(teams) > 1):
        raise SetupError(f"compare takes a Team, or a dict of two or more by name, not {teams!r:.80}.")
    return Comparison(await _reports(teams, cases, options))


async def _reports(teams: Mapping[str, AnyTeam], source: Source, options: Options) -> list[Report]:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise SetupError(f"There is no option {choices(unknown)}. Choose from: {choices(Options.__annotations__)}.")
    plan, cases = Plan(**options), read_cases(source)
    _refuse_unfit(teams, cases, plan)
    benches = {name: Bench(name, team, cases, plan) for name, team in teams.items()}
    # The teams take turns, so that a provider's slow hour falls on all of them.
    waiting = product(range(1, plan.repeats + 1), cases, benches)
    done: dict[tuple[str, str, int], Trial] = {}

    async def work() -> None:
        for repeat, case, name in waiting:
            trial = done[name, case.id, repeat] = await benches[name].trial(case, repeat)
            if plan.on_trial:
                await call_function(plan.on_trial, trial)

    workers = [asyncio.create_task(work()) for _ in range(plan.concurrency)]
    try:
        await asyncio.wait(workers, return_when=asyncio.FIRST_EXCEPTION)
    finally:
        for worker in workers:
            worker.cancel()
        outcomes = await asyncio.gather(*workers, return_exceptions=True)
    if errors := [outcome for outcome in outcomes if isinstance(outcome, Exception)]:
        raise errors[0]
    for bench in benches.values():
        await records.mark_reported(bench.team, bench.finished)
    repeats = range(1, plan.repeats + 1)
    return [Report(name, [done[name, case.id, repeat] for case in cases for repeat in repeats]) for name in benches]


def _refuse_unfit(teams: Mapping[str, AnyTeam], cases: Sequence[Case], plan: Plan) -> None:
    for name, team in teams.items():
        if not (isinstance(name, str) and isinstance(team, Team)):
            raise SetupError(f"{team!r:.60} cannot be evaluated as {name!r:.60}. Pass a Team, named by text.")
    if (count := len(teams) * len(cases) * plan.repeats) > MOST_TRIALS:
        raise SetupError(f"{count:,} trials are more than the limit of {MOST_TRIALS:,}.")
    for case in () if plan.checks else cases:
        if case.expected is None and case.trajectory is None and case.status == "done":
            raise SetupError(
                f"Any answer would pass the case {case.id!r}. Give it `expected` or a `trajectory`, or pass checks=."
            )
