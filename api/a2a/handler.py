"""A2A's operations. The SDK parses the requests and writes the replies."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler, validate_request_params
from a2a.types import Task, TaskArtifactUpdateEvent, TaskState, TaskStatusUpdateEvent
from a2a.utils import errors
from a2a.utils import task as paging
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE, INTERRUPTED_TASK_STATES, TERMINAL_TASK_STATES
from sqlalchemy import Connection

from teamgraph.a2a import tickets
from teamgraph.a2a.parts import check_numbers, text_part
from teamgraph.a2a.service import Service
from teamgraph.a2a.tasks import answer_artifact
from teamgraph.a2a.tickets import Ticket

logger = logging.getLogger("teamgraph")
SETTLED = TERMINAL_TASK_STATES | INTERRUPTED_TASK_STATES
LONGEST_WAIT = 0.5


class Handler(RequestHandler):
    def __init__(self, service: Service) -> None:
        self._service = service

    @validate_request_params
    async def on_message_send(self, params: types.SendMessageRequest, context: ServerCallContext) -> Task:
        with _discreetly():
            blocking = not params.configuration.return_immediately
            ticket, task = await self._take(params, context, streaming=not blocking, blocking=blocking)
            if blocking and task.status.state not in SETTLED:  # a repeat, whose run is under way
                async for _ in self._changes(ticket, task, SETTLED):
                    pass
                task = await self._service.get(ticket)
            return task

    @validate_request_params
    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _discreetly():
            ticket, task = await self._take(params, context, streaming=True, blocking=False)
            # Every stream has the same form, even if the run has ended by now.
            yield (
                start := Task(id=task.id, context_id=task.context_id, status={"state": TaskState.TASK_STATE_WORKING})
            )
            async for event in self._changes(ticket, start, SETTLED, task):
                yield event

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _discreetly():
            task = await self._service.get(ticket := self._ticket(params.id, context))
            if task.status.state in TERMINAL_TASK_STATES:
                raise errors.UnsupportedOperationError("The task has ended. Get it instead.")
            yield task
            async for event in self._changes(ticket, task, SETTLED - {TaskState.TASK_STATE_AUTH_REQUIRED}):
                yield event

    @validate_request_params
    async def on_get_task(self, params: types.GetTaskRequest, context: ServerCallContext) -> Task:
        with _discreetly():
            paging.validate_history_length(params)
            return await self._service.get(self._ticket(params.id, context))

    @validate_request_params
    async def on_cancel_task(self, params: types.CancelTaskRequest, context: ServerCallContext) -> Task:
        with _discreetly():
            return await self._service.cancel(self._ticket(params.id, context))

    @validate_request_params
    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        service, size = (
            self._service,
            params.page_size if params.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE,
        )
        paging.validate_page_size(size)
        paging.validate_history_length(params)
        if (after := paging.decode_list_tasks_cursor(params.page_token)) is None and params.page_token:
            raise errors.InvalidParamsError("The page token is not one that this agent gave.")
        within = params.context_id and tickets.checked_context(params.context_id)

        done = params.status == TaskState.TASK_STATE_COMPLETED if params.status else None

        def fits(connection: Connection, at: int, ticket: Ticket) -> bool:
            return at >= params.status_timestamp_after.ToNanoseconds() and (
                done is not False or service.find(connection, ticket, artifacts=False)[1].status.state == params.status
            )

        def page(connection: Connection) -> types.ListTasksResponse:
            found = {
                paging.ListTasksCursor(nanoseconds, ticket.id): ticket
                for at, ticket in service.tickets_of(connection, context.state["caller"], within, done)
                if fits(connection, nanoseconds := round(at * 1e6) * 1000, ticket)
            }
            rest = [place for place in found if after is None or place.sort_key() < after.sort_key()]
            shown = sorted(rest, key=paging.ListTasksCursor.sort_key, reverse=True)[:size]
            return types.ListTasksResponse(
                tasks=[
                    service.find(connection, found[place], artifacts=params.include_artifacts)[1] for place in shown
                ],
                next_page_token=paging.encode_list_tasks_cursor(shown[-1]) if len(rest) > size else "",
                page_size=size,
                total_size=len(found),
            )

        with _discreetly():
            return await service.read(page)

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("This agent has no extended card.")

    async def _no_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    def _ticket(self, task: str, context: ServerCallContext) -> Ticket:
        return tickets.for_task(self._service.name, context.state["caller"], task)

    async def _take(
        self, params: types.SendMessageRequest, context: ServerCallContext, **how: bool
    ) -> tuple[Ticket, Task]:
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        if (message := params.message).role != types.Role.ROLE_USER:
            raise errors.InvalidParamsError("A message's role must be ROLE_USER.")
        check_numbers(message.parts)
        if not message.task_id:
            ticket = tickets.for_message(self._service.name, context.state["caller"], message)
            return ticket, await self._service.begin(ticket, message, **how)
        ticket = self._ticket(message.task_id, context)
        if message.context_id not in ("", ticket.context):
            raise errors.InvalidParamsError("The task is not in that context.")
        return ticket, await self._service.answer(ticket, message, **how)

    async def _changes(
        self, ticket: Ticket, shown: Task, last: Collection[int], task: Task | None = None
    ) -> AsyncIterator[Event]:
        """What happens to the task, until it enters one of the `last` states. Another process's run is polled."""
        update: dict[str, Any] = {"task_id": ticket.id, "context_id": ticket.context}
        task, wait, drafted = task or shown, 0.005, False
        while True:
            if (task.status.state, task.status.message) != (shown.status.state, shown.status.message):
                # The whole answer replaces its draft. If there is no answer yet, nothing does.
                for artifact in task.artifacts or [answer_artifact(text_part(""))] * drafted:
                    yield TaskArtifactUpdateEvent(**update, artifact=artifact, last_chunk=bool(task.artifacts))
                yield TaskStatusUpdateEvent(**update, status=task.status)
                if task.status.state in last:
                    return
                shown, drafted = task, False
            if job := self._service.jobs.of(ticket):
                async for text, append in job.text():
                    yield TaskArtifactUpdateEvent(**update, artifact=answer_artifact(text_part(text)), append=append)
                    drafted = True
            else:
                await asyncio.sleep(wait := min(wait * 2, LONGEST_WAIT))
            task = await self._service.get(ticket)


@contextmanager
def _discreetly() -> Iterator[None]:
    """The SDK would send the caller the text of any exception."""
    try:
        yield
    except errors.A2AError:
        raise
    except Exception:
        logger.exception("An A2A request failed")
        raise errors.InternalError from None
