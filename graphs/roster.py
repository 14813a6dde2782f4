"""Finds a team's members, and refuses bad wiring before any model is called."""

import inspect
from collections.abc import Iterable
from typing import Any, TypeAlias

from langgraph.pregel import Pregel

from teamgraph.nodes.agent import Agent, Member, first_line
from teamgraph.nodes.models import Models
from teamgraph.nodes.names import MAX_MEMBER_NAME, usable
from teamgraph.nodes.role import Role
from teamgraph.nodes.tools import Tool
from teamgraph.state.errors import SetupError, choices

Built: TypeAlias = "Agent[Any] | Tool[..., Any] | Pregel[Any, Any, Any, Any]"


class Roster:
    def __init__(self, entry: Member, others: Iterable[Member], models: Models) -> None:
        self.members: dict[str, Built] = {}
        self._given: dict[str, Any] = {}
        self.entry = self._add(entry)
        for member in others:
            self._add(member)
        agents = [member for member in self.members.values() if isinstance(member, Agent)]
        self.roles = {agent.name: self._role(agent, models) for agent in agents}
        self.outputs = {role.name: role.output for role in self.roles.values() if role.output}

    def reachable(self, start: str) -> list[str]:
        """The members that a conversation can reach from `start` by handoffs."""
        found = [start]
        for name in found:
            targets = self.roles[name].handoffs.values() if name in self.roles else ()
            found += [target for target in targets if target not in found]
        return found

    def _add(self, given: Any) -> str:
        built = _build(given)
        name = usable(built.get_name() if isinstance(built, Pregel) else built.name, "a member", MAX_MEMBER_NAME)
        if name in self._given:
            if self._given[name] != given:
                raise SetupError(
                    f"Two members are named {name!r}. Rename one; these are taken: {choices(self.members)}."
                )
            return name
        self._given[name], self.members[name] = given, built
        if isinstance(built, Agent):
            for member in (*(handoff.to for handoff in built.handoffs), *built.workers):
                if not isinstance(member, str):
                    self._add(member)
        return name

    def _role(self, agent: Agent[Any], models: Models) -> Role:
        peers: dict[str, str] = {}
        for handoff in agent.handoffs:
            name = self._target(agent, "hands off to", handoff.to, peers)
            if name == agent.name or not isinstance(self.members[name], Agent):
                others = (
                    other for other, member in self.members.items() if isinstance(member, Agent) and member is not agent
                )
                raise SetupError(
                    f"{agent.name!r} cannot hand off to {name!r}, only to another agent: {choices(others)}."
                )
            peers[name] = handoff.description or _description(self.members[name])
        workers: dict[str, str] = {}
        for worker in agent.workers:
            name = self._target(agent, "delegates to", worker, workers)
            workers[name] = _description(self.members[name])
        return Role(agent, models.of(agent.name, agent.model), peers, workers)

    def _target(self, agent: Agent[Any], verb: str, target: Any, so_far: dict[str, str]) -> str:
        name = target if isinstance(target, str) else self._add(target)
        if name not in self.members:
            raise SetupError(
                f"{agent.name!r} {verb} {name!r}, which is not in the team. The members are: {choices(self.members)}. "
                "One that is only mentioned by name must be passed to Team too."
            )
        if name in so_far:
            raise SetupError(f"{agent.name!r} {verb} {name!r} twice.")
        return name


def _build(member: Any) -> Built:
    if isinstance(member, Agent):
        return member
    if isinstance(member, Pregel):
        if member.checkpointer is not None:
            raise SetupError(f"Compile the graph {member.get_name()!r} with no checkpointer: the team saves its steps.")
        return member
    if not callable(member) or isinstance(member, type):
        raise SetupError(f"{member!r:.80} cannot be a member. Use an Agent, a function or a compiled LangGraph graph.")
    function = member if isinstance(member, Tool) else Tool(member)
    schema = function.spec["function"]["parameters"]
    first = next(iter(schema["properties"].values()), None)
    if first is None or first.get("type", "string") != "string" or len(schema.get("required", ())) > 1:
        raise SetupError(f"As a member, {function.name!r} must take its task as one str, and a Context if it likes.")
    return function


def _description(member: Built) -> str:
    if isinstance(member, Pregel):
        return str((member.config or {}).get("metadata", {}).get("description", ""))
    return member.description if isinstance(member, Agent) else first_line(inspect.getdoc(member.function) or "")
