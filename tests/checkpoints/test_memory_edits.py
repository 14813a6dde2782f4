"""A text is one memory, however it came to be: by an edit, a repeat or an import."""

from random import Random

import pytest

from teamgraph import Agent, Memory, Team
from teamgraph.testing import ScriptedModel


@pytest.fixture
def open_team():
    teams = []

    def opened(db="sqlite://"):
        teams.append(Team(Agent("aide", memory=Memory()), model=ScriptedModel(), db=db))
        return teams[-1]

    yield opened
    for team in teams:
        team.checkpointer.close()


def listed(team):
    return [(memory.text, memory.core) for memory in team.memories("ann")]


@pytest.mark.parametrize("text", ["Lives in Bergen", "it is", "?!"])
def test_remembering_what_an_edit_wrote_is_the_same_memory(open_team, sqlite_url, text):
    memory = (team := open_team(sqlite_url)).memory("ann")
    edited = memory.update(memory.remember("Lives in Oslo").id, text)
    theirs = team.memory("bob").remember(text)
    assert memory.remember(text).id == edited.id
    assert memory.forget(edited.id) == [edited.id]
    assert (listed(team), team.memories("bob")) == ([], [theirs])


def test_an_edit_to_another_memorys_text_takes_it_over(open_team):
    memory = (team := open_team()).memory("ann")
    memory.remember("Is vegan", importance=9, core=True)
    note = memory.remember("Eats fish", importance=2)
    merged = memory.update(note.id, "Is vegan")
    assert team.memories("ann") == [merged]
    assert (merged.id, merged.importance, merged.core) == (note.id, 9, True)


def test_no_order_of_changes_stores_a_text_twice(open_team, db_url):
    memory, random, ids = (team := open_team(db_url)).memory("ann"), Random(1), {}
    for _ in range(50):
        text, action = random.choice(["tea", "Tea", "teas", "coffee"]), random.random()
        if action < 0.4 or not ids:
            remembered = memory.remember(text, core=random.random() < 0.3)
            assert ids.setdefault(text, remembered.id) == remembered.id
        elif action < 0.85:
            ids[text] = memory.update(ids.pop(random.choice(sorted(ids))), text).id
        else:
            memory.forget(ids.pop(random.choice(sorted(ids))))
        assert sorted((found.text, found.id) for found in team.memories("ann")) == sorted(ids.items())


@pytest.mark.parametrize("core", [True, False])
@pytest.mark.parametrize("edited_in", ["source", "target"])
def test_a_second_import_keeps_the_newer_of_a_moved_memory(open_team, edited_in, core):
    teams = {"source": open_team(), "target": open_team()}
    old = teams["source"].memory("ann").remember("Lives in Oslo", core=not core)
    teams["target"].checkpointer.import_threads(teams["source"].checkpointer)
    teams[edited_in].memory("ann").update(old.id, "Lives in Bergen", core=core)
    teams["target"].checkpointer.import_threads(teams["source"].checkpointer)
    assert listed(teams["target"]) == [("Lives in Bergen", core)]


def test_forget_takes_the_same_text_that_an_import_brought_under_another_id(open_team):
    source, target = open_team(), open_team()
    source.memory("ann").remember("Lives in Bergen")
    memory = target.memory("ann")
    edited = memory.update(memory.remember("Lives in Oslo").id, "Lives in Bergen")
    target.checkpointer.import_threads(source.checkpointer)
    memory.forget(edited.id)
    assert listed(target) == []
