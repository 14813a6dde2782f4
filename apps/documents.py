"""Turns a Markdown, text, HTML or PDF file into passages."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from teamgraph.apps.passages import Passage
from teamgraph.state.errors import needing_extra

if TYPE_CHECKING:
    from bs4 import Tag

BLOCKS = "address article aside blockquote br caption dd details div dt figcaption footer h1 h2 h3 h4 h5 h6 header hr"
BLOCKS += " li main nav option p pre section summary title tr center dl fieldset figure form legend ol table ul"
WIDGETS = "button img input label select svg textarea"
# Elements that only restyle their letters, so that two in a row are still one word.
STYLES = {"b", "big", "em", "font", "i", "ins", "mark", "small", "strong", "u"}
# Up to 1,500 characters, ending at a paragraph if it can, else at a sentence, else at a word.
PASSAGE = re.compile(r".{1,1500}\Z|.{500,1498}\n\n|.{500,1498}[.!?]\s|.{500,1499}\s|.{1,1500}", re.DOTALL)


def _text(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8; save it as UTF-8") from None
    return [text]


def _html(path: Path) -> list[str]:
    with needing_extra("research", "HTML"):
        from bs4 import BeautifulSoup

    page = BeautifulSoup(path.read_bytes(), "html.parser")
    for tag in page.find_all(BLOCKS.split()):
        tag.insert_before("\n")
        tag.append("\n")
    for cell in page.find_all(["td", "th"]):
        cell.insert_before(" | ")
    for struck in page.find_all(["del", "s", "strike"]):  # withdrawn text is nothing to cite
        struck.extract()
    for raised in page.find_all("sup"):  # or 10<sup>3</sup> would read as 103
        raised.insert_before("^")
    for tag in list(filter(_stands_apart, page.find_all())):
        tag.insert(0, " ")
    for widget in page.find_all(WIDGETS.split()):
        widget.insert(0, " ")
        widget.append(" ")
    return [re.sub(r"\n\s*\n\s*", "\n\n", re.sub(r"[^\S\n]+", " ", page.get_text()))]


def _stands_apart(tag: "Tag") -> bool:
    """Whether an element begins a new word, although it touches the one before. Style sheets space such neighbours."""
    from bs4 import Comment, Tag

    before = next((node for node in tag.previous_siblings if not isinstance(node, Comment)), None)
    if not isinstance(before, Tag) or {before.name, tag.name} <= STYLES or "sub" in (before.name, tag.name):
        return False
    last, first = before.get_text()[-1:], next(iter(tag.strings), "")[:1]
    new_word = (
        first.isdigit() or last.isdigit() or (last.islower() and first.isupper()) or before.name == tag.name == "a"
    )
    # In code, elements are only colours.
    return last.isalnum() and first.isalnum() and new_word and not tag.find_parent(["pre", "code"])


def _pdf(path: Path) -> list[str]:
    with needing_extra("research", "PDF"):
        from pypdf import PdfReader
        from pypdf.errors import FileNotDecryptedError

    try:
        return [page.extract_text() for page in PdfReader(path).pages]
    except FileNotDecryptedError:
        raise ValueError("it needs a password") from None


READERS = {
    **dict.fromkeys([".md", ".markdown", ".txt", ".rst"], _text),
    **dict.fromkeys([".html", ".htm"], _html),
    ".pdf": _pdf,
}


def read_document(path: Path, name: str) -> tuple[list[Passage], str | None]:
    """The passages, and what kept all or some of the file from being read."""
    reader = READERS[path.suffix.lower()]
    try:
        pages = reader(path)
    except Exception as error:  # a parser can raise anything on a damaged file
        return [], str(error) or type(error).__name__
    if reader is not _pdf and "\0" in pages[0]:
        return [], "it is binary, or UTF-16; save it as UTF-8"
    passages: list[Passage] = []
    for number, page in enumerate(pages, 1):
        for text in filter(None, map(str.strip, PASSAGE.findall(page))):
            passages.append(Passage(name, text, number if reader is _pdf else None, len(passages) + 1))
    if not passages:
        return [], "it has no text" + ("; a scan needs OCR first" if reader is _pdf else "")
    blank = [str(number) for number, page in enumerate(pages, 1) if not page.strip()]
    return passages, f"no text on page {', '.join(blank)}; the rest was read" if blank else None
