"""Turns one run's ledger and journal into the events of a trace."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from teamgraph.checkpoints.runs import RunRecord
from teamgraph.nodes.replies import refusals
from teamgraph.state.records import Entry, Line
from teamgraph.traces.data import (
    CallStatus,
    Event,
    Handoff,
    LimitReached,
    Message,
    ModelCall,
    Pause,
    Retry,
    Task,
    ToolCall,
)
from teamgraph.traces.rebuilding import Rebuilder

WITHHELD = Message("gone", "This was drawn from a memory that has since been changed or forgotten.")
LINK = "remote_task"
"""The journal holds a remote task's id under this tool, although nobody called one."""


class Events:
    def __init__(self, record: RunRecord, rebuilder: Rebuilder, askers: dict[str, Line]) -> None:
        self._run, self._rebuilder, self._askers = record, rebuilder, askers
        self._live = record.status == "running"
        self._by_node = {line.detail["node"]: line.id for line in record.ledger.values() if "node" in line.detail}
        self._collected = {entry.collects for entry in record.journal.values() if entry.tool == "collect_task"}
        self._attempts: dict[str, int] = {}
        self._paused_at: dict[str, float] = {}

    def all(self) -> list[Event]:
        """In the order in which they began."""
        events: list[Event] = [*self._pauses()]
        for line in self._run.ledger.values():
            events += self._of_line(line)
        for entry in sorted(self._run.journal.values(), key=lambda entry: entry.order):
            if entry.worker:
                events.append(self._task(entry))
            elif entry.tool != LINK or entry.args or self._asker(entry):
                events.append(self._tool_call(entry))
        return _with_tasks_spanning(sorted(events, key=lambda event: event.at))

    def _of_line(self, line: Line) -> Iterator[Event]:
        detail, where = line.detail, self._where(line, line.at)
        match line.kind:
            case "call" | "fault":
                if earlier := self._run.ledger.get(detail.get("retries", "")):
                    reason = earlier.detail.get("error", "")
                    yield Retry(id=f"retry-{line.id}", kind="model", of=earlier.id, reason=reason, **where)
                yield self._model_call(line)
                yield from self._without_entries(line)
            case "handoff":
                crossed, left_out = self._rebuilder.handoff(line)
                asker = self._askers.get(line.id)
                reply = asker.detail["reply"] if asker else self._rebuilder.reply_with(line.id)
                args: Any = (
                    next((call["args"] for call in reply.tool_calls if call["id"] == line.id), {}) if reply else {}
                )
                about: dict[str, Any] = {"call": line.id, "args": args, "asked_by": asker and asker.id}
                yield Handoff(
                    id=f"handoff-{line.id}", to=detail["to"], crossed=crossed, left_out=left_out, **about, **where
                )
            case "retry":  # a mistake names its step, since its reply may have come before a crash
                of = self._by_node.get(detail["of"], "") if detail["kind"] == "mistake" else detail["of"]
                yield Retry(id=line.id, kind=detail["kind"], of=of, reason=detail["reason"], **where)
            case "limit":
                yield LimitReached(id=line.id, **detail, **where)

    def _model_call(self, line: Line) -> ModelCall:
        detail, rebuilder = line.detail, self._rebuilder
        prompt, reply = rebuilder.prompt(line), rebuilder.message(detail["reply"]) if "reply" in detail else None
        if reply and "said" in detail:
            reply = replace(reply, text=rebuilder.text(detail["said"]))
        elif reply and rebuilder.lost_memories.intersection(detail["prompt"].get("after", ())):
            reply = WITHHELD
        under_way = self._live and "seconds" not in detail and line.at >= self._run.detail["stretches"][-1][0]
        self._attempts[line.id] = self._attempts.get(detail.get("retries", ""), 0) + 1
        return ModelCall(
            id=line.id,
            seconds=detail.get("seconds", 0),
            model=detail["model"],
            purpose=detail["purpose"],
            status="ok" if reply else "error" if "error" in detail else "running" if under_way else "lost",
            prompt=prompt,
            tools=rebuilder.tools(detail["prompt"].get("tools")),
            reply=reply,
            error=detail.get("error"),
            attempt=self._attempts[line.id],
            input_tokens=line.input_tokens,
            output_tokens=line.output_tokens,
            cost=line.cost,
            estimated=line.estimated,
            charged=line.kind == "call",
            **self._where(line, line.at),
        )

    def _without_entries(self, line: Line) -> Iterator[ToolCall]:
        """The calls of a reply that were refused, or have not come far enough to be in the journal."""
        for call in line.detail["reply"].tool_calls if "reply" in line.detail else ():
            logged = self._rebuilder.reply_with(call["id"])  # an answer given by a call is logged as text
            if logged and call["id"] not in self._run.journal and call["id"] not in self._run.ledger:
                refusal = refusals(logged).get(call["id"])
                yield ToolCall(
                    id=call["id"],
                    tool=call["name"],
                    args=call["args"],
                    status="refused" if refusal else "running" if self._live else "not_run",
                    result=refusal,
                    asked_by=line.id,
                    **self._where(line, _end(line)),
                )

    def _tool_call(self, entry: Entry) -> ToolCall:
        status: CallStatus = entry.outcome or ("running" if self._live else "not_run")
        if not entry.outcome and entry.pending and not (self._live and entry.state == "started"):
            status = "unknown" if entry.unsettled else "waiting"
        return ToolCall(
            tool=entry.tool,
            args=entry.args,
            status=status,
            result=entry.result,
            effect=entry.effect,
            edited=entry.edited,
            **self._about(entry),
        )

    def _task(self, entry: Entry) -> Task:
        done, unfinished = entry.outcome == "ok", "running" if self._live else "unfinished"
        status: Any = "done" if done else "failed" if entry.outcome else unfinished
        return Task(
            caller=entry.agent,
            input=entry.args["task"],
            status=status,
            output=entry.result if done else entry.found,
            error=entry.result if status == "failed" else None,
            background=bool(entry.background),
            collected=not entry.background or entry.id in self._collected,
            **self._about(replace(entry, agent=entry.worker or "")),
        )

    def _pauses(self) -> Iterator[Pause]:
        """A crash leaves an unknown outcome without a line of its own. It has then waited since its call began."""
        asked: dict[str, tuple[Line | Entry, float, str, dict[str, Any]]] = {}
        for line in self._run.ledger.values():
            if line.kind in ("pause", "answer"):
                at, item = line.detail.get("began") or line.at, line.detail["pending"]
                asked.setdefault(item["id"], (line, at, line.detail["call"], item))
        waiting = {item.id: item for item in self._run.pending}
        for entry in self._run.journal.values():
            if entry.pending in waiting:
                asked.setdefault(entry.pending, (entry, self._began(entry), entry.id, vars(waiting[entry.pending])))
        for pending, (source, at, call, item) in asked.items():
            self._paused_at.setdefault(call, at)
            about = {name: item[name] for name in ("kind", "tool", "args", "question", "note")}
            about["status"] = "waiting" if pending in waiting else "withdrawn"
            if answer := self._run.ledger.get(pending):
                about |= {name: answer.detail[name] for name in ("action", "value", "by")}
                about |= {"status": "answered", "seconds": max(answer.at - at, 0)}
            yield Pause(id=pending, call=call, **about, **self._where(source, at))

    def _about(self, entry: Entry) -> dict[str, Any]:
        asker = self._asker(entry)
        about = {"id": entry.id, "seconds": entry.seconds, "asked_by": asker and asker.id}
        return about | self._where(entry, self._began(entry))

    def _began(self, entry: Entry) -> float:
        """What never ran is put where it was asked for."""
        if at := entry.at or self._paused_at.get(entry.id):
            return at
        if asker := self._asker(entry):
            return _end(asker)
        outer = self._run.journal.get(entry.parent or "")
        return self._began(outer) if outer else self._run.started_at

    def _asker(self, entry: Entry) -> Line | None:
        return self._askers.get(entry.id.removesuffix("-task") if entry.background else entry.id)

    def _where(self, source: Line | Entry, at: float) -> dict[str, Any]:
        return {
            "run": self._run.id,
            "agent": source.agent,
            "task": source.parent,
            "at": datetime.fromtimestamp(at, UTC),
        }


def _end(line: Line) -> float:
    return line.at + float(line.detail.get("seconds", 0))


def _with_tasks_spanning(events: list[Event]) -> list[Event]:
    """The journal counts a task's running time. Its event also covers its waits, and so all that is within it."""
    ends: dict[str | None, datetime] = {}
    for index in reversed(range(len(events))):
        event = events[index]
        if isinstance(event, Task) and event.id in ends and ends[event.id] > event.end:
            event = events[index] = replace(event, seconds=(ends[event.id] - event.at).total_seconds())
        ends[event.task] = max(event.end, ends.get(event.task, event.end))
    return events
