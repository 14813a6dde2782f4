"""What a tool may know of its run."""

from collections.abc import Mapping
from copy import deepcopy
from functools import cached_property
from hashlib import sha256
from typing import Any, Generic

from typing_extensions import TypeVar

from teamgraph.checkpoints.memories import Memories
from teamgraph.nodes import prompts
from teamgraph.nodes.excerpts import excerpts
from teamgraph.nodes.scope import Scope
from teamgraph.nodes.sharing import Artifacts, Blackboard, Hand
from teamgraph.nodes.sight import Sight
from teamgraph.state.records import Entry
from teamgraph.state.schema import StateT, Values

DepsT = TypeVar("DepsT", default=Any)


class Context(Generic[StateT, DepsT]):
    """Declare a parameter of this type, such as `ctx: Context[MyState, MyDeps]`. The model never sees it."""

    def __init__(self, scope: Scope, values: Mapping[str, Any], agent: str, entry: Entry | None = None) -> None:
        self._scope, self._run, self._values, self._entry = scope, scope.run, values, entry
        self._call = entry.id if entry else ""
        self.updates: list[Values] = []
        self.agent = agent
        self.thread = scope.run.lease.thread
        self.user = scope.run.lease.run.user
        self.deps: DepsT = scope.run.deps

    @cached_property
    def state(self) -> StateT:
        """A snapshot of the state, with this call's own updates."""
        return self._run.schema.read(self._values)  # type: ignore[no-any-return]

    @property
    def idempotency_key(self) -> str:
        """The same for every try of this call, in any process. Pass it to services that take one."""
        return sha256(f"{self.thread}\0{self._call}".encode()).hexdigest()[:32]

    @property
    def approved(self) -> bool:
        """Whether a person approved this call. A rule that reads outside data should be checked again with this."""
        return bool(self._entry and self._entry.approved)

    @cached_property
    def artifacts(self) -> Artifacts:
        return Artifacts(self._hand)

    @cached_property
    def board(self) -> Blackboard:
        return Blackboard(self._hand)

    @cached_property
    def memory(self) -> Memories:
        """The memories in this agent's scope; the user's, if it has no `memory=`."""
        return self._run.crew.remembering.in_run(self._run.lease, self.agent)

    @property
    def result_chars(self) -> int:
        """The longest result that goes into this agent's prompt whole."""
        role = self._run.crew.roles.get(self.agent)
        return role.result_chars(self._run.limits) if role else prompts.BYTES_PER_TOKEN * self._run.limits.result_tokens

    def search_log(self, query: str) -> str:
        """The best passages of the conversation, without those that a handoff's view hid from this agent."""
        log = Sight(self.agent, self._values, self._scope.inherited).findable[:-1]
        texts = ((f"message {n}", prompts.transcript_line(m)) for n, m in enumerate(log, 1) if not self._is_search(m))
        return excerpts(texts, query, self.result_chars)

    def update(self, fields: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Set fields of the state, or feed their reducers, once the tool has returned without an error."""
        if not self._call:
            raise TypeError("Only a tool or a function member can update the state.")
        update = {**(fields or {}), **named}
        for name, value in update.items():
            self._run.lease.runs.codec.dumps(value, name)  # refuse now what could not be stored later
        update = deepcopy(update)
        self._values = self._run.schema.apply(self._values, [update])
        self.updates.append(update)
        self.__dict__.pop("state", None)

    @cached_property
    def _hand(self) -> Hand:
        return Hand(self._scope, self.agent, self._entry)

    def _is_search(self, message: Any) -> bool:
        """An earlier search would match its own query best of all."""
        names = message.name, *(call["name"] for call in getattr(message, "tool_calls", ()))
        role = self._run.crew.roles.get(self.agent)
        return role is not None and "search_log" in role.on_demand and "search_log" in names
