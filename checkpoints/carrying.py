"""Takes the store's items along when threads are forked or imported."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection

from teamgraph.checkpoints import scopes
from teamgraph.checkpoints.items import PAGE, Items, Namespace, Stored


def of_thread(items: Items, connection: Connection, user: str | None, thread: str) -> list[Stored]:
    return items.listing(connection, scopes.of_thread(user, thread), vectors=True)


def give_to_thread(items: Items, connection: Connection, memories: list[Stored], user: str | None, thread: str) -> None:
    prefix = scopes.of_thread(user, thread)
    moved = (replace(item, namespace=prefix + item.namespace[len(prefix) :]) for item in memories)
    items.put(connection, [items.row(item) for item in moved])


def import_shared(source: Items, target: Items, owners: Mapping[str, str | None], threads: list[str] | None) -> None:
    """The memories that these threads share with others or, given None, all that does not go with a thread.

    `owners` has the user of every thread of the source. Of two items with one key, the newer stays.
    """

    def ids_under(prefix: Namespace) -> Callable[[Connection], Sequence[int]]:
        return lambda connection: source.ids(connection, [prefix])

    def copy(ids: Sequence[int]) -> None:
        found = source.database.read(lambda connection: list(source.load(connection, ids, vectors=True)))
        shared = [item for _, item in found if scopes.thread_of(item.namespace) not in owners]
        rows = [(item, target.row(item)) for item in shared]
        target.database.write_alone((), lambda transaction: _merge(target, transaction.flushed(), rows))

    users = {None, *map(owners.get, threads or ())}
    for prefix in [()] if threads is None else [scopes.of_thread(user, None) for user in users]:
        ids = source.database.read(ids_under(prefix))
        for start in range(0, len(ids), PAGE):
            copy(ids[start : start + PAGE])


def _merge(items: Items, connection: Connection, incoming: list[tuple[Stored, dict[str, Any]]]) -> None:
    """The newer stays, also of a note and a core memory with one id."""
    rows = []
    for item, row in incoming:
        if (elsewhere := scopes.counterpart(item.namespace)) and (moved := items.get(connection, elsewhere, item.key)):
            if moved.updated_at >= item.updated_at:
                continue
            items.delete(connection, [(elsewhere, item.key)])
        rows.append(row)
    items.put(connection, rows, if_newer=True)
