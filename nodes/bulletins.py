"""Tells an agent what it has not seen of the plan, the decisions and its topics.

The news enters the log as a note, so a prompt only ever grows at its end, and providers' caches keep hitting.
"""

import asyncio
from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage

from teamgraph.nodes import prompts
from teamgraph.nodes.role import Role
from teamgraph.nodes.scope import Running
from teamgraph.nodes.sight import Sight
from teamgraph.state.shared import Item, Kind

LATEST = 200
HEADINGS = {"plan": "The team's plan:", "decision": "The team has decided:", "topic": "News on the topic {name}:"}


async def news(run: Running, role: Role, sight: Sight) -> list[BaseMessage]:
    """The note to add to the log, if there is anything to tell."""
    followed: list[tuple[Kind, str]] = [("plan", "plan"), ("decision", "decisions")]
    parts, told = [], {}
    for kind, name in [*followed, *(("topic", topic) for topic in role.board.subscribe)]:
        if not (items := await _items(run, kind, name)):
            continue
        # The plan and the decisions must be in sight even after compaction. A topic's news is told once.
        key = f"{kind}:{name}"
        if unseen := _unseen(
            items[-1:] if kind == "plan" else items, key, sight.seen if kind == "topic" else sight.messages
        ):
            told[key] = [item.version for item in unseen]
            parts.append(f"{HEADINGS[kind].format(name=name)}\n{_lines(unseen, role.result_chars(run.limits))}")
    if not parts:
        return []
    note = prompts.note("\n\n".join(parts))
    note.response_metadata["told"] = told
    return [note]


async def _items(run: Running, kind: Kind, name: str) -> list[Item]:
    """Read once; after that the lease makes this process the only writer, and `Running.posted` adds its writes."""
    shelf, thread = run.crew.shelf, run.lease.thread
    if kind != "topic" and not run.lease.has_plan:
        return sorted(run.posts.get((kind, name), ()), key=lambda item: item.version)[-LATEST:]
    if (kind, name) not in run.loading:
        read = shelf.database.aread(lambda c: shelf.last(c, thread, kind, name, 1 if kind == "plan" else LATEST))
        run.loading[kind, name] = asyncio.create_task(read)
    stored = await asyncio.shield(run.loading[kind, name])
    by_version = {item.version: item for item in (*stored, *run.posts.get((kind, name), ()))}
    return [by_version[version] for version in sorted(by_version)[-LATEST:]]


def _unseen(items: list[Item], key: str, messages: Sequence[BaseMessage]) -> list[Item]:
    versions = {version for m in messages for version in m.response_metadata.get("told", {}).get(key, ())}
    own = ("update_plan", "record_decision", "publish")
    calls = {call["id"] for m in messages if isinstance(m, AIMessage) for call in m.tool_calls if call["name"] in own}
    return [item for item in items if item.version not in versions and item.call not in calls]


def _lines(items: list[Item], room: int) -> str:
    if items[0].kind == "plan":
        return str(items[0].value)
    lines: list[str] = []
    for item in reversed(items):
        lines.append(f"- {item.agent}: {item.value}")
        if (room := room - len(lines[-1])) < 0:
            break
    left_out = [f"({len(items) - len(lines)} earlier ones are left out.)"] if len(lines) < len(items) else []
    return "\n".join(left_out + lines[::-1])
