"""Values to bytes and back, exactly. Loading imports nothing, and runs no constructor or validator."""

import dataclasses
import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from enum import Enum, Flag
from functools import partial
from io import BytesIO
from typing import Any, Literal, TypeAlias

import msgpack
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from teamgraph.checkpoints.classes import Classes
from teamgraph.checkpoints.scalars import FORMS, NAMES
from teamgraph.state.errors import StorageError, UnknownClass, UnstorableValue, explain

Shape: TypeAlias = Literal["one", "list", "tuple", "dict"]

# MessagePack extension codes. They are part of the storage format, like the order of MESSAGES.
STANDARD, OBJECT, SEND, NUMPY, MESSAGE = range(5)
MESSAGES: tuple[type[BaseModel], ...] = (HumanMessage, AIMessage, ToolMessage, SystemMessage)

MAX_BYTES = 256 * 2**20
MAX_DEPTH = 50
"""How deep objects may nest. MessagePack takes much C stack for each, and some 200 would crash the process."""
_TAGS = {cls: bytes([index]) for index, cls in enumerate(MESSAGES)}
_PLAIN = b"\xc0"  # nil: the item that follows is no message
_MESSAGE_FIELDS = [frozenset(cls.model_fields) for cls in MESSAGES]
_ALL_SET = [set(fields) for fields in _MESSAGE_FIELDS]  # shared: pydantic only adds to it, and it is full
_SHAPES: dict[type, Shape] = {list: "list", tuple: "tuple", dict: "dict"}
_set = object.__setattr__
_Text = type(AIMessage("").text)  # a subclass of str that LangChain hands out as if it were one


@dataclasses.dataclass(frozen=True)
class Opaque:
    """Stands for a value whose class is not loaded. It can be shown, and stored again as it was."""

    code: int
    data: bytes
    shown: str

    def __repr__(self) -> str:
        return self.shown


class Codec:
    def __init__(self, types: Iterable[Any] | None = None) -> None:
        self.classes = Classes(types)

    def dumps(self, value: Any, field: str) -> bytes:
        with _storing(field):
            data = self._packer().pack(value)
        check_size(len(data), field)
        return data

    def loads(self, data: bytes) -> Any:
        return self.loads_all(data)[0]

    def loads_all(self, data: bytes) -> list[Any]:
        """Values that follow one another. An array around them would make the deepest storable one unreadable."""
        try:
            unpacker = msgpack.Unpacker(max_buffer_size=len(data), **self._unpacking(0))
            unpacker.feed(data)
            return list(unpacker)
        except StorageError:
            raise
        except Exception as error:
            raise StorageError(f"A stored value is corrupt: {explain(error)}") from error

    def split(self, value: Any, field: str) -> tuple[Shape, list[bytes]]:
        """A value as items that can be compared and stored one by one: each a pair of MessagePack values."""
        shape = _SHAPES.get(type(value), "one")
        with _storing(field):
            try:
                items = _items(shape, value, self._packer(unicode_errors=None).pack)  # the same bytes, sooner
            except UnicodeEncodeError:
                items = _items(shape, value, self._packer().pack)
        check_size(sum(map(len, items)), field)
        return shape, items

    def join(self, shape: Shape, items: list[bytes]) -> Any:
        with _collector_paused() if len(items) > 50 else nullcontext():
            flat = iter(self.loads_all(b"".join(items)) if items else ())
            if shape == "dict":
                return dict(zip(flat, flat, strict=True))
            values = [item if tag is None else _message(tag, item) for tag, item in zip(flat, flat, strict=True)]
        return values if shape == "list" else tuple(values) if shape == "tuple" else values[0]

    def _packer(self, depth: int = 0, unicode_errors: str | None = "surrogatepass") -> msgpack.Packer:
        extend = partial(self._extend, _deeper(depth))
        small: dict[str, Any] = {"buf_size": 4096}  # the default, 256 KB, is slow to allocate
        return msgpack.Packer(default=extend, strict_types=True, unicode_errors=unicode_errors, **small)

    def _unpacking(self, depth: int) -> dict[str, Any]:
        restore = partial(self._restore, _deeper(depth))
        return {"ext_hook": restore, "strict_map_key": False, "unicode_errors": "surrogatepass"}

    def _extend(self, depth: int, value: Any) -> Any:
        cls, numpy = type(value), sys.modules.get("numpy")
        code: int
        stored: Any
        if cls is _Text:
            return "".join(value)
        if cls is Opaque:
            return msgpack.ExtType(value.code, value.data)
        if cls in _TAGS and not value.__pydantic_extra__:
            code, stored = MESSAGE, [MESSAGES.index(cls), value.__dict__]
        elif name := NAMES.get(cls):
            code, stored = STANDARD, [name, FORMS[name].store(value)]
        elif cls is getattr(sys.modules.get("langgraph.types"), "Send", None):
            code, stored = SEND, [value.node, value.arg, value.timeout]
        elif isinstance(value, SecretStr | SecretBytes | Secret):
            raise TypeError("secrets are never stored; pass them as `deps` or in LangGraph's `context`")
        elif numpy and (cls is numpy.ndarray or isinstance(value, numpy.generic)):
            numpy.save(file := BytesIO(), value, allow_pickle=False)
            code, stored = NUMPY, [file.getvalue(), cls is numpy.ndarray]
        else:
            code, stored = OBJECT, [self.classes.name_of(cls), _contents(value)]
        return msgpack.ExtType(code, self._packer(depth).pack(stored))

    def _restore(self, depth: int, code: int, data: bytes) -> Any:
        stored = msgpack.unpackb(data, **self._unpacking(depth))
        if code == MESSAGE:
            return _message(*stored)
        if code == STANDARD:
            return FORMS[stored[0]].restore(stored[1])
        if code == SEND:
            from langgraph.types import Send  # it loads LangSmith, which doubles a reading command's time

            return Send(stored[0], stored[1], timeout=stored[2])
        if code == OBJECT:
            return _rebuild(self.classes.find(stored[0]), stored[1])
        if code != NUMPY:
            raise ValueError(f"unknown extension {code}")
        if not (numpy := sys.modules.get("numpy")):
            raise UnknownClass("A stored value is a numpy array. Import numpy first.")
        array = numpy.load(BytesIO(stored[0]), allow_pickle=False)
        return array if stored[1] else array[()]


class LenientCodec(Codec):
    """For housekeeping, which must work in a program that has none of the users' classes."""

    def __init__(self, codec: Codec) -> None:
        self.classes = codec.classes

    def _restore(self, depth: int, code: int, data: bytes) -> Any:
        try:
            return super()._restore(depth, code, data)
        except UnknownClass:
            if code == NUMPY:
                return Opaque(code, data, "<a numpy array>")
            name, contents = msgpack.unpackb(data, **self._unpacking(depth))
            fields = contents[0] if isinstance(contents, list) and contents else contents
            return Opaque(code, data, f"{name.rpartition(':')[2]}({fields!r})")


@contextmanager
def _storing(field: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, AttributeError, RecursionError) as error:
        raise UnstorableValue(f"Cannot store {field!r}: {error}.") from error


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Decoding makes thousands of objects and no garbage, yet sets off collections that cost more than it does."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _deeper(depth: int) -> int:
    if depth > MAX_DEPTH:
        raise ValueError(f"it holds itself, or objects nested more than {MAX_DEPTH} deep")
    return depth + 1


def check_size(size: int, field: str) -> None:
    if size > MAX_BYTES:
        raise UnstorableValue(f"Cannot store {field!r}: it takes {size:,} bytes, and the limit is {MAX_BYTES:,}.")


def _items(shape: Shape, value: Any, pack: Callable[[Any], bytes]) -> list[bytes]:
    if shape == "dict":
        return [pack(key) + pack(item) for key, item in value.items()]
    # Messages skip the Python-level hook, because every step encodes the whole log to find edits.
    return [
        tag + pack(item.__dict__)
        if (tag := _TAGS.get(type(item))) and not item.__pydantic_extra__
        else _PLAIN + pack(item)
        for item in ([value] if shape == "one" else value)
    ]


def _message(tag: int, fields: dict[str, Any]) -> BaseModel:
    cls = MESSAGES[tag]
    if fields.keys() != _MESSAGE_FIELDS[tag]:  # stored by another version of LangChain
        return cls.model_construct(**fields)
    return _model(cls, fields, _ALL_SET[tag], {}, None)


def _model(cls: type[BaseModel], fields: dict[str, Any], given: set[str], extra: Any, private: Any) -> BaseModel:
    model = object.__new__(cls)
    _set(model, "__pydantic_fields_set__", given)
    _set(model, "__pydantic_extra__", extra)
    _set(model, "__pydantic_private__", private)
    _set(model, "__dict__", fields)  # last, since a RootModel has no slots for the two above
    return model


def _contents(value: Any) -> Any:
    if isinstance(value, Enum):
        if not isinstance(value, Flag) and value not in type(value).__members__.values():
            raise ValueError(f"{value!r} is not a declared member of its enum")
        return value.value
    if isinstance(value, BaseModel):
        fields = {name: item for name, item in value.__dict__.items() if name in type(value).model_fields}
        return [fields, sorted(value.model_fields_set), value.__pydantic_extra__, value.__pydantic_private__]
    if isinstance(value, tuple):
        return [dict(zip(value._fields, value, strict=True))]  # type: ignore[attr-defined]
    object.__new__(type(value))  # raises now, and not on loading, if the dataclass extends a built-in type
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return [fields, {name: item for name, item in getattr(value, "__dict__", {}).items() if name not in fields}]


def _rebuild(cls: Any, stored: Any) -> Any:
    if issubclass(cls, Flag):
        return cls(stored)
    if issubclass(cls, Enum):
        for member in cls:
            if member.value == stored:
                return member
        raise UnknownClass(f"The stored value {stored!r} is no longer a member of {cls.__qualname__}.")
    fields = _fit(cls, stored[0])
    if issubclass(cls, BaseModel):
        return _model(cls, fields, set(stored[1]), stored[2], stored[3])
    if issubclass(cls, tuple):
        return tuple.__new__(cls, fields.values())
    instance = object.__new__(cls)
    for name, item in fields.items():
        _set(instance, name, item)
    if stored[1]:
        instance.__dict__.update(stored[1])
    return instance


def _fit(cls: Any, stored: dict[str, Any]) -> dict[str, Any]:
    """The stored fields in the class's order, with defaults for those that it has gained since."""
    if issubclass(cls, BaseModel):
        names = list(cls.model_fields)
    else:
        names = list(cls._fields) if issubclass(cls, tuple) else [field.name for field in dataclasses.fields(cls)]
    if lost := stored.keys() - names:
        raise UnknownClass(f"A stored {cls.__qualname__} has fields that the class has lost: {sorted(lost)}.")
    return {name: stored[name] if name in stored else _default(cls, name, stored) for name in names}


def _default(cls: Any, name: str, stored: dict[str, Any]) -> Any:
    if issubclass(cls, BaseModel):
        if not (info := cls.model_fields[name]).is_required():
            return info.get_default(call_default_factory=True, validated_data=stored)
    elif issubclass(cls, tuple):
        if name in cls._field_defaults:
            return cls._field_defaults[name]
    else:
        field = next(field for field in dataclasses.fields(cls) if field.name == name)
        if field.default is not dataclasses.MISSING:
            return field.default
        if field.default_factory is not dataclasses.MISSING:
            return field.default_factory()
    raise UnknownClass(f"A stored {cls.__qualname__} lacks the field {name!r}. Give that field a default.")
