"""Alembic is slower to write a new database's SQL than most tests are to run, so that SQL is recorded and replayed."""

from alembic import command
from sqlalchemy import event

migrate, recorded = command.upgrade, {}


def migrate_quickly(config, revision):
    connection, tables = config.attributes["connection"], config.attributes["tables"]
    kind = connection.dialect.name, tables.prefix, tables.schema, config.attributes["key_check"]
    if kind in recorded:
        for statement, parameters in recorded[kind]:
            connection.exec_driver_sql(statement, parameters)
        return
    sent = []
    event.listen(connection, "before_cursor_execute", lambda _, __, *call: sent.append(call[:2]))
    migrate(config, revision)
    recorded[kind] = sent.copy()
