"""The agent loop. Each pass is one step of the graph: ask the model, then answer, hand off, or run its calls."""

from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.runtime import Runtime
from langgraph.types import Command, Send

from teamgraph.nodes import progress
from teamgraph.nodes.budget import Exhausted
from teamgraph.nodes.model_call import ModelCall
from teamgraph.nodes.replies import calls_of, refusals
from teamgraph.nodes.results import conclude
from teamgraph.nodes.role import Role
from teamgraph.nodes.scope import Scope, TaskFailed, unpack
from teamgraph.nodes.vetting import vet
from teamgraph.state.events import Answered, Retrying
from teamgraph.state.schema import OUTPUT, Values


async def model_step(role: Role, values: Values, runtime: Runtime[Scope]) -> Command[str]:
    scope, _, node = unpack(runtime)
    opening = opening_writes(scope, role.name, values)
    values = values | opening
    scope.run.pause_if_stopped()
    _check_progress(scope, role, values)
    try:
        reply = await ModelCall(scope, role, node, instructions(scope, role, values), values["messages"]).reply()
    except Exhausted as reached:
        if reached.agent:
            scope.give_up(str(reached))
        scope.run.out_of_budget = True
        scope.run.stop(str(reached))

    messages = await vet(scope, role, reply, values)
    updates, last = [opening, {"messages": messages}], messages[-1]
    if not isinstance(last, AIMessage):
        scope.run.emit(Retrying(role.name, scope.task, last.text))
        return scope.command(updates, role.name)
    if not last.tool_calls:
        scope.run.emit(Answered(role.name, scope.task, "".join(last.text)))
        return scope.command([*updates, {OUTPUT: None}] if values.get(OUTPUT) else updates)

    accepted = [(index, *call) for index, call in enumerate(calls_of(last)) if call[0] not in refusals(last)]
    if all(tool in role.handoffs for _, _, tool, _ in accepted):  # nothing to run, so no step is spent on it
        results, goto = conclude(scope, role, values | {"messages": [*values["messages"], last]})
        return scope.command(updates + results, goto)
    tasks: list[Any] = [
        Send(f"{role.workers[tool]}.task", _task(scope, role, values, index, call, tool, args))
        for index, call, tool, args in accepted
        if tool in role.workers
    ]
    return scope.command(updates, [f"{role.name}.tools", *tasks])


def opening_writes(scope: Scope, member: str, values: Values) -> Values:
    """What a member's first step stores: that it has control, and the defaults of fields that have no value yet."""
    return scope.run.schema.missing(values) | ({} if values.get("agent") == member else {"agent": member})


def instructions(scope: Scope, role: Role, values: Values) -> str:
    text = role.instructions if isinstance(role.instructions, str) else role.instructions(scope.run.schema.read(values))
    if not isinstance(text, str):
        raise TypeError(f"The instructions of {role.name!r} returned {text!r:.60}, not text.")
    return text


def _task(scope: Scope, role: Role, values: Values, index: int, call: str, tool: str, args: Values) -> Values:
    """A `Send` is stored twice, so it carries the user's fields but never the log."""
    return {
        "call": [call, role.name, tool, args],
        "position": [len(values["messages"]) + 1, index],
        "state": scope.run.schema.own(values),
    }


def _check_progress(scope: Scope, role: Role, values: Values) -> None:
    run, limits = scope.run, role.limits(scope.run.limits)
    turn = progress.current_turn(values["messages"])
    attempts = progress.attempts(turn)
    if len(attempts) >= limits.turns:
        scope.give_up(f"{role.name!r} reached Limits(turns={limits.turns}) without an answer")
    if "seconds" in role.own_limits and not scope.within and _busy_seconds(scope, role.name) >= limits.seconds:
        scope.give_up(f"the agent {role.name!r} reached Limits(seconds={limits.seconds:g})")
    if run.after_stop and scope.path not in run.went_on:
        run.went_on.add(scope.path)
        return
    if len(mistakes := list(takewhile(bool, reversed(attempts)))) > limits.retries:
        raise TaskFailed(f"{role.name!r} made {len(mistakes)} mistakes in a row. It was last told: {mistakes[0]}")
    count, tool = progress.repeats(turn)
    if count >= progress.STOP_AT:
        scope.give_up(f"a loop: {tool} was called {count} times with the same result")


def _busy_seconds(scope: Scope, agent: str) -> float:
    record = scope.run.lease.run
    calls = (line.detail.get("seconds", 0) for line in record.ledger.values() if line.agent == agent)
    return float(sum(calls) + sum(entry.seconds for entry in record.journal.values() if entry.agent == agent))
