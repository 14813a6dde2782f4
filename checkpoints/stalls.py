"""Frees the threads of a process that froze while it sent a batch of rows to PostgreSQL.

To the server it is not idle, so the timeout that ends other frozen transactions never fires.
"""

from sqlalchemy import text

from teamgraph.checkpoints.database import Database

END_STALLED = text("""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE usename = current_user AND datname = current_database()
      AND state = 'active' AND wait_event = 'ClientRead' AND query_start < now() - make_interval(secs => :seconds)
      AND pid IN (SELECT pid FROM pg_locks WHERE relation = to_regclass(:threads))
      AND pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM pg_locks WHERE NOT granted)
""")


def end_stalled(database: Database, seconds: float) -> None:
    """Cut off whoever has been silent for so long while others wait for the threads that it locked."""
    if database.engine.name == "postgresql":
        threads = database.engine.dialect.identifier_preparer.format_table(database.tables.threads)
        database.glance(lambda connection: connection.execute(END_STALLED, {"seconds": seconds, "threads": threads}))
