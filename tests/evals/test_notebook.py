"""The notebook on traces and comparisons, in a real Jupyter kernel."""

from test_notebooks import own_folders, printed_by  # noqa: F401


def test_the_notebook_shows_what_a_handoff_left_out_and_finds_the_scripts_fault():
    printed = printed_by("08_trace_and_compare.ipynb")
    assert printed.startswith("Model: scripted. None is configured.\ntriage -> orders\norders -> refunds\n")
    assert "  left out: tool: Order 321 is delivered.\n" in printed
    assert printed.endswith('+ refunds: refund {"order_id": 323}\nright_refunds: refunded [323]\n')
