"""A run as its caller may see it: a state, a question or an answer, and nothing of how the team got there."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from a2a.types import Artifact, Message, Part, Role, Task, TaskState, TaskStatus
from a2a.utils.errors import InvalidParamsError
from sqlalchemy import Connection

from teamgraph.a2a.parts import json_part, part_of, text_part, value_of
from teamgraph.a2a.tickets import Ticket
from teamgraph.checkpoints.keyed import KeyedRun
from teamgraph.nodes.prompts import as_text
from teamgraph.nodes.scope import Crew
from teamgraph.nodes.sharing import NAME, find_artifact
from teamgraph.state.answers import ACTIONS, Answer, Pending, PendingKind, respond
from teamgraph.state.errors import UnknownArtifact
from teamgraph.state.records import DRAINED
from teamgraph.state.shared import REFERENCE

ANSWER = "answer"
MOST_DOCUMENTS = 100


def is_cut_short(run: KeyedRun) -> bool:
    """Whether it ended by nobody's decision and waits for nobody, so that the server should go on with it."""
    interrupted = run.status == "stopped" and run.detail.get("reason") in ("interrupted", DRAINED)
    return run.is_latest and (interrupted or run.status == "crashed" or (run.status == "waiting" and not run.pending))


def answer_artifact(part: Part) -> Artifact:
    return Artifact(artifact_id=ANSWER, name=ANSWER, parts=[part])


class TaskView:
    def __init__(self, crew: Crew, grants: Collection[PendingKind]) -> None:
        self._crew, self._kinds = crew, {"question", *grants}

    def task(self, ticket: Ticket, run: KeyedRun, *, stuck: bool) -> Task:
        """Without its artifacts. `stuck` says that the run should go on, but this server cannot make it."""
        state, said = self._state(run, stuck)
        status = TaskStatus(state=state, timestamp=datetime.fromtimestamp(run.changed_at, UTC))
        if said:
            item = self.asked(run) or next(iter(run.pending), None)
            status.message.CopyFrom(
                Message(
                    message_id=item.id if item else f"{ticket.message}-{state}",
                    role=Role.ROLE_AGENT,
                    parts=[said],
                    context_id=ticket.context,
                    task_id=ticket.id,
                )
            )
        return Task(id=ticket.id, context_id=ticket.context, status=status)

    def artifacts(self, connection: Connection, run: KeyedRun) -> list[Artifact]:
        if run.status != "done":
            return []
        answer, author = run.detail["answer"]
        part = json_part(answer) if author in self._crew.outputs and isinstance(answer, str) else part_of(answer)
        return [answer_artifact(part), *self._documents(connection, run.thread, as_text(answer))]

    def asked(self, run: KeyedRun) -> Pending | None:
        """The item that the caller is to answer. They get one at a time."""
        return next((item for item in run.pending if item.kind in self._kinds and run.status == "waiting"), None)

    def answer(self, item: Pending, parts: Sequence[Part]) -> Answer:
        """A decision has to name its item, so that a stray or late "yes" approves nothing."""
        if any(part.HasField("raw") for part in parts) or not as_text(value := value_of(parts)).strip():
            raise InvalidParamsError("An answer must be text or data, and not empty.")
        if item.kind == "question":
            return respond(value)
        action, named, rest = [*as_text(value).split(maxsplit=2), "", ""][:3]
        for valid in ACTIONS[item.kind]:
            if (action.lower(), named) == (valid, item.id) and (valid in ("reject", "respond") or not rest):
                return Answer(valid, rest if valid in ("reject", "respond") else None)
        raise InvalidParamsError(_how_to_answer(item))

    def _state(self, run: KeyedRun, stuck: bool) -> tuple[TaskState, Part | None]:
        """A reason is never passed on: it can quote a prompt, a tool's arguments or a provider's error."""
        reason = run.detail.get("reason", "")
        if run.status == "done":
            return TaskState.TASK_STATE_COMPLETED, None
        if run.status == "running" or (is_cut_short(run) and not stuck):
            return TaskState.TASK_STATE_WORKING, None
        if run.status == "stopped" and reason in ("cancelled", "abandoned"):
            return TaskState.TASK_STATE_CANCELED, None
        if item := self.asked(run):
            return TaskState.TASK_STATE_INPUT_REQUIRED, _question(item)
        if run.pending or is_cut_short(run):
            return TaskState.TASK_STATE_AUTH_REQUIRED, text_part("The task waits for the agent's operator.")
        if reason.startswith("the input guardrail"):
            return TaskState.TASK_STATE_REJECTED, text_part("The agent does not take this request.")
        ending = "was stopped before it had an answer" if run.status == "stopped" else "failed"
        return TaskState.TASK_STATE_FAILED, text_part(f"The agent {ending}. Its operator can see why.")

    def _documents(self, connection: Connection, thread: str, answer: str) -> Iterator[Artifact]:
        """Those of the thread's artifacts that the answer hands over, by giving their reference."""
        if self._crew.guardrails.at("output"):  # which has not seen them
            return
        shelf = self._crew.shelf
        for ref in list(dict.fromkeys(re.findall(rf"{REFERENCE}{NAME}@\d+", answer)))[:MOST_DOCUMENTS]:
            with suppress(UnknownArtifact):
                found = find_artifact(shelf, connection, thread, ref)
                maker = shelf.entries(connection, thread, [found.call]).get(found.call)
                if maker and not re.fullmatch(rf"{maker.tool}-[0-9a-f]{{10}}", found.name):  # a long result, set aside
                    (part := part_of(found.content)).filename = found.name
                    yield Artifact(artifact_id=ref, name=found.name, parts=[part])


def _question(item: Pending) -> Part:
    if item.kind == "question":
        return part_of(item.question)
    call = f"{item.tool} {as_text(item.args)}"
    if item.kind == "approval":
        again = " The same call may have been made already." if "The same call" in item.note else ""
        return text_part(f"Approve {call}?{again} {_how_to_answer(item)}")
    return text_part(f"The outcome of {call} is unknown. {_how_to_answer(item)}")


def _how_to_answer(item: Pending) -> str:
    more = {"reject": " <reason>", "respond": " <result>"}
    return "Reply " + " or ".join(f'"{action} {item.id}{more.get(action, "")}"' for action in ACTIONS[item.kind]) + "."
