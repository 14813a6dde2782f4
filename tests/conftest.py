"""Keeps every test offline and in a folder of its own, and provides the databases."""

import os
import socket

import pytest

from support import collector, postgres, schemas

KEPT = ("TEAMGRAPH_TEST_POSTGRES", "TEAMGRAPH_TEST_LIVE")
REQUIRE_POSTGRES = os.environ.get("TEAMGRAPH_REQUIRE_POSTGRES") == "1"

# Set before the tests are imported, since LangSmith reads its settings once.
os.environ.update(
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    LANGCHAIN_TRACING_V2="false",
    LANGGRAPH_CLI_NO_ANALYTICS="1",
    DO_NOT_TRACK="1",
)
os.environ.pop("LANGCHAIN_TRACING", None)


def pytest_collection_finish():
    collector.spare_imports()


@pytest.fixture(scope="session")
def closed_port():
    """Bound but never listening, so it refuses connections and nothing else can take it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path, closed_port):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "TEAMGRAPH_")) and not name.startswith(KEPT):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{closed_port}/v1")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def quick_schemas(monkeypatch, request):
    if request.path.name not in ("test_opening.py", "test_formats.py"):  # which test the migrations themselves
        monkeypatch.setattr("alembic.command.upgrade", schemas.migrate_quickly)


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'test.db'}"


@pytest.fixture(scope="session")
def postgres_server():
    """This process's own server. A test may stop it, if it starts it again."""
    _require("initdb", "PostgreSQL is not installed")
    with postgres.throwaway_server() as server:
        yield server


@pytest.fixture
def postgres_url(request):
    """An empty schema, on the server that TEAMGRAPH_TEST_POSTGRES names or else on `postgres_server`."""
    url = os.environ.get("TEAMGRAPH_TEST_POSTGRES") or request.getfixturevalue("postgres_server").url
    with postgres.fresh_schema(url) as own:
        yield own


@pytest.fixture
def pooled_url(postgres_server):
    """An empty database behind pgbouncer in transaction mode."""
    _require("pgbouncer", "pgbouncer is not installed")
    with postgres.transaction_pooler(postgres_server) as url:
        yield url


@pytest.fixture(params=["sqlite", "postgres"])
def db_url(request):
    return request.getfixturevalue(f"{request.param}_url")


def _require(program, reason):
    if not postgres.find_program(program):
        (pytest.fail if REQUIRE_POSTGRES else pytest.skip)(f"{reason}: {program} was not found.")
