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
    """The same for `app.shop:team` and `app/shop.py:team`. Other folders are left out: they may name a release."""
    source, _, name = target.rpartition(":")
    if source.endswith(".py"):
        path, here = Path(source).resolve().with_suffix(""), Path.cwd()
        source = ".".join(path.relative_to(here).parts) if path.is_relative_to(here) else path.name
    return f"{source}:{name}".lstrip(":")
