"""Only steps are stored, so a node may run again. What it had finished is not done twice."""

from pydantic import BaseModel, field_validator

from support.talk import scripted
from teamgraph import Agent, Delegation, approve, tool
from teamgraph.checkpoints import database
from teamgraph.graphs import Map, Pipeline
from teamgraph.testing import call


def test_a_task_that_is_tried_again_before_its_steps_are_committed_goes_on_from_them(monkeypatch):
    monkeypatch.setattr(database, "LINGER", 60)
    faults = [ValueError("busy")]

    @tool(idempotent=True)
    def file(draft: str) -> str:
        if faults:
            raise faults.pop()
        return f"filed {draft}"

    team, model = scripted(Map(Pipeline(Agent("writer"), file), retries=1), "the draft", "another draft")
    assert team.run('["Write"]').results[-1].output == "filed the draft"
    assert len(model.requests) == 1


def test_the_input_of_a_finished_task_is_not_validated_again():
    taken = set()

    class Booking(BaseModel):
        seat: int

        @field_validator("seat")
        @classmethod
        def is_free(cls, seat):
            assert seat not in taken
            return seat

    @tool(approval=True)
    def pay() -> str:
        return "paid"

    lead = Agent("lead", tools=[pay], workers=[Delegation(Agent("clerk"), input=Booking)])
    team, _ = scripted(lead, [call("pay"), call("delegate_to_clerk", seat=1)], "Booked.", "Done.")
    [item] = team.run("Go", thread="t").pending
    taken.add(1)
    assert team.resume("t", {item.id: approve()}).output == "Done."
