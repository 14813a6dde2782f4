"""A team's graph as SVG. It has no style sheet and no ids, and takes the text's colour, so it fits into any page."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count, pairwise
from textwrap import shorten

from markupsafe import Markup
from rich.cells import cell_len, set_cell_size

from teamgraph.state.shape import Edge, Node, Shape

COLOURS = {"handoff": "#8b6cf0", "worker": "#12a090", "part": "#7d8799"}
DASHES = {"handoff": "none", "worker": "6 4", "part": "2 3"}
VERBS = {"handoff": "hands off to", "worker": "delegates to", "part": "includes"}
HEIGHT, GAP, MARGIN, RAIL = 46, 72, 22, 9
LETTER, SMALL_LETTER = 8.2, 5.9
"""Widths that suit the widest of the usual fonts."""
LONGEST_NAME = 26


@dataclass(frozen=True)
class Taken:
    """What a thread did: a note for each member that worked, and how often each edge was followed."""

    members: Mapping[str, str]
    edges: Mapping[Edge, int]


def draw(shape: Shape, taken: Taken | None = None) -> Markup:
    layout = _Layout(shape)
    followed = taken.edges if taken else {}
    crowded = len(shape.edges) > 4 * len(shape.nodes)
    parts = [
        _edge(edge, layout, followed.get(edge, 0), faint=bool(taken) or (crowded and edge not in layout.tree))
        for edge in sorted(shape.edges, key=lambda edge: edge in followed)
    ]
    parts += [_node(node, layout, taken) for node in shape.nodes]
    parts.append(_arrow([layout.entrance(shape.entry) - 16 * layout.forward, layout.entrance(shape.entry)]))
    kinds = [kind for kind in VERBS if any(edge.kind == kind for edge in shape.edges)]
    width, height = max(layout.size.real, MARGIN + 116 * len(kinds)), layout.size.imag
    parts += [_key(kind, complex(MARGIN + 116 * n, height + 2)) for n, kind in enumerate(kinds)]
    return Markup(
        '<svg xmlns="http://www.w3.org/2000/svg" width="{0:.0f}" height="{1:.0f}" viewBox="0 0 {0:.0f} {1:.0f}" '
        'role="img" aria-label="The team\'s graph" font-family="Inter, system-ui, sans-serif" font-size="11" '
        'fill="currentColor">{2}</svg>'
    ).format(width, height + 14 * bool(kinds), Markup().join(parts))


class _Layout:
    """Members stand in ranks, by their distance from the entry. Points are complex numbers.

    No edge leads more than one rank forward, so only those that lead far back must go around other members.
    """

    def __init__(self, shape: Shape) -> None:
        self._edges, self._ranks, self._rows = set(shape.edges), dict[str, int](), dict[str, float]()
        self.tree: set[Edge] = set()
        """The edges by which each member is first reached."""
        self._arrange(shape)
        ranks, rows = max(self._ranks.values()) + 1, max(self._rows.values()) + 1
        far = (edge.target for edge in shape.edges if self._ranks[edge.source] - self._ranks[edge.target] > 1)
        self._rails = {name: n for n, name in enumerate(sorted(set(far), key=lambda name: (self._ranks[name], name)))}

        longest = min(max(cell_len(node.name) for node in shape.nodes), LONGEST_NAME)
        self.box = complex(max(132, longest * LETTER + 26), HEIGHT)
        downwards = ranks > 5 and ranks > rows
        self.forward: complex = 1j if downwards else 1
        self._sideways: complex = 1 if downwards else 1j
        self._length: float = self.box.imag if downwards else self.box.real
        self._breadth: float = self.box.real if downwards else self.box.imag
        self._gap = GAP * 0.6 if downwards else GAP
        self._edge = MARGIN / 2 + RAIL * (len(self._rails) + bool(self._rails))
        last = (edge for edge in shape.edges if self._ranks[edge.source] == self._ranks[edge.target] == ranks - 1)
        self.size = self._point(
            MARGIN * 2 + ranks * (self._length + self._gap) - (0 if any(last) else self._gap),
            self._edge + rows * (self._breadth + 14),
        )

    def centre(self, name: str) -> complex:
        along = MARGIN + self._ranks[name] * (self._length + self._gap) + self._length / 2
        return self._point(along, self._edge + self._rows[name] * (self._breadth + 14) + self._breadth / 2)

    def entrance(self, name: str) -> complex:
        return self.centre(name) - self.forward * self._length / 2

    def exit(self, name: str) -> complex:
        return self.centre(name) + self.forward * self._length / 2

    def route(self, edge: Edge) -> list[complex]:
        """The ends of an edge, and between them the corners that it bends around."""
        source, target, _ = edge
        ahead, lane = self._ranks[target] - self._ranks[source], self._lane(edge)
        shift = lane * self._sideways
        start = (self.exit(source) if ahead >= 0 else self.entrance(source)) + shift
        end = (self.entrance(target) if ahead > 0 else self.exit(target)) + shift
        if ahead == 0:
            inset = (10 + lane) * self._sideways * (1 if self._rows[source] <= self._rows[target] else -1)
            start, end = self.exit(source) + inset, self.exit(target) - inset
            bulge = self.forward * (min(self._gap * 0.7, 24 + abs(end - start) / 10) - lane)
            return [start, start + bulge, end + bulge, end]
        if abs(ahead) == 1:
            bend, apart = self.forward * ahead * self._gap / 2, self.forward * lane * 0.6
            apart *= -1 if (self._rows[target] - self._rows[source]) * ahead > 0 else 1
            return [start, start + bend + apart, end - bend + apart, end]
        out, back = start - self.forward * self._gap * 0.3, end + self.forward * self._gap * 0.3
        rail = MARGIN / 2 + RAIL * self._rails[target]
        corners = (self._point((point / self.forward).real, rail) for point in (out, back))
        return [start, out, *corners, back, end]

    def _lane(self, edge: Edge) -> float:
        """Keeps apart the edges between two members."""
        ends = sorted({edge[:2], edge[1::-1]}, key=lambda pair: (self._ranks[pair[0]], pair))
        beside = [other for pair in ends for kind in VERBS if (other := (*pair, kind)) in self._edges]
        if self._ranks[edge.source] - self._ranks[edge.target] > 1:
            return -14 - 4 * beside.index(edge)
        return (beside.index(edge) - (len(beside) - 1) / 2) * 13

    def _point(self, along: float, across: float) -> complex:
        return complex(along * self.forward + across * self._sideways)

    def _arrange(self, shape: Shape) -> None:
        leaving, children, free = defaultdict(list), defaultdict[str, list[str]](list), count()
        for edge in shape.edges:
            leaving[edge.source].append(edge)

        def place(name: str) -> float:
            rows = [place(child) for child in children[name]] or [next(free)]
            middle = (rows[0] + rows[-1]) / 2
            self._rows[name] = middle if middle - rows[0] <= 3 else rows[0]  # a parent of many stays in sight
            return self._rows[name]

        for root in shape.entry, *(node.name for node in shape.nodes):
            if root in self._ranks:
                continue
            self._ranks[root], reached = 0, [root]
            for name in reached:
                for edge in leaving[name]:
                    if edge.target not in self._ranks:
                        self._ranks[edge.target] = self._ranks[name] + 1
                        self.tree.add(edge)
                        children[name].append(edge.target)
                        reached.append(edge.target)
            place(root)


def _node(node: Node, layout: _Layout, taken: Taken | None) -> Markup:
    corner, worked = layout.centre(node.name) - layout.box / 2, taken is not None and node.name in taken.members
    note = taken.members[node.name] if taken and worked else ", ".join(node.tools) or node.kind
    about = [f"{node.name} ({node.kind})", shorten(node.description, 300), ", ".join(node.tools)]
    return Markup(
        '<g data-member="{name}" transform="translate({at})" opacity="{opacity}"><title>{about}</title>'
        '<rect width="{width:.0f}" height="{height}" rx="{rounding}" fill="{colour}" fill-opacity="{tint}" '
        'stroke="{colour}" stroke-opacity="{outline}"/>'
        '<text x="13" y="20" font-size="13" font-weight="600">{label}</text>'
        '<text x="13" y="35" opacity=".72">{note}</text></g>'
    ).format(
        name=node.name,
        at=_xy(corner),
        opacity=0.55 if taken and not worked else 1,
        about="\n".join(filter(None, about)),
        width=layout.box.real,
        height=HEIGHT,
        rounding={"agent": 9, "pattern": 20}.get(node.kind, 1),
        colour="#4a84f0" if worked else "currentColor",
        tint=0.12 if worked else 0.04,
        outline=1 if worked else 0.35,
        label=_cut(node.name, LONGEST_NAME),
        note=_cut(note, int((layout.box.real - 20) / SMALL_LETTER)),
    )


def _edge(edge: Edge, layout: _Layout, times: int, faint: bool) -> Markup:
    points = layout.route(edge)
    near_tip = points[-1] - 20 * _heading(*points[-2:])
    if _is_curve(points):
        near_tip = sum(weight * point for weight, point in zip((1, 9, 27, 27), points, strict=True)) / 64
    badge = Markup(
        '<g transform="translate({0})"><rect x="{1}" y="-7" width="{2}" height="14" rx="7"/>'
        '<text y="3.5" text-anchor="middle" font-size="10" font-weight="600" fill="#fff">{3}</text></g>'
    ).format(_xy(near_tip), -(width := 10 + 7 * len(str(times))) / 2, width, times)
    return Markup('<g data-times="{}" color="{}" fill="currentColor" opacity="{}"><title>{}</title>{}{}</g>').format(
        times,
        COLOURS[edge.kind],
        0.3 if faint and not times else 1,
        f"{edge.source} {VERBS[edge.kind]} {edge.target}",
        _arrow(points, DASHES[edge.kind], 2 if times else 1.3),
        badge if times > 1 else "",
    )


def _arrow(points: list[complex], dashes: str = "none", width: float = 1.3) -> Markup:
    tip, heading = points[-1], _heading(points[-2], points[-1])
    start, *corners, end = *points[:-1], tip - 6 * heading
    if _is_curve(points):
        way = "C" + " ".join(map(_xy, corners))
    else:
        headings = pairwise(_heading(*leg) for leg in pairwise(points))
        bends = zip(corners, headings, strict=True)
        way = "".join(f"L{_xy(at - 6 * to)}Q{_xy(at)} {_xy(at + 6 * on)}" for at, (to, on) in bends) + "L"
    return Markup(
        '<path d="M{}{} {}" fill="none" stroke="currentColor" stroke-width="{}" stroke-dasharray="{}"/>'
        '<path d="M{} {} {}z"/>'
    ).format(_xy(start), way, _xy(end), width, dashes, *(_xy(tip - heading * z) for z in (0, 8 + 4j, 8 - 4j)))


def _is_curve(points: list[complex]) -> bool:
    """Long curves would run together, so long edges are straight, with round corners."""
    return len(points) == 4 and abs(points[2] - points[1]) < 250


def _key(kind: str, at: complex) -> Markup:
    return Markup(
        '<g color="{}" fill="currentColor">{}</g><text transform="translate({})" opacity=".72">{}</text>'
    ).format(COLOURS[kind], _arrow([at, at + 26], DASHES[kind]), _xy(at + 32 + 4j), VERBS[kind])


def _heading(start: complex, end: complex) -> complex:
    return (end - start) / abs(end - start)


def _xy(point: complex) -> str:
    return f"{point.real:.1f},{point.imag:.1f}"


def _cut(text: str, cells: int) -> str:
    return text if cell_len(text) <= cells else f"{set_cell_size(text, cells - 1)}…"
