"""The review notebook, in a real Jupyter kernel."""

from test_notebooks import own_folders, printed_by  # noqa: F401


def test_the_notebook_waits_for_approval_and_then_comments():
    printed = printed_by("06_review.ipynb")
    assert printed.startswith("Model: scripted. None is configured.\nwaiting ['run_tests']\n")
    assert "    AssertionError\n" in printed
    assert printed.endswith("is 6.\n- Line 1 (ruff F401): `os` imported but unused\n")
