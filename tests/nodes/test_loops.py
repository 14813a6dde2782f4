from support.talk import by_agent, scripted, then
from teamgraph import Agent, reject, tool
from teamgraph.testing import call


def status() -> str:
    return "unchanged"


def warnings(model):
    return ["Warning: you are repeating" in request.last for request in model.requests]


def test_the_same_call_with_the_same_result_is_warned_of_then_stopped():
    team, model = scripted(Agent("a", tools=[status]), *[call("status")] * 4, "I give up.")
    run = team.run("Go", thread="t")
    assert (run.status, run.reason) == ("stopped", "a loop: status was called 4 times with the same result")
    assert warnings(model) == [False, False, False, True]
    assert team.resume("t").output == "I give up."


def test_ping_pong_stops_within_a_few_calls():
    team, model = scripted(
        Agent("a", "a", handoffs=[Agent("b", "b", handoffs=["a"])]),
        by_agent(a=call("transfer_to_b"), b=call("transfer_to_a")),
    )
    assert team.run("Go").reason.startswith("a loop: transfer_to_")
    assert warnings(model) == [False] * 6 + [True] * 2


def test_polling_whose_result_changes_is_no_loop():
    progress = iter(range(100))

    def poll() -> int:
        return next(progress)

    team, model = scripted(Agent("a", tools=[poll]), *[call("poll")] * 12, "Finished.")
    assert team.run("Go").output == "Finished."
    assert not any(warnings(model))


def test_checking_again_after_new_work_or_a_new_message_is_no_loop():
    def edit(line: int) -> str:
        return "edited"

    work = [reply for line in range(6) for reply in (call("edit", line=line), call("status"))]
    team, model = scripted(Agent("a", tools=[edit, status]), *work, "Ok.", then(call("status"), "Same."))
    assert [team.run("Go", thread="t").status for _ in range(6)] == ["done"] * 6
    assert not any(warnings(model))


def test_the_same_error_is_a_loop_whatever_comes_in_between():
    def book() -> str:
        return "Error: the amounts do not add up"

    def think(thought: int) -> str:
        return ""

    work = [reply for n in range(6) for reply in (call("think", thought=n), call("book"))]
    team, model = scripted(Agent("a", tools=[book, think]), *work)
    assert team.run("Go").reason == "a loop: book was called 6 times with the same result"
    assert warnings(model).index(True) == 6


def test_a_rejected_action_is_not_put_to_the_person_again():
    @tool(approval=True)
    def refund(amount: int) -> str:
        raise AssertionError

    team, model = scripted(Agent("a", tools=[refund]), lambda _: call("refund", amount=5))
    run = team.resume("t", {team.run("Go", thread="t").pending[0].id: reject("No.")})
    assert (run.status, run.pending, len(model.requests)) == ("stopped", [], 5)
    assert "rejected earlier in this run" in model.requests[2].last


def test_a_looping_worker_fails_alone():
    script = by_agent(lead=then(call("delegate_to_w", task="Watch"), "Moving on."), w=call("status"))
    run = scripted(Agent("lead", "lead", workers=[Agent("w", "w", tools=[status])]), script)[0].run("Go")
    assert (run.output, run.results[0].error) == (
        "Moving on.",
        "a loop: status was called 4 times with the same result",
    )
