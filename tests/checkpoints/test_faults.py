"""Restarts, poolers, full disks, corrupt rows, shared commits and stale caches."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from sqlalchemy import create_engine, event, text

from support import postgres
from support.plain_graphs import Log, echo, echoed, line, log_of, on, one_node, put, raw, talk, values_of
from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.state.errors import StorageError


@pytest.fixture
def own_url(postgres_server):
    """A schema on the server that these tests may stop."""
    with postgres.fresh_schema(postgres_server.url) as url:
        yield url


def test_a_run_outlives_a_restart_during_its_node(postgres_server, own_url):
    calls = []

    def node(_):
        calls.append("called")
        postgres_server.restart("fast")
        return {"log": ["answer"]}

    saver = SQLCheckpointer(own_url)
    talk(one_node(saver, Log, node), "t", [0])

    assert log_of(SQLCheckpointer(own_url), "t") == [line(0), "answer"]
    assert calls == ["called"]


async def test_busy_threads_outlive_a_crash_of_the_server(postgres_server, own_url):
    graph, under_way = echo(SQLCheckpointer(own_url)), asyncio.Event()

    async def converse(thread):
        for number in range(6):
            await graph.ainvoke({"log": [line(number)]}, on(thread), durability="sync")
            under_way.set()

    async def crash():
        await under_way.wait()
        await asyncio.to_thread(postgres_server.restart)

    await asyncio.gather(crash(), *(converse(f"t{number}") for number in range(10)))

    fresh = SQLCheckpointer(own_url)
    assert [log_of(fresh, f"t{number}") for number in range(10)] == [echoed(range(6))] * 10
    assert len(list(fresh.list(None))) == 10 * 6 * 3


def test_a_commit_whose_acknowledgement_is_lost_is_repeated_harmlessly(postgres_url):
    saver, commits = SQLCheckpointer(postgres_url), []
    saver.threads()

    @event.listens_for(saver.database.engine, "commit")
    def commit_and_drop_every_third(connection):
        commits.append(connection)
        if len(commits) % 3 == 0:
            driver = connection.connection.driver_connection
            driver.commit()
            driver.close()

    talk(echo(saver), "t", range(3))

    fresh = SQLCheckpointer(postgres_url)
    assert log_of(fresh, "t") == echoed(range(3))
    assert len(fresh.history("t")) == 9


def test_savers_share_a_transaction_pooler_and_leave_no_state_on_it(pooled_url):
    def use(number):
        with SQLCheckpointer(pooled_url, schema="agents") as saver:
            talk(echo(saver), f"t{number}", range(8))
            saver.prune([f"t{number}"])
            return log_of(saver, f"t{number}")

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(use, range(4))) == [echoed(range(8))] * 4

    leftovers = (
        "SELECT name FROM pg_prepared_statements UNION SELECT locktype FROM pg_locks WHERE locktype = 'advisory' "
        "UNION SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'"
    )
    with raw(pooled_url) as first, raw(pooled_url) as second:
        assert [connection.scalars(text(leftovers)).all() for connection in (first, second)] == [[], []]


def test_a_full_disk_raises_and_loses_nothing_acknowledged(sqlite_url):
    engine, done = create_engine(sqlite_url), []
    event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA max_page_count = 50"))
    graph = echo(SQLCheckpointer(engine))

    with pytest.raises(StorageError, match="disk is full"):
        for number in range(1000):
            talk(graph, "t", [number])
            done.append(number)
    engine.dispose()

    with_room = SQLCheckpointer(sqlite_url)
    assert done
    assert log_of(with_room, "t")[: 2 * len(done)] == echoed(done)
    talk(echo(with_room), "t", ["later"])
    assert log_of(with_room, "t")[-2:] == echoed(["later"])


@contextmanager
def refusing(url, thread):
    """The database refuses the thread's checkpoints, on PostgreSQL with the error of a full disk."""
    trigger = (
        f"CREATE TRIGGER no_room BEFORE INSERT ON teamgraph_checkpoints FOR EACH ROW WHEN (new.thread = '{thread}')"
    )
    with raw(url) as connection:
        if is_sqlite := url.startswith("sqlite"):
            connection.execute(text(f"{trigger} BEGIN SELECT raise(ABORT, 'disk_full'); END"))
        else:
            body = "BEGIN RAISE disk_full; END"
            connection.execute(text(f"CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS '{body}'"))
            connection.execute(text(f"{trigger} EXECUTE FUNCTION fail()"))
    yield
    with raw(url) as connection:
        connection.execute(text("DROP TRIGGER no_room" if is_sqlite else "DROP FUNCTION fail CASCADE"))


def test_a_run_goes_on_once_the_database_takes_writes_again(saver, fresh, db_url):
    talk(echo(saver), "t", [0])

    with refusing(db_url, "t"), pytest.raises(StorageError, match="disk_full"):
        talk(echo(saver), "t", ["lost"])
    talk(echo(saver), "t", [1])

    assert log_of(fresh, "t") == echoed([0, 1])


async def held_back(saver, threads):
    """Queue a checkpoint for each thread while the writer is busy. Returns the outcomes and the number of commits."""
    commits, busy, go_on = [], threading.Event(), threading.Event()

    def hold(_):
        commits.append("commit")
        busy.set()
        go_on.wait(60)

    event.listen(saver.database.engine, "commit", hold)
    writes = [asyncio.create_task(put(saver.aput, "first"))]
    await asyncio.to_thread(busy.wait, 60)
    writes += [asyncio.create_task(put(saver.aput, thread, value=line(thread))) for thread in threads]
    await asyncio.sleep(0.05)
    assert not any(write.done() for write in writes), "a write was acknowledged before its commit"
    go_on.set()
    return (await asyncio.gather(*writes, return_exceptions=True))[1:], len(commits) - 1


async def test_concurrent_threads_share_one_commit(saver, fresh):
    saver.threads()

    _, commits = await held_back(saver, range(100))

    assert commits == 1
    assert [values_of(fresh, thread)["value"] for thread in range(100)] == list(map(line, range(100)))


@pytest.mark.parametrize("count", [3, 20])
async def test_one_bad_write_fails_alone(saver, fresh, db_url, count):
    saver.threads()

    with refusing(db_url, 1):
        outcomes, _ = await held_back(saver, range(count))

    assert [isinstance(outcome, StorageError) for outcome in outcomes] == [thread == 1 for thread in range(count)]
    assert {info.thread for info in fresh.threads()} == {"first", *map(str, range(count))} - {"1"}


async def test_a_write_whose_caller_is_cancelled_still_lands(saver, fresh):
    write = asyncio.create_task(put(saver.aput, "t", value=1))
    await asyncio.sleep(0)

    write.cancel()
    saver.close()

    assert values_of(fresh, "t") == {"value": 1}


async def test_of_a_tasks_writes_the_first_stays_but_the_last_interrupt_wins(saver, fresh):
    config = put(saver, "t")

    await asyncio.gather(
        *(saver.aput_writes(config, [("log", turn), ("__interrupt__", turn)], "a", "path 2") for turn in (1, 2)),
        saver.aput_writes(config, [("log", 3)], "b", "path 1"),
    )

    assert fresh.get_tuple(config).pending_writes == [("b", "log", 3), ("a", "__interrupt__", 2), ("a", "log", 1)]


@pytest.mark.parametrize("damage", ["flip a bit", "delete", "detach", "loop"])
def test_a_corrupt_row_raises_and_harms_only_the_steps_that_need_it(saver, fresh, db_url, damage):
    talk(echo(saver), "t", range(2))
    talk(echo(saver), "other", [9])
    earlier = saver.history("t")[-1]
    talk(echo(saver), "t", [2])
    with raw(db_url) as connection:
        rows = connection.execute(text("SELECT id, data FROM teamgraph_values WHERE base IS NOT NULL")).all()
        key, data = next(row for row in rows if b"line 2" in row.data)
        change = {
            "flip a bit": "UPDATE teamgraph_values SET data = :data",
            "delete": "DELETE FROM teamgraph_values",
            "detach": "UPDATE teamgraph_values SET base = NULL",
            "loop": "UPDATE teamgraph_values SET base = id",
        }[damage]
        connection.execute(text(f"{change} WHERE id = :key"), {"key": key, "data": data.replace(b"line 2", b"line 3")})

    with pytest.raises(StorageError, match="corrupt"):
        log_of(fresh, "t")
    assert log_of(fresh, "other") == echoed([9])
    assert log_of(fresh, fresh.fork("t", at=earlier)) == echoed(range(2))


@pytest.mark.parametrize(("table", "step"), [("checkpoints", "id"), ("writes", "checkpoint")])
def test_a_corrupt_thread_raises_and_can_be_forked_and_deleted(saver, db_url, table, step):
    sound = put(saver, "t", value=0)["configurable"]["checkpoint_id"]
    saver.put_writes(put(saver, "t", value=1), [("value", 2)], "task")
    with raw(db_url) as connection:
        cut = f"UPDATE teamgraph_{table} SET data = substr(data, 1, length(data) - 1) WHERE {step} > :sound"
        connection.execute(text(cut), {"sound": sound})

    with pytest.raises(StorageError, match="corrupt"):
        saver.get_tuple(on("t"))
    saver.fork("t", at=sound, to="rescued")
    saver.delete_thread("t")
    assert [(info.thread, values_of(saver, info.thread)) for info in saver.threads()] == [("rescued", {"value": 0})]


@pytest.mark.parametrize("change", ["prune", "delete"])
def test_another_saver_may_remove_what_this_one_has_cached(saver, fresh, db_url, change):
    def node(state):
        fresh.prune(["t"], strategy="keep_latest" if change == "prune" else "delete")
        return {"log": [state["log"][-1].upper()]}

    talk(echo(saver), "t", range(2))
    talk(one_node(saver, Log, node), "t", [2])

    assert log_of(SQLCheckpointer(db_url), "t") == echoed(range(3))


def test_two_savers_take_turns_on_a_thread(saver, fresh):
    for number in range(4):
        talk(echo((saver, fresh)[number % 2]), "t", [number])
    assert log_of(saver, "t") == echoed(range(4))

    fresh.delete_thread("t")
    assert saver.get_tuple(on("t")) is None
    talk(echo(fresh), "t", range(5, 9))
    assert log_of(saver, "t") == echoed(range(5, 9))
