"""One team under evaluation: finds or plays each trial, and has it checked."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.evals import records
from teamgraph.evals.assistants import USER, Assistant, Unavailable
from teamgraph.evals.case import Case
from teamgraph.evals.checks import Judge, checked, expectations, judged
from teamgraph.evals.fingerprints import Watched
from teamgraph.evals.options import Plan
from teamgraph.evals.playing import Play
from teamgraph.evals.records import Record
from teamgraph.evals.teams import SINGLE_AGENT, AnyTeam, assistant, isolated, parts, shared_memories
from teamgraph.evals.trajectories import steps_of
from teamgraph.evals.trial import Trial, Verdict, errors_of, had_outage, total, transcript_of
from teamgraph.nodes.agent import Agent
from teamgraph.nodes.functions import call_function
from teamgraph.nodes.models import check_priced
from teamgraph.run import Run
from teamgraph.state.errors import InvalidInput, InvalidState, UnknownThread
from teamgraph.state.records import Usage
from teamgraph.state.schema import StateSchema
from teamgraph.traces.data import Trace


class Bench:
    def __init__(self, name: str, team: AnyTeam, cases: Sequence[Case], plan: Plan, db: SQLCheckpointer) -> None:
        _check_states(team, cases)
        memories = [(item.namespace, item.value) for item in shared_memories(team)]
        self.watched = Watched(
            team=[(name, team, plan.deps, plan.on_pending, memories, os.environ.get("OPENAI_BASE_URL"))],
            cases=[(case, case.persona and (plan.simulator, plan.turns)) for case in cases],
            checks=plan.checks,
        )
        [setting], digests = self.watched.digests["team"], self.watched.digests
        self._keys = {case.id: f"{setting}-{digest}" for case, digest in zip(cases, digests["cases"], strict=True)}
        self._checks = dict(zip(digests["checks"], plan.checks, strict=True))
        self.team, self.plan = isolated(team, db, app=setting), plan
        self._alone = parts(team).roster.entry == SINGLE_AGENT
        helpers = {key: check.agent() for key, check in self._checks.items() if isinstance(check, Judge)}
        if any(case.persona for case in cases):
            helpers["simulator"] = Agent("simulated_user", USER, model=plan.simulator)
        self._helpers = {key: assistant(self.team, agent) for key, agent in helpers.items()}
        if plan.total_cost:
            for paid in team, *self._helpers.values():
                check_priced(parts(paid).models)
        self.finished: list[tuple[str, str]] = []
        self.spent = Usage()

    async def trial(self, case: Case, repeat: int) -> Trial:
        key = f"{self._keys[case.id]}-{repeat}"
        record, trial = await self._stored(key, case, repeat) or await self._played(case, repeat)
        has_answer = not trial.verdicts
        checks = self._checks if has_answer else {}
        if has_answer:
            trial = replace(trial, verdicts=expectations(trial, alone=self._alone))
        for id, check in checks.items():
            if id not in record.verdicts and not isinstance(check, Judge):
                record.verdicts[id] = await checked(check, trial)
        await records.save(self.team, key, record)
        for id, check in checks.items():
            if isinstance(check, Judge) and (id not in record.verdicts or record.verdicts[id].passed is None):
                async with Assistant(self._helpers[id], case.user or record.threads[0]) as judge:
                    record.verdicts[id] = await judged(check.name, judge, trial)
                    record.judge_usage = total([record.judge_usage, judge.usage])
                    self.spent = total([self.spent, judge.usage])
                    await records.save(self.team, key, record)
        if not record.spoilt:
            self.finished.append((key, record.threads[0]))
        verdicts = [*trial.verdicts, *(record.verdicts[id] for id in checks)]
        return replace(trial, verdicts=verdicts, judge_usage=record.judge_usage, deps=None)

    async def _stored(self, key: str, case: Case, repeat: int) -> tuple[Record, Trial] | None:
        if not (record := await records.load(self.team, key, reported=self.plan.reuse)):
            return None
        unchecked = self._checks.keys() - self._helpers.keys() - record.verdicts.keys()
        if unchecked and record.status == case.status and (self.plan.deps or record.status == "waiting"):
            return None  # a new check would miss the deps, or the pending items, that the trial had
        try:
            run, traces = await self.team.aget(record.threads[-1]), await self._traces(record.threads)
        except UnknownThread:
            return None
        return record, replace(self._trial(case, repeat, record, run, traces), reused=True)

    async def _played(self, case: Case, repeat: int) -> tuple[Record, Trial]:
        deps = await call_function(self.plan.deps, case) if self.plan.deps else None
        play, usage, absent = Play(self.team, case, deps, self.plan.on_pending), Usage(), None
        try:
            if case.persona:
                async with Assistant(self._helpers["simulator"], case.user or play.threads[0]) as simulator:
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
        record.spoilt = absent is not None or any(map(had_outage, traces))
        trial = self._trial(case, repeat, record, run, traces)
        self.spent = total([self.spent, trial.usage, usage])
        return record, replace(trial, deps=deps, verdicts=[absent] if absent else trial.verdicts)

    async def _traces(self, threads: list[str]) -> list[Trace]:
        return [await asyncio.to_thread(self.team.trace, thread) for thread in threads]

    def _trial(self, case: Case, repeat: int, record: Record, run: Run[Any, Any] | None, traces: list[Trace]) -> Trial:
        ending = f"{record.status}, not {case.status}" + (f": {record.reason}" if record.reason else "")
        if record.status == "waiting":
            ending += ". Answer it with on_pending=, or expect it with Case(status='waiting')."
        return Trial(
            case=case,
            repeat=repeat,
            db=self.team.checkpointer,
            threads=record.threads,
            status=record.status,
            run=run,
            transcript=transcript_of(traces),
            steps=[step for trace in traces for step in steps_of(trace)],
            usage=total(trace.usage for trace in traces),
            seconds=sum(trace.seconds for trace in traces),
            errors=errors_of(traces),
            verdicts=[] if record.status == case.status else [Verdict("status", False, ending)],
            simulator_usage=record.simulator_usage,
        )


def _check_states(team: AnyTeam, cases: Sequence[Case]) -> None:
    schema = StateSchema(parts(team).options["state"])
    for case in cases:
        try:
            schema.check(case.state)
        except InvalidState as error:
            raise InvalidInput(f"The case {case.id!r}: {error}") from None
