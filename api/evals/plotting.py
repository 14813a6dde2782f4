"""Reports as one figure. It needs no display, and leaves pyplot's state alone."""

from collections.abc import Sequence
from io import BytesIO
from typing import TYPE_CHECKING

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from teamgraph.cli.terminal import one_line
from teamgraph.evals.display import dollars

if TYPE_CHECKING:
    from teamgraph.evals.report import Report

MOST_AGENTS = 8


class Plot(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows other figures only once pyplot has been used."""
        self.savefig(image := BytesIO(), format="png")
        return image.getvalue()


@rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "axes.titlepad": 10})
def plot(reports: Sequence["Report"]) -> Figure:
    figure = Plot(figsize=(11, 4.8 + 0.4 * len(reports)))
    figure.set_layout_engine("constrained", h_pad=0.12, w_pad=0.12)
    (success, tokens, latency), (reliability, cost, errors) = figure.subplots(2, 3)
    names = [one_line(report.name)[:30] for report in reports]
    colours = [f"C{n}" for n in range(len(reports))]

    for row, report in enumerate(reports):
        _range(
            success,
            row,
            report.interval,
            report.success,
            "unknown" if report.success is None else f"{report.success:.0%}",
        )
        p50, p99 = report.latency(50), report.latency(99)
        _range(latency, row, (p50, p99), p50, f"{p50:.2f} to {p99:.2f}", "left")
        size = max(10 - 4 * row, 3)  # so that equal teams both show
        ks = [k for k in range(1, report.repeats + 1) if report.pass_k(k) is not None]
        reliability.plot(
            ks, [report.pass_k(k) for k in ks], marker="o", markersize=size, color=colours[row], clip_on=False
        )
    for axes in success, latency:
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(len(names) - 0.5, -0.7)
    success.set(title="Success, with its 95% interval", xlim=(0, 1))
    success.xaxis.set_major_formatter(PercentFormatter(1))
    latency.set(title="Seconds, p50 to p99", xlim=(0, 1.5 * max(r.latency(99) for r in reports) or 1))
    reliability.set(title="pass^k: all of k tries pass", xlabel="k", ylim=(0, 1), xlim=(0.7, reports[0].repeats + 0.3))
    reliability.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    reliability.yaxis.set_major_formatter(PercentFormatter(1))

    _bars(tokens, "Tokens per task", names, colours, [(r.tokens, f"{r.tokens:,.0f}") for r in reports])
    _bars(cost, "Cost per task", names, colours, [(float(r.cost or 0), dollars(r.cost)) for r in reports])
    counts = [(n, agent, colours[row]) for row, r in enumerate(reports) for agent, n in r.errors.items()]
    counts = sorted(counts, key=lambda count: -count[0])[:MOST_AGENTS]
    agents, shades = [agent[:30] for _, agent, _ in counts], [colour for *_, colour in counts]
    _bars(errors, "Errors by agent, in all trials", agents, shades, [(n, str(n)) for n, *_ in counts])
    return figure


def _range(
    axes: Axes, row: int, ends: tuple[float, float], point: float | None, label: str, align: str = "center"
) -> None:
    axes.plot(ends, [row, row], color=f"C{row}", marker="|", markersize=9, linewidth=2, clip_on=False)
    if point is not None:
        axes.plot(point, row, color=f"C{row}", marker="o", markersize=8, clip_on=False)
    axes.annotate(label, (sum(ends) / 2 if point is None else point, row), (0, 8), textcoords="offset points", ha=align)


def _bars(axes: Axes, title: str, names: list[str], colours: list[str], values: list[tuple[float, str]]) -> None:
    bars = axes.barh(range(len(names)), [value for value, _ in values], color=colours, height=0.55)
    axes.bar_label(bars, [label for _, label in values], padding=4)
    axes.set_yticks(range(len(names)), names)
    most = max((value for value, _ in values), default=0)
    axes.set(title=title, xticks=[], xlim=(0, 1.35 * most or 1), ylim=(len(names) - 0.5, -0.7))
    axes.spines["bottom"].set_visible(False)
