"""Cases from objects and files."""

from pathlib import Path

import pytest

from teamgraph import InvalidInput
from teamgraph.evals import Case, read_cases

CASES = [
    Case("Where is order 007, please?", "007", id="a", trajectory="lookup -> ...", data={"order_id": "007"}),
    Case('Say "süß";\nthen stop', id="b", status="waiting", then=["One", "Two"], state={"tier": 2}),
]
CLEAN = (
    "id,input,expected,trajectory,status,then,state,order_id\n"
    'a,"Where is order 007, please?",007,lookup -> ...,,,,007\n'
    'b,"Say ""süß"";\nthen stop",,,waiting,"One\nTwo","{""tier"": 2}",\n'
)
SAVED = {
    "clean": CLEAN,
    "by Excel": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Input\nCases, from March,,\n,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\na,", "\n\n,,,,,,,\na,") + ",,\n  \n",
    "letter case": CLEAN.replace("id,input,expected", " ID,Input , EXPECTED")
    .replace("order_id", "Order ID")
    .replace("waiting", "Waiting"),
    "header twice": CLEAN.replace("\nb,", "\n" + CLEAN.partition("\n")[0] + "\nb,"),
    "row numbers": "," + CLEAN.replace("\na,", "\n0,a,").replace("\nb,", "\n1,b,"),
    **{
        f"separator {mark!r}": f"sep={mark}\n" + CLEAN.replace(", ", "\0").replace(",", mark).replace("\0", ", ")
        for mark in ";\t|"
    },
}


def written(name, text):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


@pytest.mark.parametrize("form", SAVED)
def test_a_csv_as_people_save_it_gives_the_same_cases(form):
    assert read_cases(written("cases.CSV", SAVED[form])) == CASES


def test_jsonl_and_dicts_give_the_same_cases():
    text = (
        '\ufeff{"ID": "a", "Input": "Where is order 007, please?", "expected": "007", "trajectory": "lookup -> ...", '
        '"order_id": "007", "persona": null}\r\n\r\n'
        '{"id": "b", "input": "Say \\"süß\\";\\nthen stop", "status": "waiting", "then": ["One", "Two"], '
        '"state": {"tier": 2}}'
    )
    assert read_cases(written("cases.jsonl", text)) == CASES
    assert read_cases(map(vars, CASES)) == CASES


def test_cases_without_ids_are_named_after_their_input():
    cases = read_cases(["Hi  there", Case("Hi there"), Case("Other", id="Hi there (2)"), "Hi there"])
    assert [case.id for case in cases] == ["Hi there", "Hi there (3)", "Hi there (2)", "Hi there (4)"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.csv", "input,expected\nHi, there,ok\n", "row 2: 'ok' has no column name"),
        ("c.csv", 'Title\ninput,expected\nHi,ok\n"Hi,ok\nBye,ok\n', "row 4: a quote is not closed"),
        ("c.csv", "input,expected\n\n,ok\n", "row 3: There is no input"),
        ("c.csv", "input,Input\na,b\n", "row 1: two columns are named 'input'"),
        ("c.csv", "input,expectd\na,b\n", "row 2: 'expectd' is not a field of a case. Did you mean 'expected'?"),
        ("c.csv", "id,input\n1,a\n1,b\n", r"row 3: The id '1' is used already \(c.csv, row 2\)"),
        ("c.csv", "input,state\na,{tier: 2}\n", "row 2, column 'state': This is not JSON"),
        ("c.csv", "input,trajectory\na,refund(5)\n", r"row 2: The trajectory cannot be read at '\(5\)'"),
        ("c.csv", "question,answer\na,b\n", "no row has a column named 'input'"),
        ("c.csv", "input\n", "There are no cases"),
        ("c.csv", "input\nsüß\n".encode("cp1252"), "line 2: this is not UTF-8"),
        ("c.jsonl", '{"input": "a"}\n\n{"input": "b"\n', "line 3: This is not JSON"),
        ("c.jsonl", '{"input": "a", "input": "b"}', "line 1: 'input' is given twice"),
        ("c.jsonl", '["a"]', "line 1: A line must be an object"),
        ("c.jsonl", "[" * 100_000, "line 1: This JSON is nested too deeply"),
        ("c.jsonl", '{"input": "a", "then": "b"}', "line 1: A case's then must be a list of texts"),
        ("c.xlsx", "", "is not a .jsonl, .csv or .tsv file"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_doubtful_file_is_refused_with_the_place_and_the_cause(name, text, message):
    with pytest.raises(InvalidInput, match=message):
        read_cases(written(name, text))


def test_a_long_cell_is_read_whole():
    assert len(read_cases(written("c.csv", "input\n" + "x" * 200_000))[0].input) == 200_000
