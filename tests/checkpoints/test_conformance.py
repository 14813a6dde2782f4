from itertools import count

from langgraph.checkpoint.conformance import checkpointer_test, validate

from teamgraph.checkpoints import SQLCheckpointer


async def test_all_81_conformance_tests_pass(db_url):
    numbers = count()

    @checkpointer_test(name="SQLCheckpointer")
    async def empty_saver():
        with SQLCheckpointer(db_url, prefix=f"suite{next(numbers)}_") as saver:
            yield saver

    results = (await validate(empty_saver)).results

    assert [failure for result in results.values() for failure in result.failures] == []
    assert {name for name, result in results.items() if result.detected} == {
        *("put", "put_writes", "get_tuple", "list", "delete_thread"),
        *("delete_for_runs", "copy_thread", "prune"),
    }
    assert sum(result.tests_passed for result in results.values()) == 81
