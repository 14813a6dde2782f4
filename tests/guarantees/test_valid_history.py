"""Guarantee 1: whatever the model sends and whatever people do meanwhile, every request is valid."""

import asyncio
from collections import Counter
from random import Random

import pytest

from teamgraph import Agent, Context, Limits, Team, TeamError, approve, ask_user, reject, respond, retry, tool
from teamgraph.testing import Endpoint, Fault, Reply
from teamgraph.testing.script import ScriptedCall

ARGUMENTS = {"ask_user": '{"question": "Why?"}', "forward_answer": '{"worker": "clerk"}'}
BROKEN = ['{"n": ', "[1]", "null", "", '{"n": "x"}', '{"other": 1}', '{"n": NaN}', '{"n": "\\ud800"}']
ANSWERS = {
    "approval": [approve(), approve(), approve({"n": 7}), reject(), reject("No.")],
    "question": [respond("Because."), respond(""), respond(None), reject()],
    "unknown_outcome": [retry(), respond(""), reject()],
}
MOVES = 25


def random_reply(random, request):
    def a_call():
        name = random.choice(request.tools if request.tools and random.random() < 0.9 else ["invented", "a b", ""])
        sound = '{"task": "Go"}' if "delegate" in name else "{}" if "transfer" in name else ARGUMENTS.get(name)
        arguments = sound or f'{{"n": {random.randrange(4)}}}'
        call_id = random.choice(["auto", "auto", "same", None, "has spaces"])
        return ScriptedCall(name, arguments if random.random() < 0.85 else random.choice(BROKEN), call_id)

    if random.random() < 0.03:
        return random.choice([Fault(), Fault(401), Fault(429, retry_after=0.001)])
    calls = [a_call() for _ in range(random.choice([0, 0, 0, 1, 1, 2, 4]))]
    calls += calls[:1] if random.random() < 0.15 else []
    text = random.choice(["Some words.", "Some words.", "Odd \0 \ud800 words.", "", " "])
    return Reply(text, calls, "length" if random.random() < 0.07 else None, usage=random.random() < 0.9)


def make_team(model, db, paid):
    @tool(idempotent=True)
    def look(n: int) -> object:
        return ["", None, "\0\ud800", {"n": n}][n % 4]

    async def pay(n: int, ctx: Context) -> str:
        paid[ctx.idempotency_key] += 1
        await asyncio.sleep(0.002)
        if n < 2:
            raise [TimeoutError, ValueError][n]
        return "paid"

    tools = [look, pay, tool(pay, name="refund", approval=True), ask_user]
    clerk = Agent("clerk", tools=tools, handoffs=[Agent("senior", "Help.", tools=tools, workers=["clerk"])])
    back = Agent("back", tools=tools, handoffs=["front"], workers=[clerk])
    front = Agent("front", "Greet.", tools=tools[:2], handoffs=[back, clerk], workers=[clerk])
    return Team(front, model=model, db=db, limits=Limits(calls=30, depth=2, retries=1))


async def one_move(random, team, run):
    """Send, answer, resume or abandon; streamed or not; and perhaps give up half-way."""
    if run and run.status != "done" and random.random() < 0.7:
        options = {"answers": {p.id: random.choice(ANSWERS[p.kind]) for p in run.pending if random.random() < 0.8}}
    else:
        options = {"input": "Hello", "abandon": True}
    if random.random() < 0.5:
        events = random.choice([1, 2, 4, 8, 1_000, 1_000, 1_000])
        async with team.astream(thread="t", **options) as stream:
            async for _ in stream:
                if not (events := events - 1):
                    break
    else:
        async with asyncio.timeout(random.choice([0.005, 0.02, 0.05, None, None, None])):
            await (team.arun if "input" in options else team.aresume)(thread="t", **options)


@pytest.mark.parametrize("seed", range(3))
async def test_the_strict_endpoint_never_refuses_a_request(db_url, seed):
    """The seed fixes the choices; where a cancel lands varies from run to run."""
    moves, replies = Random(f"{seed} {db_url[:6]}"), Random(f"{db_url[:6]} {seed}")
    paid, retries, run = Counter(), set(), None
    with Endpoint(lambda request: random_reply(replies, request)) as endpoint:
        team = make_team(endpoint.model(), db_url, paid)
        for _ in range(MOVES):
            try:
                await one_move(moves, team, run)
            except TimeoutError:
                pass
            except TeamError as error:
                assert "mistakes in a row" in str(error) or "the model 'scripted' failed" in str(error)
            run = team.cancel("t") if moves.random() < 0.1 else team.get("t")
            assert run.status not in ("running", "crashed")
            retries |= {decision.pending.id for decision in run.decisions if decision.answer.action == "retry"}

    assert endpoint.script.problems == []
    assert any(request.results for request in endpoint.requests)
    assert paid.total() - len(paid) <= len(retries)
