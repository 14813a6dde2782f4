"""Members that are not agents: a plain function, a remote agent, a pattern, and a user's own compiled graph."""

import asyncio
import json
from contextlib import suppress
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages
from langgraph.errors import GraphInterrupt
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from langgraph.runtime import Runtime
from langgraph.types import Command, Interrupt

from teamgraph.nodes import prompts
from teamgraph.nodes.pattern import Flow, Pattern
from teamgraph.nodes.progress import is_request
from teamgraph.nodes.remote import Remote
from teamgraph.nodes.remote_call import RemoteCall
from teamgraph.nodes.results import with_changes
from teamgraph.nodes.scope import Scope, TaskFailed, pause, unpack
from teamgraph.nodes.tool_call import ToolRun
from teamgraph.nodes.tools import Tool
from teamgraph.nodes.vetting import objection_to_answer
from teamgraph.state.errors import InvalidInput, SetupError, choices
from teamgraph.state.events import Answered, Paused
from teamgraph.state.memo import copies
from teamgraph.state.schema import INPUT, OUTPUT, Values

BREAKPOINT = Interrupt("The graph has paused at a breakpoint. Respond with anything to go on.", "breakpoint")


async def function_step(
    name: str, function: Tool[..., Any], takes: Any, values: Values, runtime: Runtime[Scope]
) -> Command[str]:
    """Journaled like a tool, whose one argument is the message or the task."""
    scope, step, node = unpack(runtime)
    run, opening = scope.run, scope.opening(name, values)
    entry = scope.entry(node, name, name, _arguments(function, takes, _input(values)), step, len(values["messages"]), 0)
    if isinstance(function, Remote):
        await RemoteCall(scope, function, entry, _input(values)).advance()
    else:
        if scope.again and entry.outcome in ("error", "rejected"):
            entry = entry.opened(outcome=None, result=None, rejected=None, effect=False, approved=False)
        await ToolRun(scope, function, values | opening, run.limits, keep=lambda value: value).advance(entry)
    if (entry := run.journal[node]).state != "done":
        pause()
    if entry.outcome != "ok":
        raise TaskFailed(f"{name} {'was rejected' if entry.outcome == 'rejected' else 'failed'}: {entry.result}")
    return await _finish(scope, name, entry.result, values, [opening, *with_changes(scope, list(entry.updates))])


async def pattern_step(name: str, pattern: Pattern[Any], values: Values, runtime: Runtime[Scope]) -> Command[str]:
    scope, step, node = unpack(runtime)
    opening = scope.opening(name, values)
    if opening.keys() - {"agent"}:  # a default may be random, so it is stored before any task sees it
        return scope.command([opening], name)
    flow = Flow(scope, name, values, step, node)
    output = await pattern.play(flow, _input(values))
    return await _finish(scope, name, output, values, [opening, *with_changes(scope, flow.updates)])


async def graph_step(
    name: str, graph: Pregel[Any, Any, Any, Any], field: str, values: Values, runtime: Runtime[Scope]
) -> Command[str]:
    """Runs as a subgraph, so it is checkpointed. Its interrupts become questions."""
    scope, step, node = unpack(runtime)
    run, log = scope.run, values["messages"]
    scope.pause_if_stopped()
    asked = [entry for entry in run.journal.values() if entry.id.startswith(f"{node}/")]
    if not scope.again and (rejected := [entry for entry in asked if entry.outcome == "rejected"]):
        raise TaskFailed(f"A question of {name} was rejected: {rejected[0].result}")
    answered = [entry for entry in asked if entry.state == "open" and entry.answers]
    if not answered and any(entry.pending for entry in asked):
        pause()
    # LangGraph gives an answer that is sent twice to the next question. So each is marked as used before it is
    # sent; a crash just then asks the question again.
    for entry in answered:
        await asyncio.wrap_future(run.lease.save(entry.done("ok", entry.answers[-1], answers=())))
    answers = {
        entry.id.partition("/")[2]: entry.answers[-1] for entry in answered if not entry.id.endswith(BREAKPOINT.id)
    }
    given = copies(log) if field == "messages" else _input(values, as_text=True)
    request = {field: given} if field else given
    try:
        result = await graph.ainvoke(Command(resume=answers) if answers else request, context=run.deps)
    except GraphInterrupt as paused:
        for index, item in enumerate((paused.args[0] if paused.args else ()) or [BREAKPOINT]):
            entry = scope.entry(f"{node}/{item.id}", name, name, {}, step, len(log), index)
            if not entry.pending:
                run.lease.save(entry := entry.opened(outcome=None, result=None).asking("question", question=item.value))
                run.emit(Paused(name, scope.task, entry.as_pending(run.lease.thread)))
        pause()
    if (output := _graph_output(result, field, len(log))) is None or (isinstance(output, str) and not output.strip()):
        raise TaskFailed(f"{name} gave no answer.")
    return await _finish(scope, name, output, values, [scope.opening(name, values)])


def input_field(graph: Pregel[Any, Any, Any, Any]) -> str:
    """Where a user's graph takes its task. An `@entrypoint` has no fields, and takes the text itself."""
    if not isinstance(graph, CompiledStateGraph):
        return ""
    fields = list(graph.builder.schemas[graph.builder.input_schema])
    if found := [name for name in ("messages", "task", "input") if name in fields] or (
        fields if len(fields) == 1 else []
    ):
        return found[0]
    raise SetupError(
        f"The graph {graph.get_name()!r} needs an input field named 'messages', 'task' or 'input'. "
        f"It has: {choices(fields)}."
    )


def _input(values: Values, *, as_text: bool = False) -> Any:
    """What the member was given: an object, text, or a message that holds more than text."""
    if values.get(INPUT):
        return values[INPUT][0]
    request = next(filter(is_request, reversed(values["messages"])))
    return "".join(request.text) if as_text or isinstance(request.content, str) else HumanMessage(request.content)


def _arguments(function: Tool[..., Any], takes: Any, given: Any) -> Values:
    """Text is parsed for a function that takes an object, and an object is written out for one that takes text."""
    options = [prompts.as_text(given) if takes is str or isinstance(given, HumanMessage) else given]
    if isinstance(given, HumanMessage) and takes not in (str, Any):
        options.append([block.get("text") for block in given.content_blocks])
    if isinstance(options[0], str):
        with suppress(ValueError, RecursionError):
            options.append(json.loads(prompts.unfenced(options[0])))
    problems = []
    for option in options:
        try:
            function.check({function.parameters[0]: option})
            return {function.parameters[0]: option}
        except InvalidInput as error:
            problems.append(error)
    raise TaskFailed(f"{function.name} cannot take its input: {problems[-1]}")


def _graph_output(result: Any, field: str, sent: int) -> Any:
    if not isinstance(result, dict):
        return result
    if "output" in result:
        return result["output"]
    if field == "messages" and result.get("messages"):
        last = convert_to_messages(result["messages"][-1:])[0]
        return "".join(last.text) if isinstance(last, AIMessage) or len(result["messages"]) > sent else None
    return result


async def _finish(scope: Scope, name: str, output: Any, values: Values, updates: list[Values]) -> Command[str]:
    text = prompts.as_text(output) if output is not None else ""
    if reason := await objection_to_answer(scope, name, output, values):
        scope.give_up(f"the answer of {name} was not accepted: {reason}")  # there is no model to send it back to
    scope.run.emit(Answered(name, scope.task, text))
    answer: Values = {"messages": [AIMessage(text if text.strip() else "(no output)", name=name)]}
    answer[OUTPUT] = None if isinstance(output, str) and text.strip() else [output]
    return scope.command([*updates, answer])
