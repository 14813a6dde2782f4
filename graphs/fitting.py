"""Whether what one member gives is what the next takes. Only a sure misfit is refused before the run."""

from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from teamgraph.nodes.functions import takes_one
from teamgraph.state.errors import SetupError


def require_fit(giver: Any, given: Any, taker: Any, taken: Any) -> None:
    if not fits(given, taken):
        raise SetupError(f"{_label(giver)} gives {_shown(given)}, and {_label(taker)} takes {_shown(taken)}.")


def fits(given: Any, taken: Any) -> bool:
    given, taken = _bare(given), _bare(taken)
    if get_origin(given) in (Union, UnionType):
        return all(fits(option, taken) for option in get_args(given) if option is not type(None))  # None is a failure
    if get_origin(taken) in (Union, UnionType):
        return any(fits(given, option) for option in get_args(taken))
    kind, wanted = get_origin(given) or given, get_origin(taken) or taken
    if (
        Any in (kind, wanted)
        or not (isinstance(kind, type) and isinstance(wanted, type))
        or (kind, wanted) == (int, float)
    ):
        return True
    try:
        return issubclass(kind, wanted) and all(map(fits, get_args(given), get_args(taken)))
    except TypeError:  # a protocol or a TypedDict
        return True


def _bare(hint: Any) -> Any:
    if get_origin(hint) is Literal:
        return type(get_args(hint)[0])
    return _bare(get_args(hint)[0]) if get_origin(hint) is Annotated else hint


def _label(member: Any) -> str:
    name = member if isinstance(member, str) else getattr(member, "name", None) or getattr(member, "__name__", None)
    return repr(name) if name else f"a {type(member).__name__}"


def _shown(hint: Any) -> str:
    return hint.__name__ if isinstance(hint, type) and not get_args(hint) else str(hint).replace("typing.", "")


def require_function(function: Any, what: str) -> Any:
    if not takes_one(function):
        raise SetupError(f"{what} must be a function of one argument, not {function!r}.")
    return function
