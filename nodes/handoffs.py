"""Makes a handoff: within the limits, after its callback, and with the receiver's view of the log."""

import time

from langchain_core.messages import ToolMessage

from teamgraph.nodes import recording, sight
from teamgraph.nodes.arguments import validated
from teamgraph.nodes.role import Role
from teamgraph.nodes.scope import Scope, pause
from teamgraph.nodes.tool_call import ToolRun
from teamgraph.state.events import HandedOff
from teamgraph.state.records import Line
from teamgraph.state.schema import GRANTS, Values
from teamgraph.state.shared import REFERENCE, Brief


async def prepare(
    scope: Scope, role: Role, values: Values, step: str, index: int, call: str, tool: str, args: Values
) -> bool:
    """Whether the handoff goes ahead, once its callback has run."""
    _check_limits(scope, role, call)
    if tool not in role.callbacks:
        return True
    entry = scope.entry(call, role.name, tool, args, step, len(values["messages"]), index)
    await ToolRun(scope, role.callbacks[tool], values, role.limits(scope.run.limits), keep=lambda _: None).advance(
        entry
    )
    if (entry := scope.run.journal[call]).state != "done":
        pause()
    return entry.outcome in ("ok", "dropped")


def result(role: Role, call: str, tool: str, args: Values) -> ToolMessage:
    """A brief's artifacts are named as references, which is what gives the receiver `read_artifact`."""
    brief = validated(role.arguments[tool], args) if tool in role.arguments else None
    refs = [REFERENCE + ref.removeprefix(REFERENCE) for ref in brief.artifacts] if isinstance(brief, Brief) else []
    return ToolMessage(" ".join([f"Transferred to {role.handoffs[tool]}.", *refs]), tool_call_id=call, name=tool)


def hand_off(scope: Scope, role: Role, call: str, tool: str, values: Values) -> Values:
    """The update that moves control. The log in `values` ends with the results of the handoff's reply."""
    run, target = scope.run, role.handoffs[tool]
    update: Values = {"agent": target}
    if run.crew.has_views or values.get(GRANTS):
        update[GRANTS] = sight.grants(sight.Sight(role.name, values, scope.inherited), target, role.edges[tool], call)
    if call not in run.handoffs[role.name]:
        run.handoffs[role.name].add(call)
        detail = {"to": target, "place": recording.place(scope, values), "granted": GRANTS in update}
        run.lease.log(Line(call, "handoff", role.name, time.time(), scope.path, detail=detail))
    if tool not in role.callbacks:  # whose run has had a span
        scope.spans.tool(role.name, call, tool).end()
    scope.spans.end_turn()
    run.emit(HandedOff(role.name, scope.task, target))
    return update


def _check_limits(scope: Scope, role: Role, call: str) -> None:
    run, made = scope.run, scope.run.handoffs[role.name]
    if call in made:
        return
    if sum(map(len, run.handoffs.values())) >= run.limits.handoffs:
        scope.reached(role.name, f"the run reached Limits(handoffs={run.limits.handoffs})", whole_run=True)
    if len(made) >= role.own_limits.get("handoffs", float("inf")):
        scope.reached(role.name, f"the agent {role.name!r} reached Limits(handoffs={role.own_limits['handoffs']})")
