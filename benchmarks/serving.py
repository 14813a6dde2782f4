"""CPU time of one turn over A2A beside a direct `arun`, with a model of fixed replies: python benchmarks/serving.py"""

import asyncio
import socket
import statistics
import tempfile
import threading
import time
from uuid import uuid4

import httpx
import uvicorn
from langchain_core.language_models import FakeListChatModel

from teamgraph import Agent, Team
from teamgraph.a2a import RemoteAgent, create_app

ROUNDS, LONG = 20, 500
"""Each round times one turn of every kind. A long thread has had so many turns before."""


def other_threads() -> float:
    """The caller runs on this thread alone, so this is the server's share."""
    return time.process_time() - time.thread_time()


async def measure(team: Team, ours: Team, http: httpx.AsyncClient, earlier: int) -> list[float]:
    """The median milliseconds of each kind of turn, all on the same served thread."""

    async def send(method: str) -> None:
        context = thread.rpartition("-")[2]
        message = {"messageId": uuid4().hex, "contextId": context, "role": "ROLE_USER", "parts": [{"text": "Hello"}]}
        reply = await http.post("/", json={"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}})
        assert "TASK_STATE_COMPLETED" in reply.text

    async def streamed() -> None:
        async with team.astream("Hello", thread=thread) as events:
            async for _ in events:
                pass

    kinds = (
        (lambda: team.arun("Hello", thread=thread), time.process_time),
        (lambda: send("SendMessage"), other_threads),
        (streamed, time.process_time),
        (lambda: send("SendStreamingMessage"), other_threads),
        (lambda: ours.arun("Hello", thread=own), time.process_time),
    )
    times = [[] for _ in kinds]
    for number in range(ROUNDS):
        if not (number and earlier):
            own, thread = (await ours.arun("Hello")).thread, team.threads(limit=1)[0].thread
            for _ in range(earlier):
                await team.arun("Hello", thread=thread)
        for (turn, clock), taken in zip(kinds, times, strict=True):
            began = clock()
            await turn()
            taken.append(1000 * (clock() - began))
    return [statistics.median(taken) for taken in times]


async def main(folder: str, listener: socket.socket) -> None:
    team = Team(Agent("desk"), model=FakeListChatModel(responses=["Hello!"]), db=f"sqlite:///{folder}/desk.db")
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    ours = Team(RemoteAgent("desk", url), db=f"sqlite:///{folder}/ours.db")
    server = uvicorn.Server(uvicorn.Config(create_app(team), log_level="warning", ws="none"))
    (serving := threading.Thread(target=server.run, args=([listener],))).start()
    try:
        async with httpx.AsyncClient(base_url=url, headers={"A2A-Version": "1.0"}, timeout=60) as http:
            print("| Earlier turns | `arun` | Served | `astream` | Served, streaming | `RemoteAgent` and server |")
            print("|---|---|---|---|---|---|")
            for earlier in 0, LONG:
                figures = await measure(team, ours, http, earlier)
                print(f"| {earlier} | {' | '.join(f'{figure:.1f}' for figure in figures)} |")
    finally:
        server.should_exit = True
        serving.join()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        asyncio.run(main(folder, listener))
