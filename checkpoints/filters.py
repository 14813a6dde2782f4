"""LangGraph's store filters and namespace patterns. Stored values may be encrypted, so SQL cannot apply them."""

import operator
from typing import Any

from langgraph.store.base import MatchCondition

from teamgraph.state.errors import InvalidInput, choices

_EQUALITIES = {"$eq": operator.eq, "$ne": operator.ne}
_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def has_fields(value: dict[str, Any], wanted: dict[str, Any]) -> bool:
    return all(_fits(value.get(name), part) for name, part in wanted.items())


def has_labels(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    if len(namespace) < (size := len(condition.path)):
        return False
    labels = namespace[:size] if condition.match_type == "prefix" else namespace[len(namespace) - size :]
    return all(wanted in ("*", label) for wanted, label in zip(condition.path, labels, strict=True))


def _fits(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        if any(str(name).startswith("$") for name in wanted):
            return all(_holds(value, name, operand) for name, operand in wanted.items())
        return isinstance(value, dict) and has_fields(value, wanted)
    if isinstance(wanted, list | tuple):
        return isinstance(value, list | tuple) and len(value) == len(wanted) and all(map(_fits, value, wanted))
    return bool(value == wanted)


def _holds(value: Any, name: str, operand: Any) -> bool:
    if name in _EQUALITIES:
        return bool(_EQUALITIES[name](value, operand))
    if name not in _ORDERS:
        raise InvalidInput(f"{name!r} is not a filter operator. Choose from: {choices(_EQUALITIES | _ORDERS)}.")
    if (bound := _number(operand)) is None:
        raise InvalidInput(f"{name} compares numbers, and {operand!r:.60} is not one.")
    return (number := _number(value)) is not None and bool(_ORDERS[name](number, bound))


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None
