"""The arguments and options that commands share, and how their text is read."""

import getpass
import json
import re
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from teamgraph.state.errors import InvalidInput, choices, explain

if TYPE_CHECKING:
    from teamgraph.state.limits import Limits

PREFIX = "teamgraph_"
UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}

Db = Annotated[
    str | None, Option(metavar="URL", help="A URL or a SQLite file. Default: TEAMGRAPH_DB, or teamgraph.db.")
]
Schema = Annotated[str | None, Option(help="The PostgreSQL schema of the tables.")]
Prefix = Annotated[str, Option(help="Begins the name of every table.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]
Thread = Annotated[str, Argument(metavar="THREAD", help="A thread's id.")]

Target = Annotated[str, Argument(metavar="TEAM", help="module:team, file.py:team, or an app's name such as desk.")]
TeamDb = Annotated[str | None, Option(metavar="URL", help="A URL or a SQLite file, for a team that names no database.")]
Deps = Annotated[str | None, Option(metavar="MODULE:NAME", help="The run's deps, or a function that returns them.")]
Limit = Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Such as tokens=500000. Repeatable.")]
By = Annotated[str | None, Option(help="Who answers, for the record. Default: your login name.")]


def age(text: str) -> timedelta:
    if not (match := re.fullmatch(r"(\d{1,8}(?:\.\d+)?)([smhdw])", text)):
        raise InvalidInput(f"{text!r} is not an age. Give a number and one of {', '.join(UNITS)}, as in 30d.")
    return timedelta(**{UNITS[match[2]]: float(match[1])})


def from_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise InvalidInput(f"{text!r} is not JSON: {error}.") from None


def edited(old: Any, text: str) -> Any:
    """The new value of an argument. One that was text stays text, even if it now looks like a number."""
    try:
        return text if isinstance(old, str) else json.loads(text)
    except ValueError:
        return text


def assignments(items: list[str] | None, example: str) -> dict[str, str]:
    if wrong := [item for item in items or () if "=" not in item]:
        raise InvalidInput(f"{wrong[0]!r} is not NAME=VALUE, as in {example}.")
    return dict(item.split("=", 1) for item in items or ())


def limits_of(items: list[str] | None) -> "Limits":
    from teamgraph.state.limits import Limits

    given = assignments(items, "tokens=500000")
    if unknown := given.keys() - Limits.model_fields.keys():
        raise InvalidInput(f"There is no limit {choices(unknown)}. The limits are: {choices(Limits.model_fields)}.")
    try:
        return Limits.model_validate(given)
    except ValueError as error:
        raise InvalidInput(f"Bad --limit: {explain(error)}") from None


def who(by: str | None) -> str | None:
    try:
        return by or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return None
