"""What the benchmarks share: empty databases, their sizes, and Markdown tables."""

import argparse
import os
import sqlite3
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

ROOT = Path(__file__).absolute().parents[1]
sys.path.append(str(ROOT / "tests"))
from support import postgres  # noqa: E402

DATABASES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}


def parser(doc):
    return argparse.ArgumentParser(description=doc, formatter_class=argparse.RawDescriptionHelpFormatter)


@contextmanager
def server_of(database):
    """None for SQLite. Else the server that TEAMGRAPH_TEST_POSTGRES names, or a throwaway one with default settings."""
    if database == "sqlite":
        yield None
    elif given := os.environ.get("TEAMGRAPH_TEST_POSTGRES"):
        yield given
    else:
        with postgres.throwaway_server(durable=True) as server:
            yield server.url


@contextmanager
def empty_database(server=None):
    if server:
        with postgres.fresh_schema(server) as url:
            yield url
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield f"sqlite:///{folder}/bench.db"


def megabytes(url):
    """All tables and indexes, empty ones included, without the write-ahead log."""
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            return connection.execute(query).fetchone()[0] / 1e6
    with postgres.connect(url) as connection:
        query = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relkind = 'r' AND relnamespace = "
        return float(connection.execute(query + "current_schema()::regnamespace").fetchone()[0]) / 1e6


def in_turn(number, rivals):
    """The order of a round, in which each takes its turn in going first."""
    rivals = list(rivals)
    return rivals[number % len(rivals) :] + rivals[: number % len(rivals)]


def clean_environment():
    """For a process that is measured: no tracing, no settings of the user's, and bytecode cached as usual."""
    dropped = (
        "OPENAI_",
        "LANGCHAIN_",
        "LANGSMITH_",
        "TEAMGRAPH_DB",
        "TEAMGRAPH_KEY",
        "PYTHONDONTWRITEBYTECODE",
        "PYTHONPATH",
    )
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    return kept | {"LANGSMITH_TRACING": "false", "OPENAI_AGENTS_DISABLE_TRACING": "1", "no_proxy": "127.0.0.1"}


def shown(figure):
    """Text as it is, and a number to about three digits."""
    if isinstance(figure, str):
        return figure
    return f"{figure:,.{0 if isinstance(figure, int) or figure >= 100 else 1 if figure >= 10 else 2}f}"


def print_row(*cells):
    print("", *map(shown, cells), "", sep="|", flush=True)


def print_table(headings, rows=(), *, labels=1):
    """The first `labels` columns are aligned left. More rows may follow by `print_row`."""
    print()
    for row in headings, ["---"] * labels + ["--:"] * (len(headings) - labels), *rows:
        print_row(*row)
