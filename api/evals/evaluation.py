"""`evaluate` and `compare`: every case, so many times, for each team."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from itertools import product
from typing import Unpack

from teamgraph.blocking import Job
from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.evals import records
from teamgraph.evals.bench import Bench
from teamgraph.evals.case import Case
from teamgraph.evals.comparison import Comparison
from teamgraph.evals.files import Source, read_cases
from teamgraph.evals.options import Options, Plan
from teamgraph.evals.report import Report
from teamgraph.evals.teams import AnyTeam, single_agent
from teamgraph.evals.trial import Trial, total
from teamgraph.nodes.functions import call_function
from teamgraph.state.errors import SetupError, TeamError, choices
from teamgraph.team import Team

MOST_TRIALS = 100_000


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
    db = plan.db if isinstance(plan.db, SQLCheckpointer) else SQLCheckpointer(plan.db)
    benches = {name: Bench(name, team, cases, plan, db) for name, team in teams.items()}
    try:
        done = await _trials(benches, cases, plan)
    except BaseException:
        for bench in benches.values():
            bench.watched.interrupted()
        raise
    for bench in benches.values():
        await records.mark_reported(bench.team, bench.finished)
    repeats = range(1, plan.repeats + 1)
    return [Report(name, [done[name, case.id, repeat] for case in cases for repeat in repeats]) for name in benches]


async def _trials(benches: Mapping[str, Bench], cases: Sequence[Case], plan: Plan) -> dict[tuple[str, str, int], Trial]:
    # The teams take turns, so that a provider's slow hour falls on all of them.
    waiting = product(range(1, plan.repeats + 1), cases, benches)
    done: dict[tuple[str, str, int], Trial] = {}

    def reached() -> str | None:
        return plan.reached(total(bench.spent for bench in benches.values()))

    async def work() -> None:
        for repeat, case, name in waiting:
            if reached():
                return
            trial = done[name, case.id, repeat] = await benches[name].trial(case, repeat)
            if plan.on_trial:
                await call_function(plan.on_trial, trial)

    await _side_by_side(work, plan.concurrency)
    if len(done) < (count := plan.repeats * len(cases) * len(benches)):
        raise TeamError(
            f"The evaluation reached {reached()} after {len(done):,} of {count:,} trials. They are kept: "
            "the same call goes on from there, and may spend that much again."
        )
    return done


async def _side_by_side(work: Callable[[], Coroutine[None, None, None]], count: int) -> None:
    """As a `TaskGroup` does, but the first error is raised as it is, outside any group."""
    workers = [asyncio.create_task(work()) for _ in range(count)]
    try:
        await asyncio.wait(workers, return_when=asyncio.FIRST_EXCEPTION)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
    for worker in workers:
        if not worker.cancelled():
            worker.result()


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
