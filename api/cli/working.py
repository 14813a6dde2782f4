"""`teamgraph worker`: one process of a fleet."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from teamgraph.cli.errors import without_passwords
from teamgraph.cli.options import Deps, Target, TeamDb
from teamgraph.cli.targets import load, load_team
from teamgraph.cli.terminal import one_line, say


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(without_passwords(one_line(record.getMessage())), stderr=True)


def worker(
    target: Target,
    concurrency: Annotated[int, Option(help="How many threads each worker of the team serves at once.")] = 50,
    db: TeamDb = None,
    deps: Deps = None,
) -> None:
    """Run what is submitted to a team, until SIGTERM or Ctrl+C. Needs PostgreSQL."""
    from teamgraph.fleet import work

    log = logging.getLogger("teamgraph.fleet")
    log.setLevel(logging.INFO)
    team = load_team(target, db)
    if not log.hasHandlers():  # else the team's module has set up logging
        log.addHandler(_Lines())
    work(team, deps=load(deps) if deps else None, concurrency=concurrency, target=_place(target))


def _place(target: str) -> str:
    """The same for `shop:team`, `shop.py:team` and `/srv/shop.py:team`."""
    source, _, name = target.rpartition(":")
    return f"{Path(source).stem if source.endswith('.py') else source.rpartition('.')[2]}:{name}".lstrip(":")
