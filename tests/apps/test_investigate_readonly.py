"""What a model's SQL can and cannot do, on real databases."""

import sqlite3
import traceback
from contextlib import closing, suppress
from pathlib import Path
from secrets import token_hex

import psycopg
import pytest
from sqlalchemy import NullPool, create_engine

from support import postgres
from teamgraph import SetupError
from teamgraph.apps.readonly import CELL, RESULT, ReadOnlyDatabase

REFUSED = sqlite3.Error, psycopg.Error
COUNTING = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


def opened(url, *statements, **options):
    with create_engine(url, poolclass=NullPool).begin() as connection:
        for statement in "CREATE TABLE t (a INTEGER)", "INSERT INTO t VALUES (1)", *statements:
            connection.exec_driver_sql(statement)
    return ReadOnlyDatabase(url, trust_role=True, **options)


def test_ordinary_queries(db_url):
    data = opened(db_url, "CREATE VIEW v AS SELECT a FROM t")
    assert data.tables == {"t": "t(a INTEGER)", "v": "v(a INTEGER)"}
    assert data.query("SELECT a, a, NULL AS b, '5%, :x ?;' AS c FROM v;\n") == 'a,a,b,c\n1,1,NULL,"5%, :x ?;"'
    assert data.query("SELECT a FROM t WHERE a = 2 -- none") == "a\n(No rows.)"


def test_no_write_gets_through(db_url):
    data = opened(db_url)
    for sql in (
        "DELETE FROM t",
        "UPDATE t SET a = 2 RETURNING a",
        "DROP TABLE t",
        "CREATE TEMP TABLE u (a INTEGER)",
        "SELECT 1; DELETE FROM t",
        "SELECT 1; COMMIT; BEGIN READ WRITE; DELETE FROM t; COMMIT",
        "SET TRANSACTION READ WRITE",
        "WITH gone AS (DELETE FROM t RETURNING a) SELECT * FROM gone",
        "WITH two AS (SELECT 2) INSERT INTO t SELECT * FROM two",
        "SELECT * INTO u FROM t",
    ):
        with pytest.raises(REFUSED):
            data.query(sql)
    assert data.query("SELECT * FROM t") == "a\n1"


def test_sqlite_reaches_no_other_file_and_changes_no_setting(sqlite_url):
    data = opened(sqlite_url, "CREATE VIRTUAL TABLE notes USING fts5(body)", "INSERT INTO notes VALUES ('hot')")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for sql in (
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'copy.db'",
        "PRAGMA query_only = OFF",
        "PRAGMA journal_mode = WAL",
        "PRAGMA soft_heap_limit = 0",
        "SELECT load_extension('absent')",
    ):
        with pytest.raises(sqlite3.DatabaseError, match=r"authoriz"):
            data.query(sql)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    assert data.query("SELECT body, value FROM notes('hot'), json_each('[7]')") == "body,value\nhot,7"


def test_a_postgres_function_cannot_write_either(postgres_url):
    wipe = "CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM t RETURNING a'"
    data = opened(postgres_url, wipe, "CREATE SEQUENCE s")
    for sql in (
        "SELECT wipe()",
        "SELECT nextval('s')",
        "SELECT set_config('transaction_read_only', 'off', true), wipe()",
        "DO 'BEGIN DELETE FROM t; END'",
        "COPY t TO STDOUT",
    ):
        with pytest.raises(psycopg.Error):
            data.query(sql)
    with suppress(psycopg.Error):  # some versions allow this reset, and then the rollback undoes the write
        data.query("SELECT set_config('transaction_read_only', NULL, true), wipe()")
    assert data.query("SELECT * FROM t") == "a\n1"


def test_a_role_with_other_powers_is_refused(postgres_server):
    name = f"test_{token_hex(6)}"
    url = postgres_server.url.replace("postgres@", f"{name}@").removesuffix("postgres") + name
    with postgres.connect(postgres_server.url) as admin:
        admin.execute(f"CREATE ROLE {name} LOGIN IN ROLE pg_read_all_data")
        admin.execute(f"CREATE DATABASE {name}")
        opened(url.replace(f"{name}@", "postgres@"))
        assert ReadOnlyDatabase(url).query("SELECT * FROM t") == "a\n1"
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            ReadOnlyDatabase(url).query("SELECT pg_read_file('PG_VERSION')")
        for power in "postgres", "pg_signal_backend":
            admin.execute(f"GRANT {power} TO {name}")
            with pytest.raises(SetupError, match="trust_role"):
                ReadOnlyDatabase(url)
            admin.execute(f"REVOKE {power} FROM {name}")
    with pytest.raises(SetupError, match="trust_role"):
        ReadOnlyDatabase(postgres_server.url)


def test_behind_a_transaction_pooler(pooled_url):
    assert opened(pooled_url).query("SELECT * FROM t") == "a\n1"


def test_rows_size_and_time_are_capped(db_url):
    data = opened(db_url, max_rows=50)
    *lines, note = data.query(f"{COUNTING} SELECT i FROM n").splitlines()
    assert (lines[-1], note[:19]) == ("50", "(Cut after 50 rows.")
    assert data.query(f"{COUNTING} SELECT i FROM n LIMIT 50").endswith("\n50")
    wide = data.query(f"{COUNTING} SELECT '{'x' * 5000}' AS x FROM n")
    assert wide.splitlines()[1] == "x" * CELL + "..."
    assert "(Cut after 23 rows." in wide
    assert len(wide) < RESULT + 100
    with pytest.raises(Exception, match="timeout"):
        ReadOnlyDatabase(db_url, seconds=0.1, trust_role=True).query(f"{COUNTING} SELECT max(i) FROM n")


def test_a_sqlite_file_is_never_created_whatever_its_name():
    for url in "sqlite:///absent.db", "absent.db", "sqlite://", "sqlite:///file:absent.db?mode=rwc&uri=true":
        with pytest.raises(SetupError, match="file"):
            ReadOnlyDatabase(url)
    assert list(Path().iterdir()) == []
    with closing(sqlite3.connect("a #1%41?.db")) as connection:
        connection.execute("CREATE TABLE t (a INTEGER)")
    assert list(ReadOnlyDatabase("a #1%41?.db").tables) == ["t"]
    Path("notes.txt").write_text("This is not a database. " * 20)
    with pytest.raises(SetupError, match="not a database"):
        ReadOnlyDatabase("notes.txt")


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://me:{secret}@127.0.0.1:{port}/plant",
        "postgres://me@127.0.0.1:{port}/plant?password={secret}",
        "postgresql://me:a@{secret}@127.0.0.1:{port}/plant",
        "postgresql://me:{secret}/plant",
        "postgresql:/me:{secret}@127.0.0.1:{port}/plant",
        "sqlite://me:{secret}@/absent.db",
        "mysql://me:{secret}@127.0.0.1:{port}/plant",
    ],
)
def test_no_error_has_the_password(form, closed_port):
    secret = token_hex(8)
    with pytest.raises(SetupError) as raised:
        ReadOnlyDatabase(form.format(secret=secret, port=closed_port))
    assert secret not in "".join(traceback.format_exception(raised.value))


def test_a_broken_view_is_named_and_the_rest_is_shown_as_sql(tmp_path):
    statements = "CREATE TABLE b (y)", "CREATE VIEW v AS SELECT * FROM b", "DROP TABLE b"
    data = opened(f"sqlite:///{tmp_path}/v.db", *statements, 'CREATE TABLE "a b" ("group" TEXT)')
    assert data.tables == {
        "a b": '"a b"("group" TEXT)',
        "t": "t(a INTEGER)",
        "v": "v cannot be read: no such table: main.b",
    }
