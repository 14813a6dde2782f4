"""A digest of a team, a case or a check that is the same in any process, and changes when they do.

It follows the user's code to the functions, classes and data that it names. Of a library, it notes only when it
was installed.
"""

import inspect
import re
import sys
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from hashlib import sha256
from pathlib import Path, PurePath
from string import Template
from types import BuiltinFunctionType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any, get_args, get_origin
from uuid import UUID

from langchain_core.runnables import Runnable
from langgraph.pregel import Pregel
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from sqlalchemy import Engine

from teamgraph.evals.teams import parts
from teamgraph.team import Team

_SCALARS = str, bytes, int, float, type(None), Decimal, Enum, PurePath, date, time, timedelta, UUID, range
_CONNECTIONS = "teamgraph.checkpoints.", "teamgraph.mcp.connections.Connection"
_resumed_as: dict[str, dict[str, list[str]]] = {}
"""By the fingerprint of what an interrupted evaluation left behind: the digests that it began with."""


class Watched:
    """The digests of what an evaluation depends on, by group.

    Tools and checks may change the data that they name, which is no change of the team. So if all is as an
    interrupted evaluation in this process left it, the digests are those that it began with.
    """

    def __init__(self, **groups: Iterable[Any]) -> None:
        self._groups = groups
        self.digests = _resumed_as.pop(fingerprint(now := self._now()), now)

    def interrupted(self) -> None:
        _resumed_as[fingerprint(self._now())] = self.digests

    def _now(self) -> dict[str, list[str]]:
        return {name: list(_numbered(map(fingerprint, values))) for name, values in self._groups.items()}


def _numbered(digests: Iterable[str]) -> Iterable[str]:
    """Two values may look alike, as a library's callables do."""
    seen = Counter[str]()
    for digest in digests:
        seen[digest] += 1
        yield f"{digest}-{seen[digest]}"


def fingerprint(*values: Any) -> str:
    digest, queue, seen = sha256(), list(values), dict[int, int]()
    for value in queue:  # which grows, and keeps each object alive so that its id stays its own
        if isinstance(value, _SCALARS):
            text = ascii(value)
        elif id(value) in seen and not isinstance(value, tuple):
            text = f"again {seen[id(value)]}"
        else:
            if not isinstance(value, tuple):
                seen[id(value)] = len(seen)
            queue += (inner := list(_contents(value)))
            text = f"{type(value).__qualname__} of {len(inner)}"
        digest.update(f"{text}\n".encode())
    return digest.hexdigest()[:32]


def _contents(value: Any) -> Iterable[Any]:
    match value:
        case list() | tuple() | deque():
            return value
        case set() | frozenset():
            return sorted(map(fingerprint, (item for item in value if isinstance(item, (*_SCALARS, tuple)))))
        case dict() | MappingProxyType():
            return value.items()
        case SimpleNamespace() | Template():
            return vars(value).items()
        case Engine():
            return [str(value.url)]
        case Team():
            team = parts(value)
            return team.roster.entry, team.roster.members, team.options, [model.chat for model in team.models]
        case Pregel():
            wiring = [getattr(getattr(value, "builder", None), name, None) for name in ("edges", "branches")]
            return {name: node.bound for name, node in value.nodes.items()}, wiring
        case FunctionType():
            return _of_function(value)
        case CodeType():
            return value.co_code, value.co_consts, value.co_names
        case MethodType():
            return value.__func__, value.__self__
        case partial():
            return value.func, value.args, value.keywords
        case property():
            return [value.fget]
        case re.Pattern():
            return value.pattern, value.flags
        case ModuleType():
            return value.__name__, _installed_at(value.__name__)
        case BuiltinFunctionType():
            return [value.__name__]
        case FieldInfo():
            return value.annotation, value.default, value.default_factory, value.description, value.metadata
        case _ if get_origin(value):
            return get_origin(value), get_args(value)
        case type():
            return _of_class(value)
    return _of_object(value)


def _of_function(function: FunctionType) -> Iterable[Any]:
    yield from (
        function.__qualname__,
        function.__defaults__,
        function.__kwdefaults__,
        _installed_at(function.__module__),
    )
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # not assigned yet
            yield None
    if not _is_library(function.__module__):
        yield function.__code__
        names, spaces = sorted(_names(function.__code__)), [function.__globals__]
        for space in spaces:
            for value in (space[name] for name in names if name in space):
                yield value
                is_own_module = isinstance(value, ModuleType) and not _is_library(value.__name__)
                if is_own_module and not any(vars(value) is known for known in spaces):
                    spaces.append(vars(value))


def _names(code: CodeType) -> set[str]:
    """Those of its globals, and of attributes, which may be those of a module."""
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _of_class(cls: type) -> Iterable[Any]:
    yield from (cls.__qualname__, _installed_at(cls.__module__))
    if not _is_library(cls.__module__):
        yield from (cls.__bases__, cls.__doc__, cls.model_fields if issubclass(cls, BaseModel) else None)
        own = ((name, item) for name, item in vars(cls).items() if not name.startswith("__annotate"))  # line numbers
        yield [(name, item) for name, item in own if name[:2] != "__" or inspect.isfunction(item)]


def _of_object(value: Any) -> Iterable[Any]:
    yield (cls := type(value))
    fields: Mapping[str, Any] = getattr(value, "__dict__", {})
    if (cls.__module__, cls.__name__) == ("teamgraph.testing.script", "Script"):  # the rest is its record of calls
        yield fields["_lines"]
    elif isinstance(value, BaseModel):
        yield from value
    elif isinstance(value, Runnable) or _is_description(cls) or not _is_library(cls.__module__):
        yield from fields.items()
        yield from (getattr(value, name, None) for name in getattr(cls, "__slots__", ()))
    else:  # a cached function or a static method leads back to the user's code
        yield fields.get("__wrapped__") or (value.__func__ if isinstance(value, staticmethod | classmethod) else None)


def _is_description(cls: type) -> bool:
    """Our own objects say what a team does, except those that hold only connections and caches."""
    name = f"{cls.__module__}.{cls.__name__}"
    return name.startswith("teamgraph.") and not name.startswith(_CONNECTIONS)


def _is_library(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    return package == "teamgraph" or package in sys.stdlib_module_names or _installed_at(module) is not None


def _installed_at(module: str | None) -> float | None:
    """The user's own package may be installed too, and its new version must not pass for the old."""
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    if module != "__main__" and re.search(r"[/\\](site|dist)-packages[/\\]", file) and Path(file).exists():
        return Path(file).stat().st_mtime
    return None
