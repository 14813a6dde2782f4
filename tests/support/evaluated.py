"""A small desk to evaluate, with a scripted model that answers by rule."""

import os
import signal
from pathlib import Path

from teamgraph import Agent, Context, Price, Team, tool
from teamgraph.evals import Case, evaluate
from teamgraph.testing import Reply, ScriptedModel, call

PRICES = {"scripted": Price(input=1_000, output=1_000)}


@tool(idempotent=True)
def lookup(order: int) -> str:
    """Get an order's status."""
    if order == 404:
        raise LookupError("no such order")
    return "shipped"


@tool(approval=True)
def refund(order: int, ctx: Context) -> str:
    """Refund an order."""
    ctx.deps.append(order)
    return "refunded"


def by_rule(request):
    """For messages such as "lookup 7". Each call uses 100 tokens."""
    wanted, order = next(m["content"] for m in reversed(request.messages) if m["role"] == "user").split()
    if wanted not in request.tools:
        return Reply(calls=[call("transfer_to_clerk")], usage=(90, 10))
    if request.results and not request.last.startswith("Transferred"):
        return Reply(f"Order {order}: {request.last}", usage=(90, 10))
    return Reply(calls=[call(wanted, order=int(order))], usage=(90, 10))


def desk(db, model=None):
    clerk = Agent("clerk", "Look after orders.", tools=[lookup, refund])
    triage = Agent("triage", "Route the customer.", handoffs=[clerk])
    return Team(triage, model=model or ScriptedModel(by_rule), db=db, prices=PRICES)


def dies_once_in_the_third_trial(request):
    with Path("asked").open("a") as asked:
        print(request.last, file=asked)
    if request.last == "3" and Path("asked").read_text().count("3") == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return "ok"


def four_trials(db):
    team = Team(Agent("clerk", tools=[lookup]), model=ScriptedModel(dies_once_in_the_third_trial), db=db)
    return evaluate(team, [Case(str(n), "ok") for n in (1, 2, 3, 4)], concurrency=1)
