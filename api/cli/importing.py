"""`teamgraph import`: moves threads in from another saver."""

import os
import re
import sqlite3
from contextlib import AbstractContextManager, ExitStack, closing
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from teamgraph.cli.databases import has_table, url_of
from teamgraph.cli.housekeeping import count
from teamgraph.cli.options import PREFIX, Db, Prefix, Schema
from teamgraph.cli.targets import load, look_in
from teamgraph.cli.terminal import say
from teamgraph.state.errors import InvalidInput, SetupError

if TYPE_CHECKING:
    from sqlalchemy import URL


def import_(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="The URL or file of a LangGraph or teamgraph database, or module:saver.")
    ],
    thread: Annotated[list[str] | None, Option(help="Only this thread. Repeatable.")] = None,
    source_schema: Annotated[str | None, Option(help="The schema of a teamgraph source.")] = None,
    source_prefix: Annotated[str, Option(help="The prefix of a teamgraph source.")] = PREFIX,
    db: Db = None,
    schema: Schema = None,
    prefix: Prefix = PREFIX,
) -> None:
    """Copy threads in from another saver's database."""
    from teamgraph.checkpoints import SQLCheckpointer

    with ExitStack() as stack:
        if re.fullmatch(r"([\w.]+|.+\.py):\w+", source):
            origin = _named(stack, source)
        else:
            origin = _stored(stack, source, source_schema, source_prefix)
        with SQLCheckpointer(url_of(db), schema=schema, prefix=prefix) as saver:
            imported = saver.import_threads(origin, thread or None)
    say(f"Imported {count(imported)}. Any that were here already are unchanged.")


def _named(stack: ExitStack, source: str) -> Any:
    from langgraph.checkpoint.base import BaseCheckpointSaver

    saver = load(source)
    if isinstance(saver, AbstractContextManager) and not isinstance(saver, BaseCheckpointSaver):
        saver = stack.enter_context(saver)  # as `from_conn_string` returns
    if not isinstance(saver, BaseCheckpointSaver):
        raise SetupError(f"{source} gives {type(saver).__name__}. It must be a sync LangGraph saver.")
    return saver


def _stored(stack: ExitStack, source: str, schema: str | None, prefix: str) -> Any:
    from teamgraph.checkpoints import SQLCheckpointer

    given = os.environ.get("TEAMGRAPH_SOURCE_KEY")
    key: Any = None if given is None else given or False
    ours = stack.enter_context(SQLCheckpointer(url_of(source), schema=schema, prefix=prefix, key=key))
    if has_table(ours, ours.database.tables.threads.name):
        return ours
    if schema or not has_table(ours, "checkpoints"):
        raise InvalidInput(f"{ours.database.engine.url!r} has the tables of neither teamgraph nor a LangGraph saver.")
    return _official(stack, ours.database.engine.url)


def _official(stack: ExitStack, url: "URL") -> Any:
    look_in(Path.cwd())  # these savers import the classes that their rows name
    kind = "sqlite" if url.get_backend_name() == "sqlite" else "postgres"
    try:
        savers = import_module(f"langgraph.checkpoint.{kind}")
    except ImportError:
        raise SetupError(f"Reading this database needs its saver: pip install langgraph-checkpoint-{kind}") from None
    if kind == "postgres":
        address = url.set(drivername="postgresql").render_as_string(hide_password=False)
        return stack.enter_context(savers.PostgresSaver.from_conn_string(address))
    connection = sqlite3.connect(f"{Path(url.database or '').as_uri()}?mode=ro", uri=True, check_same_thread=False)
    return savers.SqliteSaver(stack.enter_context(closing(connection)))
