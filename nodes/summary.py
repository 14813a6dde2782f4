"""When the budget runs out among the workers, their supervisor sums up with the share that was held back."""

from langchain_core.messages import HumanMessage

from teamgraph.nodes import progress, prompts
from teamgraph.nodes.asking import instructions
from teamgraph.nodes.budget import Exhausted
from teamgraph.nodes.model_call import ModelCall, Overflow
from teamgraph.nodes.role import Role
from teamgraph.nodes.scope import Running, Scope, TaskFailed
from teamgraph.nodes.sight import Sight
from teamgraph.state.records import Entry
from teamgraph.state.schema import Values

REQUEST = (
    "The budget ran out before your workers had finished. Sum up what they found for the request below, "
    "and say what is still open.\n\nRequest: {request}\n\n{findings}"
)
MOST_CHARS = 60_000


async def sum_up(scope: Scope, role: Role, values: Values) -> str | None:
    """The summary stays out of the log, so that a resume goes on exactly where the run stopped."""
    run, seen = scope.run, Sight(role.name, values, ()).seen
    request_seen = next(filter(progress.is_request, reversed(seen)), HumanMessage("(not shown)"))
    tasks = sorted(
        (entry for entry in run.journal.values() if entry.worker and _first_caller(run, entry) == role.name),
        key=lambda entry: entry.order,
    )
    found = [(entry, prompts.as_text(entry.result) if entry.outcome == "ok" else entry.found) for entry in tasks]
    if not (
        lines := [f"{e.worker} ({'done' if e.outcome == 'ok' else 'unfinished'}): {text}" for e, text in found if text]
    ):
        return None
    request, system = request_seen.text[:2_000], await instructions(scope, role, values)
    room = min(run.budget.tokens_left * prompts.BYTES_PER_TOKEN // 2 - len(request) - len(system), MOST_CHARS)
    for chars in room, room // 4:  # it may be the cost that is short, not the tokens
        findings = "\n\n".join(line[: max(chars // len(lines), 60)] for line in lines)
        message = HumanMessage(REQUEST.format(request=request, findings=findings))
        try:
            reply = await ModelCall(scope, role, "", system, [message], purpose="summary").reply()
        except (Exhausted, Overflow):
            continue
        except TaskFailed:
            break
        return "".join(reply.text).strip() or None
    return None


def _first_caller(run: Running, task: Entry) -> str:
    """Another agent's tasks may be among what a handoff's view hid."""
    return run.journal[task.task.partition("/")[0]].agent if task.task else task.agent
