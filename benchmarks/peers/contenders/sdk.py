"""The OpenAI Agents SDK on the Chat Completions API, with `SQLiteSession`. It saves messages, and no steps."""

import asyncio
from contextlib import contextmanager
from functools import cache

from agents import Agent, Runner, SQLiteSession, function_tool, set_default_openai_api, set_tracing_disabled
from workload import INSTRUCTIONS, MODEL, SPECIALISTS, lookup, repeated

set_tracing_disabled(True)
set_default_openai_api("chat_completions")


class Desk:
    def __init__(self, db):
        self.agents = {
            name: Agent(name, instructions=text, model=MODEL, tools=[function_tool(lookup)] * (name in SPECIALISTS))
            for name, text in INSTRUCTIONS.items()
        }
        for agent in self.agents.values():
            agent.handoffs = [other for other in self.agents.values() if other is not agent]
        self.session = cache(lambda thread: SQLiteSession(thread, db.removeprefix("sqlite:///")))
        self.last_agents = {}

    def turn(self, thread, text):
        agent = self.last_agents.get(thread, self.agents["triage"])
        result = Runner.run_sync(agent, text, session=self.session(thread))
        self.last_agents[thread] = result.last_agent
        return result.final_output

    def seed(self, thread, turns):
        async def add(session):
            copies = repeated(await session.get_items(), turns, lambda item: item.get("role") == "user")
            await session.add_items([renamed(item, f"-{turn}") for turn, item in copies])

        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:  # leaves `run_sync` its own loop
            runner.run(add(self.session(thread)))


def renamed(item, suffix):
    return item | {"call_id": item["call_id"] + suffix} if "call_id" in item else item


@contextmanager
def desk(db):
    yield Desk(db)
