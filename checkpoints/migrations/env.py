"""Alembic runs this to migrate the connection that `upgrade` hands it."""

from alembic import context

tables = context.config.attributes["tables"]
context.configure(
    connection=context.config.attributes["connection"],
    version_table=tables.prefix + "version",
    version_table_schema=tables.schema,
)
context.run_migrations(prefix=tables.prefix, schema=tables.schema, key_check=context.config.attributes["key_check"])
