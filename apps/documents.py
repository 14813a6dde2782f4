"""Turns a Markdown, text, HTML or PDF file into passages."""

import re
from pathlib import Path

from teamgraph.apps.passages import Passage

INSTALL = "in a checkout of teamgraph, run: pip install '.[research]'"
BLOCKS = "address article aside blockquote br caption dd details div dt figcaption footer h1 h2 h3 h4 h5 h6 header hr"
BLOCKS += " li main nav option p pre section summary title tr"
# Up to 1,500 characters, ending at a paragraph if it can, else at a sentence, else at a word.
PASSAGE = re.compile(r".{1,1500}\Z|.{500,1498}\n\n|.{500,1498}[.!?]\s|.{500,1499}\s|.{1,1500}", re.DOTALL)


def _text(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8; save it as UTF-8") from None
    return [text]


def _html(path: Path) -> list[str]:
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
    return [re.sub(r"\n\s*\n\s*", "\n\n", re.sub(r"[^\S\n]+", " ", page.get_text()))]


def _pdf(path: Path) -> list[str]:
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
    except ImportError as error:
        return [], f"it needs {error.name}; {INSTALL}"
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
