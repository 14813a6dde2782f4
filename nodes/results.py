"""Gives every call of a reply exactly one result, from the journal, and then makes the handoff."""

import json
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.runtime import Runtime
from langgraph.types import Command

from teamgraph.nodes import progress, view
from teamgraph.nodes.replies import calls_of, refusals
from teamgraph.nodes.role import Role
from teamgraph.nodes.scope import Scope, unpack
from teamgraph.state.errors import InvalidState, choices
from teamgraph.state.events import HandedOff
from teamgraph.state.records import Entry, Line
from teamgraph.state.schema import CHANGES, StateSchema, Values

UNKNOWN = "The outcome is unknown: the call was started, and may or may not have taken effect. Do not simply repeat it."


async def results_step(role: Role, values: Values, runtime: Runtime[Scope]) -> Command[str]:
    scope = unpack(runtime)[0]
    return scope.command(*conclude(scope, role, values))


def conclude(scope: Scope, role: Role, values: Values) -> tuple[list[Values], str]:
    """The updates that close the last reply, all of whose calls are done, and who goes next."""
    run, reply = scope.run, values["messages"][-1]
    accepted = (call for call in calls_of(reply) if call[0] not in refusals(reply))
    handoff, target = next(
        ((call, role.handoffs[tool]) for call, tool, _ in accepted if tool in role.handoffs), ("", role.name)
    )
    if handoff:
        _hand_off(scope, role, handoff, target)

    entries = [run.journal[call] for call, _, _ in calls_of(reply) if call in run.journal]
    updates, failed = merge(run.schema, values, entries)
    for entry in failed:
        run.lease.save(entry)
    results = [
        ToolMessage(f"Transferred to {target}.", tool_call_id=call, name=tool)
        if call == handoff
        else result_message(reply, call, tool, run.journal)
        for call, tool, _ in calls_of(reply)
    ]
    if progress.repeats([*progress.current_turn(values["messages"]), *results])[0] >= progress.WARN_AT:
        results[-1] = progress.warned(results[-1])
    return [{"messages": results, **({"agent": target} if handoff else {})}, *with_changes(scope, updates)], target


def with_changes(scope: Scope, updates: list[Values]) -> list[Values]:
    """A worker also lists its updates: it returns its changes, not its state."""
    return [*updates, {CHANGES: updates}] if updates and scope.within else updates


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
            told = f"It ran to its end, but its changes to the state were dropped: {error}. It returned: "
            failed.append(replace(entry, outcome="dropped", result=told + view.as_text(entry.result), updates=()))
        else:
            updates += entry.updates
            written |= fields
    return updates, failed


def result_message(reply: AIMessage, call: str, tool: str, journal: Mapping[str, Entry]) -> ToolMessage:
    """What the model is told of a call. It is truthful also for a call that was abandoned half-way."""
    entry, content = journal.get(call), "Not run."
    if call in refusals(reply):
        content = f"Not run. {refusals(reply)[call]}"
    elif entry and entry.outcome == "ok":
        content = view.as_content(entry.result)
        if entry.edited:
            content = f"The approver changed the arguments to {_json(entry.args)}. Result: {view.as_text(content)}"
        return ToolMessage(content, tool_call_id=call, name=tool)
    elif entry and entry.worker:
        ending = f"The task failed: {entry.result}" if entry.outcome else "The task was abandoned before it finished."
        content = ending + (f"\nIt had found:\n{entry.found}" if entry.found else "") + effects_of(entry, journal)
    elif entry and entry.outcome == "rejected":
        refusal = (
            "A person found that this call did not take effect." if entry.effect else "A person rejected this call."
        )
        content = f"{refusal} {view.as_text(entry.result or '')}".strip()
    elif entry and (entry.outcome == "unknown" or (entry.effect and not entry.outcome)):
        content = UNKNOWN
    elif entry and entry.outcome:
        content = f"Error: {entry.result}"
    return ToolMessage(content, tool_call_id=call, name=tool, status="error")


def effects_of(task: Entry, journal: Mapping[str, Entry]) -> str:
    """What an unfinished task did to the world, so that its supervisor does not order it again."""
    inside = (entry for entry in journal.values() if entry.task.startswith(f"{task.task}{task.id}/"))
    outcomes = {"ok": "done", "dropped": "done", "error": "raised an error"}
    effects = [
        f"\n- {entry.tool}({_json(entry.args)}): {outcomes.get(entry.outcome or '', 'outcome unknown')}"
        for entry in sorted(inside, key=lambda entry: entry.order)
        if entry.effect and entry.outcome != "rejected"
    ]
    return "\nIt had made these calls with side effects:" + "".join(effects) if effects else ""


def _hand_off(scope: Scope, role: Role, call: str, target: str) -> None:
    run, made = scope.run, scope.run.handoffs[role.name]
    if call not in made:
        if sum(map(len, run.handoffs.values())) >= run.limits.handoffs:
            run.stop(f"the run reached Limits(handoffs={run.limits.handoffs})")
        if len(made) >= role.own_limits.get("handoffs", float("inf")):
            scope.give_up(f"the agent {role.name!r} reached Limits(handoffs={role.own_limits['handoffs']})")
        made.add(call)
        run.lease.log(Line(call, "handoff", role.name, time.time(), scope.path, detail={"to": target}))
    run.emit(HandedOff(role.name, scope.task, target))


def _json(args: dict[str, Any]) -> str:
    return json.dumps(args, ensure_ascii=False, default=str)
