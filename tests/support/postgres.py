"""Throwaway PostgreSQL and pgbouncer servers on loopback, for the tests and the benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from secrets import token_hex

import psycopg
from sqlalchemy import make_url

# Neither server agrees to run as root.
ACCOUNT = {"user": "nobody"} if hasattr(os, "geteuid") and os.geteuid() == 0 else {}


def find_program(name):
    """The program's path or None. Debian keeps both servers off a user's PATH."""
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    return shutil.which(name, path=os.pathsep.join([os.environ.get("PATH", ""), *map(str, versions), "/usr/sbin"]))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def connect(url):
    """A plain connection in autocommit mode, from a SQLAlchemy URL."""
    plain = make_url(url).set(drivername="postgresql").render_as_string(hide_password=False)
    return psycopg.connect(plain, autocommit=True, connect_timeout=10)


class Server:
    def __init__(self, folder, durable, initdb=None):
        self.initdb = Path(initdb or find_program("initdb")).resolve()
        self.folder, self.port = folder, free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self._run("initdb", "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C")
        settings = f"port={self.port}\nlisten_addresses='127.0.0.1'\nunix_socket_directories=''\nmax_connections=300\n"
        with (folder / "data" / "postgresql.conf").open("a") as file:
            file.write(settings + ("" if durable else "fsync=off\n"))

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log", self.folder / "log")

    def stop(self, mode="immediate"):
        """`immediate` is a crash: the next start recovers from the log. `fast` is an orderly shutdown."""
        self._run("pg_ctl", "stop", "--wait", "--mode", mode)

    def restart(self, mode="immediate"):
        self.stop(mode)
        self.start()

    def _run(self, program, *arguments):
        command = [self.initdb.with_name(program), "-D", self.folder / "data", *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False, **ACCOUNT)
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stdout}{done.stderr}")


@contextmanager
def throwaway_server(*, durable=False, initdb=None):
    with _folder() as folder:
        server = Server(folder, durable, initdb)
        server.start()
        try:
            yield server
        finally:
            server.stop()


@contextmanager
def fresh_schema(url):
    """A URL that sees only a new, empty schema. Afterwards its connections are cut and the schema is dropped."""
    name = f"test_{token_hex(6)}"
    own = make_url(url).update_query_dict({"options": f"-csearch_path={name}", "application_name": name})
    with connect(url) as admin:
        admin.execute(f"CREATE SCHEMA {name}")
    try:
        yield own.render_as_string(hide_password=False)
    finally:
        with connect(url) as admin:
            admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = %s", [name])
            admin.execute(f"DROP SCHEMA {name} CASCADE")


@contextmanager
def transaction_pooler(server):
    """The URL of a new database behind pgbouncer, whose clients take turns on two connections."""
    name, port = f"test_{token_hex(6)}", free_port()
    url = f"postgresql://postgres@127.0.0.1:{port}/{name}"
    with connect(server.url) as admin:
        admin.execute(f"CREATE DATABASE {name}")
    with _folder() as folder:
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n{name} = host=127.0.0.1 port={server.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )
        (folder / "pgbouncer.ini").chmod(0o644)
        with subprocess.Popen([find_program("pgbouncer"), "-q", "pgbouncer.ini"], cwd=folder, **ACCOUNT) as pooler:
            try:
                _wait_for(url, pooler)
                yield url
            finally:
                pooler.kill()


def _wait_for(url, process):
    deadline = time.monotonic() + 30
    while True:
        try:
            return connect(url).close()
        except psycopg.OperationalError:
            if process.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


@contextmanager
def _folder():
    with tempfile.TemporaryDirectory(prefix="teamgraph-postgres-") as name:
        if ACCOUNT:
            shutil.chown(name, **ACCOUNT)
        yield Path(name)


@contextmanager
def frozen_in_a_batch(url, thread):
    with closing(connect(url)) as frozen:
        frozen.execute("BEGIN")
        frozen.execute("SELECT 1 FROM teamgraph_threads WHERE thread = %s FOR UPDATE", [thread])
        frozen.pgconn.enter_pipeline_mode()  # as `executemany` does, but the batch never ends
        frozen.pgconn.send_query_params(b"SET idle_in_transaction_session_timeout = 1", None)
        frozen.pgconn.send_flush_request()
        frozen.pgconn.flush()
        yield
