"""langgraph-swarm and, for the fan-out, plain `create_agent` workers under `Send`."""

import operator
from contextlib import asynccontextmanager, contextmanager
from typing import Annotated, TypedDict
from uuid import uuid4

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph
from langgraph.types import Send
from langgraph_swarm import create_handoff_tool, create_swarm
from workload import INSTRUCTIONS, MODEL, SPECIALISTS, lookup

from contenders import official
from contenders.instant import InstantModel


def build(saver):
    model, agents = ChatOpenAI(model=MODEL), []
    for name, text in INSTRUCTIONS.items():
        tools = [create_handoff_tool(agent_name=other) for other in INSTRUCTIONS if other != name]
        agents.append(create_agent(model, tools + [lookup] * (name in SPECIALISTS), system_prompt=text, name=name))
    return official.Desk(create_swarm(agents, default_active_agent="triage").compile(checkpointer=saver))


@contextmanager
def desk(db):
    with official.saver(db) as saver:
        yield build(saver)


@asynccontextmanager
async def async_desk(db):
    async with official.async_saver(db) as saver:
        yield build(saver)


class FanOut(TypedDict):
    tasks: list[str]
    answers: Annotated[list[str], operator.add]


@asynccontextmanager
async def fan_out(db):
    agent = create_agent(InstantModel(), [lookup], system_prompt=INSTRUCTIONS["orders"])

    async def work(task):
        return {"answers": [(await agent.ainvoke({"messages": [("user", task)]}))["messages"][-1].text]}

    async def run(tasks):
        return (await graph.ainvoke({"tasks": tasks}, official.on(str(uuid4())), durability="sync"))["answers"]

    builder = StateGraph(FanOut).add_node(work)
    builder.add_conditional_edges(START, lambda state: [Send("work", task) for task in state["tasks"]])
    async with official.async_saver(db) as saver:
        graph = builder.compile(checkpointer=saver)
        yield run
