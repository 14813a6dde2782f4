"""Finds the team, the deps or the saver that a command names."""

import inspect
import os
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from teamgraph.cli.databases import url_of
from teamgraph.state.errors import SetupError, TeamError, choices, explain

if TYPE_CHECKING:
    from teamgraph.team import Team


def load_team(target: str, db: str | None = None, arguments: Mapping[str, Any] = {}) -> "Team[Any, Any, Any]":
    from teamgraph.checkpoints.engines import open_engine
    from teamgraph.team import Team

    with environment({"TEAMGRAPH_DB": url_of(db)}):
        team = _made(find_team(target), target, arguments)
    if not isinstance(team, Team):
        raise SetupError(f"{target} gives {type(team).__name__}. It must be a Team, or a function that returns one.")
    if db and (own := team.checkpointer.database.engine.url) != open_engine(url_of(db)).url:
        raise SetupError(f"{target} names its own database, {own!r}. Leave out --db.")
    return team


def find_team(target: str) -> Any:
    """The team, or the function that makes it."""
    return _find(target) if ":" in target else _app(target)


def load(target: str) -> Any:
    """The object at `module:name` or `file.py:name`. A function or a class is called for it."""
    return _made(_find(target), target)


def is_factory(value: Any) -> bool:
    return inspect.isroutine(value) or isinstance(value, type | partial)


def look_in(folder: Path) -> None:
    """Let the user's modules be imported. An installed command does not have the working folder on its path."""
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


def _find(target: str) -> Any:
    source, _, name = target.rpartition(":")
    if not (source and name):
        raise SetupError(f"{target!r} is not module:name or file.py:name.")
    module = _module(source)
    if not hasattr(module, name):
        public = (found for found in reversed(vars(module)) if not found.startswith("_"))
        raise SetupError(f"{source} has no {name!r}. It has: {choices(public)}.")
    return getattr(module, name)


def _app(name: str) -> Any:
    from importlib.metadata import entry_points

    if name not in (apps := entry_points(group="teamgraph.apps")).names:
        raise SetupError(
            f"There is no app {name!r}. The apps are: {choices(sorted(apps.names))}. "
            "Name a team of your own as module:team or file.py:team."
        )
    return apps[name].load()


def _module(source: str) -> ModuleType:
    """A file is imported under its own name, since stored values are found by the names of their classes."""
    look_in(Path.cwd())
    if not source.endswith(".py"):
        with _users_code(source):
            return import_module(source)
    if not (path := Path(source).resolve()).is_file():
        raise SetupError(f"There is no file {path}.")
    look_in(path.parent)
    with _users_code(source):
        module = import_module(path.stem)
    if Path(getattr(module, "__file__", None) or "").resolve() != path:
        raise SetupError(f"{source} has the name of another module, {path.stem!r}. Rename the file.")
    return module


def _made(value: Any, target: str, arguments: Mapping[str, Any] = {}) -> Any:
    if not is_factory(value):
        return value
    if inspect.iscoroutinefunction(value):
        raise SetupError(f"{target} is async. Name a plain function.")
    with _users_code(target):
        return value(**arguments)


@contextmanager
def _users_code(target: str) -> Iterator[None]:
    """There is no traceback to read, so say where the user's code failed."""
    try:
        yield
    except TeamError:
        raise
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__]
        own = [f for f in frames if not f.filename.startswith(("<", sys.prefix, sys.base_prefix))]
        where = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
        raise SetupError(f"Cannot load {target}: {explain(error)}{where}") from error
