"""teamgraph with default settings. The tool is not marked idempotent, so each call's intent is committed first."""

from contextlib import asynccontextmanager, contextmanager

from workload import INSTRUCTIONS, MODEL, SPECIALISTS, lookup

from contenders.instant import InstantModel
from teamgraph import Agent, Team
from teamgraph.graphs import Map


class Desk:
    def __init__(self, db):
        agents = [
            Agent(
                name,
                text,
                tools=[lookup] if name in SPECIALISTS else [],
                handoffs=[other for other in INSTRUCTIONS if other != name],
            )
            for name, text in INSTRUCTIONS.items()
        ]
        self.team = Team(*agents, model=MODEL, db=db)

    def turn(self, thread, text):
        return self.team.run(text, thread=thread).output

    async def aturn(self, thread, text):
        return (await self.team.arun(text, thread=thread)).output


@contextmanager
def desk(db):
    with (opened := Desk(db)).team.checkpointer:
        yield opened


@asynccontextmanager
async def async_desk(db):
    with desk(db) as opened:
        yield opened


@asynccontextmanager
async def fan_out(db):
    team = Team(Map(Agent("orders", INSTRUCTIONS["orders"], tools=[lookup])), model=InstantModel(), db=db)

    async def run(tasks):
        return [result.output for result in (await team.arun("\n".join(tasks))).output]

    with team.checkpointer:
        yield run
