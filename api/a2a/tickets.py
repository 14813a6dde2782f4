"""How A2A's ids name a thread and a run. They are derived, so nothing is stored to map them."""

import re
from dataclasses import dataclass
from hashlib import sha256

from a2a.types import Message
from a2a.utils.errors import InvalidParamsError, TaskNotFoundError

KEY = "a2a-"
MAX_CONTEXT = 200


@dataclass(frozen=True)
class Ticket:
    """A task: the run that a message began, on the thread of a caller's context."""

    agent: str
    caller: str | None
    context: str
    message: str
    """The digest of the message."""

    @property
    def id(self) -> str:
        return f"{self.context}.{self.message}"

    @property
    def thread(self) -> str:
        return thread_of(self.agent, self.caller, self.context)

    @property
    def key(self) -> str:
        return KEY + self.message


def thread_of(agent: str, caller: str | None, context: str) -> str:
    """Whatever a caller sends, it names a thread under their own prefix."""
    return f"{KEY}{sha256(ascii((agent, caller)).encode()).hexdigest()[:16]}-{context}"


def digest_of(message: Message) -> str:
    """Of the content too, or a careless caller who reuses an id would get an old answer to a new question."""
    said = Message(message_id=message.message_id, parts=message.parts)
    return sha256(said.SerializeToString(deterministic=True)).hexdigest()[:24]


def checked_context(context: str) -> str:
    if not _is_context(context):
        raise InvalidParamsError(f"A context id must be up to {MAX_CONTEXT} printable characters.")
    return context


def for_message(agent: str, caller: str | None, message: Message) -> Ticket:
    digest = digest_of(message)
    return Ticket(agent, caller, checked_context(message.context_id or digest), digest)


def for_task(agent: str, caller: str | None, task: str) -> Ticket:
    context, _, digest = task.rpartition(".")
    if not (_is_context(context) and re.fullmatch("[0-9a-f]{24}", digest)):
        raise TaskNotFoundError
    return Ticket(agent, caller, context, digest)


def for_run(agent: str, user: str | None, thread: str, key: str | None) -> Ticket | None:
    """None for a run that this agent did not begin over A2A."""
    prefix = thread_of(agent, user, "")
    if key and key.startswith(KEY) and thread.startswith(prefix):
        return Ticket(agent, user, thread.removeprefix(prefix), key.removeprefix(KEY))
    return None


def _is_context(context: str) -> bool:
    return 0 < len(context) <= MAX_CONTEXT and context.isprintable()
