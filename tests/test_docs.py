"""Runs every Python example of the README and the docs, page by page. A text block after one is its output."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.processes import run_script

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\s*^```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)
BREAK = "--- next example ---"


def run_afresh(path):
    """In an interpreter that has imported nothing, as a new user's has not."""
    ran = subprocess.run([sys.executable, path], capture_output=True, text=True, check=False)
    return ran.returncode, ran.stdout, ran.stderr


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run_and_print_what_the_page_shows(page):
    examples = EXAMPLE.findall(page.read_text())
    Path("page.py").write_text(f"\nprint({BREAK!r})\n".join(code for code, _ in examples))
    status, output, errors = (run_afresh if page.name == "README.md" else run_script)("page.py")
    assert (status, errors) == (0, "")
    for printed, (code, shown) in zip(output.split(f"{BREAK}\n"), examples, strict=True):
        assert printed == shown or not shown, code


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_cited_tests_exist(page):
    text = page.read_text()
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for path, name in re.findall(r"(tests/[\w/]+\.py)(?:::(\w+))?", text):
        assert not name or f"def {name}(" in (ROOT / path).read_text(), name
        assert (ROOT / path).exists(), path
