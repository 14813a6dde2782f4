"""What a team, a run and a trace show in a notebook. None of it has a style sheet that could touch other outputs."""

from html import escape
from typing import TYPE_CHECKING, Any

from teamgraph.state.shape import Shape
from teamgraph.traces.data import Trace
from teamgraph.traces.drawing import draw
from teamgraph.traces.formats import TEMPLATES

if TYPE_CHECKING:
    from teamgraph.run import Run


def team_html(shape: Shape) -> str:
    return TEMPLATES.get_template("team.html").render(graph=draw(shape))


def run_html(run: "Run[Any, Any]") -> str:
    return TEMPLATES.get_template("run.html").render(run=run)


def trace_html(trace: Trace) -> str:
    """The page, in a frame with an origin of its own, so that neither it nor the notebook can reach the other."""
    page = escape(trace.html(), quote=False).replace("'", "&#39;")  # its many double quotes stay short
    style = "width: 100%; height: 760px; box-sizing: border-box; border: 1px solid #8884; border-radius: 8px"
    return f"""<iframe title="Trace" sandbox="allow-scripts" style="{style}" srcdoc='{page}'></iframe>"""
