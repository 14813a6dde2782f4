"""What is stored of a finished trial, so that it is not paid for again. The rest is read from its threads."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field
from secrets import token_hex

from langgraph.store.base import PutOp

from teamgraph.checkpoints.shelf import Shelf
from teamgraph.evals.teams import AnyTeam
from teamgraph.evals.trial import Verdict
from teamgraph.state.records import Status, Usage
from teamgraph.state.shared import Item

INDEX = ("teamgraph-evals",)
"""From the fingerprint of a trial to its thread."""
ARTIFACT = "evaluation-record"
"""It holds users' words, so the thread owns it."""
AFTER_EVERY_STEP = "z"
_USAGES = "simulator_usage", "judge_usage"
REASON_CHARS = 10_000


@dataclass
class Record:
    threads: list[str]
    status: Status
    reason: str | None
    simulator_usage: Usage
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    """By the fingerprint of the check."""
    judge_usage: Usage = field(default_factory=Usage)
    spoilt: bool = False
    """By an outage. It counts in this report, but is not stored, so a resume plays it again."""


async def load(team: AnyTeam, key: str, *, reported: bool) -> Record | None:
    """Only if no report has shown it yet, unless `reported`."""
    pointer, shelf = await team.store.aget(INDEX, key), Shelf(team.checkpointer.database)
    if not pointer or (pointer.value["reported"] and not reported):
        return None
    if not (item := await shelf.database.aread(lambda c: shelf.get(c, pointer.value["thread"], "artifact", ARTIFACT))):
        return None
    usages = {name: Usage(**item.value[name]) for name in _USAGES}
    verdicts = {check: Verdict(*verdict) for check, verdict in item.value["verdicts"].items()}
    return Record(**item.value | usages | {"verdicts": verdicts})


async def save(team: AnyTeam, key: str, record: Record) -> None:
    if record.spoilt:
        return
    value = vars(record) | {name: vars(getattr(record, name)) | {"by_agent": {}} for name in _USAGES}
    value["verdicts"] = {check: [v.check, v.passed, v.reason[:REASON_CHARS]] for check, v in record.verdicts.items()}
    thread, shelf = record.threads[0], Shelf(team.checkpointer.database)
    work = shelf.append(
        thread, Item("artifact", ARTIFACT, value, "evals", None, ""), token_hex(8), AFTER_EVERY_STEP, None
    )
    await asyncio.wrap_future(shelf.database.write(thread, work))
    await team.store.abatch([_pointer(key, thread, False)])


async def mark_reported(team: AnyTeam, trials: Iterable[tuple[str, str]]) -> None:
    await team.store.abatch([_pointer(key, thread, True) for key, thread in trials])


def _pointer(key: str, thread: str, reported: bool) -> PutOp:
    return PutOp(INDEX, key, {"thread": thread, "reported": reported}, index=False)
