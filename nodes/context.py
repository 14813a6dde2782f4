"""What a tool may know of its run."""

from collections.abc import Mapping
from copy import deepcopy
from functools import cached_property
from hashlib import sha256
from typing import Any, Generic

from typing_extensions import TypeVar

from teamgraph.nodes.scope import Scope
from teamgraph.state.schema import StateT, Values

DepsT = TypeVar("DepsT", default=Any)


class Context(Generic[StateT, DepsT]):
    """Declare a parameter of this type, such as `ctx: Context[MyState, MyDeps]`. The model never sees it."""

    def __init__(self, scope: Scope, values: Mapping[str, Any], agent: str, call: str = "") -> None:
        self._run, self._values, self._call = scope.run, values, call
        self.updates: list[Values] = []
        self.agent = agent
        self.thread = scope.run.lease.thread
        self.user = scope.run.lease.run.user
        self.deps: DepsT = scope.run.deps

    @cached_property
    def state(self) -> StateT:
        """A snapshot of the state, with this call's own updates. Changing it changes nothing: use `update`."""
        return self._run.schema.read(self._values)  # type: ignore[no-any-return]

    @property
    def idempotency_key(self) -> str:
        """The same for every try of this call, in any process. Pass it to services that take one."""
        return sha256(f"{self.thread}\0{self._call}".encode()).hexdigest()[:32]

    @property
    def approved(self) -> bool:
        """Whether a person approved this call. A rule that reads outside data should be checked again with this."""
        return self._call in self._run.journal and self._run.journal[self._call].approved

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
