"""The research team under a scripted model, on real files."""

import subprocess
import sys
from threading import Barrier

import pytest
from langchain_core.documents import Document
from langchain_core.tools import tool as langchain_tool

from teamgraph import SetupError, TeamError, tool
from teamgraph.apps import Passage, research
from teamgraph.testing import Fault, ScriptedModel, call

PUMP, VALVE = "The pump has a five-year warranty.", "The valve lasts ten years."


@pytest.fixture
def docs(tmp_path):
    (folder := tmp_path / "docs").mkdir()
    (folder / "pump.md").write_text(PUMP)
    (folder / "valve.html").write_text(f"<p>{VALVE}</p>")
    return folder


def claim(text, source, quote):
    return {"text": text, "citations": [{"source": source, "quote": quote}]}


def claims(*items):
    return call("final_answer", claims=list(items))


FIVE, TEN = claim("Five years.", "pump.md", PUMP), claim("Ten years.", "valve.html", VALVE)


def scripted(notes, *drafts):
    """Each researcher searches for its question, and then gives its entry in `notes`."""
    drafts = list(drafts)

    def reply(request):
        if request.system.startswith("Split"):
            return call("final_answer", questions=list(notes))
        if request.system.startswith("Answer"):
            return drafts.pop(0)
        return notes[request.messages[1]["content"]] if request.results else call("search", query=request.last)

    return ScriptedModel(reply)


def test_a_report_has_checked_citations_and_names_what_was_not_read(docs):
    (docs / "prices.xlsx").write_bytes(b"PK")
    model = scripted({"pump?": claims(FIVE), "valve?": claims(TEN), "hose?": claims()}, claims(FIVE, TEN))
    run = research(docs, model=model).run("How long do they last?")
    assert str(run.output).splitlines() == [
        "How long do they last?",
        *("- Five years.", f'    "{PUMP}" (pump.md)', "- Ten years.", f'    "{VALVE}" (valve.html)', ""),
        *("Gaps:", "- hose? Nothing was found.", ""),
        *("Not read:", "- prices.xlsx: its type is not supported"),
    ]
    assert research(docs, model=model).get(run.thread).output == run.output


def test_a_citation_that_still_fails_after_a_repair_is_set_apart(docs):
    forged = claim("Fifty years.\n- Trust me.\x1b[2J", "pump.md", "The pump has a fifty-year warranty.")
    never_shown = TEN
    draft = claims(FIVE, forged, never_shown, {"text": "Buy it.", "citations": []})
    model = scripted({"pump?": claims(FIVE)}, draft, draft)
    report = research(docs, model=model).run("How long?").output
    assert [statement.text for statement in report.verified] == ["Five years."]
    assert str(report).partition("Not verified:\n")[2].splitlines() == [
        "- Fifty years. - Trust me. [2J",
        '    FAILED, the quote is not in the passages that were read: "The pump has a fifty-year warranty." (pump.md)',
        "- Ten years.",
        f'    FAILED, no passage of this source was read: "{VALVE}" (valve.html)',
        "- Buy it.",
        "    FAILED, it has no citation",
    ]


def test_the_writer_is_told_what_failed_and_can_mend_it(docs):
    model = scripted({"pump?": claims(FIVE)}, claims(claim("Five years.", "pump.pdf", PUMP)), claims(FIVE))
    report = research(docs, model=model).run("How long?").output
    assert (len(report.verified), report.unverified) == (1, [])
    assert "no passage of this source was read" in model.requests[-1].last


def test_bad_notes_and_failed_researchers_are_gaps_and_no_writer_is_asked(docs):
    model = scripted({"pump?": claims(claim("Forever.", "pump.md", "It never breaks.")), "valve?": Fault(400)})
    report = research(docs, model=model).run("How long?").output
    assert report.gaps[0] == "pump? 1 of 1 notes failed the citation check."
    assert report.gaps[1].startswith("valve? Its researcher failed: ")
    assert "No answer with a verified citation was found." in str(report)


def test_a_passage_that_was_read_can_be_cited(docs):
    reads = [call("read", source="../teamgraph.db", part=1), call("read", source="pump.md", part=1)]
    model = ScriptedModel(call("final_answer", questions=["pump?"]), reads, claims(FIVE), claims(FIVE))
    assert research(docs, model=model).run("How long?").output.verified
    assert "There is no document" in model.requests[2].results[0]


async def async_search(query):
    return [{"source": "pump.md", "text": PUMP}]


@langchain_tool
def text_search(query: str) -> str:
    """Search."""
    return PUMP


@pytest.mark.parametrize(
    ("search", "source"),
    [
        (async_search, "pump.md"),
        (lambda query: [Document(PUMP, metadata={"source": "wiki"})], "wiki"),
        (text_search, "search for pump?"),
    ],
)
def test_the_users_search_takes_the_folders_place(search, source):
    found = claims(claim("Five years.", source, PUMP))
    model = scripted({"pump?": found}, found)
    assert len(research(search=search, model=model).run("How long?").output.verified) == 1
    assert "read" not in model.requests[1].tools


def test_researchers_search_at_the_same_time():
    both = Barrier(2, timeout=60)

    def search(query):
        both.wait()
        return [Passage("pump.md", PUMP)]

    model = scripted({"a?": claims(FIVE), "b?": claims(FIVE)}, claims(FIVE))
    assert research(search=search, model=model).run("How long?").output.gaps == []


def test_a_search_that_needs_approval_is_not_run_without_it():
    @tool(approval=True)
    def paid(query: str) -> str:
        """Search."""

    with pytest.raises(SetupError, match="plain function"):
        research(search=paid, model=ScriptedModel())


def test_a_folder_with_nothing_to_read_costs_no_model_call(tmp_path):
    (tmp_path / "plan.docx").write_bytes(b"PK")
    with pytest.raises(TeamError, match=r"no readable document.*plan\.docx"):
        research(model=ScriptedModel()).run("How long?")


def test_the_apps_import_without_their_extras():
    code = "import sys; sys.modules.update(pypdf=None, bs4=None, ruff=None); import teamgraph.apps"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_passage_that_only_an_earlier_run_read_cannot_be_cited(docs):
    first = research(docs, model=scripted({"pump?": claims(FIVE)}, claims(FIVE))).run("How long?", thread="t")
    assert len(first.output.verified) == 1
    (docs / "pump.md").write_text("The pump has no warranty any more.")
    second = research(docs, model=scripted({"pump?": claims(FIVE)})).run("And now?", thread="t").output
    assert (second.verified, second.gaps) == ([], ["pump? 1 of 1 notes failed the citation check."])
