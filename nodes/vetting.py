"""Decides what becomes of a reply: a final answer, calls to run, or a mistake for the model to mend."""

import json
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from pydantic import BaseModel, ValidationError

from teamgraph.nodes import background, progress, prompts
from teamgraph.nodes.arguments import validated
from teamgraph.nodes.guardrails import objection
from teamgraph.nodes.replies import CUT_OFF, calls_of, refusals
from teamgraph.nodes.role import FINAL_ANSWER, Role
from teamgraph.nodes.scope import Scope
from teamgraph.nodes.sharing import find_artifact
from teamgraph.nodes.sight import Sight
from teamgraph.state.errors import InvalidInput, UnknownArtifact, choices, explain
from teamgraph.state.records import Call, TaskResult
from teamgraph.state.schema import Values
from teamgraph.state.shared import Brief


class Mistake(Exception):
    """The text tells the model what to mend."""


async def vet(scope: Scope, role: Role, reply: AIMessage, values: Values, offered: list[str]) -> list[BaseMessage]:
    """The messages for the log. The last is a final answer, a reply with calls, or a note on a mistake."""
    calls, refused = calls_of(reply), dict(refusals(reply))
    if not calls:
        try:
            return [await _answer(scope, role, reply, _text_answer(role, reply, offered), values)]
        except Mistake as mistake:
            return [*([reply] if reply.text.strip() else []), prompts.note(str(mistake), mistake=True)]

    handed_to, open_tasks = None, background.outstanding(scope) if role.starters else []
    for call, tool, args in calls:
        if call in refused:
            continue
        try:
            if tool not in offered:
                raise Mistake(f"There is no tool {tool!r}. Your tools are: {choices(offered, most=200)}.")
            if role.ends_turn(tool):
                if len(calls) > 1:
                    raise Mistake(f"Call {tool} alone, once you have seen the results of your other calls.")
                text = json.dumps(args, ensure_ascii=False) if role.output else _forwarded(scope, role, args, values)
                return [await _answer(scope, role, reply, text, values)]
            if tool in role.handoffs and handed_to:
                raise Mistake(f"Only one handoff is possible at a time, and the conversation goes to {handed_to}.")
            if tool in role.handoffs and (open_tasks or any(other in role.starters for _, other, _ in calls)):
                raise Mistake("Collect or cancel the tasks that you started before you hand off.")
            await _check_call(scope, role, tool, args, open_tasks)
            point: Any = "handoff" if tool in role.handoffs else "tool_call"
            if reason := await objection(scope, point, Call(call, role.name, tool, args), values, role.name):
                raise Mistake(f"Not allowed: {reason}")
            handed_to = handed_to or role.handoffs.get(tool)
        except Mistake as mistake:
            refused[call] = str(mistake)
    marks = {"refused": refused} if refused else {}
    return [reply.model_copy(update={"response_metadata": reply.response_metadata | marks})]


async def objection_to_answer(scope: Scope, agent: str, output: Any, values: Values) -> str | None:
    if (task := scope.within) is None:
        return await objection(scope, "output", output, values, agent)
    result = TaskResult(task.id, task.worker or agent, task.args["task"], "done", output, parent=task.parent)
    return await objection(scope, "result", result, values, agent)


async def _check_call(scope: Scope, role: Role, tool: str, args: dict[str, Any], open_tasks: list[int]) -> None:
    try:
        typed = validated(role.arguments[tool], args) if tool in role.arguments else None
        if tool in role.tools:
            role.tools[tool].check(args)
    except InvalidInput as error:
        raise Mistake(f"Invalid arguments: {error}") from None
    if isinstance(typed, Brief):
        await _check_artifacts(scope, typed.artifacts)
    if tool in role.terms:
        if typed is None and (len(args) > 1 or not (isinstance(args.get("task"), str) and args["task"].strip())):
            raise Mistake("Give one argument, `task`: text that says all that the worker needs to know.")
        if scope.delegations >= (depth := role.limits(scope.run.limits).depth):
            raise Mistake(f"Delegation has reached Limits(depth={depth}). Do this task yourself.")
    elif role.runs_in_background(tool):
        if args.get("number") not in open_tasks:
            raise Mistake(f"Give the `number` of a task that is open in this run: {open_tasks or 'there is none'}.")
        open_tasks.remove(args["number"])


async def _check_artifacts(scope: Scope, refs: list[str]) -> None:
    shelf, thread = scope.run.crew.shelf, scope.run.lease.thread
    try:
        if refs:
            await shelf.database.aread(
                lambda connection: [find_artifact(shelf, connection, thread, ref).ref for ref in refs]
            )
    except UnknownArtifact as error:
        raise Mistake(str(error)) from None


def _text_answer(role: Role, reply: AIMessage, offered: list[str]) -> str:
    if reply.response_metadata.get("cut"):
        raise Mistake(CUT_OFF)
    if not (text := "".join(reply.text)).strip():
        raise Mistake("Your reply was empty. Give your answer" + (", or call a tool." if offered else "."))
    return prompts.unfenced(text) if role.output else text


async def _answer(scope: Scope, role: Role, reply: AIMessage, text: str, values: Values) -> AIMessage:
    """A typed or forwarded answer enters the log as plain text, like any other."""
    if role.starters and (open_tasks := background.outstanding(scope)):
        raise Mistake(f"Before you answer, collect or cancel the tasks that you started: {open_tasks}.")
    try:
        output = role.output.model_validate_json(text) if role.output else text
    except ValidationError as error:
        raise Mistake(
            f"Give your answer by calling {FINAL_ANSWER} with valid fields. Found: {explain(error)}"
        ) from None
    if role.output and isinstance(output, BaseModel) and role.output.model_validate_json(text) != output:
        text = output.model_dump_json(by_alias=True, round_trip=True)  # a default such as the time must not drift
    if reason := await objection_to_answer(scope, role.name, output, values):
        raise Mistake(f"Your answer was not accepted: {reason}")
    return reply if not reply.tool_calls and text == reply.text else AIMessage(text, name=role.name)


def _forwarded(scope: Scope, role: Role, args: dict[str, Any], values: Values) -> str:
    worker, number = args.get("worker"), args.get("number")
    if (tool := f"delegate_to_{worker}") not in role.workers:
        raise Mistake(f"There is no worker {worker!r}. Your workers are: {choices(role.workers.values())}.")
    turn = progress.current_turn(Sight(role.name, values, scope.inherited).seen[len(scope.inherited) :])
    journal = scope.run.journal

    def is_from_worker(call: str, name: str | None) -> bool:
        collected = journal[call].collects if call in journal else None
        return call in journal and (name == tool or bool(collected and journal[collected].worker == worker))

    results = [m for m in turn if isinstance(m, ToolMessage) and is_from_worker(m.tool_call_id, m.name)]
    if not results:
        raise Mistake(f"{worker} has no result to forward. Give it a task first.")
    batches = (
        sum(is_from_worker(call, name) for call, name, _ in calls_of(m))
        for m in reversed(turn)
        if isinstance(m, AIMessage)
    )
    if number is None and next(filter(None, batches)) == 1:
        number = len(results)
    if not (isinstance(number, int) and 1 <= number <= len(results)):
        raise Mistake(f"Say which of {worker}'s tasks to forward: `number`, from 1 to {len(results)}.")
    if results[number - 1].status == "error":
        raise Mistake("That task failed, so it has no answer to forward.")
    return prompts.as_text(
        scope.run.journal[results[number - 1].tool_call_id].result
    )  # the log may hold only a preview
