"""Passages, and the check of a quote against them."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from pydantic import BaseModel

FEWEST_WORDS = 3
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese put no spaces between words
# A number is one word with its sign and decimals, or "at 5" would be found in "at -5" and in "at 5.9".
WORD = re.compile(rf"(?<!\w)[-\u2212\u2013]?\.?\d+(?:[.,]\d+)*|[^\W_{UNSPACED}]+(?:(?<=\d)[.,]\d+)*|\S")
IGNORED = frozenset(".,:;'\"`*_#|-\u2010\u2013\u2014\u2018\u2019\u201c\u201d\u00ad\u200b\u3002")


@dataclass(frozen=True)
class Passage:
    source: str
    """A file's path in the folder, or a URL."""
    text: str
    page: int | None = None
    part: int | None = None
    """Its place among the passages of a file."""


class Citation(BaseModel):
    source: str
    quote: str


@dataclass(frozen=True)
class Checked:
    """A citation, with what the check found."""

    source: str
    quote: str
    page: int | None = None
    problem: str | None = None


def words(text: str) -> list[str]:
    """Without case, spacing, emphasis and plain punctuation, which change when a text is extracted or copied."""
    return [word for word in WORD.findall(unicodedata.normalize("NFKC", text).casefold()) if word not in IGNORED]


def check(citation: Citation, passages: Iterable[Passage]) -> Checked:
    source, quote = citation.source, citation.quote
    cited, quoted = [passage for passage in passages if passage.source == source], words(quote)
    if not cited:
        return Checked(source, quote, problem="no passage of this source was read")
    if sum(word.isalnum() or len(word) > 1 for word in quoted) < FEWEST_WORDS:
        return Checked(source, quote, problem=f"the quote has fewer than {FEWEST_WORDS} words")
    for passage in cited:
        if f" {' '.join(quoted)} " in f" {' '.join(words(passage.text))} ":
            return Checked(source, quote, passage.page)
    return Checked(source, quote, problem="the quote is not in the passages that were read")
