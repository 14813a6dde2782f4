"""Targets, set-up and formats."""

import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from secrets import token_hex

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import StaticPool, create_engine, inspect, text

from support.plain_graphs import all_rows, echo, echoed, line, log_of, on, put, raw, talk
from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.state.errors import SetupError, StorageError

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="This platform cannot fork.")

PRELUDE = f"""
import os, sys
sys.path.append({str(Path(__file__).parents[1])!r})
from support.plain_graphs import echo, talk
from teamgraph.checkpoints import SQLCheckpointer
"""


def run_program(program, url):
    done = subprocess.run([sys.executable, "-c", PRELUDE + program, url], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")


@needs_fork
def test_eight_processes_open_a_new_database_at_once(db_url, saver):
    run_program(
        """
import alembic.command, multiprocessing

def work(number):
    start.wait()
    talk(echo(SQLCheckpointer(sys.argv[1])), f"t{number}", range(2))

forking = multiprocessing.get_context("fork")
start = forking.Barrier(8)
processes = [forking.Process(target=work, args=[number]) for number in range(8)]
for process in processes:
    process.start()
for process in processes:
    process.join()
""",
        db_url,
    )

    assert [log_of(saver, f"t{number}") for number in range(8)] == [echoed(range(2))] * 8


@needs_fork
def test_a_forked_child_goes_on_with_its_parents_saver_even_after_the_parent_closes_it(db_url, saver):
    run_program(
        """
import multiprocessing

def work():
    talk(graph, "child", [0])
    turn.wait()
    turn.wait()
    talk(graph, "child", [1])

graph = echo(saver := SQLCheckpointer(sys.argv[1]))
talk(graph, "parent", [0])
forking = multiprocessing.get_context("fork")
turn = forking.Barrier(2)
(child := forking.Process(target=work)).start()
turn.wait(60)
talk(graph, "parent", [1])
saver.close()
turn.wait(60)
child.join()
""",
        db_url,
    )

    assert log_of(saver, "parent") == log_of(saver, "child") == echoed([0, 1])


def test_a_saver_can_be_closed_at_exit(sqlite_url):
    program = "import atexit\natexit.register((saver := SQLCheckpointer(sys.argv[1])).close)\nsaver.threads()"
    run_program(program, sqlite_url)

    assert list(Path().iterdir()) == [Path("test.db")]


async def test_one_saver_serves_sync_and_async_callers_and_reopens_after_close(saver):
    graph = echo(saver)

    talk(graph, "t", [0])
    await graph.ainvoke({"log": [line(1)]}, on("t"))
    saver.close()
    await asyncio.to_thread(asyncio.run, graph.ainvoke({"log": [line(2)]}, on("t")))

    assert (await graph.aget_state(on("t"))).values["log"] == echoed(range(3))
    assert len([step async for step in graph.aget_state_history(on("t"))]) == 9


@pytest.mark.parametrize("options", [{}, {"isolation_level": "AUTOCOMMIT"}, {"pool_size": 1, "max_overflow": 0}])
def test_the_callers_engine_is_used_and_left_as_it_was(db_url, fresh, options):
    engine = create_engine(db_url, **options)
    with engine.connect() as connection:
        before = connection.connection.driver_connection, connection.get_isolation_level()

    with SQLCheckpointer(engine) as saver:
        talk(echo(saver), "t", range(2))
        saver.prune(["t"])

    assert log_of(fresh, "t") == echoed(range(2))
    with ExitStack() as stack:
        pooled = [stack.enter_context(engine.connect()) for _ in range(engine.pool.checkedin())]
        assert before in [(each.connection.driver_connection, each.get_isolation_level()) for each in pooled]
    engine.dispose()


def test_prefixes_keep_savers_apart(db_url):
    for prefix in "", "a_", "b_":
        talk(echo(SQLCheckpointer(db_url, prefix=prefix)), "t", [prefix])

    for prefix in "", "a_", "b_":
        assert log_of(SQLCheckpointer(db_url, prefix=prefix), "t") == echoed([prefix])
    assert {"checkpoints", "a_checkpoints", "b_version"} <= all_rows(db_url).keys()


def test_a_prefix_that_collides_with_other_tables_is_refused(db_url):
    with raw(db_url) as connection:
        connection.execute(text("CREATE TABLE checkpoints (mine TEXT)"))

    with pytest.raises(StorageError, match="already exists"):
        SQLCheckpointer(db_url, prefix="").threads()
    assert all_rows(db_url) == {"checkpoints": []}


def test_a_schema_is_created_and_holds_every_table(postgres_url):
    schema = f"My Agents {token_hex(4)}"
    talk(echo(SQLCheckpointer(postgres_url, schema=schema)), "t", range(2))

    assert log_of(SQLCheckpointer(postgres_url, schema=schema), "t") == echoed(range(2))
    assert all_rows(postgres_url) == {}
    with raw(postgres_url) as connection:
        assert "teamgraph_version" in inspect(connection).get_table_names(schema)
        connection.execute(text(f'DROP SCHEMA "{schema}" CASCADE'))


@pytest.mark.parametrize(
    "target",
    [
        lambda: "sqlite://",
        lambda: "sqlite:///:memory:",
        lambda: create_engine("sqlite://"),
        lambda: create_engine("sqlite://", poolclass=StaticPool, connect_args={"check_same_thread": False}),
    ],
)
async def test_in_memory_sqlite_serves_every_caller(target):
    graph = echo(saver := SQLCheckpointer(target()))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: talk(graph, f"t{number}", [0]), range(8)))
    await graph.ainvoke({"log": [line(1)]}, on("t0"))
    saver.prune([saver.fork("t0", to="fork")])

    assert log_of(saver, "fork") == echoed([0, 1])
    assert len(saver.threads()) == 9
    other = SQLCheckpointer(target())
    assert other.threads() == list(Path().iterdir()) == []
    for database in saver.database, other.database:  # SQLite closes a connection only on the thread that opened it
        database._writer.submit(database.engine.dispose).result()


def test_a_relative_path_stays_where_it_was_opened(monkeypatch, tmp_path):
    saver = SQLCheckpointer("sqlite:///here.db")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")

    put(saver, "t")

    assert (tmp_path / "here.db").exists()


@pytest.mark.parametrize(
    ("target", "options", "problem"),
    [
        ("mysql://user:hunter2@localhost/db", {}, "not supported. Use SQLite or PostgreSQL"),
        ("user:hunter2@localhost", {}, "not a database URL"),
        ("team.db", {}, "not a database URL"),
        (None, {}, "not a database URL"),
        ("sqlite://team.db", {}, "three slashes"),
        ("sqlite:///missing/team.db", {}, "folder .* does not exist"),
        ("sqlite://", {"schema": "agents"}, "no schemas"),
        ("sqlite://", {"prefix": "a-b"}, "prefix must be"),
    ],
)
def test_a_bad_target_is_refused_at_once(target, options, problem):
    with pytest.raises(SetupError, match=problem) as refusal:
        SQLCheckpointer(target, **options)
    assert "hunter2" not in str(refusal.value)


def test_an_async_engine_is_refused():
    with pytest.raises(SetupError, match="sync engine"):
        SQLCheckpointer(create_engine("sqlite+aiosqlite://"))


def test_a_server_that_does_not_answer_is_named_without_its_password(closed_port):
    saver = SQLCheckpointer(f"postgresql://user:hunter2@127.0.0.1:{closed_port}/db")

    with pytest.raises(StorageError, match=str(closed_port)) as failure:
        put(saver, "t")
    assert "hunter2" not in str(failure.value)


def test_a_file_that_is_no_database_is_left_alone():
    Path("notes.txt").write_text("not a database\n" * 100)

    with pytest.raises(StorageError, match="not a database"):
        put(SQLCheckpointer("sqlite:///notes.txt"), "t")
    assert Path("notes.txt").read_text() == "not a database\n" * 100


def test_the_migrations_make_todays_tables(saver, db_url):
    saver.threads()
    expected = saver.database.tables.metadata
    has_identities = db_url.startswith("postgres")  # Alembic takes an identity column for one with a default
    options = {"version_table": "teamgraph_version", "compare_server_default": has_identities}
    options["include_name"] = lambda name, *_: "store_terms" not in (name or "")  # FTS5 and GIN, made by hand

    with raw(db_url) as connection:
        assert compare_metadata(MigrationContext.configure(connection, opts=options), expected) == []
        for name, table in expected.tables.items():
            assert (
                inspect(connection).get_pk_constraint(name)["constrained_columns"] == table.primary_key.columns.keys()
            )


def test_a_newer_format_is_refused_untouched(saver, fresh, db_url):
    talk(echo(saver), "t", [0])
    with raw(db_url) as connection:
        connection.execute(text("UPDATE teamgraph_version SET version_num = '99'"))
    before = all_rows(db_url)

    for use in fresh.threads, lambda: put(fresh, "t"), lambda: fresh.delete_thread("t"):
        with pytest.raises(StorageError, match="format 99, from a newer teamgraph"):
            use()
    assert all_rows(db_url) == before
