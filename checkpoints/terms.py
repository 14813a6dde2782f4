"""Turns values and queries into search terms. It is done here, so that both databases find the same."""

import dataclasses
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import Any, Literal, TypeAlias

import regex
from langgraph.store.base import get_text_at_path
from pydantic import BaseModel

from teamgraph.state.errors import InvalidInput

Fields: TypeAlias = Literal[False] | Sequence[str] | None

MOST_TERMS = 20_000  # a tsvector holds up to 1 MB
MOST_QUERY_TERMS = 64
MOST_QUERY_CHARS = 10_000

_SPACELESS = r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_LETTER = r"\p{L}\p{M}\p{N}"
_WORDS = regex.compile(rf"(?V1)([[{_LETTER}]&&[{_SPACELESS}]]+)|([[{_LETTER}]--[{_SPACELESS}]]+|\p{{So}})")
# Accents, the vowel marks of Hebrew and Arabic, and variation selectors: writers add or omit them freely.
_OPTIONAL = regex.compile(r"[\u0300-\u036f\u05b0-\u05bd\u05c1\u05c2\u0640\u064b-\u0652\ufe00-\ufe0f]")
_FUNCTION_WORDS = """
    a about after all also am an and any are as at be because been before being but by can could d did do does for from
    had has have he her here him his how i if in into is it its just ll m me more my no not of on or our out re s she
    should so some t than that the their them then there these they this those to too up us ve very was we were what
    when where which who whom why will with would you your
"""
STOP_WORDS = frozenset(_FUNCTION_WORDS.split())


def text_of(value: Mapping[str, Any], fields: Fields) -> str:
    """The text at LangGraph's field paths or, given none, all the text and numbers that the value holds."""
    if fields is None:
        return "\n".join(_leaves(value))
    try:
        return "\n".join(text for path in fields or () for text in get_text_at_path(value, path))
    except TypeError as error:
        raise InvalidInput(f"The fields {fields!r} cannot be indexed: {error}.") from None


def terms_of(text: str) -> list[str]:
    return _stems(_words(text, single_letters=True), MOST_TERMS)


def query_terms(query: str) -> list[str]:
    """English function words count only in a query that has no others."""
    words = list(_words(query[:MOST_QUERY_CHARS], single_letters=False))
    return _stems(iter([word for word in words if word not in STOP_WORDS] or words), MOST_QUERY_TERMS)


def _words(text: str, *, single_letters: bool) -> Iterator[str]:
    folded = unicodedata.normalize("NFKD", text).casefold()
    for run, word in _WORDS.findall(unicodedata.normalize("NFC", _OPTIONAL.sub("", folded))):
        if word:
            yield word
            continue
        # Where words are not set apart, each pair of letters is a term. One Han letter can be a whole word.
        yield from (run[start : start + 2] for start in range(len(run) - 1))
        yield from run if single_letters or len(run) == 1 else regex.findall(r"\p{Han}", run)


def _stems(words: Iterator[str], most: int) -> list[str]:
    distinct = islice(dict.fromkeys(words), most)
    return list(dict.fromkeys(_stem(word) if len(word) < 40 and word.isascii() else word for word in distinct))


@lru_cache(2**16)
def _stem(word: str) -> str:
    import snowballstemmer  # type: ignore[import-untyped]  # it loads every language, which a plain team is spared

    return str(snowballstemmer.stemmer("english").stemWord(word))  # a stemmer has state, so threads cannot share one


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, str | int | float | Decimal) and not isinstance(value, bool):
        yield str(value)
    elif isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        yield from _leaves(getattr(value, "__dict__", None))
    elif isinstance(value, Mapping | list | tuple | set | frozenset):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
