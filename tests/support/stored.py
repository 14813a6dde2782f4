"""The team and the graph whose threads are kept as a database of each format.

For a new format, run `python -m support.stored` in tests/, and commit the files. Never make an old format's again.
"""

import operator
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel

from support.talk import by_agent, then
from teamgraph import Agent, Context, Handoff, Memory, Team, TeamState, tool, update_plan, views
from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.checkpoints.migrations import FORMAT
from teamgraph.graphs import Pipeline
from teamgraph.testing import ScriptedModel, call

FOLDER = Path(__file__).parents[1] / "checkpoints" / "formats"
KEYS = {"plain": False, "encrypted": "a key for the stored databases alone"}
ODD = [(1, 2), 2**70, Decimal("1.10"), "\0\ud800", {3}, datetime(2027, 1, 2, tzinfo=UTC)]


class Payment(BaseModel):
    amount: Decimal


class Books(TeamState):
    payments: Annotated[list[Payment], operator.add] = []  # noqa: RUF012


class Odd(MessagesState):
    odd: Any


@tool(approval=lambda amount: amount > 10)
def pay(amount: Decimal, ctx: Context[Books]) -> str:
    ctx.update(payments=[Payment(amount=amount)])
    return ctx.artifacts.write("receipt", f"paid {amount}").ref


def team(saver):
    def lead(request):
        moves = [
            [call("pay", amount=5), call("remember", text="Pays by card")],
            call("delegate_to_pipeline", task="Pay"),
        ]
        done = sum(message.get("name") == "lead" for message in request.messages)
        return moves[done] if done < len(moves) else "Settled."

    script = by_agent(
        triage=then(call("update_plan", plan="Settle up."), call("transfer_to_lead")),
        lead=lead,
        clerk=lambda request: "Paid." if "receipt" in request.last else call("pay", amount=50),
    )
    workers = [Pipeline(str.upper, Agent("clerk", "clerk", tools=[pay]))]
    edge = Handoff(Agent("lead", "lead", tools=[pay], workers=workers, memory=Memory()), view=views.without_tools)
    entry = Agent("triage", "triage", tools=[update_plan], handoffs=[edge])
    return Team(entry, model=ScriptedModel(script), db=saver, state=Books)


def graph(saver):
    def greet(state):
        return {"messages": [("ai", "Hello. " * 30)], "odd": ODD}

    def ask(state):
        return {"messages": [("ai", f"You said {interrupt('Well?')}.")]}

    return StateGraph(Odd).add_sequence([greet, ask]).add_edge(START, "greet").compile(saver)


def main():
    for name, key in KEYS.items():
        path = FOLDER / f"{FORMAT}-{name}.sqlite"
        assert not path.exists(), f"{path} is there already"
        with SQLCheckpointer(f"sqlite:///{path}", key=key) as saver:
            assert team(saver).run("Settle my bill", thread="team", user="u1", key="k1").status == "waiting"
            graph(saver).invoke({"messages": ["Hi"]}, {"configurable": {"thread_id": "graph"}})


if __name__ == "__main__":
    from support.stored import main  # so that the stored classes are not named after `__main__`

    main()
