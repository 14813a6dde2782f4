"""Which queue a fleet's workers serve, and which of them are alive. PostgreSQL only.

DBOS can tell the latter only through its paid service.
"""

import zlib
from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, Engine, create_engine, delete, event, inspect, select
from sqlalchemy import column as named
from sqlalchemy import func as sql
from sqlalchemy import table as existing
from sqlalchemy.schema import CreateSchema

from teamgraph.checkpoints import engines, liveness
from teamgraph.checkpoints.database import Database, Transaction

JOBS_SETTING = "jobs_schema"
SETTING_UP = select(sql.pg_advisory_xact_lock(zlib.crc32(b"teamgraph fleet")))


class Workers:
    """After set-up, no write is inside a transaction, so a frozen worker holds no lock here."""

    def __init__(self, database: Database) -> None:
        self.database, self.tables, self.now = database, database.tables, engines.clock(database.engine)
        self.table = self.tables.workers

    def route(self, names: list[str], check: Callable[[str], None]) -> str:
        """The queue of the first name that has one, or else a new one. If it passes the check, the names lead there."""
        routes = self.tables.routes

        def work(transaction: Transaction) -> str:
            (connection := transaction.flushed()).execute(SETTING_UP)
            known = {row.name: row.queue for row in connection.execute(select(routes).where(routes.c.name.in_(names)))}
            check(queue := next((known[name] for name in names if name in known), names[0]))
            rows = [{"name": name, "queue": queue} for name in names]
            connection.execute(engines.upsert(self.database.engine, routes, replace=True), rows)
            return queue

        return self.database.write_alone([], work)

    def beat(self, queue: str, target: str | None, seconds: float) -> None:
        """Count this process as alive for so long."""
        row = {"id": liveness.this_process(), "queue": queue, "target": target, "expires_at": self.now + seconds}
        self._execute(engines.upsert(self.database.engine, self.table, replace=True).values(row))

    def leave(self) -> None:
        self._execute(delete(self.table).where(self.table.c.id == liveness.this_process()))

    def forget_dead(self) -> None:
        self._execute(delete(self.table).where(self.table.c.expires_at < self.now))

    def alive(self) -> list[Any]:
        query = select(self.table).where(self.table.c.expires_at > self.now)
        rows = self.database.glance(lambda connection: connection.execute(query).all())
        return [row for row in rows if row.id == liveness.this_process() or not liveness.is_dead(row.id)]

    def dead_with_jobs(self, schema: str) -> list[str]:
        jobs = existing("workflow_status", named("executor_id"), named("status"), schema=schema)
        query = select(jobs.c.executor_id).where(jobs.c.status == "PENDING").distinct()
        holders = self.database.glance(lambda connection: connection.scalars(query).all())
        return sorted(set(holders) - {row.id for row in self.alive()}) if holders else []

    def jobs_schema(self, connection: Connection) -> str | None:
        """Where DBOS has its tables. None until the first worker has made them."""
        settings = self.tables.settings
        schema: str | None = connection.scalar(select(settings.c.value).where(settings.c.name == JOBS_SETTING))
        return schema

    def make_jobs_schema(self) -> str:
        """One for each set of teamgraph's tables. The names of DBOS's are too common to stand beside the user's."""

        def work(transaction: Transaction) -> str:
            (connection := transaction.flushed()).execute(SETTING_UP)
            ours = self.tables.schema or connection.scalar(select(sql.current_schema()))
            suffix = "" if ours == "public" else f"_{zlib.crc32(str(ours).encode()):08x}"
            schema = self.jobs_schema(connection) or f"{self.tables.prefix}jobs{suffix}"
            if not inspect(connection).has_schema(schema):  # DBOS would make it too, but fail with a traceback
                connection.execute(CreateSchema(schema))
            return schema

        return self.database.write_alone([], work)

    def announce(self, schema: str) -> None:
        settings = engines.upsert(self.database.engine, self.tables.settings)
        self._execute(settings.values(name=JOBS_SETTING, value=schema))

    def engine_for_jobs(self, seconds: float) -> Engine:
        """A second pool of the saver's kind of connection. A transaction that stalls for `seconds` is ended."""
        own = self.database.engine
        engine = create_engine(own.url, pool=own.pool.recreate(), hide_parameters=True)
        limit = f"SELECT set_config('idle_in_transaction_session_timeout', '{int(seconds * 1000)}', true)"
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(limit))
        return engine

    def _execute(self, statement: Any) -> None:
        self.database.glance(lambda connection: connection.execute(statement))
