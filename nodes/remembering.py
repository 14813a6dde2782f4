"""Which memories a run may reach. The scope comes from the lease, so no model and no tool can choose it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from teamgraph.checkpoints.columns import check_name
from teamgraph.checkpoints.lease import Lease
from teamgraph.checkpoints.memories import Memories
from teamgraph.checkpoints.scopes import Owner
from teamgraph.checkpoints.store import SQLStore
from teamgraph.state.errors import InvalidInput, SetupError
from teamgraph.state.memory import Memory


@dataclass(frozen=True)
class Remembering:
    store: SQLStore
    app: str
    settings: Mapping[str, Memory]
    """Of the agents that have a memory, by name."""

    def __post_init__(self) -> None:
        try:
            check_name(self.app, "app")
        except InvalidInput as error:
            raise SetupError(str(error)) from None

    def in_run(self, lease: Lease, agent: str) -> Memories:
        settings, user = self.settings.get(agent, Memory()), lease.run.user
        # Runs without a user may be anybody's, so their memories stay in their thread.
        thread = lease.thread if settings.scope == "thread" or user is None else None
        owner = Owner(user, thread, self.app, agent if settings.scope == "agent" else None)
        core_chars = self._tightest(settings.scope, owner.agent).core_chars
        return Memories(self.store, owner, replace(settings, core_chars=core_chars), lease)

    def for_operator(self, user: str | None, agent: str | None, thread: str | None) -> Memories:
        for name, what in (user, "A user"), (agent, "An agent"), (thread, "A thread id"):
            if name is not None:
                check_name(name, what)
        if agent and not (user or thread):
            raise InvalidInput("An agent's memories are kept for each user. Name the user too.")
        scope = "agent" if agent else "thread" if thread else "user"
        return Memories(self.store, Owner(user, thread, self.app, agent), self._tightest(scope, agent))

    def _tightest(self, scope: str, agent: str | None) -> Memory:
        """The core must fit in the prompt of each agent that shares it."""
        sharing = [one for name, one in self.settings.items() if one.scope == scope and agent in (None, name)]
        return min(sharing, key=lambda one: one.core_chars, default=Memory())
