"""What the peers on LangGraph share: the official savers, and a step committed before the next begins."""

from contextlib import asynccontextmanager, contextmanager

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from workload import repeated


class Desk:
    def __init__(self, graph):
        self.graph = graph

    def turn(self, thread, text):
        return self.graph.invoke({"messages": [("user", text)]}, on(thread), durability="sync")["messages"][-1].text

    async def aturn(self, thread, text):
        state = await self.graph.ainvoke({"messages": [("user", text)]}, on(thread), durability="sync")
        return state["messages"][-1].text

    def seed(self, thread, turns):
        history = self.graph.get_state(on(thread)).values["messages"]
        copies = repeated(history, turns, lambda message: isinstance(message, HumanMessage))
        self.graph.update_state(on(thread), {"messages": [renamed(message, f"-{turn}") for turn, message in copies]})


def renamed(message, suffix):
    copy = message.model_copy(update={"id": f"{message.id}{suffix}"})
    if isinstance(copy, AIMessage):
        copy.tool_calls = [call | {"id": call["id"] + suffix} for call in copy.tool_calls]
    elif isinstance(copy, ToolMessage):
        copy.tool_call_id += suffix
    return copy


def on(thread):
    return {"configurable": {"thread_id": thread}}


@contextmanager
def saver(db):
    with SqliteSaver.from_conn_string(db.removeprefix("sqlite:///")) as opened:
        yield opened


@asynccontextmanager
async def async_saver(db):
    if db.startswith("sqlite"):
        async with AsyncSqliteSaver.from_conn_string(db.removeprefix("sqlite:///")) as opened:
            yield opened
        return
    # Imported here, so that a cold process on SQLite does not pay for them.
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from psycopg.rows import dict_row
    from psycopg_pool import AsyncConnectionPool

    settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(db, min_size=4, max_size=15, kwargs=settings) as pool:
        await (opened := AsyncPostgresSaver(pool)).setup()
        yield opened
