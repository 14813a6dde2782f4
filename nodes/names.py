"""The names that providers accept for agents and tools."""

import re
from typing import Any

from teamgraph.state.errors import SetupError

MAX_TOOL_NAME = 64
MAX_MEMBER_NAME = MAX_TOOL_NAME - len("transfer_to_")


def usable(name: Any, what: str, longest: int) -> str:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name) and len(name) <= longest):
        raise SetupError(
            f"{name!r} cannot name {what}. Use up to {longest} letters, digits, '_' and '-', beginning with a letter."
        )
    return name


def made_usable(name: str) -> str:
    """For names that come from a model or a user at run time, and so cannot be refused."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:MAX_TOOL_NAME] or "unnamed"
