"""Sends the inserts that every step makes: compiled once, straight to the driver, in few round trips.

SQLAlchemy's own work for each statement costs more than the database's, so these few skip it.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

from sqlalchemy import Connection, Engine, Executable, Insert, bindparam, select
from sqlalchemy.exc import DBAPIError

Row: TypeAlias = dict[str, Any]
Shape: TypeAlias = tuple[Insert, tuple[str, ...]]
"""An insert and the columns that it is given."""

MOST_JOINED = 8
"""Beyond this many rows, the driver's own batching is as fast."""


class Sender:
    def __init__(self, engine: Engine) -> None:
        self._dialect, self._schemas = engine.dialect, engine.get_execution_options().get("schema_translate_map")
        self._compiled = lru_cache(128)(self._compile)

    def send(self, connection: Connection, queued: Mapping[Executable, list[Row]]) -> None:
        if self._dialect.name == "postgresql" and (inserts := _independent_inserts(queued)):
            named = {f"{name}_{n}": value for n, (_, row) in enumerate(inserts) for name, value in row.items()}
            self._execute(connection, [(statement, tuple(row)) for statement, row in inserts], [named])
            return
        for statement, rows in queued.items():
            if isinstance(statement, Insert):
                self._execute(connection, [(statement, tuple(rows[0]))], rows)
            else:
                connection.execute(statement, rows)

    def returning(self, connection: Connection, statement: Insert, rows: list[Row]) -> Any:
        """The rows that an insert returns, each with its thread first."""
        if len(rows) > 1:  # a driver's `executemany` returns none
            return connection.execute(statement, rows)
        found = self._execute(connection, [(statement, tuple(rows[0]))], rows)
        return [(rows[0]["thread"], *found[0][1:])]  # the driver would not decrypt it

    def _execute(self, connection: Connection, shapes: list[Shape], rows: list[Row]) -> Any:
        (sql, bind), failure = self._compiled(*shapes), self._dialect.loaded_dbapi.Error
        try:
            cursor = connection.connection.cursor()
            cursor.execute(sql, bind(rows[0])) if len(rows) == 1 else cursor.executemany(sql, list(map(bind, rows)))
            return cursor.fetchall() if cursor.description else None
        except failure as error:
            if lost := self._dialect.is_disconnect(error, connection.connection, None):
                connection.invalidate(error)
            raise DBAPIError.instance(sql, None, error, failure, connection_invalidated=lost) from error

    def _compile(self, *shapes: Shape) -> tuple[str, Callable[[Row], Any]]:
        """The SQL, and what turns a row into its parameters."""
        statement: Any = shapes[0][0] if len(shapes) == 1 else _joined(shapes)
        schemas = {"schema_translate_map": self._schemas, "render_schema_translate": True} if self._schemas else {}
        compiled = statement.compile(dialect=self._dialect, column_keys=list(shapes[0][1]), **schemas)
        types = {name: compiled.binds[name].type.dialect_impl(self._dialect) for name in compiled.params}
        converters = {name: convert for name in types if (convert := types[name].bind_processor(self._dialect))}
        constants, order = compiled.params, compiled.positiontup

        def bind(row: Row) -> Any:
            values = constants | row
            for name, convert in converters.items():
                values[name] = convert(values[name])
            return values if order is None else [values[name] for name in order]

        return compiled.string, bind


def _independent_inserts(queued: Mapping[Executable, list[Row]]) -> list[tuple[Insert, Row]]:
    """The rows if they are few and their order cannot matter, else none."""
    if not 1 < (count := sum(map(len, queued.values()))) <= MOST_JOINED:
        return []
    inserts = {
        (statement.table, *[row[column.name] for column in statement.table.primary_key]): (statement, row)
        for statement, rows in queued.items()
        if isinstance(statement, Insert)
        for row in rows
    }
    return list(inserts.values()) if len(inserts) == count else []


def _joined(shapes: tuple[Shape, ...]) -> Executable:
    """One statement that makes all the inserts, each in a WITH clause."""
    parts = (
        statement.values({name: bindparam(f"{name}_{n}") for name in columns}).cte(f"row_{n}")
        for n, (statement, columns) in enumerate(shapes)
    )
    return select().add_cte(*parts)
