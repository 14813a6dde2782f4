"""Passages, and the check of a quote against them."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from pydantic import BaseModel

FEWEST_WORDS = 3
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese put no spaces between words
# A number is one word with its sign and decimals, or "at 5" would be found in "at -5" and in "at 5.9".
WORD = re.compile(rf"(?<!\w)[-\u2212\u2013]?[$€£¥]?\.?\d+(?:[.,]\d+)*|[^\W_{UNSPACED}]+(?:(?<=\d)[.,]\d+)*|\S")
HYPHENS = "-\u2010\u2011"
# NFKC would fold these into the number before them.
RAISED_OR_FRACTION = re.compile("[\u00b2\u00b3\u00b9\u00bc-\u00be\u2070-\u207b\u2150-\u215e]+")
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
    return [match[0].casefold() for match in _matches(text)]


def check(citation: Citation, passages: Iterable[Passage]) -> Checked:
    source, quote = citation.source, citation.quote
    cited, quoted = [passage for passage in passages if passage.source == source], words(quote)
    if not cited:
        return Checked(source, quote, problem="no passage of this source was read")
    if sum(word.isalnum() or len(word) > 1 for word in quoted) < FEWEST_WORDS:
        return Checked(source, quote, problem=f"the quote has fewer than {FEWEST_WORDS} words")
    for passage in cited:
        if (span := _span(quoted, passage.text)) is not None:
            return Checked(source, span, passage.page)
    return Checked(source, quote, problem="the quote is not in the passages that were read")


def _matches(text: str) -> list[re.Match[str]]:
    plain = unicodedata.normalize("NFKC", RAISED_OR_FRACTION.sub(r"^\g<0>", text))
    return [match for match in WORD.finditer(plain) if match[0] not in IGNORED]


def _span(quoted: list[str], text: str) -> str | None:
    """The source's own spelling of a quote, so that a report never shows 5 mW as 5 MW."""
    matches = _matches(text)
    found = [match[0].casefold() for match in matches]
    for at, first in enumerate(matches):
        if found[at] == quoted[0] and found[at : at + len(quoted)] == quoted:
            plain, start, end = first.string, first.start(), matches[at + len(quoted) - 1].end()
            cut = re.search(rf"\w[{HYPHENS}]\Z", plain[:start][-2:]) or re.match(rf"[{HYPHENS}]\w", plain[end:])
            if not cut:  # "toxic" is no quote of "non-toxic"
                return " ".join(plain[start : end + plain.startswith(".", end)].split())
    return None
