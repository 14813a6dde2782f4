"""langgraph-supervisor. By default it keeps only a specialist's last message, and the supervisor answers after it."""

from contextlib import contextmanager

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph_supervisor import create_supervisor
from workload import INSTRUCTIONS, MODEL, SPECIALISTS, lookup

from contenders import official


@contextmanager
def desk(db):
    model = ChatOpenAI(model=MODEL)
    agents = [create_agent(model, [lookup], system_prompt=INSTRUCTIONS[name], name=name) for name in SPECIALISTS]
    builder = create_supervisor(agents, model=model, prompt=INSTRUCTIONS["triage"])
    with official.saver(db) as saver:
        yield official.Desk(builder.compile(checkpointer=saver))
