"""Turns what a caller sends into the graph's input."""

from typing import Any, TypeAlias

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langgraph.types import Overwrite

from teamgraph.nodes import view
from teamgraph.nodes.guardrails import objection
from teamgraph.nodes.names import made_usable
from teamgraph.nodes.replies import calls_of
from teamgraph.nodes.results import merge, result_message
from teamgraph.nodes.scope import Scope
from teamgraph.state.errors import InvalidInput
from teamgraph.state.schema import Values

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
    message = HumanMessage(content if isinstance(content, str) else blocks)
    if isinstance(given, HumanMessage):
        message.id, message.name = given.id, given.name and made_usable(given.name)
    return message


async def graph_input(scope: Scope, stored: Values) -> Values:
    """The run's message, after results for whatever calls the run before it left open."""
    run, record = scope.run, scope.run.lease.run
    message, seeds = record.detail["input"], run.schema.missing(stored)
    closing, updates = await _close_open_calls(scope, stored | seeds)
    updates += filter(None, [record.detail.get("state")])
    values = run.schema.apply(stored | seeds, updates) if updates else stored | seeds
    messages = [*closing, message]
    if reason := await objection(scope, "input", "".join(message.text), values, values.get("agent", "")):
        messages.append(view.note(f"A check of the message above found a problem: {reason}"))
    changed = {name for update in updates for name in update} | (seeds.keys() if updates else set())
    fields = {
        name: Overwrite(values[name]) if name in run.schema.reducers and name not in seeds else values[name]
        for name in changed
    }
    return {"messages": messages, **fields}


async def _close_open_calls(scope: Scope, values: Values) -> tuple[list[BaseMessage], list[Values]]:
    lease, log = scope.run.lease, values.get("messages")
    if not (log and isinstance(reply := log[-1], AIMessage) and (calls := calls_of(reply))):
        return [], []
    ids = [call for call, _, _ in calls]
    journal = await lease.runs.database.aread(
        lambda connection: lease.runs.journal_around(connection, lease.thread, ids)
    )
    updates, failed = merge(scope.run.schema, values, [journal[call] for call in ids if call in journal])
    journal |= {entry.id: entry for entry in failed}
    return [result_message(reply, call, tool, journal) for call, tool, _ in calls], updates
