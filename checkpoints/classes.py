"""Finds the class that a stored value names, without importing anything."""

import dataclasses
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from typing import Any, get_args, get_type_hints
from weakref import WeakValueDictionary

import langchain_core.documents.base  # noqa: F401 - LangChain loads it lazily, and loading a row imports nothing
from pydantic import BaseModel

from teamgraph.state.errors import UnknownClass

# Messages, documents and LangGraph's control values appear in any graph's checkpoints.
ALWAYS_ALLOWED = ("langchain_core.messages.", "langchain_core.documents.", "langgraph.", "teamgraph.state.")
TRANSCRIPT = "langgraph.checkpoint.serde.types:_Transcript"
"""Begins the classes that stand in for a TranscriptChannel's messages, which they do not hold."""


def is_data_class(cls: Any) -> bool:
    """Whether instances are plain data, which can be rebuilt without running the class's code."""
    if not isinstance(cls, type) or hasattr(cls, "__del__"):
        return False
    is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return is_named_tuple or issubclass(cls, BaseModel | Enum) or dataclasses.is_dataclass(cls)


class Classes:
    """The allow-list: the given types and those they mention or, given none, every data class that is loaded."""

    def __init__(self, allowed: Iterable[Any] | None) -> None:
        self._strict = allowed is not None
        self._declared: dict[str, type] = {}
        self._written: WeakValueDictionary[str, type] = WeakValueDictionary()
        self.declare(*allowed or ())

    def declare(self, *types: Any) -> None:
        """Allow these types and those they mention, and know them even if their module has another name now."""
        queue, seen = list(types), set()
        while queue:
            hint = queue.pop()
            queue += get_args(hint)
            if isinstance(hint, type) and hint not in seen:
                seen.add(hint)
                queue += _mentioned(hint)
                if is_data_class(hint):
                    self._declared[_name(hint)] = hint

    def name_of(self, cls: type) -> str:
        name = _name(cls)
        if not is_data_class(cls):
            raise TypeError(f"{name} is not a built-in value, pydantic model, dataclass, named tuple or enum")
        if name.startswith(TRANSCRIPT):
            raise TypeError("TranscriptChannel is not supported; `add_messages` takes as little room here")
        if not self._allows(name):
            raise TypeError(f"{name} is not among the saver's `types`")
        self._written[name] = cls
        return name

    def find(self, name: str) -> Any:
        module, _, qualname = name.partition(":")
        if self._allows(name):
            found = _in_module(module, qualname) or self._declared.get(name) or self._written.get(name)
            if found is None and ("<locals>" in qualname or "[" in qualname):
                found = next((cls for cls in _loaded(object, set()) if _name(cls) == name), None)
            if is_data_class(found):
                return found
        # A script's classes are in `__main__` when it is run, and in its own module when it is imported.
        moved = [cls for cls in self._declared.values() if cls.__qualname__ == qualname]
        if len(moved) == 1:
            return moved[0]
        raise UnknownClass(
            f"A stored value has the class {name}, which is not a loaded and allowed data class. Import it, or name "
            f"it in the saver's `types`. If it was renamed, keep the old name too: `{qualname} = NewName`."
        )

    def _allows(self, name: str) -> bool:
        if not self._strict or name in self._declared or name.startswith(ALWAYS_ALLOWED):
            return True
        return _in_module(*name.partition(":")[::2]) in self._declared.values()


def _name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _mentioned(cls: type) -> list[Any]:
    if issubclass(cls, BaseModel):
        return [field.annotation for field in cls.model_fields.values()]
    with suppress(NameError):
        return list(get_type_hints(cls).values())
    return []


def _in_module(module: str, qualname: str) -> Any:
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # a module's own `__getattr__` might import
    return found


def _loaded(base: type, seen: set[int]) -> Iterator[type]:
    subclasses: list[type] = type.__subclasses__(base)
    for cls in reversed(subclasses):
        if id(cls) not in seen:
            seen.add(id(cls))
            yield cls
            yield from _loaded(cls, seen)
