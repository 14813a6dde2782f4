import pytest
from pydantic import BaseModel, Field

from support.talk import by_agent, scripted, then, transcript
from teamgraph import Agent, TeamChanged
from teamgraph.testing import call


class Verdict(BaseModel):
    """A rating."""

    stars: int = Field(ge=1, le=5)
    why: str = ""


def test_invalid_output_goes_back_for_repair():
    team, model = scripted(
        Agent("critic", output=Verdict), "Quite good!", call("final_answer", stars=9), call("final_answer", stars=4)
    )
    run = team.run("Rate it", thread="t")
    assert run.output == team.get("t").output == Verdict(stars=4)
    assert "calling final_answer" in model.requests[1].last
    assert "stars: Input should be less than or equal to 5" in model.requests[2].last
    assert transcript(run)[-1] == 'critic: {"stars": 4}'


@pytest.mark.parametrize("text", ['{"stars": 2}', '```json\n{"stars": 2}\n```'])
def test_json_text_is_taken_too(text):
    assert scripted(Agent("critic", output=Verdict), text)[0].run("Rate it").output == Verdict(stars=2)


def test_an_answer_given_before_its_evidence_is_not_final():
    def watch() -> str:
        return "dull"

    replies = [call("watch"), call("final_answer", stars=5)], call("final_answer", stars=1)
    team, model = scripted(Agent("critic", tools=[watch], output=Verdict), *replies)
    assert team.run("Rate it").output == Verdict(stars=1)
    assert model.requests[1].results[0] == "dull"


def test_two_workers_typed_outputs_are_kept_apart_in_call_order():
    lead = Agent("lead", "lead", workers=[Agent("critic", "critic", output=Verdict)])
    script = by_agent(
        lead=then([call("delegate_to_critic", task=str(n)) for n in (5, 1)], "Mixed."),
        critic=lambda request: call("final_answer", stars=int(request.last)),
    )
    run = scripted(lead, script)[0].run("Rate both")
    assert [result.output for result in run.results] == [Verdict(stars=5), Verdict(stars=1)]


def test_a_thread_outlives_its_output_class():
    class Grade(BaseModel):
        letter: str

    scripted(Agent("critic", output=Verdict), call("final_answer", stars=4))[0].run("Rate it", thread="t")
    team, _ = scripted(Agent("critic", output=Grade), call("final_answer", letter="B"))
    with pytest.raises(TeamChanged, match="not a valid Grade"):
        team.get("t")
    assert team.run("Again", thread="t").output == Grade(letter="B")
