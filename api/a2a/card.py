"""A team's agent card."""

from typing import Any

from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from a2a.utils.constants import PROTOCOL_VERSION_1_0, TransportProtocol

from teamgraph.a2a.parts import FILES, JSON, TEXT
from teamgraph.nodes.agent import Agent, first_line
from teamgraph.team import Team


def card_of(team: Team[Any, Any, Any], name: str, description: str | None, version: str, *, secured: bool) -> AgentCard:
    """Its skills are the members that a caller can come to talk to. Workers and tools are the team's own affair."""
    skills = [
        AgentSkill(id=member, name=member, description=_description(team, member), tags=[member])
        for member in team._roster.reachable(team._crew.shape.entry)
    ]
    card = AgentCard(
        name=name,
        description=description or skills[0].description,
        version=version,
        capabilities=AgentCapabilities(streaming=True, push_notifications=False),
        default_input_modes=[TEXT, JSON, *FILES],
        default_output_modes=[TEXT, JSON],
        skills=skills,
    )
    if secured:
        card.security_schemes["bearer"].http_auth_security_scheme.scheme = "Bearer"
        card.security_requirements.add().schemes.get_or_create("bearer")
    return card


def served_at(card: AgentCard, url: str) -> AgentCard:
    offer = AgentInterface(url=url, protocol_binding=TransportProtocol.JSONRPC, protocol_version=PROTOCOL_VERSION_1_0)
    served = AgentCard(supported_interfaces=[offer])
    served.MergeFrom(card)
    return served


def _description(team: Team[Any, Any, Any], name: str) -> str:
    """An agent with no description of its own has the first line of its instructions for one, which is not public."""
    member, description = team._roster.members[name], team._crew.descriptions[name]
    instructions = member.instructions if isinstance(member, Agent) else ""
    is_private = isinstance(instructions, str) and description == first_line(instructions)
    return description if description and not is_private else f"The agent {name}."
