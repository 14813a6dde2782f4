"""One graph for each conversation: the team's own, and one for each member that can be given a task.

Agents that hand off to each other are nodes of the same graph, and route with `Command`.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeAlias

from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from langgraph.runtime import Runtime

from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.checkpoints.shelf import Shelf
from teamgraph.checkpoints.task_saver import TaskSaver
from teamgraph.graphs.roster import Roster
from teamgraph.nodes.guardrails import Guardrails
from teamgraph.nodes.member_steps import function_step, graph_step, input_field, pattern_step
from teamgraph.nodes.model_step import model_step
from teamgraph.nodes.pattern import Pattern
from teamgraph.nodes.remembering import Remembering
from teamgraph.nodes.results import results_step
from teamgraph.nodes.role import Role
from teamgraph.nodes.scope import Crew, Scope, unpack
from teamgraph.nodes.tool_step import tool_step
from teamgraph.nodes.tools import Tool
from teamgraph.nodes.worker_step import worker_step
from teamgraph.state.schema import StateSchema

Graph: TypeAlias = CompiledStateGraph[Any, Any, Any, Any]
Builder: TypeAlias = StateGraph[Any, Any, Any, Any]


def build(
    roster: Roster, schema: StateSchema[Any], saver: SQLCheckpointer, guardrails: Guardrails, remembering: Remembering
) -> tuple[Graph, Crew]:
    channels, task_saver, roles = schema.channels(), TaskSaver(saver), roster.roles.values()
    builders = {name: _conversation(roster, channels, name) for name in {roster.entry, *roster.workers()}}
    crew = Crew(
        roles=roster.roles,
        outputs=roster.outputs,
        descriptions=roster.descriptions,
        name_of=roster.name_of,
        graphs={name: builder.compile(task_saver, name=name) for name, builder in builders.items()},
        schema=schema,
        guardrails=guardrails,
        saver=saver,
        task_saver=task_saver,
        shelf=Shelf(saver.database),
        remembering=remembering,
        has_views=any(edge.view for role in roles for edge in role.edges.values()),
        shape=roster.shape(),
    )
    graph = builders[roster.entry].compile(saver, name=roster.entry)
    graph.__class__ = _DrawnLocally
    return graph, crew


class _DrawnLocally(CompiledStateGraph[Any, Any, Any, Any]):
    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        """LangGraph would send the graph to a web service. Jupyter draws Mermaid itself."""
        return dict.fromkeys(["text/vnd.mermaid", "text/plain"], self.get_graph().draw_mermaid())


def _conversation(roster: Roster, channels: Any, start: str) -> Builder:
    builder: Builder = StateGraph(channels)
    names = roster.reachable(start)
    for name in names:
        _add_member(builder, roster, name)
    roles = [roster.roles[name] for name in names if name in roster.roles]
    for worker in dict.fromkeys(worker for role in roles for worker in role.workers.values()):
        supervisors = (role.name for role in roles if worker in role.workers.values())
        _add(builder, f"{worker}.task", partial(worker_step, worker), *(f"{name}.results" for name in supervisors))
    return builder.add_edge(START, start)  # for drawing: a run begins at whoever had the last word


def _add_member(builder: Builder, roster: Roster, name: str) -> None:
    member = roster.members[name]
    if isinstance(member, Tool):
        _add(builder, name, partial(function_step, name, member, roster.signature(name)[0]), END)
    elif isinstance(member, Pattern):
        _add(builder, name, partial(pattern_step, name, member), END)
    elif isinstance(member, Pregel):
        _add(builder, name, partial(graph_step, name, member, input_field(member)), END)
    else:
        _add_agent(builder, roster.roles[name])


def _add_agent(builder: Builder, role: Role) -> None:
    name, tasks = role.name, [f"{worker}.task" for worker in role.workers.values()]
    _add(builder, name, partial(model_step, role), *role.handoffs.values(), f"{name}.tools", *tasks, END)
    _add(builder, f"{name}.tools", partial(tool_step, role), f"{name}.results" if tasks else name)
    if tasks:
        _add(builder, f"{name}.results", partial(results_step, role), name)


def _add(builder: Builder, name: str, step: Callable[..., Awaitable[Any]], *usual_destinations: str) -> None:
    """The destinations are for drawing; a `Command` does the routing."""

    async def node(state: Any, runtime: Runtime[Scope]) -> Any:
        return await step(unpack(runtime)[0].with_state(state), runtime)

    builder.add_node(name, node, destinations=usual_destinations)
