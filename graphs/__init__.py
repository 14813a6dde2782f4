"""Wiring: turns a team's members into LangGraph graphs. The patterns are members, and nest in each other."""

from teamgraph.graphs.group_chat import GroupChat, human
from teamgraph.graphs.parallel import Map, Parallel
from teamgraph.graphs.pipeline import Gate, Pipeline
from teamgraph.graphs.refine import Refine
from teamgraph.graphs.router import Router
from teamgraph.graphs.vote import Vote
from teamgraph.state.outcomes import Chat, Refined, Result, Review, Tally, Turn

__all__ = [
    "Chat", "Gate", "GroupChat", "Map", "Parallel", "Pipeline", "Refine", "Refined", "Result", "Review", "Router",
    "Tally", "Turn", "Vote", "human",
]  # fmt: skip
