"""The stored forms of the standard types that MessagePack lacks. Their names are part of the storage format."""

import ipaddress
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import AnyHttpUrl, AnyUrl, HttpUrl


class Form(NamedTuple):
    cls: type
    store: Callable[[Any], Any]
    restore: Callable[[Any], Any]


def _as_text(cls: Any) -> Form:
    return Form(cls, str, cls)


def _as_list(cls: Any) -> Form:
    return Form(cls, list, cls)


def _on_the_clock(cls: Any) -> Form:
    def store(moment: datetime | time) -> list[Any]:
        return [moment.isoformat(), moment.tzinfo if isinstance(moment.tzinfo, ZoneInfo) else None, moment.fold]

    def restore(stored: list[Any]) -> Any:
        text, zone, fold = stored
        moment = cls.fromisoformat(text)
        return moment.replace(tzinfo=zone or moment.tzinfo, fold=fold)

    return Form(cls, store, restore)


FACTORIES: dict[str, Any] = {"None": None} | {cls.__name__: cls for cls in (list, dict, set, int, float, str)}


def _store_defaultdict(value: defaultdict[Any, Any]) -> list[Any]:
    for name, factory in FACTORIES.items():
        if value.default_factory is factory:
            return [name, dict(value)]
    raise TypeError(f"a defaultdict's factory must be one of {', '.join(FACTORIES)}")


def _store_zone(zone: ZoneInfo) -> str:
    if zone.key is None:
        raise TypeError("a time zone that was read from a file has no name")
    return zone.key


FORMS = {
    "int": Form(int, hex, lambda text: int(text, 16)),  # beyond 64 bits
    "tuple": _as_list(tuple),
    "set": _as_list(set),
    "frozenset": _as_list(frozenset),
    "deque": Form(deque, lambda value: [list(value), value.maxlen], lambda args: deque(*args)),
    "range": Form(range, lambda value: [value.start, value.stop, value.step], lambda args: range(*args)),
    "ordered": Form(OrderedDict, dict, OrderedDict),
    "counter": Form(Counter, dict, Counter),
    "defaultdict": Form(defaultdict, _store_defaultdict, lambda args: defaultdict(FACTORIES[args[0]], args[1])),
    "decimal": _as_text(Decimal),
    "fraction": _as_text(Fraction),
    "complex": _as_text(complex),
    "uuid": _as_text(UUID),
    "datetime": _on_the_clock(datetime),
    "time": _on_the_clock(time),
    "date": Form(date, date.isoformat, date.fromisoformat),
    "timedelta": Form(timedelta, lambda d: [d.days, d.seconds, d.microseconds], lambda args: timedelta(*args)),
    "timezone": Form(timezone, lambda zone: zone.utcoffset(None), timezone),
    "zone": Form(ZoneInfo, _store_zone, ZoneInfo),
    "path": Form(type(Path()), str, Path),
    "posix": _as_text(PurePosixPath),
    "windows": _as_text(PureWindowsPath),
    "pattern": Form(re.Pattern, lambda value: [value.pattern, value.flags], lambda args: re.compile(*args)),
    "url": _as_text(AnyUrl),
    "anyhttp": _as_text(AnyHttpUrl),
    "http": _as_text(HttpUrl),
} | {
    name: _as_text(getattr(ipaddress, name))
    for name in ("IPv4Address", "IPv4Network", "IPv4Interface", "IPv6Address", "IPv6Network", "IPv6Interface")
}
NAMES = {form.cls: name for name, form in FORMS.items()}
