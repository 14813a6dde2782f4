"""Draws the CPU of a turn and the stored size, as a thread grows."""

from matplotlib import rc_context
from matplotlib.figure import Figure
from plumbing import shown
from processes import CONTENDERS

COLOURS = dict(zip(CONTENDERS, ["#0072b2", "#e69f00", "#cc79a7", "#009e73", "#777777"], strict=True))


def draw(talks, marks, path):
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    cpu, stored = figure.subplots(1, 2, width_ratios=[3, 2])
    width = 0.85 / len(talks)
    for index, (contender, talk) in enumerate(talks.items()):
        places = [group + (index - (len(talks) - 1) / 2) * width for group in range(len(marks))]
        heights = [talk.figure("warm", mark) for mark in marks]
        bars = cpu.bar(places, heights, width, color=COLOURS[contender], label=contender.name)
        cpu.bar_label(bars, fmt="{:,.0f}", fontsize=8)
        size = talk.stored[marks[1]]
        stored.bar_label(stored.barh(contender.name, size, color=COLOURS[contender]), [shown(size)], padding=3)
    cpu.set_xticks(range(len(marks)), [f"turn {mark}" for mark in marks])
    cpu.set_title("CPU per turn, ms", loc="left")
    cpu.legend(frameon=False, loc="upper left")
    stored.set_title(f"Stored after {marks[1]} turns, MB", loc="left")
    stored.invert_yaxis()
    stored.margins(x=0.12)
    for axes in cpu, stored:
        axes.spines[["top", "right"]].set_visible(False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, dpi=130)
