"""Checks the store's operations, so that a bad one is refused by name before any of its batch is done."""

from collections.abc import Mapping
from typing import Any

from langgraph.store.base import GetOp, ListNamespacesOp, PutOp, SearchOp, validate_op_namespace

from teamgraph.checkpoints.items import Namespace
from teamgraph.checkpoints.scopes import ROOT
from teamgraph.state.errors import InvalidInput


def checked(op: Any) -> Any:
    """The operation, with its namespace as a tuple."""
    if isinstance(op, GetOp | PutOp):
        op = op._replace(namespace=labels(op.namespace))
        _require(isinstance(op.key, str), "A key must be text", op.key)
    elif isinstance(op, SearchOp):
        op = op._replace(namespace_prefix=labels(op.namespace_prefix))
        _require(isinstance(op.query, str | None), "query must be text", op.query)
        _require(isinstance(op.filter, Mapping | None), "filter must be a dict", op.filter)
    elif isinstance(op, ListNamespacesOp):
        for condition in op.match_conditions or ():
            labels(condition.path)
        _require(op.max_depth is None or _is_count(op.max_depth), "max_depth must be a count", op.max_depth)
    else:
        raise InvalidInput(f"{op!r:.60} is not a store operation.")
    validate_op_namespace(op)
    if isinstance(op, SearchOp | ListNamespacesOp):
        _require(_is_count(op.limit) and _is_count(op.offset), "limit and offset must be counts", (op.limit, op.offset))
    if isinstance(op, PutOp):
        _check_put(op)
    return op


def labels(namespace: Any) -> Namespace:
    if isinstance(namespace, str):  # it would be taken letter by letter
        raise InvalidInput(f"A namespace is a tuple of labels, such as ({namespace!r:.60},).")
    _require(isinstance(namespace, tuple | list), "A namespace is a tuple of labels", namespace)
    return tuple(namespace)


def refuse_if_reserved(namespace: Namespace) -> None:
    if namespace[:1] == (ROOT,):
        raise InvalidInput(
            f"The root label {ROOT!r} is reserved for agents' memories. Change those through team.memory(), "
            "and give your own items another root."
        )


def _check_put(op: PutOp) -> None:
    refuse_if_reserved(op.namespace)
    _require(isinstance(op.value, Mapping | None), "A store's value is a dict", op.value)
    is_fields = isinstance(op.index, list | tuple) and all(isinstance(field, str) for field in op.index)
    _require(
        op.index is None or op.index is False or is_fields, "index must be None, False or a list of fields", op.index
    )
    if op.ttl is not None:
        raise InvalidInput("SQLStore has no TTL. Pass ttl=None.")


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and value >= 0


def _require(holds: bool, rule: str, given: Any) -> None:
    if not holds:
        raise InvalidInput(f"{rule}, not {given!r:.60}.")
