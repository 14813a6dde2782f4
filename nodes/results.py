"""Gives every call of a reply exactly one result, from the journal, and then makes the handoff."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.runtime import Runtime
from langgraph.types import Command

from teamgraph.nodes import handoffs, progress, prompts
from teamgraph.nodes.replies import accepted_calls, calls_of, refusals
from teamgraph.nodes.role import Role
from teamgraph.nodes.scope import Scope, unpack
from teamgraph.nodes.spilling import spilled
from teamgraph.state.errors import InvalidState, choices
from teamgraph.state.records import Entry
from teamgraph.state.schema import CHANGES, StateSchema, Values

UNKNOWN = "The outcome is unknown: the call was started, and may or may not have taken effect. Do not simply repeat it."
REJECTIONS = {
    "approval": "A person rejected this call.",
    "question": "A person declined to answer, so the call ended at its question.",
    "unknown_outcome": "A person found that this call did not take effect.",
}


async def results_step(role: Role, values: Values, runtime: Runtime[Scope]) -> Command[str]:
    scope, step, _ = unpack(runtime)
    return scope.command(*await conclude(scope, role, values, step))


async def conclude(scope: Scope, role: Role, values: Values, step: str) -> tuple[list[Values], str]:
    """The updates that close the last reply, all of whose other calls are done, and who goes next."""
    run, log = scope.run, values["messages"]
    reply, calls = log[-1], calls_of(log[-1])
    handoff = next((call for call in accepted_calls(reply) if call[2] in role.handoffs), None)
    goes = handoff and await handoffs.prepare(scope, role, values, step, *handoff)

    updates, failed = merge(run.schema, values, [run.journal[call] for call, _, _ in calls if call in run.journal])
    for entry in failed:
        run.lease.save(entry)
    results, most_chars = [], role.result_chars(run.limits, len(calls))
    for call, tool, _ in calls:
        if handoff and goes and call == handoff[1]:
            results.append(handoffs.result(role, *handoff[1:]))
        elif call in run.journal and "read_artifact" in role.on_demand and tool not in role.on_demand:
            results.append(
                await spilled(scope, run.journal[call], result_message(reply, call, tool, run.journal), most_chars)
            )
        else:
            results.append(result_message(reply, call, tool, run.journal))
    if progress.repeats([*progress.current_turn(log), *results]).level >= progress.WARN_AT:
        results[-1] = progress.warned(results[-1])
    closing: Values = {"messages": results}
    if handoff and goes:
        closing |= handoffs.hand_off(scope, role, *handoff[1:3], values | {"messages": [*log, *results]})
    return [closing, *with_changes(scope, updates)], closing.get("agent", role.name)


def with_changes(scope: Scope, updates: list[Values]) -> list[Values]:
    """A task stores only its changes. The state that it began from is its parent's to keep."""
    return [{CHANGES: updates}] if updates and scope.within else updates


def merge(schema: StateSchema[Any], values: Values, entries: list[Entry]) -> tuple[list[Values], list[Entry]]:
    """The state updates of parallel calls, in call order, and the entries of the calls that fail by theirs."""
    updates: list[Values] = []
    failed, written = [], set[str]()
    for entry in entries:
        if entry.outcome != "ok" or not entry.updates:
            continue
        fields = {name for update in entry.updates for name in update} - schema.reducers.keys()
        try:
            if fields & written:
                raise InvalidState(f"a parallel call had set {choices(sorted(fields & written))}, which has no reducer")
            values = schema.apply(values, entry.updates)
        except InvalidState as error:
            failed.append(dropped(entry, str(error)))
        else:
            updates += entry.updates
            written |= fields
    return updates, failed


def finished_stages(schema: StateSchema[Any], values: Values, journal: Mapping[str, Entry]) -> list[Values]:
    """The updates of the tasks that an unfinished top-level pattern had finished. It writes them only at its end."""
    updates: list[Values] = []
    for entry in sorted(journal.values(), key=lambda entry: entry.order):
        if not entry.task and entry.tool == entry.worker and (merged := merge(schema, values, [entry])[0]):
            values, updates = schema.apply(values, merged), updates + merged
    return updates


def dropped(entry: Entry, why: str) -> Entry:
    told = f"It ran to its end, but its changes to the state were dropped: {why}. It returned: "
    return replace(entry, outcome="dropped", result=told + prompts.as_text(entry.result), updates=())


def result_message(reply: AIMessage, call: str, tool: str, journal: Mapping[str, Entry]) -> ToolMessage:
    """What the model is told of a call. It is truthful also for a call that was abandoned half-way."""
    entry, content = journal.get(call), "Not run."
    if entry and entry.collects and entry.outcome == "error":
        entry = journal[entry.collects]
    if call in refusals(reply):
        content = f"Not run. {refusals(reply)[call]}"
    elif entry and entry.outcome == "ok" and tool.startswith("transfer_to_") and entry.result is None:
        content = "The handoff was not completed, although its callback had run."
    elif entry and entry.outcome == "ok":
        content = prompts.as_content(entry.result)
        if entry.edited:
            content = f"The approver changed the arguments to {_json(entry.args)}. Result: {prompts.as_text(content)}"
        return ToolMessage(content, tool_call_id=call, name=tool)
    elif entry and entry.worker:
        ending = f"The task failed: {entry.result}" if entry.outcome else "The task was abandoned before it finished."
        content = (
            ending + (f"\nIt had found:\n{entry.found}" if entry.found else "") + effects_of(entry, journal.values())
        )
    elif entry and entry.outcome == "rejected":
        content = f"{REJECTIONS[entry.rejected or 'approval']} {prompts.as_text(entry.result or '')}".strip()
    elif entry and (entry.outcome == "unknown" or (entry.effect and not entry.outcome)):
        content = UNKNOWN
    elif entry and entry.outcome:
        content = f"Error: {entry.result}"
    return ToolMessage(content, tool_call_id=call, name=tool, status="error")


def effects_of(task: Entry, entries: Iterable[Entry]) -> str:
    """What an unfinished task did to the world, so that its supervisor does not order it again."""
    inside = (entry for entry in entries if entry.task.startswith(f"{task.task}{task.id}/"))
    outcomes = {"ok": "done", "dropped": "done", "error": "raised an error"}
    effects = [
        f"\n- {entry.tool}({_json(entry.args)}): {outcomes.get(entry.outcome or '', 'outcome unknown')}"
        for entry in sorted(inside, key=lambda entry: entry.order)
        if entry.effect
        and entry.rejected != "unknown_outcome"
        and not (
            entry.outcome == "error" and entry.parent == task.id and entry.tool == task.worker
        )  # it says so itself
    ]
    return "\nIt had made these calls with side effects:" + "".join(effects) if effects else ""


def _json(args: dict[str, Any]) -> str:
    return json.dumps(args, ensure_ascii=False, default=str)
