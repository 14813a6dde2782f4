"""Checks a resume before it takes any answer: that the answers fit, and that the team still fits its stored work."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage

from teamgraph.checkpoints.admission import check_answers
from teamgraph.checkpoints.runs import RunRecord
from teamgraph.graphs.roster import Roster
from teamgraph.nodes.replies import calls_of, refusals
from teamgraph.nodes.tools import Tool
from teamgraph.state.answers import Answer
from teamgraph.state.errors import InvalidAnswer, InvalidInput, TeamChanged, choices
from teamgraph.state.records import Entry
from teamgraph.state.schema import Values


def check_work(roster: Roster, record: RunRecord, top: Values, tasks: list[tuple[Entry, Values]]) -> None:
    """Every agent, tool and handoff that the unfinished conversations name must still be there."""
    _check_conversation(roster, record, top)
    for task, values in tasks:
        if task.worker not in roster.workers():
            raise gone(record, f"the worker {task.worker!r}", f"Its workers are: {choices(sorted(roster.workers()))}")
        _check_conversation(roster, record, values)
        if values.get("agent", task.worker) not in (reachable := roster.reachable(task.worker or "")):
            raise gone(record, f"a handoff to {values['agent']!r}", f"Its task can reach: {choices(reachable)}")


def check_edits(roster: Roster, record: RunRecord, answers: Mapping[str, Answer]) -> None:
    for entry, answer in check_answers(record, answers):
        if answer.action == "approve" and not isinstance(answer.value, Mapping | None):
            raise InvalidAnswer(f"approve() takes a dict of arguments, not {answer.value!r:.60}.")
        if answer.action in ("approve", "retry") and (tool := _tool_of(roster, entry)):
            if unknown := (answer.value or {}).keys() - tool.parameters:
                raise InvalidAnswer(
                    f"{entry.tool} has no argument {choices(unknown)}. It has: {choices(tool.parameters)}."
                )
            if problem := _misfit(tool, entry.answered(answer).args):
                kind = InvalidAnswer if answer.value else TeamChanged
                raise kind(f"The arguments for {entry.pending!r} do not fit {entry.tool}: {problem}")


def gone(record: RunRecord, what: str, instead: str) -> TeamChanged:
    return TeamChanged(
        f"Thread {record.thread!r} has unfinished work for {what}, which this team does not have. {instead}. "
        "Bring it back, or send a message with abandon=True."
    )


def _check_conversation(roster: Roster, record: RunRecord, values: Values) -> None:
    agent, log = values.get("agent"), values.get("messages")
    if agent and agent not in roster.members:
        raise gone(record, f"the agent {agent!r}", f"The members are: {choices(roster.members)}")
    if not (agent and log and isinstance(reply := log[-1], AIMessage)):
        return
    role = roster.roles.get(agent)
    offered = role.specs if role else ()
    for call, tool, args in calls_of(reply):
        entry = record.journal.get(call)
        if call in refusals(reply) or (entry and entry.state == "done"):
            continue
        if role is None or tool not in offered:
            raise gone(record, f"the tool {tool!r} of {agent!r}", f"Its tools are: {choices(offered)}")
        will_run = tool in role.tools and not (entry and entry.pending)
        if will_run and (problem := _misfit(role.tools[tool], entry.args if entry else args)):
            raise TeamChanged(f"A stored call of {tool!r} no longer fits that tool: {problem}")


def _tool_of(roster: Roster, entry: Entry) -> Tool[..., Any] | None:
    if isinstance(member := roster.members.get(entry.agent), Tool):
        return member
    role = roster.roles.get(entry.agent)
    return role.tools.get(entry.tool) or role.callbacks.get(entry.tool) if role else None


def _misfit(tool: Tool[..., Any], args: dict[str, Any]) -> str | None:
    try:
        tool.check(args)
    except InvalidInput as error:
        return str(error)
    return None
