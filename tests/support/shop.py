"""Small teams whose tools leave traces in a file, so that effects can be counted across processes."""

import operator
import os
import signal
from collections import Counter
from pathlib import Path
from typing import Annotated

from pydantic import Field

from teamgraph import Agent, Context, Team, TeamState, approve, retry, tool
from teamgraph.testing import ScriptedModel, call


class Books(TeamState):
    seen: Annotated[list[str], operator.add] = Field(default_factory=list)
    refunded: float = 0


class World:
    """What happened outside the database. The process is killed when it reaches the point `fatal`."""

    def __init__(self, fatal=None):
        self.path, self.fatal = Path("world.txt").resolve(), fatal
        self.path.touch()

    def reach(self, point):
        if point == self.fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    def do(self, deed):
        self.reach(f"before {deed}")
        with self.path.open("a") as file:
            file.write(f"{deed}\n")
        self.reach(f"after {deed}")

    def reset(self):
        self.path.write_text("")

    @property
    def deeds(self):
        return Counter(self.path.read_text().splitlines())

    def model(self, brain):
        def answer(request):
            self.do(f"model {request.system} {len(request.messages)}")
            return brain(request)

        return ScriptedModel(answer)

    def tools(self):
        @tool(idempotent=True)
        def lookup(order: int, ctx: Context[Books]) -> str:
            self.do(f"lookup {order}")
            ctx.update(seen=[f"order {order}"])
            return "broken"

        @tool(approval=True)
        def refund(order: int, ctx: Context[Books]) -> str:
            self.do(f"refund {order}")
            ctx.update(refunded=ctx.state.refunded + 25)
            return "refunded"

        async def email(to: str, ctx: Context[Books]) -> str:
            self.do(f"email {to}")
            ctx.update(seen=[f"emailed {to}"])
            return "sent"

        return lookup, refund, email


def turns(**replies):
    """A model's brain: each agent, known by its instructions, gives its replies in order, by the request alone."""

    def brain(request):
        own = [message for message in request.messages if message.get("name") == request.system]
        return replies[request.system][sum(message["role"] == "assistant" for message in own)]

    return brain


DESK = turns(
    triage=[call("transfer_to_refunds")],
    refunds=[call("lookup", order=1), [call("refund", order=1), call("email", to="ann")], "Refunded.", "Welcome."],
)
OFFICE = turns(
    boss=[[call("delegate_to_lead", task="Settle order 1"), call("delegate_to_mailer", task="Tell Ann")], "Settled."],
    lead=[call("delegate_to_clerk", task="Refund order 1"), "The clerk has refunded it."],
    clerk=[[call("lookup", order=1), call("refund", order=1)], "Refunded."],
    mailer=[call("email", to="ann"), "Told."],
)


def desk(db, world, **options):
    """A handoff, an idempotent tool, and then an approved refund beside an email."""
    refunds = Agent("refunds", "refunds", tools=world.tools())
    options = {"model": world.model(DESK), "state": Books} | options
    return Team(Agent("triage", "triage", handoffs=[refunds]), db=db, **options)


def office(db, world, **options):
    """A supervisor with two parallel tasks. The refund is two levels down."""
    lookup, refund, email = world.tools()
    lead = Agent("lead", "lead", workers=[Agent("clerk", "clerk", tools=[lookup, refund])])
    boss = Agent("boss", "boss", workers=[lead, Agent("mailer", "mailer", tools=[email])])
    return Team(boss, db=db, **{"model": world.model(OFFICE), "state": Books} | options)


def solo(db, tools, *replies, **options):
    """One agent that gives these replies in order, in whichever process."""
    return Team(Agent("solo", "solo", tools=tools), model=ScriptedModel(turns(solo=replies)), db=db, **options)


def answer_all(team, run):
    """Approve and retry until the run no longer waits."""
    while run.status == "waiting":
        run = team.resume(run.thread, {p.id: approve() if p.kind == "approval" else retry() for p in run.pending})
    return run


def results(run):
    return [message.text for message in run.messages if message.type == "tool"]
