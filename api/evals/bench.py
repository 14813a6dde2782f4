"""One team under evaluation: finds or plays each trial, and has it checked."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from teamgraph.evals import records
from teamgraph.evals.assistants import USER, Assistant, Unavailable
from teamgraph.evals.case import Case
from teamgraph.evals.checks import Check, Judge, checked, expectations, judged
from teamgraph.evals.fingerprints import fingerprint
from teamgraph.evals.playing import OnPending, Play
from teamgraph.evals.records import Record
from teamgraph.evals.teams import SINGLE_AGENT, AnyTeam, assistant, isolated, parts
from teamgraph.evals.trajectories import steps_of
from teamgraph.evals.trial import Trial, Verdict, errors_of, had_outage, total
from teamgraph.nodes.agent import Agent, ModelChoice
from teamgraph.nodes.functions import call_function, takes_one
from teamgraph.nodes.prompts import as_text
from teamgraph.run import Run
from teamgraph.state.errors import InvalidInput, InvalidState, SetupError, UnknownThread
from teamgraph.state.outcomes import Turn
from teamgraph.state.records import Usage
from teamgraph.state.schema import StateSchema
from teamgraph.traces.data import Trace


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The options of `evaluate`, which describes them."""

    checks: Sequence[Check] = ()
    repeats: int = 1
    concurrency: int = 8
    deps: Callable[[Case], Any] | None = None
    on_pending: OnPending | None = None
    simulator: ModelChoice | None = None
    turns: int = 10
    reuse: bool = False
    on_trial: Callable[[Trial], Any] | None = None

    def __post_init__(self) -> None:
        for name in "repeats", "concurrency", "turns":
            if not (type(value := getattr(self, name)) is int and 1 <= value <= 1_000):
                raise SetupError(f"{name} must be a whole number from 1 to 1,000, not {value!r:.60}.")
        for name, subject in ("deps", "case"), ("on_pending", "pending item"), ("on_trial", "trial"):
            if not ((value := getattr(self, name)) is None or takes_one(value)):
                raise SetupError(f"{name} must be a function of the {subject}, not {value!r:.60}.")
        if not (
            isinstance(self.checks, list | tuple) and all(isinstance(c, Judge) or takes_one(c) for c in self.checks)
        ):
            raise SetupError(f"checks must be a list of Judges and functions of the trial, not {self.checks!r:.80}.")


class Bench:
    def __init__(self, name: str, team: AnyTeam, cases: Sequence[Case], plan: Plan) -> None:
        roster, options = parts(team)
        schema = StateSchema(options["state"])
        for case in cases:
            try:
                schema.check(case.state)
            except InvalidState as error:
                raise InvalidInput(f"The case {case.id!r}: {error}") from None
        self.team, self.plan, self._alone = isolated(team), plan, roster.entry == SINGLE_AGENT
        self.finished: list[tuple[str, str]] = []
        # All fingerprints are taken before any tool or check can change what it refers to.
        setting = fingerprint(name, team, plan.deps, plan.on_pending, [memory.text for memory in team.memories()])
        user = fingerprint(plan.simulator, plan.turns)
        self._keys = {case.id: fingerprint(setting, case, case.persona and user) for case in cases}
        self._checks = _by_fingerprint(plan.checks)
        self._judges = {key: assistant(team, c.agent()) for key, c in self._checks.items() if isinstance(c, Judge)}
        if any(case.persona for case in cases):
            self._simulator = assistant(team, Agent("simulated_user", USER, model=plan.simulator))

    async def trial(self, case: Case, repeat: int) -> Trial:
        key = f"{self._keys[case.id]}-{repeat}"
        record, trial, lasting = await self._stored(key, case, repeat) or await self._played(case, repeat)
        if trial.verdicts:  # there is no answer to check
            checks = {}
        else:
            trial, checks = replace(trial, verdicts=expectations(trial, alone=self._alone)), self._checks
        for id, check in checks.items():
            if id not in record.verdicts and not isinstance(check, Judge):
                record.verdicts[id] = await checked(check, trial)
        if lasting:
            await records.save(self.team, key, record)
            self.finished.append((key, record.threads[0]))
        for id, check in checks.items():
            if isinstance(check, Judge) and (id not in record.verdicts or record.verdicts[id].passed is None):
                async with Assistant(self._judges[id], case.user or record.threads[0]) as judge:
                    record.verdicts[id] = await judged(check.name, judge, trial)
                    record.judge_usage = total([record.judge_usage, judge.usage])
                    if lasting:
                        await records.save(self.team, key, record)
        verdicts = [*trial.verdicts, *(record.verdicts[id] for id in checks)]
        return replace(trial, verdicts=verdicts, judge_usage=record.judge_usage, deps=None)

    async def _stored(self, key: str, case: Case, repeat: int) -> tuple[Record, Trial, bool] | None:
        if not (record := await records.load(self.team, key, reported=self.plan.reuse)):
            return None
        unchecked = self._checks.keys() - self._judges.keys() - record.verdicts.keys()
        if unchecked and record.status == case.status and (self.plan.deps or record.status == "waiting"):
            return None  # a new check would miss the deps, or the pending items, that the trial had
        try:
            run, traces = await self.team.aget(record.threads[-1]), await self._traces(record.threads)
        except UnknownThread:
            return None
        return record, replace(_trial(case, repeat, record, run, traces), reused=True), True

    async def _played(self, case: Case, repeat: int) -> tuple[Record, Trial, bool]:
        """A trial that an outage spoilt counts, but does not last: a resume plays it again."""
        deps = await call_function(self.plan.deps, case) if self.plan.deps else None
        play, usage, absent = Play(self.team, case, deps, self.plan.on_pending), Usage(), None
        try:
            if case.persona:
                async with Assistant(self._simulator, case.user or play.threads[0]) as simulator:
                    try:
                        await play.simulated(simulator, self.plan.turns)
                    except Unavailable as error:
                        absent = Verdict("simulated user", None, str(error))
                usage = simulator.usage
            else:
                await play.scripted()
            run, traces = play.run, await self._traces(play.threads if play.run else [])
        except BaseException:
            await play.withdraw()
            raise
        if run and run.pending:
            await play.withdraw()
        record = Record(play.threads, run.status, run.reason, usage) if run else Record([], "failed", None, usage)
        trial = replace(_trial(case, repeat, record, run, traces), deps=deps)
        if absent:
            return record, replace(trial, verdicts=[absent]), False
        return record, trial, not any(map(had_outage, traces))

    async def _traces(self, threads: list[str]) -> list[Trace]:
        return [await asyncio.to_thread(self.team.trace, thread) for thread in threads]


def _by_fingerprint(checks: Sequence[Check]) -> dict[str, Check]:
    """Two that look alike, as a library's callables may, both stay."""
    digests = [fingerprint(check) for check in checks]
    return {f"{digests[n]}-{digests[:n].count(digests[n])}": check for n, check in enumerate(checks)}


def _trial(case: Case, repeat: int, record: Record, run: Run[Any, Any] | None, traces: list[Trace]) -> Trial:
    ending = f"{record.status}, not {case.status}" + (f": {record.reason}" if record.reason else "")
    if record.status == "waiting":
        ending += ". Answer it with on_pending=, or expect it with Case(status='waiting')."
    transcript = []
    for exchange in (exchange for trace in traces for exchange in trace.runs):
        transcript.append(Turn("user", exchange.input))
        transcript += [Turn("team", as_text(exchange.output))] if exchange.status == "done" else []
    return Trial(
        case=case,
        repeat=repeat,
        threads=record.threads,
        status=record.status,
        run=run,
        transcript=transcript,
        steps=[step for trace in traces for step in steps_of(trace)],
        usage=total(trace.usage for trace in traces),
        seconds=sum(trace.seconds for trace in traces),
        errors=errors_of(traces),
        verdicts=[] if record.status == case.status else [Verdict("status", False, ending)],
        simulator_usage=record.simulator_usage,
    )
