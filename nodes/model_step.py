"""The agent loop. Each pass is one step of the graph: ask the model, then answer, hand off, or run its calls."""

from itertools import takewhile

from langchain_core.messages import AIMessage, BaseMessage
from langgraph.runtime import Runtime
from langgraph.types import Command

from teamgraph.nodes import background, progress
from teamgraph.nodes.asking import Answer, ask
from teamgraph.nodes.budget import Exhausted
from teamgraph.nodes.replies import accepted_calls
from teamgraph.nodes.results import conclude
from teamgraph.nodes.role import Role
from teamgraph.nodes.scope import Scope, TaskFailed, unpack
from teamgraph.nodes.vetting import vet
from teamgraph.state.events import Answered, Retrying
from teamgraph.state.schema import Values


async def model_step(role: Role, values: Values, runtime: Runtime[Scope]) -> Command[str]:
    scope, step, node = unpack(runtime)
    opening = scope.opening(role.name, values)
    values = values | opening
    scope.pause_if_stopped()
    background.revive(scope, role)
    _check_progress(scope, role, values)
    try:
        asked = await ask(scope, role, values, node)
    except Exhausted as reached:
        scope.run.out_of_budget |= not reached.agent
        scope.reached(role.name, str(reached), whole_run=not reached.agent)
    if not isinstance(asked, Answer):  # the step went into a summary
        return scope.command([opening, asked], role.name)

    scope.run.went_on.add(scope.path)
    messages: list[BaseMessage] = [*asked.news, *await vet(scope, role, asked.reply, values, asked.offered)]
    updates, last = [opening, {"messages": messages}], messages[-1]
    if not isinstance(last, AIMessage):
        scope.run.emit(Retrying(role.name, scope.task, last.text))
        scope.log_retry(role.name, "mistake", node, last.text)
        return scope.command(updates, role.name)
    if not last.tool_calls:
        scope.run.emit(Answered(role.name, scope.task, "".join(last.text)))
        return scope.command(updates)

    calls, values = accepted_calls(last), values | {"messages": [*values["messages"], *messages]}
    if all(tool in role.handoffs and tool not in role.callbacks for _, _, tool, _ in calls):  # nothing to run
        results, goto = await conclude(scope, role, values, step)
        return scope.command(updates + results, goto)
    nodes = (f"{role.workers[tool]}.task" if tool in role.workers else f"{role.name}.tools" for _, _, tool, _ in calls)
    return scope.command(updates, list(dict.fromkeys(nodes)))


def _check_progress(scope: Scope, role: Role, values: Values) -> None:
    limits, turn = role.limits(scope.run.limits), progress.current_turn(values["messages"])
    attempts = progress.attempts(turn)
    if len(attempts) >= limits.turns:
        scope.reached(role.name, f"{role.name!r} reached Limits(turns={limits.turns}) without an answer")
    if "seconds" in role.own_limits and not scope.within and _busy_seconds(scope, role.name) >= limits.seconds:
        scope.reached(role.name, f"the agent {role.name!r} reached Limits(seconds={limits.seconds:g})")
    if scope.again and scope.path not in scope.run.went_on:
        return
    if len(mistakes := list(takewhile(bool, reversed(attempts)))) > limits.retries:
        scope.run.log_limit(role.name, f"{role.name!r} reached Limits(retries={limits.retries})", scope.path)
        raise TaskFailed(f"{role.name!r} made {len(mistakes)} mistakes in a row. It was last told: {mistakes[0]}")
    if (repeats := progress.repeats(turn)).level >= progress.STOP_AT:
        scope.reached(role.name, f"a loop: {repeats.tool} was called {repeats.times} times with the same result")


def _busy_seconds(scope: Scope, agent: str) -> float:
    record = scope.run.lease.run
    calls = (line.detail.get("seconds", 0) for line in record.ledger.values() if line.agent == agent)
    return float(sum(calls) + sum(entry.seconds for entry in record.journal.values() if entry.agent == agent))
