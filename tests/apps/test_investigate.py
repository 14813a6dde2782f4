"""The app and its factory, on real databases and with scripted models."""

import csv
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import make_url
from typer.testing import CliRunner

from teamgraph.apps import investigate
from teamgraph.apps.factory import main, make_factory
from teamgraph.apps.readonly import ReadOnlyDatabase
from teamgraph.cli import app
from teamgraph.testing import Endpoint, ScriptedModel, call

LAST_WEEK = """
    FROM batches b JOIN lines l ON l.id = b.line_id JOIN batch_materials m ON m.batch_id = b.id
    JOIN material_lots t ON t.id = m.lot_id AND t.material = 'resin'
    WHERE l.plant = 'Riverside' AND b.made_on >= '2026-03-09'
"""
FACTORS = {"material": "t.id", "maintenance": "b.line_id", "process": "b.shift"}
YIELD = "100.0 * sum(good_units) / sum(units)"


def rows(text):
    return list(csv.reader(text.splitlines()))[1:]


def detective(request):
    """Knows no answer: it takes the worst case of each factor, and then each of those without the other two."""
    if "delegate_to_analyst" not in request.tools:
        if request.results:
            return rows(request.last)[0][0]
        return call("query", sql=f"SELECT {request.last}, {YIELD} {LAST_WEEK} GROUP BY 1 ORDER BY 2")
    if not request.results:
        return [call("delegate_to_analyst", task=column) for column in FACTORS.values()]
    if "\n" in request.last:
        return min((rows(result)[0] for result in request.results), key=lambda row: float(row[1]))[0]
    suspects = dict(zip(FACTORS.values(), request.results, strict=True))
    alone = {
        name: " ".join(f"AND {column} {'=' if other == name else '<>'} '{other}'" for column, other in suspects.items())
        for name in suspects.values()
    }
    return [call("query", sql=f"SELECT '{name}', coalesce({YIELD}, 100) {LAST_WEEK} {alone[name]}") for name in alone]


@pytest.mark.parametrize(("seed", "kind"), [(0, "material"), (1, "maintenance"), (3, "process")])
def test_sql_through_the_team_finds_the_planted_cause(db_url, seed, kind):
    cause = make_factory(db_url, seed)
    with ScriptedModel(detective) as model:
        run = investigate(db_url, trust_role=True, model=model).run("Why did yield drop?")
    assert (run.output, cause.kind) == (cause.culprit, kind)
    assert [result.status for result in run.results] == ["done"] * 3
    assert "lot_id TEXT -> material_lots" in model.requests[1].system


@pytest.mark.parametrize("seed", [5, 6, 7])
def test_the_drop_is_at_one_plant_and_an_innocent_suspect_looks_guilty_by_itself(sqlite_url, seed):
    make_factory(sqlite_url, seed)
    query = ReadOnlyDatabase(sqlite_url).query
    weeks = (
        f"SELECT plant, made_on >= '2026-03-09', {YIELD} FROM batches JOIN lines ON lines.id = line_id GROUP BY 1, 2"
    )
    assert [row[:2] for row in rows(query(weeks)) if float(row[2]) < 93] == [["Riverside", "1"]]
    gaps = []
    for column in FACTORS.values():
        yields = [float(row[0]) for row in rows(query(f"SELECT {YIELD} {LAST_WEEK} GROUP BY {column}"))]
        gaps.append(max(yields) - min(yields))
    assert sum(gap > 2 for gap in gaps) >= 2


def test_one_command_makes_the_same_factory_for_a_seed_and_overwrites_nothing():
    def dump(name):
        with closing(sqlite3.connect(name)) as connection:
            return list(connection.iterdump())

    cause = make_factory("sqlite:///a.db", 4)
    command = [sys.executable, "-m", "teamgraph.apps.factory", "b.db", "--seed", "4", "--reveal"]
    made = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (made.stdout.splitlines()[-1], made.stderr) == (cause.story, "")
    assert dump("a.db") == dump("b.db")

    with closing(sqlite3.connect("mine.db")) as connection:
        connection.execute("CREATE TABLE maintenance (note)")
    before = dump("mine.db")
    with pytest.raises(SystemExit, match="Nothing was written"):
        main("mine.db")
    assert dump("mine.db") == before


def test_a_large_schema_is_looked_up():
    with closing(sqlite3.connect("wide.db")) as connection:
        columns = ", ".join(f"column_{n} TEXT" for n in range(300))
        connection.executescript("".join(f"CREATE TABLE {name} ({columns});" for name in ("ovens", "presses")))
    with ScriptedModel(call("find_tables", word="Oven"), lambda request: request.last) as model:
        run = investigate("wide.db", model=model).run("Why?")
    assert "ovens, presses" in model.requests[0].system
    assert "column_0" not in model.requests[0].system
    assert run.output.startswith("ovens(column_0 TEXT")
    assert "presses" not in run.output


def test_from_the_command_line_a_refused_write_goes_back_to_the_model(monkeypatch):
    make_factory("sqlite:///factory.db")
    replies = call("query", sql="DELETE FROM lines"), call("query", sql="SELECT id FROM lines"), lambda r: r.last
    with Endpoint(*replies) as endpoint:
        for name, value in endpoint.env.items():
            monkeypatch.setenv(name, value)
        result = CliRunner().invoke(app, "run investigate Why? --url factory.db --max-rows 1 --model any")
    assert result.stdout.startswith("id\nH1\n(Cut after 1 rows.")
    assert "readonly database" in endpoint.requests[1].last


def test_the_password_reaches_no_prompt_and_is_not_stored(postgres_url):
    make_factory(postgres_url)
    url = make_url(postgres_url)
    url = url.set(password=url.password or "open-sesame")
    model = ScriptedModel([call("query", sql="SELECT * FROM lines"), call("query", sql="nonsense")], "Done.")
    team = investigate(url.render_as_string(hide_password=False), trust_role=True, model=model, db="sqlite:///team.db")
    with team.checkpointer:
        team.run("Why?")
    stored = b"".join(path.read_bytes() for path in Path().glob("team.db*") if path.is_file())
    for seen in str(model.requests), stored.decode("latin-1"):
        assert "Riverside" in seen
        assert url.password not in seen
