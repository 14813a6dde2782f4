"""The notebooks, and the sync API, in a real Jupyter kernel."""

import ast
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

from teamgraph.testing import Endpoint, call

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


@pytest.fixture(autouse=True)
def own_folders(monkeypatch, tmp_path):
    for name in "IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "TMPDIR":
        monkeypatch.setenv(name, str(tmp_path))


def printed_by(name):
    notebook = NotebookClient(nbformat.read(NOTEBOOKS / name, as_version=4), timeout=120).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output for output in outputs if output.get("name") == "stderr"] == []
    return "".join(output.get("text", "") for output in outputs)


def unchecked_notebooks():
    """Those that no test runs by name."""
    tests = "".join(path.read_text() for path in Path(__file__).parent.rglob("test_*.py"))
    return sorted(path.name for path in NOTEBOOKS.glob("*.ipynb") if f'printed_by("{path.name}")' not in tests)


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.name)
def test_a_notebook_is_stored_without_outputs(path):
    cells = nbformat.read(path, as_version=4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.parametrize("name", unchecked_notebooks())
def test_a_notebook_with_no_test_of_its_own_runs_without_an_error(name):
    printed_by(name)


def test_quickstart_with_a_scripted_model():
    printed = printed_by("01_quickstart.ipynb")
    assert printed.startswith(
        "Model: scripted. None is configured.\n"
        "waiting with refunds\n"
        "approval refund {'order_id': 321, 'amount': 249}\n"
        "done - I have refunded $249.00 on order 321.\n"
        "refunds made: 1\n"
        "triage: 1 calls"
    )
    assert "[triage -> orders]\n[lookup_order {'order_id': 322}]\nOrder 322 was delivered on Monday." in printed
    assert printed.endswith("answer: The kettle hums the morning into shape.\n")


def test_quickstart_uses_the_configured_model(monkeypatch):
    replies = call("transfer_to_refunds"), call("refund", order_id=321, amount=200), "Paid.", "Shipped.", "A line."
    with Endpoint(*replies) as endpoint:
        for name, value in (endpoint.env | {"TEAMGRAPH_MODEL": "chosen"}).items():
            monkeypatch.setenv(name, value)
        printed = printed_by("01_quickstart.ipynb")
    assert printed.startswith("Model: chosen, live.\n")
    assert "done - Paid.\n" in printed


def test_each_view_and_a_memory_across_threads():
    printed = printed_by("03_context_and_memory.ipynb")
    assert (printed.count("tool: Transferred to manager."), printed.count("4111"), printed.count("[hidden]")) == (
        5,
        1,
        1,
    )
    assert printed.endswith("guest-1 Avoid the satay.\nguest-2 Try the satay.\n['Is allergic to peanuts']\n[] []\n")


def test_patterns():
    printed = printed_by("04_patterns.ipynb")
    assert "decided unsafe [('safe', 2), ('unsafe', 1)]\n1 model calls: sales here.\n" in printed
    assert printed.endswith("waiting 3 model calls\ndone 3 model calls\nPublished: It is quiet. It is quick.\n")


def test_crash_and_resume_has_each_effect_once():
    printed = printed_by("02_crash_and_resume.ipynb").splitlines()
    assert "Model: scripted. None is configured." in printed
    assert "status: crashed" in printed
    assert "waiting - unknown_outcome send_receipt {'order_id': 321}" in printed
    assert any(line.startswith("approve() does not answer the unknown_outcome") for line in printed)
    assert printed[-4:] == [
        "manager: approve refund",
        "fork: done - A person rejected this call. Offer a repair first.",
        "original: Refunded $249.00.",
        "in all: ['emailed the receipt for order 321', 'refunded $249.00 on order 321']",
    ]


def test_investigate_crosses_its_findings():
    printed = printed_by("07_investigate.ipynb")
    assert printed.startswith("Model: scripted. None is configured.\n")
    assert "Refused: attempt to write a readonly database\n" in printed
    assert printed.count("task: Compare") == 3
    assert "done\nsupplier,line_id,shift,batches,yield\nEastgate Chemical," in printed
    assert printed.endswith("from a new supplier, is bad.\n")


def test_interrupting_the_kernel_stops_the_run_and_it_can_resume():
    start = """
from teamgraph import Agent, Team
from teamgraph.testing import Reply, ScriptedModel

def hang(request):
    print("asked", flush=True)
    return Reply("Never sent.", delay=600)

team = Team(Agent("clerk"), model=ScriptedModel(hang, "Here I am."))
team.run("Hello", thread="t")
"""
    manager, client = start_new_kernel()

    def interrupt_when_asked(message):
        if message["content"].get("text", "").startswith("asked"):
            manager.interrupt_kernel()

    try:
        reply = client.execute_interactive(start, output_hook=interrupt_when_asked, stop_on_error=False, timeout=120)
        assert reply["content"]["ename"] == "KeyboardInterrupt"
        after = {"seen": "team.get('t').status, team.get('t').reason, team.resume('t').output"}
        seen = client.execute_interactive("", user_expressions=after, timeout=120)["content"]["user_expressions"][
            "seen"
        ]
        assert ast.literal_eval(seen["data"]["text/plain"]) == ("stopped", "interrupted", "Here I am.")
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
