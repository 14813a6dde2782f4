"""Turns what a caller sends into the state that a run begins from."""

from typing import Any, TypeAlias

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from teamgraph.nodes import prompts
from teamgraph.nodes.background import number
from teamgraph.nodes.guardrails import objection
from teamgraph.nodes.names import made_usable
from teamgraph.nodes.progress import current_turn
from teamgraph.nodes.replies import calls_of
from teamgraph.nodes.results import effects_of, finished_stages, merge, result_message
from teamgraph.nodes.scope import Scope
from teamgraph.state.errors import InvalidInput
from teamgraph.state.memo import unshared
from teamgraph.state.schema import OUTPUT, Values

Input: TypeAlias = str | list[str | dict[str, Any]] | HumanMessage
MAX_INPUT_CHARS = 50_000_000


def as_message(given: Any) -> HumanMessage:
    content = given.content if isinstance(given, HumanMessage) else given
    blocks: Any = [content] if isinstance(content, str) else content
    if not (
        isinstance(blocks, list) and all(isinstance(b, str) or (isinstance(b, dict) and "type" in b) for b in blocks)
    ):
        raise InvalidInput(f"The input must be text, a list of content blocks or a HumanMessage, not {given!r:.80}.")
    blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
    if not (blocks := [block for block in blocks if block["type"] != "text" or str(block.get("text") or "").strip()]):
        raise InvalidInput("The input is empty.")
    if (size := len(content) if isinstance(content, str) else len(str(blocks))) > MAX_INPUT_CHARS:
        raise InvalidInput(f"The input has {size:,} characters, and the limit is {MAX_INPUT_CHARS:,}.")
    message = HumanMessage(content if isinstance(content, str) else unshared(blocks))
    if isinstance(given, HumanMessage):
        message.id, message.name = given.id, given.name and made_usable(given.name)
    return message


async def opening_values(scope: Scope, stored: Values) -> Values:
    """The state with the run's message, after results for whatever calls the run before it left open."""
    run, record = scope.run, scope.run.lease.run
    message, seeds = record.detail["input"], run.schema.missing(stored)
    closing, updates = await _close_open_calls(scope, stored | seeds)
    updates += filter(None, [record.detail.get("state")])
    values = run.schema.apply(stored | seeds, updates) if updates else stored | seeds
    messages = [*closing, message]
    if reason := await objection(scope, "input", "".join(message.text), values, values.get("agent", "")):
        messages.append(prompts.note(f"A check of the message above found a problem: {reason}"))
    values.pop(OUTPUT, None)
    return values | {"messages": [*stored.get("messages", ()), *messages]}


async def _close_open_calls(scope: Scope, values: Values) -> tuple[list[BaseMessage], list[Values]]:
    lease, log = scope.run.lease, values.get("messages") or [HumanMessage("")]
    replies = [message for message in current_turn(log) if isinstance(message, AIMessage)]
    if values.get("messages") and not replies and values.get("agent") not in scope.run.crew.roles:
        journal = await lease.runs.database.aread(lambda c: lease.runs.journal_of_last_step(c, lease.thread))
        return [], finished_stages(scope.run.schema, values, journal)
    if not replies or (log[-1] is replies[-1] and not replies[-1].tool_calls):
        return [], []
    ids = [call for reply in replies for call, _, _ in calls_of(reply)]
    journal = await lease.runs.database.aread(
        lambda connection: lease.runs.journal_around(connection, lease.thread, ids[-500:])
    )
    calls = calls_of(replies[-1]) if log[-1] is replies[-1] else []
    collected = {entry.collects for entry in journal.values()}
    tasks = sorted((e for e in journal.values() if e.background and not e.task and e.id not in collected), key=number)
    updates, failed = merge(
        scope.run.schema, values, [journal[call] for call, _, _ in calls if call in journal] + tasks
    )
    journal |= {entry.id: entry for entry in failed}
    closing: list[BaseMessage] = [result_message(replies[-1], call, tool, journal) for call, tool, _ in calls]
    for task in (journal[task.id] for task in tasks):
        ending = (
            f"had ended: {prompts.as_text(task.result)[:2_000]}"
            if task.outcome
            else "was abandoned before you collected it."
        )
        closing.append(
            prompts.note(
                f"Task {number(task)} {ending}{'' if task.outcome == 'ok' else effects_of(task, journal.values())}"
            )
        )
    return closing, updates
