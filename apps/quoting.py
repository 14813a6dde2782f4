"""Keeps the words of models and files from becoming headings, links, mentions or terminal commands."""

import re

CODE_OR_MARKUP = re.compile(
    r"(?P<code>(?<!`)`[^`]+`(?!`))|[\\`*\[\]<>~$]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\."
    r"|(?P<mention>@|#(?=\d))"
)


def line(text: str) -> str:
    """As one line of printable characters."""
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())


def prose(text: str) -> str:
    """As Markdown that shows the text as it is, apart from its `code spans`."""
    # A backslash does not stop a forge from notifying @someone. A zero-width space does.
    return CODE_OR_MARKUP.sub(lambda m: m["code"] or (f"{m[0]}\u200b" if m["mention"] else f"\\{m[0]}"), line(text))


def code(text: str) -> str:
    """As one Markdown code span."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {line(text)} {fence}" if "`" in text else f"`{line(text) or ' '}`"
