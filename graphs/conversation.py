"""One graph for each conversation: the team's own, and one for each worker.

Agents that hand off to each other are nodes of the same graph, and route with `Command`.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeAlias

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from langgraph.runtime import Runtime

from teamgraph.graphs.roster import Roster
from teamgraph.nodes.member_steps import function_step, graph_step, input_field
from teamgraph.nodes.model_step import model_step
from teamgraph.nodes.results import results_step
from teamgraph.nodes.role import Role
from teamgraph.nodes.scope import Scope
from teamgraph.nodes.tool_step import tool_step
from teamgraph.nodes.tools import Tool
from teamgraph.nodes.worker_step import Worker, worker_step
from teamgraph.state.schema import StateSchema

Graph: TypeAlias = CompiledStateGraph[Any, Any, Any, Any]
Builder: TypeAlias = StateGraph[Any, Any, Any, Any]


def build(roster: Roster, schema: StateSchema[Any], saver: BaseCheckpointSaver[Any]) -> Graph:
    channels, children = schema.channels(), dict[str, Graph]()

    def conversation(start: str) -> Builder:
        builder: Builder = StateGraph(channels)
        names = roster.reachable(start)
        for name in names:
            _add_member(builder, roster, name)
        roles = [roster.roles[name] for name in names if name in roster.roles]
        for worker in dict.fromkeys(worker for role in roles for worker in role.workers.values()):
            step = partial(worker_step, Worker(worker, partial(children.__getitem__, worker), roster.roles))
            _add(
                builder,
                f"{worker}.task",
                step,
                *(f"{role.name}.results" for role in roles if worker in role.workers.values()),
            )
        if len(names) == 1:
            return builder.add_edge(START, start)
        # A new message goes to whoever had the last word, unless that agent has left the team.
        return builder.add_conditional_edges(
            START, lambda values: values["agent"] if values.get("agent") in names else start, names
        )

    for worker in {worker for role in roster.roles.values() for worker in role.workers.values()}:
        children[worker] = conversation(worker).compile(name=worker)
    return conversation(roster.entry).compile(saver, name=roster.entry)


def _add_member(builder: Builder, roster: Roster, name: str) -> None:
    member = roster.members[name]
    if isinstance(member, Tool):
        _add(builder, name, partial(function_step, member), END)
    elif isinstance(member, Pregel):
        _add(builder, name, partial(graph_step, member, input_field(member)), END)
    else:
        _add_agent(builder, roster.roles[name])


def _add_agent(builder: Builder, role: Role) -> None:
    name, peers = role.name, list(role.handoffs.values())
    tools = [f"{name}.tools"] if role.tools or role.workers else []
    tasks = [f"{worker}.task" for worker in role.workers.values()]
    _add(builder, name, partial(model_step, role), *peers, *tools, *tasks, END)
    if tools:
        _add(builder, f"{name}.tools", partial(tool_step, role), f"{name}.results" if tasks else name)
    if tasks:
        _add(builder, f"{name}.results", partial(results_step, role), name)


def _add(builder: Builder, name: str, step: Callable[..., Awaitable[Any]], *usual_destinations: str) -> None:
    """The destinations are for drawing; a `Command` does the routing."""

    async def node(state: Any, runtime: Runtime[Scope]) -> Any:
        return await step(state, runtime)

    builder.add_node(name, node, destinations=usual_destinations)
