"""Measures teamgraph beside its peers, and prints Markdown tables. docs/performance.md describes the method.

    python benchmarks/peers                                # all of it
    python benchmarks/peers turns --only teamgraph         # one section, ours alone

Each peer is installed on first use, in an environment of its own. Delete that to get the peer's newest release.
"""

import os
import platform
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
import scale
import turns
from plumbing import DATABASES, ROOT, parser, print_table
from processes import CONTENDERS, arena
from startup import startup

ON_THE_DESK = ["turns", "cold", "stored"]
OTHERS = {"fan-out": scale.fan_out, "concurrent": scale.concurrent, "memory": scale.memory, "startup": startup}
SECTIONS = [*ON_THE_DESK, *OTHERS]


def read_options():
    command, names = parser(__doc__), [contender.name for contender in CONTENDERS]
    add = command.add_argument
    add("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; default: all")
    add("--only", nargs="+", choices=names, default=names, metavar="LIBRARY", help=f"any of {', '.join(names)}")
    add("--environments", type=Path, default=ROOT / "build/peers", help="their folder; default: build/peers")
    add("--chart", type=Path, help="a .svg or .png file to draw in")
    add("--rounds", type=int, default=3)
    add("--turns", nargs=2, type=int, default=[60, 300], metavar=("MIDDLE", "LATE"))
    add("--workers", type=int, default=1_000, help="the larger fan-out")
    add("--conversations", type=int, default=200)
    add("--threads", type=int, default=10_000)
    add("--databases", nargs="+", choices=DATABASES, default=list(DATABASES), help="for `concurrent`")
    options = command.parse_args()
    options.sections, options.marks = options.sections or SECTIONS, (1, *options.turns)
    if unknown := set(options.sections) - set(SECTIONS):
        command.error(f"there is no section {', '.join(unknown)}; choose among {', '.join(SECTIONS)}")
    if not turns.AROUND < options.turns[0] < options.turns[1] - 2 * turns.AROUND - options.rounds:
        command.error("the turns are too close to the first, or to each other, for the samples around them")
    return options


def print_versions(ring):
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}, {os.cpu_count()} cores.\n")
    for contender in ring.pythons:
        print("-", ", ".join(f"{package} {version}" for package, version in ring.versions(contender).items()))


def main():
    options, targets = read_options(), []
    with arena([c for c in CONTENDERS if c.name in options.only], options.environments.absolute()) as ring:
        began = time.perf_counter()
        print_versions(ring)
        if set(options.sections) & set(ON_THE_DESK):
            talks = turns.measure(ring, options)
            targets += turns.report(talks, options)
            if options.chart:
                from chart import draw

                draw(talks, options.marks, options.chart)
        for name, section in OTHERS.items():
            if name in options.sections:
                targets += section(ring, options)
    if targets:
        print_table(["Measure", "Measured", "Target", "Verdict"], targets)
    print(f"\nThe run took {time.perf_counter() - began:.0f} seconds.")


if __name__ == "__main__":
    main()
