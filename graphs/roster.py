"""Finds a team's members, and refuses bad wiring before any model is called."""

import inspect
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from typing import Any, TypeAlias

from langgraph.pregel import Pregel
from pydantic import BaseModel

from teamgraph.nodes.agent import Agent, Member, first_line
from teamgraph.nodes.contracts import Delegation, Handoff
from teamgraph.nodes.functions import declared_types, name_of, takes_one
from teamgraph.nodes.models import Models
from teamgraph.nodes.names import MAX_MEMBER_NAME, usable
from teamgraph.nodes.pattern import Pattern
from teamgraph.nodes.remote import Remote
from teamgraph.nodes.role import Role
from teamgraph.nodes.tools import Tool
from teamgraph.state.errors import SetupError, choices
from teamgraph.state.shape import Edge, Node, Shape

Built: TypeAlias = "Agent[Any] | Pattern[Any] | Tool[..., Any] | Pregel[Any, Any, Any, Any]"


class Roster:
    def __init__(self, entry: Member, others: Iterable[Member], models: Models) -> None:
        self.members: dict[str, Built] = {}
        self._given: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._kept: list[Any] = []
        self._signatures: dict[str, tuple[Any, Any] | None] = {}
        found = list(_everyone([entry, *others]))
        for member in sorted(
            found, key=lambda m: _is_unnamed(m) + 2 * callable(m)
        ):  # the names that users chose come first
            self._add(member)
        self.entry = self.name_of(entry)
        self.descriptions = {name: _description(member) for name, member in self.members.items()}
        for name in self.members:
            self.signature(name)
        agents = {name: member for name, member in self.members.items() if isinstance(member, Agent)}
        self.roles = {name: self._role(name, agent, models) for name, agent in agents.items()}
        self.outputs = {name: role.output for name, role in self.roles.items() if role.output}
        self.remotes = {name: member for name, member in self.members.items() if isinstance(member, Remote)}
        self.memories = {name: agent.memory for name, agent in agents.items() if agent.memory}

    def name_of(self, member: Any, user: str = "A pattern has") -> str:
        if (name := member if isinstance(member, str) else self._names[id(member)]) not in self.members:
            raise SetupError(
                f"{user} {name!r}, which is not in the team. The members are: {choices(self.members)}. "
                "One that is only mentioned by name must be passed to Team too."
            )
        return name

    def reachable(self, start: str) -> list[str]:
        """The members that a conversation can reach from `start` by handoffs."""
        found = [start]
        for name in found:
            targets = self.roles[name].handoffs.values() if name in self.roles else ()
            found += [target for target in targets if target not in found]
        return found

    def workers(self) -> set[str]:
        """The members that can be given a task."""
        patterns = (member for member in self.members.values() if isinstance(member, Pattern))
        parts = {self.name_of(part) for pattern in patterns for part in pattern.members}
        return parts | {worker for role in self.roles.values() for worker in role.workers.values()}

    def shape(self) -> Shape:
        nodes, edges = [], list[Edge]()
        for name, member in self.members.items():
            node = Node(name, "graph" if isinstance(member, Pregel) else "function", self.descriptions[name])
            if role := self.roles.get(name):
                node = node._replace(
                    kind="agent", tools=tuple(tool for tool in role.tools if tool not in role.on_demand)
                )
                edges += (Edge(name, peer, "handoff") for peer in role.handoffs.values())
                edges += (Edge(name, worker, "worker") for worker in role.workers.values())
            elif isinstance(member, Pattern):
                node = node._replace(kind="pattern")
                edges += (Edge(name, part, "part") for part in dict.fromkeys(map(self.name_of, member.members)))
            nodes.append(node)
        return Shape(self.entry, tuple(nodes), tuple(edges))

    def signature(self, given: Any) -> tuple[Any, Any]:
        """The types that a member takes and gives."""
        member = self.members[name := self.name_of(given)]
        if name not in self._signatures:
            self._signatures[name] = None
            if isinstance(member, Pattern):
                for part in member.members:
                    self.signature(part)
                self._signatures[name] = member.signature(self.signature)
            elif isinstance(member, Agent):  # after a handoff, another agent's output is the answer
                self._signatures[name] = Any, Any if member.handoffs else member.output or str
            else:
                self._signatures[name] = declared_types(member.function) if isinstance(member, Tool) else (Any, Any)
        if (signature := self._signatures[name]) is None:
            raise SetupError(f"The pattern {name!r} contains itself.")
        return signature

    def _add(self, given: Any) -> None:
        name = _own_name(given)
        is_function = not isinstance(given, Agent | Pattern | Pregel)
        if _is_unnamed(given) or (is_function and self._given.get(name, given) != given):
            name = next(option for n in count(1) if (option := name if n == 1 else f"{name}_{n}") not in self.members)
        if name in self._given and self._given[name] != given:
            raise SetupError(f"Two members are named {name!r}. Rename one; these are taken: {choices(self.members)}.")
        self._names[id(given)] = usable(name, "a member", MAX_MEMBER_NAME)
        self._kept.append(given)  # so that its id is not reused
        if name not in self._given:
            self._given[name], self.members[name] = given, _build(given, name)

    def _role(self, name: str, agent: Agent[Any], models: Models) -> Role:
        peers: dict[str, Handoff] = {}
        for edge in agent.handoffs:
            target = self._target(f"{name!r} hands off to", edge.to, peers)
            if target == name or not isinstance(self.members[target], Agent):
                others = (
                    other for other, member in self.members.items() if isinstance(member, Agent) and other != name
                )
                raise SetupError(f"{name!r} cannot hand off to {target!r}, only to another agent: {choices(others)}.")
            peers[target] = replace(edge, description=edge.description or self.descriptions[target])
        workers: dict[str, Delegation] = {}
        for terms in agent.workers:
            target = self._target(f"{name!r} delegates to", terms.to, workers)
            if terms.trace and not isinstance(self.members[target], Agent):
                raise SetupError(f"Only an agent can be shown a trace, and {target!r} is not one.")
            takes = self.signature(target)[0]
            typed = terms.input or (takes if isinstance(takes, type) and issubclass(takes, BaseModel) else None)
            workers[target] = replace(terms, description=terms.description or self.descriptions[target], input=typed)
        return Role(name, agent, models.of(name, agent.model), peers, workers)

    def _target(self, edge: str, target: Any, so_far: dict[str, Any]) -> str:
        if (name := self.name_of(target, edge)) in so_far:
            raise SetupError(f"{edge} {name!r} twice.")
        return name


def _everyone(members: list[Any]) -> Iterable[Any]:
    """The members and all that they lead to, each once."""
    if named := [member for member in members if isinstance(member, str)]:
        raise SetupError(f"{named[0]!r} cannot be a member. Pass the Agent itself.")
    seen = set[int]()
    for member in members:
        if not isinstance(member, str) and id(member) not in seen:
            seen.add(id(member))
            yield member
            if isinstance(member, Agent):
                members += [edge.to for edge in member.handoffs] + [terms.to for terms in member.workers]
            elif isinstance(member, Pattern):
                members += member.members


def _own_name(member: Any) -> str:
    if isinstance(member, Pattern):
        return member.name or re.sub(r"(?<=.)([A-Z])", r"_\1", type(member).__name__).lower()
    if isinstance(member, Pregel):
        return "graph" if _is_unnamed(member) else member.get_name()
    if isinstance(member, Agent | Tool):
        return member.name
    if not callable(member) or isinstance(member, type):
        raise SetupError(f"{member!r:.80} cannot be a member. Use an Agent, a pattern, a function or a compiled graph.")
    return "function" if _is_unnamed(member) else name_of(member)


def _is_unnamed(member: Any) -> bool:
    if isinstance(member, Pattern | Pregel):
        return member.name in (None, "LangGraph")
    if isinstance(member, Agent | Tool):
        return member.renamable if isinstance(member, Agent) else member.unnamed
    return name_of(member) == "<lambda>"


def _build(member: Any, name: str) -> Built:
    if isinstance(member, Pregel) and member.checkpointer is not None:
        raise SetupError(f"Compile the graph {name!r} with no checkpointer: the team saves its steps.")
    if isinstance(member, Agent | Pattern | Pregel):
        return member
    function = member if isinstance(member, Tool) else _as_tool(member, name)
    if not function.parameters or set(function.spec["function"]["parameters"].get("required", ())) - {
        function.parameters[0]
    }:
        raise SetupError(f"As a member, {name!r} must take its input as one parameter, and a Context if it likes.")
    return function


def _as_tool(function: Any, name: str) -> Tool[..., Any]:
    try:
        return Tool(function, name=name)
    except (SetupError, ValueError):
        if not takes_one(function) or inspect.isgeneratorfunction(function):
            raise
    return Tool(lambda input: function(input), name=name)  # noqa: PLW0108  # such as `len` or `json.loads`


def _description(member: Built) -> str:
    if isinstance(member, Pregel):
        return str((member.config or {}).get("metadata", {}).get("description", ""))
    return first_line(member.spec["function"]["description"]) if isinstance(member, Tool) else member.description
