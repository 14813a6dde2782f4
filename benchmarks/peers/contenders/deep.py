"""deepagents. It has no handoffs: a subagent gets the question alone, and the main agent answers after it."""

from contextlib import contextmanager

from deepagents import create_deep_agent
from langchain_openai import ChatOpenAI
from workload import INSTRUCTIONS, MODEL, SPECIALISTS, lookup

from contenders import official


@contextmanager
def desk(db):
    subagents = [
        {"name": name, "description": INSTRUCTIONS[name], "system_prompt": INSTRUCTIONS[name], "tools": [lookup]}
        for name in SPECIALISTS
    ]
    with official.saver(db) as saver:
        model, prompt = ChatOpenAI(model=MODEL), INSTRUCTIONS["triage"]
        yield official.Desk(create_deep_agent(model, system_prompt=prompt, subagents=subagents, checkpointer=saver))
