"""All that an evaluation needs from inside a `Team`, and the teams that it derives from one."""

from collections import Counter
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from pydantic import BaseModel

from teamgraph.checkpoints import SQLCheckpointer, SQLStore
from teamgraph.checkpoints.items import Stored
from teamgraph.checkpoints.lease import Lease
from teamgraph.checkpoints.memories import Memories
from teamgraph.checkpoints.scopes import Owner
from teamgraph.graphs.roster import Roster
from teamgraph.nodes.agent import Agent
from teamgraph.nodes.functions import call_function
from teamgraph.nodes.models import Model
from teamgraph.nodes.names import made_usable
from teamgraph.nodes.remembering import Remembering
from teamgraph.nodes.tools import Tool
from teamgraph.state.errors import SetupError
from teamgraph.team import Team

AnyTeam: TypeAlias = Team[Any, Any, Any]

SINGLE_AGENT = "single_agent"
ALONE = (
    "You work alone, and do all the jobs below yourself. "
    "Where they tell you to transfer or to delegate, go on with that job instead."
)


class Parts(NamedTuple):
    roster: Roster
    options: dict[str, Any]
    """The team's keyword arguments that bear on what it does."""

    @property
    def models(self) -> list[Model]:
        return [model for role in self.roster.roles.values() for model in role.models]


def parts(team: AnyTeam) -> Parts:
    crew, models, vectors = team._crew, team._models, team.store._vectors
    options = {
        "model": models._default,
        "prices": models._prices,
        "limits": team._runner.limits,
        "state": crew.schema.model,
        "guardrails": crew.guardrails,
        "deps_type": team._check.deps_type,
        "app": crew.remembering.app,
        "embeddings": vectors and vectors._embeddings,
    }
    return Parts(team._roster, options)


def shared_memories(team: AnyTeam) -> list[Stored]:
    """The application's own, which every run reads."""
    namespace = Owner(None, None, parts(team).options["app"], None).namespace
    return team.store.database.read(lambda connection: team.store.items.listing(connection, namespace))


def isolated(team: AnyTeam, db: SQLCheckpointer, app: str) -> AnyTeam:
    """The same team on another database, where its application's memories are copied to those of `app`."""
    if team.checkpointer.database._cipher and not db.database._cipher:
        raise SetupError(
            "The team's database is encrypted, so its trials must be: pass db=SQLCheckpointer(url, key=...)."
        )
    (roster, options), twin = parts(team), copy(team)
    twin._wire(db, _ByTrial(SQLStore(db, embeddings=options["embeddings"]), app, roster.memories))
    if (memories := shared_memories(team)) and not shared_memories(twin):
        home, items = Owner(None, None, app, None).namespace, twin.store.items
        copies = twin.store.embedded([replace(item, namespace=(*home, item.namespace[-1])) for item in memories])
        db.database.write_alone((), lambda transaction: items.put(transaction.flushed(), list(map(items.row, copies))))
    return twin


@dataclass(frozen=True)
class _ByTrial(Remembering):
    """Keeps a user's memories apart for each trial."""

    def in_run(self, lease: Lease, agent: str) -> Memories:
        usual, first_thread = super().in_run(lease, agent), lease.thread.partition("+")[0]
        if (owner := usual._owner).thread or owner.user == first_thread:  # they are this trial's alone already
            return usual
        # No agent can be named "*", so what the user's agents share stays apart from the thread's own memories.
        return replace(usual, _owner=owner._replace(thread=first_thread, agent=owner.agent or "*"))


def assistant(team: AnyTeam, agent: Agent[Any]) -> AnyTeam:
    """A judge or a simulated user, with the team's database and prices and, by default, its model."""
    roster, options = parts(team)
    own = (member.model for member in roster.members.values() if isinstance(member, Agent))
    model = options["model"] or next(filter(None, own), None)
    return Team(agent, model=model, prices=options["prices"], db=team.checkpointer)


def single_agent(team: AnyTeam) -> AnyTeam:
    """One agent with all the team's instructions and tools, and its model, state, limits and guardrails.

    Tools keep their approvals. What the wiring enforced, such as a handoff's condition or a gate, is gone.
    """
    roster, options = parts(team)
    members = [roster.members[name] for name in dict.fromkeys([*roster.reachable(roster.entry), *roster.members])]
    if not (agents := [member for member in members if isinstance(member, Agent)]):
        raise SetupError("This team has no agent, so there is no single agent to compare it with.")

    async def instructions(state: Any) -> str:
        texts = [ALONE]
        for agent in agents:
            given = agent.instructions
            texts.append(f"## {agent.name}\n{given if isinstance(given, str) else await call_function(given, state)}")
        return "\n\n".join(texts)

    # A function that only a pattern calls stays out: no model has chosen its argument so far.
    workers = [roster.members[name] for role in roster.roles.values() for name in role.workers.values()]
    answering = {roster.outputs.get(name) for name in roster.reachable(roster.entry)} - {None}
    output = next(iter(answering)) if len(answering) == 1 else roster.signature(roster.entry)[1]
    agent = Agent(
        SINGLE_AGENT,
        instructions,
        model=agents[0].model or options["model"],
        tools=_all_tools(agents, [worker for worker in workers if isinstance(worker, Tool)]),
        output=output if isinstance(output, type) and issubclass(output, BaseModel) else None,
        memory=next((agent.memory for agent in agents if agent.memory), None),
    )
    return Team(agent, db=team.checkpointer, **options)


def _all_tools(agents: list[Agent[Any]], functions: list[Tool[..., Any]]) -> list[Tool[..., Any]]:
    """Each once. Different tools of one name are told apart by their owners' names."""
    owned = [(agent.name, tool) for agent in agents for tool in agent.tools]
    owned += [("worker", function) for function in functions if _has_schema(function)]
    distinct: list[tuple[str, Tool[..., Any]]] = []
    for owner, tool in owned:
        if not any((t.name, t.function, t.options) == (tool.name, tool.function, tool.options) for _, t in distinct):
            distinct.append((owner, tool))
    names = Counter(tool.name for _, tool in distinct)
    return [
        tool if names[tool.name] == 1 else Tool(tool.function, name=made_usable(f"{owner}_{tool.name}"), **tool.options)
        for owner, tool in distinct
    ]


def _has_schema(function: Tool[..., Any]) -> bool:
    """A worker can do without a name and annotations, and a tool cannot."""
    try:
        function.require_schema()
    except SetupError:
        return False
    return True
