"""The requests of one call of a remote agent, with every failure sorted by whether the agent may have acted."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from hashlib import sha256
from itertools import count
from typing import Any

import httpx
from a2a import types
from a2a.client import A2ACardResolver, A2AClientError, Client, ClientConfig, ClientFactory
from a2a.types import AgentCard, Message, Part, Role, Task, TaskState
from a2a.utils import errors
from a2a.utils.constants import TransportProtocol

from teamgraph.a2a.http import CONNECT_SECONDS, Endpoint, Unreadable, checked_headers, origin_of
from teamgraph.a2a.parts import parts_of_input, value_of
from teamgraph.nodes import faults
from teamgraph.nodes.functions import call_function
from teamgraph.nodes.prompts import as_text
from teamgraph.nodes.remote import Forgotten, Lost, Refused, Report
from teamgraph.state.errors import choices, explain

BINDINGS: list[str] = [TransportProtocol.JSONRPC, TransportProtocol.HTTP_JSON]
CANCEL_SECONDS = 5
MOST_FILES = 100
REASON_CHARS = 500
AUTHORIZATION = (
    "The agent waits for an authorization at its own end. Once that is given, resume() goes on. "
    "An answer is stored, so do not answer with a credential."
)


class A2AChannel:
    card: AgentCard

    def __init__(self, endpoint: Endpoint, http: httpx.AsyncClient, user: str | None) -> None:
        self._endpoint, self._http, self._user = endpoint, http, user
        self._client: Client | None = None
        self._secrets = set(endpoint.headers.values())

    async def reach(self) -> None:
        await self._reached()

    async def send(self, message_id: str, content: Any, context: str, task: str) -> Report:
        try:
            message = Message(message_id=message_id, role=Role.ROLE_USER, parts=parts_of_input(content))
        except ValueError as error:
            raise Refused(f"Its input cannot be sent: {explain(error)}.") from error
        message.context_id, message.task_id, client = context, task, await self._reached()
        async with self._request():
            request = types.SendMessageRequest(message=message, configuration={"history_length": 1})
            [reply] = [reply async for reply in client.send_message(request)]
            if reply.HasField("task"):
                return self._report(reply.task)
            return _answer(task, reply.message.context_id, [list(reply.message.parts)], "\n")

    async def look(self, task: str, *, patiently: bool = True) -> Report:
        deadline, attempts = time.monotonic() + self._endpoint.timeout * patiently, count()
        while True:
            try:
                client = await self._reached()
                async with self._request():
                    return self._report(await client.get_task(types.GetTaskRequest(id=task, history_length=1)))
            except (Refused, Lost) as error:
                if isinstance(error.__cause__, errors.TaskNotFoundError):
                    raise Forgotten(f"The agent at {self._origin} no longer knows its task {task!r}.") from None
                if not _is_passing(error.__cause__ or error) or (left := deadline - time.monotonic()) <= 0:
                    raise
            await asyncio.sleep(min(faults.backoff(min(next(attempts), 2)), left))

    async def cancel(self, task: str) -> None:
        async with self._request(CANCEL_SECONDS):
            client = await self._reached()
            with suppress(errors.TaskNotFoundError):
                try:
                    report = self._report(await client.cancel_task(types.CancelTaskRequest(id=task)))
                except errors.TaskNotCancelableError:  # perhaps because it has ended
                    report = await self.look(task, patiently=False)
                while report.state in ("working", "asking"):
                    await asyncio.sleep(0.1)
                    report = await self.look(task, patiently=False)

    @property
    def _origin(self) -> str:
        return origin_of(self._endpoint.card)

    async def _reached(self) -> Client:
        if self._client is None:
            try:
                async with asyncio.timeout(seconds := min(self._endpoint.timeout, CONNECT_SECONDS)):
                    self._client = await self._read_card()
            except Exception as error:
                raise Refused(f"The card {self._endpoint.card} is of no use: {self._why(error, seconds)}.") from error
        return self._client

    async def _read_card(self) -> Client:
        endpoint = self._endpoint
        if endpoint.headers_for:
            self._http.headers.update(headers := checked_headers(await call_function(endpoint.headers_for, self._user)))
            self._secrets |= set(headers.values())
        self.card = await A2ACardResolver(self._http, self._origin, endpoint.card.path).get_agent_card()
        spoken = [offer for offer in self.card.supported_interfaces if offer.protocol_binding in BINDINGS]
        if not spoken:
            raise Unreadable("it offers neither JSON-RPC nor HTTP+JSON")
        if not (trusted := [offer for offer in spoken if origin_of(offer.url) in endpoint.origins]):
            named = choices({origin_of(offer.url) for offer in spoken}, most=3)
            raise Unreadable(f"it names another origin, {named}. If that is to be trusted, pass it in origins=")
        config = ClientConfig(False, polling=True, httpx_client=self._http, supported_protocol_bindings=BINDINGS)
        return ClientFactory(config).create(AgentCard(supported_interfaces=trusted))

    @asynccontextmanager
    async def _request(self, seconds: float | None = None) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds := seconds or self._endpoint.timeout):
                yield
        except Exception as error:
            if _had_no_effect(error):
                raise Refused(f"The agent at {self._origin} did not take it: {self._why(error, seconds)}.") from error
            raise Lost(f"The agent at {self._origin} gave no usable reply: {self._why(error, seconds)}.") from error

    def _why(self, error: BaseException, seconds: float | None) -> str:
        cause = error.__cause__ if isinstance(error.__cause__, httpx.HTTPError) else error
        if isinstance(cause, TimeoutError):
            return f"nothing came within {seconds:g} seconds"
        if isinstance(cause, httpx.HTTPStatusError):
            said = cause.response.text if isinstance(error, A2AClientError) else str(error)
            return self._reason(f"HTTP {cause.response.status_code} {said}")
        return self._reason(str(cause) if isinstance(cause, Unreadable | errors.A2AError) else explain(cause))

    def _reason(self, text: str) -> str:
        """It will be stored, and an agent may quote the credentials that it refuses."""
        for secret in self._secrets:
            if len(bare := secret.split()[-1]) >= 8:
                text = text.replace(bare, "***")
        return " ".join(text[:REASON_CHARS].split()).removesuffix(".")

    def _report(self, task: Task) -> Report:
        if not task.id:
            raise Unreadable("its task has no id")
        status, ids = task.status, (task.id, task.context_id)
        match status.state:
            case TaskState.TASK_STATE_SUBMITTED | TaskState.TASK_STATE_WORKING:
                return Report("working", *ids)
            case TaskState.TASK_STATE_INPUT_REQUIRED | TaskState.TASK_STATE_AUTH_REQUIRED:
                question = value_of(status.message.parts) or "It needs more to go on."
                mark = repr((status.state, status.message.message_id or status.timestamp.ToNanoseconds()))
                note = AUTHORIZATION if status.state == TaskState.TASK_STATE_AUTH_REQUIRED else ""
                return Report("asking", *ids, question, sha256(mark.encode()).hexdigest()[:16], note)
            case TaskState.TASK_STATE_COMPLETED if task.artifacts:
                return _answer(*ids, [list(artifact.parts) for artifact in task.artifacts], "")
            case TaskState.TASK_STATE_COMPLETED:
                said = [m for m in (status.message, *task.history[-1:]) if m.parts and m.role != Role.ROLE_USER]
                return _answer(*ids, [list(message.parts) for message in said[:1]], "\n")
            case TaskState.TASK_STATE_FAILED | TaskState.TASK_STATE_REJECTED | TaskState.TASK_STATE_CANCELED:
                ending = TaskState.Name(status.state).removeprefix("TASK_STATE_").lower()
                reason = self._reason(f"its task ended as {ending}. {as_text(value_of(status.message.parts))}")
                return Report("cancelled" if ending == "canceled" else "failed", *ids, reason)
        raise Unreadable("its task is in no known state")


def _answer(task: str, context: str, pieces: list[list[Part]], between: str) -> Report:
    """An artifact's parts are often the chunks of one text, so nothing goes between them."""
    raw = [part for parts in pieces for part in parts if part.HasField("raw")]
    if len(raw) > MOST_FILES:
        raise Unreadable(f"it sent {len(raw):,} files, and the limit is {MOST_FILES}")
    files = [(part.filename or "file", part.raw) for part in raw]
    values = [value for parts in pieces if (value := value_of(parts, between)) != ""]
    return Report(
        "done", task, context, values[0] if len(values) == 1 else "\n\n".join(map(as_text, values)), files=files
    )


def _had_no_effect(error: BaseException) -> bool:
    if isinstance(cause := error.__cause__, httpx.HTTPStatusError):
        return cause.response.status_code < 500
    faults_of_its_own = A2AClientError | errors.InternalError | errors.InvalidAgentResponseError
    return isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout) or (
        isinstance(error, errors.A2AError) and not isinstance(error, faults_of_its_own)
    )


def _is_passing(error: BaseException) -> bool:
    return (
        isinstance(error, errors.InternalError)
        or faults.is_passing(error.__cause__ or error)
        or faults.is_passing(error)
    )
