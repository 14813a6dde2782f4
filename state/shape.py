"""A team's wiring as plain data, to draw it and to store it with a run."""

from typing import Literal, NamedTuple


class Node(NamedTuple):
    name: str
    kind: Literal["agent", "pattern", "function", "graph"]
    description: str
    tools: tuple[str, ...] = ()


class Edge(NamedTuple):
    source: str
    target: str
    kind: Literal["handoff", "worker", "part"]
    """A part is a member of a pattern. A pattern's parts are listed in its order."""


class Shape(NamedTuple):
    entry: str
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]
