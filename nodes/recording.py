"""Records a prompt as references, from which `teamgraph.traces` rebuilds it.

A conversation's log only ever grows, so a prompt is a place in it. What is in no log, such as the instructions, is a
*part*, stored once on the thread. A memory's text is never copied, so that forgetting it takes it out of the trace too.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage

from teamgraph.nodes.scope import Scope
from teamgraph.state.memory import Recollection
from teamgraph.state.records import Place, checksum
from teamgraph.state.schema import GRANTS

if TYPE_CHECKING:
    from teamgraph.nodes.model_call import ModelCall


def references(call: "ModelCall") -> dict[str, Any]:
    """`before` and `after` are the messages around those of the log."""
    scope, sight, keep = call.scope, call.sight, call.scope.run.lease.keep
    found: dict[str, Any] = {
        "system": keep(_without_memories(scope, call.instructions, call.quotes)),
        "tools": keep([call.role.spec_texts[tool] for tool in call.tools]) if call.tools else None,
    }
    if sight is None:
        found["after"] = [keep(_without_memories(scope, message.text, call.quotes)) for message in call.log]
    else:
        notes, start = sight.outline
        found |= {"place": place(scope, sight.values), "start": start, "before": list(map(keep, notes))}
        found["after"] = list(map(keep, call.log[len(sight.messages) :]))
    return {name: value for name, value in found.items() if value}


def refer_to_insights(scope: Scope, insights: Mapping[str, Recollection]) -> None:
    """Replace the replies of reflections by the insights that they gave, which are given by their lines."""
    lease = scope.run.lease
    for line in list(lease.run.ledger.values()):
        if line.detail.get("purpose") == "reflection" and (reply := line.detail.get("reply")) and reply.content:
            said = "\n".join(listed for listed, insight in insights.items() if insight.text in reply.text)
            kept = {
                "reply": AIMessage("", name=reply.name),
                "said": lease.keep(_without_memories(scope, said, insights)),
            }
            lease.log(replace(line, detail=line.detail | kept))


def place(scope: Scope, values: Mapping[str, Any]) -> list[Any]:
    log, inherited = values["messages"], _inherited(scope) if scope.inherited else None
    return list(Place(len(log), checksum(log[-1].text), len(values.get(GRANTS) or ()), inherited))


def _inherited(scope: Scope) -> str | list[str]:
    """What a supervisor passes on is what it saw itself, so the call that delegated stands for it."""
    run, task = scope.run, scope.within
    assert task
    if task.id not in run.inherited:
        request = task.id.removesuffix("-task") if task.background else task.id
        replies = reversed(run.replies.values()) if task.tool != task.worker else ()
        asked = any(call["id"] == request for reply in replies for call in reply.tool_calls)
        run.inherited[task.id] = [request] if asked else run.lease.keep(list(map(run.lease.keep, scope.inherited)))
    return run.inherited[task.id]


def _without_memories(scope: Scope, text: str, quotes: Mapping[str, Recollection]) -> str | list[Any]:
    """The text or, if it quotes memories, its lines, with where each memory is kept in place of what it says."""

    def pointer(line: str, memory: Recollection) -> list[Any]:
        said, owner = " ".join(memory.text.split()), [memory.user, memory.thread, scope.run.crew.remembering.app]
        return [line.removesuffix(said), [*owner, memory.agent], memory.id, checksum(said)]

    if not quotes:
        return text
    return [pointer(line, quotes[line]) if line in quotes else line for line in text.split("\n")]
