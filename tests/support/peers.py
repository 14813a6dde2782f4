"""The other end of A2A: servers on loopback, the official client, and an agent made of the SDK alone."""

import asyncio
import os
import socket
import ssl
import sys
import threading
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from uuid import uuid4

import httpx
import uvicorn
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.helpers import get_artifact_text, get_message_text, new_data_part, new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import Part, TaskState
from starlette.applications import Starlette

from support.processes import PATIENCE, child, until

NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading them is slow, and nothing here uses TLS


def listener():
    bound = socket.create_server(("127.0.0.1", 0))
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return bound, f"http://127.0.0.1:{bound.getsockname()[1]}"


@contextmanager
def serving(app):
    """Serve an ASGI app from a thread, and give its address."""
    bound, url = listener()
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
    thread = threading.Thread(target=server.run, args=([bound],))
    thread.start()
    try:
        until(lambda: server.started)
        yield url
    finally:
        server.should_exit = True
        thread.join()
        bound.close()


@contextmanager
def serve_command(*arguments):
    """`teamgraph serve` in a process of its own. Gives the process and its address."""
    output = Path(f"serve-{uuid4().hex}.txt").resolve()
    output.touch()
    with child(_serve, output, ["serve", *arguments, "--port", "0"]) as process:
        until(lambda: output.read_text().endswith("\n") or not process.is_alive())
        yield process, output.read_text().split()[-1]


def _serve(output, arguments):
    from teamgraph.cli import app

    os.chdir(output.parent)
    with output.open("w") as sys.stdout:
        app(arguments)


def http(token=None, **headers):
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.AsyncClient(headers=headers, timeout=PATIENCE, verify=NO_CERTIFICATES)


@asynccontextmanager
async def calling(url, token=None, **headers):
    async with http(token, **headers) as connection:
        blocking = await create_client(url, ClientConfig(streaming=False, httpx_client=connection))
        yield Caller(blocking, await create_client(url, ClientConfig(httpx_client=connection)))


class Caller:
    """Shorthand over the official client."""

    def __init__(self, client, streaming):
        self.client, self.streaming = client, streaming

    async def send(self, *parts, wait=True, **ids):
        request = types.SendMessageRequest(
            message=message(*parts, **ids), configuration={"return_immediately": not wait}
        )
        [reply] = [reply async for reply in self.client.send_message(request)]
        return reply.task

    async def stream(self, *parts, **ids):
        return [e async for e in self.streaming.send_message(types.SendMessageRequest(message=message(*parts, **ids)))]

    def subscribe(self, task):
        return self.streaming.subscribe(types.SubscribeToTaskRequest(id=task.id))

    async def get(self, task):
        return await self.client.get_task(types.GetTaskRequest(id=task.id))

    async def cancel(self, task):
        return await self.client.cancel_task(types.CancelTaskRequest(id=task.id))

    async def list(self, **filters):
        return await self.client.list_tasks(types.ListTasksRequest(**filters))

    async def settled(self, task):
        while (task := await self.get(task)).status.state == TaskState.TASK_STATE_WORKING:
            await asyncio.sleep(0.02)
        return task


def message(*parts, message_id=None, **ids):
    parts = [Part(text=part) if isinstance(part, str) else part for part in parts]
    return types.Message(message_id=message_id or uuid4().hex, role=types.Role.ROLE_USER, parts=parts, **ids)


def said(task):
    """A task's state, with its message or else its answer."""
    text = get_message_text(task.status.message) or "".join(map(get_artifact_text, task.artifacts[:1]))
    return TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower(), text


class PlainAgent(AgentExecutor):
    """Does what the first word of its task says, and notes in a file what reaches it."""

    def __init__(self, log):
        self.log = log

    def note(self, line):
        with self.log.open("a") as file:
            file.write(f"{line}\n")

    async def execute(self, context, event_queue):
        word, _, rest = (text := context.get_user_input()).partition(" ")
        self.note(text)
        if word == "chat":
            return await event_queue.enqueue_event(new_text_message(context.context_id, context_id=context.context_id))
        if not (task := context.current_task):
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        if word == "ask":
            return await updater.requires_input(updater.new_agent_message([Part(text=f"Which {rest}?")]))
        if word == "fail":
            return await updater.failed(updater.new_agent_message([Part(text="No stock.")]))
        await updater.start_work()
        while word == "hold" and not Path(rest).exists():
            await asyncio.sleep(0.02)
        parts = {
            "data": [new_data_part({"price": 3})],
            "file": [Part(text="Here."), Part(raw=b"\0\1", filename="../a b.bin")],
            "big": [Part(text="x" * 100_000)],
            "blank": [Part(text=" ")],
        }.get(word, [Part(text="chose " if task else "did "), Part(text=text)])
        await updater.add_artifact(parts)
        return await updater.complete()

    async def cancel(self, context, event_queue):
        self.note("cancelled")
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def plain_card(url, binding="JSONRPC"):
    return types.AgentCard(
        name="Plain Agent 2",
        description="Does as told.",
        version="1",
        supported_interfaces=[types.AgentInterface(url=url, protocol_binding=binding, protocol_version="1.0")],
        capabilities=types.AgentCapabilities(),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[types.AgentSkill(id="do", name="do", description="Holds, asks and fails.", tags=["do"])],
    )


def run_plain_agent(bound, url, log):
    handler = DefaultRequestHandler(PlainAgent(log), InMemoryTaskStore(), plain_card(url))
    routes = [
        *create_agent_card_routes(plain_card(url)),
        *create_agent_card_routes(plain_card(f"{url}/rest", "HTTP+JSON"), card_url="/rest.json"),
        *create_jsonrpc_routes(handler, "/"),
        *create_rest_routes(handler, path_prefix="/rest"),
    ]
    uvicorn.Server(uvicorn.Config(Starlette(routes=routes), log_level="error", ws="none")).run([bound])


def run_remote(url, folder, text):
    from teamgraph import Team
    from teamgraph.a2a import RemoteAgent

    os.chdir(folder)
    Team(RemoteAgent("plain", url)).run(text, thread="t")


def die_before_journaling_the_answer(*arguments):
    from teamgraph.nodes.remote_call import RemoteCall

    async def die(call, report):
        await asyncio.wrap_future(call.lease.write(lambda transaction: None))  # what was queued is stored
        os._exit(9)

    RemoteCall._ended = die
    run_remote(*arguments)
