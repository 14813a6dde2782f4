"""The research notebook, in a real Jupyter kernel."""

from test_notebooks import own_folders, printed_by  # noqa: F401


def test_the_notebook_sets_an_invented_quote_apart():
    printed = printed_by("05_research.ipynb")
    assert printed.startswith("Model: scripted. None is configured.\n")
    assert "(valve.html)\n\nNot verified:\n- Repairs are free.\n" in printed
    assert printed.endswith("- prices.xlsx: its type is not supported\n")
