"""The tools that teamgraph brings. Their writes are numbered by call, which is what makes them safe to repeat."""

from typing import Any

from langgraph.types import interrupt

from teamgraph.nodes import prompts
from teamgraph.nodes.context import Context
from teamgraph.nodes.contracts import Board
from teamgraph.nodes.excerpts import excerpts
from teamgraph.nodes.tools import Tool, tool


@tool(idempotent=True)
async def ask_user(question: str) -> Any:
    """Ask the user a question, and wait for the answer."""
    return interrupt(question)


@tool(idempotent=True)
def update_plan(plan: str, ctx: Context) -> str:
    """Replace the plan that the whole team sees. Keep it short, and mark what is done."""
    ctx.board.set_plan(plan)
    return "The plan is updated."


@tool(idempotent=True)
def record_decision(decision: str, ctx: Context) -> str:
    """Tell the whole team of a decision that the others must respect."""
    ctx.board.record_decision(decision)
    return "Recorded."


@tool(idempotent=True)
def write_artifact(name: str, content: str, ctx: Context, sources: tuple[str, ...] = ()) -> str:
    """Save a document, and get a reference to pass on in its place. `sources` are the artifacts that it rests on."""
    return f"Saved as {ctx.artifacts.write(name, content, sources=sources).ref}"


@tool(idempotent=True)
def read_artifact(ref: str, ctx: Context, start: int = 0, length: int | None = None, search: str = "") -> str:
    """Read an artifact from the character `start`, or find the passages that match `search`."""
    artifact, most = ctx.artifacts.read(ref), ctx.result_chars
    if isinstance(artifact.content, bytes):
        return f"[{artifact.ref}] {len(artifact.content):,} bytes, which only a tool can read."
    text = prompts.as_text(artifact.content)
    if search.strip():
        return f"[{artifact.ref}, {len(text)} characters]\n{excerpts([('match', text)], search, most)}"
    start = min(max(start if start >= 0 else len(text) + start, 0), len(text))
    stop = min(start + max(min(length or most, most), 0), len(text))
    return f"[{artifact.ref}, characters {start} to {stop} of {len(text)}]\n{text[start:stop]}"


@tool(idempotent=True)
def search_log(query: str, ctx: Context) -> str:
    """Search the earlier conversation, also the part that you are no longer shown."""
    return ctx.search_log(query)


@tool(idempotent=True)
def read_board(key: str, ctx: Context) -> dict[str, Any]:
    """Read a key of the team's blackboard, with its version. Version 0 means that it is not set."""
    return ctx.board.get(key)._asdict()


def write_board(key: str, value: Any, version: int, ctx: Context) -> dict[str, Any]:
    return {"version": ctx.board.set(key, value, version=version)}


def publish(topic: str, message: str, ctx: Context) -> str:
    ctx.board.publish(topic, message)
    return "Published."


def board_tools(board: Board) -> list[Tool[..., Any]]:
    """The tools that an agent's rights call for."""
    tools: list[Tool[..., Any]] = [read_board] if board.write or not (board.publish or board.subscribe) else []
    if board.write:
        about = f"Write a key of the blackboard, giving the version that you read. Your keys: {', '.join(board.write)}."
        tools.append(Tool(write_board, idempotent=True, description=about))
    if board.publish:
        about = f"Send a message to the agents that follow a topic. Your topics: {', '.join(board.publish)}."
        tools.append(Tool(publish, idempotent=True, description=about))
    return tools
