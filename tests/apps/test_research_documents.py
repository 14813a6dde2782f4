"""Reading a folder of real files, and checking quotes against it."""

import os
import sys

import pytest
from fpdf import FPDF

from teamgraph import SetupError
from teamgraph.apps import folder as folders
from teamgraph.apps.folder import Folder
from teamgraph.apps.passages import Citation, Passage, check

PUMP = "The Larkspur pump has a five-year warranty."


@pytest.fixture
def docs(tmp_path):
    (folder := tmp_path / "docs").mkdir()
    (folder / "pump.md").write_text(PUMP)
    return folder


def write_pdf(path, *pages, password=None):
    pdf = FPDF()
    pdf.set_font("helvetica")
    if password is not None:
        pdf.set_encryption(owner_password="owner", user_password=password)
    for text in pages:
        pdf.add_page()
        pdf.multi_cell(40, text=text)
    pdf.output(path)


@pytest.mark.parametrize("password", [None, ""])
def test_a_quote_over_a_pdfs_line_breaks_is_found_with_its_page(docs, password):
    sentence = "The impeller is replaced after 9,000 hours of service."
    write_pdf(docs / "Manual.PDF", "Contents", sentence, password=password)
    [hit] = Folder(docs).search("impellers")
    assert "\n" in hit.text
    checked = check(Citation(source="Manual.PDF", quote=sentence), [hit])
    assert (checked.page, checked.problem) == (2, None)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_html_is_read_as_a_browser_shows_it(docs, encoding):
    page = f"""<meta charset="{encoding}"><style>p {{}}</style><script>let hidden</script><!-- draft -->
    <h1>Café</h1><p>The <b>v</b>alve&nbsp;lasts 10<sup>3</sup> h<br>or more<table><tr><td>12<td>34<tr><td>5</table>"""
    (docs / "valve.html").write_text(page, encoding=encoding)
    [hit] = Folder(docs).search("cafe")
    assert " ".join(hit.text.split()) == "Café The valve lasts 10^3 h or more | 12 | 34 | 5"


@pytest.mark.parametrize(
    ("markup", "seen"),
    [
        ("<span>5</span><span>7</span>", "5 7"),
        ("<div><strong>5</strong><!-- --><span><b>7</b> days</span></div>", "5 7 days"),
        ("<span>Stock</span><span>12</span><span>Price</span><span>List</span>", "Stock 12 Price List"),
        ("<a>home</a><a>about</a>", "home about"),
        ("5<img src=x>7<button>8</button>9<ul>10</ul>", "5 7 8 9 10"),
        ("<b>H</b>ello <span>w</span><span>orld</span><span>!</span>", "Hello world!"),
        ("<b>1</b><i>2</i> 3<span>4</span> <span>H</span><sub>2</sub><span>O</span>", "12 34 H2O"),
        ("<span>$</span><span>5</span><span>.99</span>", "$5.99"),
        ("<code><span>0x</span><span>1F</span></code>", "0x1F"),
    ],
)
def test_html_elements_that_touch_are_one_word_or_two(docs, markup, seen):
    (docs / "a.html").write_text(f"<p>Note: {markup}</p>")
    [hit] = Folder(docs).search("note")
    assert " ".join(hit.text.split()) == f"Note: {seen}"


def test_text_from_windows_reads_the_same(docs):
    (docs / "note.txt").write_bytes("\ufeffCafé open.\r\n\r\nDaily.\r\n".encode())
    assert Folder(docs).read("note.txt", 1) == [Passage("note.txt", "Café open.\n\nDaily.", None, 1)]


def test_a_long_file_is_split_between_sentences_and_loses_nothing(docs):
    text = " ".join(f"Sentence number {number} is here." for number in range(140))
    (docs / "long.txt").write_text(text)
    parts = Folder(docs).read("long.txt", 1)
    assert " ".join(part.text for part in parts) == text
    assert [part.text[-5:] for part in parts] == ["here."] * 3
    assert Folder(docs).search("number 139")[0] == parts[2]
    with pytest.raises(ValueError, match="parts 1 to 3"):
        Folder(docs).read("long.txt", 0)


@pytest.mark.parametrize(
    ("query", "found"), [('"pump" AND (NEAR* -', ["pump.md"]), ("?", []), ("", []), ("保証", ["j.md"])]
)
def test_any_query_is_only_words(docs, query, found):
    (docs / "j.md").write_text("ポンプの保証は五年です。")
    assert [hit.source for hit in Folder(docs).search(query)] == found


def test_every_file_that_is_not_read_is_named(docs, monkeypatch):
    monkeypatch.setattr(folders, "MOST_FILE_BYTES", 5_000)
    monkeypatch.setattr(folders, "MOST_CHARS", 1_000)
    write_pdf(docs / "locked.pdf", "Secret", password="word")
    write_pdf(docs / "scan.pdf", "")
    write_pdf(docs / "mixed.pdf", "Typed", "")
    files = {"cut.pdf": b"%PDF-1.4", "old.txt": b"caf\xe9", "wide.txt": b"a\0", "plan.docx": b"PK", "empty.md": b""}
    for name, content in (files | {"big.txt": b"x" * 5_001, "long.txt": b"x" * 1_001}).items():
        (docs / name).write_bytes(content)
    os.mkfifo(docs / "pipe.txt")
    (docs / "loop.md").symlink_to("loop.md")
    unread = Folder(docs).survey()
    assert unread.pop("cut.pdf")
    assert unread == {
        "big.txt": "it is over 5,000 bytes",
        "empty.md": "it has no text",
        "locked.pdf": "it needs a password",
        "long.txt": "it would take the folder's text over 1,000 characters",
        "loop.md": "it is not a regular file",
        "mixed.pdf": "no text on page 2; the rest was read",
        "old.txt": "it is not UTF-8; save it as UTF-8",
        "pipe.txt": "it is not a regular file",
        "plan.docx": "its type is not supported",
        "scan.pdf": "it has no text; a scan needs OCR first",
        "wide.txt": "it is binary, or UTF-16; save it as UTF-8",
    }


def test_a_missing_parser_is_named_with_the_install_line(docs, monkeypatch):
    write_pdf(docs / "manual.pdf", "Text")
    monkeypatch.setitem(sys.modules, "pypdf", None)
    assert (
        Folder(docs)
        .survey()["manual.pdf"]
        .endswith("PDF needs an extra. In a checkout of teamgraph, run: pip install '.[research]'")
    )


def test_reads_stay_inside_the_folder(docs, tmp_path):
    (secret := tmp_path / "secret.md").write_text("salaries")
    (docs / ".private.md").write_text("salaries")
    (docs / "link.md").symlink_to(secret)
    (docs / "up").symlink_to(tmp_path)
    (docs / "alias.md").symlink_to("pump.md")
    folder = Folder(docs)
    outside = dict.fromkeys(["link.md", "up"], "it links to a place outside the folder")
    assert folder.survey() == outside | {".private.md": "it is hidden, or links to a hidden file"}
    assert folder.search("salaries") == []
    assert folder.read("alias.md", 1)[0].text == PUMP
    for name in "../secret.md", str(secret), "link.md", "up/secret.md", ".private.md":
        with pytest.raises(ValueError, match="There is no document"):
            folder.read(name, 1)


def test_a_survey_sees_what_has_changed(docs):
    (folder := Folder(docs)).survey()
    (docs / "pump.md").write_text("Withdrawn.")
    folder.survey()
    assert folder.search("warranty") == []


def test_a_missing_folder_is_refused():
    with pytest.raises(SetupError, match="There is no folder"):
        Folder("missing")


TEXT = "The pump\u2019s **\ufb01lter** costs $120.50 and\nworks at -5 degrees, or < 40 bar. 保証は五年です。"


@pytest.mark.parametrize("quote", ["the pump's filter costs $120.50.", "and works at -5 degrees", "保証は五年"])
def test_typography_does_not_fail_a_quote(quote):
    assert check(Citation(source="a", quote=quote), [Passage("a", TEXT)]).problem is None


@pytest.mark.parametrize(
    "quote",
    [
        *(
            "filter costs $12",
            "filter costs $120",
            "filter costs €120.50",
            "works at 5 degrees",
            "degrees, or > 40 bar",
        ),
        *("The pump ... works at", "ilter costs $120.50", "costs", "", "...", "only in the other source"),
    ],
)
def test_a_changed_or_empty_quote_fails(quote):
    passages = [Passage("a", TEXT), Passage("b", "only in the other source")]
    assert check(Citation(source="a", quote=quote), passages).problem


@pytest.mark.parametrize(
    ("text", "quote", "shown"),
    [
        ("The balance is -$500 today.", "The balance is $500 today.", None),
        ("The limit is 10³ units.", "The limit is 103 units.", None),
        ("The drug is non-toxic to humans.", "toxic to humans", None),
        ("It draws 5 mW at rest.", "It draws 5 MW at rest.", "It draws 5 mW at rest."),
    ],
)
def test_a_quote_cannot_change_what_the_source_says(text, quote, shown):
    checked = check(Citation(source="a", quote=quote), [Passage("a", text)])
    assert (None if checked.problem else checked.quote) == shown


def test_struck_out_text_is_not_read(tmp_path):
    (tmp_path / "a.html").write_text("<p>Refund in <del>60</del><ins>90</ins> days</p>")
    folder = Folder(tmp_path)
    folder.survey()
    assert [passage.text for passage in folder.search("refund")] == ["Refund in 90 days"]


def test_hidden_files_are_named_and_not_read_even_through_a_link(tmp_path):
    for name in "a.md", ".notes.md", ".env":
        (tmp_path / name).write_text(f"secret in {name}")
    (tmp_path / "link.txt").symlink_to(".env")
    folder = Folder(tmp_path)
    assert set(folder.survey()) == {".notes.md", "link.txt"}
    assert [passage.source for passage in folder.search("secret \0")] == ["a.md"]
