"""The team's graph, and a run's summary."""

import random
import re
from itertools import combinations, pairwise
from xml.etree import ElementTree

import pytest
from IPython.core.formatters import DisplayFormatter

from support.talk import by_agent, scripted, then
from teamgraph import Agent, Team, tool
from teamgraph.graphs import Parallel, Pipeline
from teamgraph.state.shape import Edge, Node, Shape
from teamgraph.testing import ScriptedModel, call
from teamgraph.traces.drawing import draw

HOSTILE = '</title></div><script>alert(1)</script><img src="x">'


def parsed(html):
    return ElementTree.fromstring(re.search("<svg.*</svg>", html, re.DOTALL)[0])


def point(text):
    return complex(*map(float, text.split(",")))


def boxes(svg):
    """Each member's top left and bottom right corner."""
    found = {}
    for group in svg.iterfind("*[@data-member]"):
        corner, rect = point(group.get("transform")[10:-1]), group.find("{*}rect")
        found[group.get("data-member")] = corner, corner + complex(int(rect.get("width")), int(rect.get("height")))
    return found


def inside(at, box, margin=0):
    return (
        box[0].real - margin < at.real < box[1].real + margin and box[0].imag - margin < at.imag < box[1].imag + margin
    )


def random_shape(seed):
    chance = random.Random(seed)
    names = [f"m{n}" + "x" * chance.choice([0, 0, 40]) for n in range(chance.choice([1, 2, 5, 12, 50]))]
    near = chance.choice([1, 3, 50])
    pairs = [(chance.choice(names[max(n - near, 0) : n]), names[n]) for n in range(1, len(names) - seed % 2)]
    pairs += [(chance.choice(names), chance.choice(names)) for _ in range(chance.choice([0, 3, 20]))]
    edges = dict.fromkeys(Edge(*pair, chance.choice(["handoff", "worker", "part"])) for pair in pairs)
    return Shape(names[0], tuple(Node(name, "agent", "") for name in names), tuple(edges))


@pytest.mark.parametrize("seed", range(30))
def test_members_never_overlap_and_edges_join_their_own_ends_around_the_others(seed):
    svg = parsed(draw(shape := random_shape(seed)))
    members, sheet = boxes(svg), (0, complex(int(svg.get("width")), int(svg.get("height"))))
    assert list(members) == [node.name for node in shape.nodes]
    assert all(inside(corner, sheet) for box in members.values() for corner in box)
    for (a, b), (c, d) in combinations(members.values(), 2):
        assert b.real < c.real or d.real < a.real or b.imag < c.imag or d.imag < a.imag
    for edge, group in zip(shape.edges, svg.iterfind("*[@data-times]"), strict=True):
        line, head = (
            [point(xy) for xy in re.findall(r"[-\d.]+,[-\d.]+", p.get("d"))] for p in group.iterfind("{*}path")
        )
        assert inside(line[0], members[edge.source], 1) and inside(head[0], members[edge.target], 1)
        along = [a + (b - a) * n / 8 for a, b in pairwise(line) for n in range(8)]
        assert all(inside(at, sheet) and not any(inside(at, box, -1) for box in members.values()) for at in along)


def test_a_team_draws_its_handoffs_workers_and_nested_patterns():
    def publish(results: list) -> str:
        return "published"

    work = Pipeline(Parallel(Agent("north"), Agent("south"), name="both"), publish, name="work")
    lead = Agent("lead", description=HOSTILE, workers=[work], handoffs=["triage"])
    svg = parsed(Team(Agent("triage", handoffs=[lead]), model=ScriptedModel())._repr_html_())
    assert {title.text for title in svg.iterfind("*[@data-times]/{*}title")} == {
        "triage hands off to lead", "lead hands off to triage", "lead delegates to work", "work includes both",
        "work includes publish", "both includes north", "both includes south",
    }  # fmt: skip
    assert HOSTILE in svg.find("*[@data-member='lead']/{*}title").text


def test_a_run_shows_what_it_waits_for_and_what_it_used_as_text():
    @tool(approval=True)
    def pay(to: str) -> str:
        return "paid"

    script = by_agent(lead=then(call("delegate_to_clerk", task=HOSTILE), call("pay", to=HOSTILE)), clerk=HOSTILE)
    team, _ = scripted(Agent("lead", "lead", tools=[pay], workers=[Agent("clerk", "clerk")]), script)
    run = team.run("Go", thread=HOSTILE)
    shown = ElementTree.fromstring(run._repr_html_())
    text = " ".join("".join(shown.itertext()).split())
    assert {element.tag for element in shown.iter()}.isdisjoint({"script", "img", "style"})
    assert text.startswith("Waiting")
    assert f"Approval for lead, id {run.pending[0].id} pay(to=" in text
    assert f"1 task: 1 done clerk, done: {HOSTILE} {HOSTILE}" in text
    assert text.endswith(f"Total 3 {run.usage.input_tokens} {run.usage.output_tokens} unknown")


def test_the_compiled_graph_is_drawn_by_the_notebook_and_not_by_a_web_service():
    graph = Team(Agent("lead", workers=[Agent("clerk")]), model=ScriptedModel()).graph
    for shown in graph, graph.with_config(tags=["copy"]):
        bundle, _ = DisplayFormatter().format(shown)
        assert "image/png" not in bundle
        assert "clerk.task" in bundle["text/vnd.mermaid"]
