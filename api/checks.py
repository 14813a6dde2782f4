"""Refuses a caller's bad arguments before anything is stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from uuid import NAMESPACE_URL, uuid4, uuid5

from teamgraph.checkpoints import admission
from teamgraph.checkpoints.columns import check_name
from teamgraph.checkpoints.runs import RunRecord
from teamgraph.graphs.roster import Roster
from teamgraph.inputs import Input, as_message
from teamgraph.nodes.models import check_priced
from teamgraph.state.answers import Answer
from teamgraph.state.errors import InvalidAnswer, InvalidInput, SetupError
from teamgraph.state.limits import Limits
from teamgraph.state.schema import StateSchema


@dataclass(frozen=True)
class Checks:
    roster: Roster
    schema: StateSchema[Any]
    deps_type: type | None

    def record(
        self, input: Input, thread: str | None, user: str | None, key: str | None, state: Mapping[str, Any] | None
    ) -> RunRecord:
        for name, what in (thread, "A thread id"), (user, "A user"), (key, "A key"):
            if name is not None:
                check_name(name, what)
        thread = thread or str(uuid5(NAMESPACE_URL, repr((user, key))) if key else uuid4())
        detail: dict[str, Any] = {"input": as_message(input)}
        if state:
            self.schema.check(state)
            detail["state"] = dict(state)
        return RunRecord(thread, admission.new_run_id(), user, key, detail=detail)

    def answers(
        self, answers: Mapping[str, Answer] | None, limits: Limits | None
    ) -> tuple[dict[str, Answer], dict[str, Any]]:
        if not isinstance(answers, Mapping | None):
            raise InvalidAnswer(
                f"answers must map pending ids to answers, as in {{run.pending[0].id: approve()}}, not {answers!r:.60}."
            )
        if limits is not None:
            self.limits(limits)
        return dict(answers or {}), limits.given if limits else {}

    def limits(self, limits: Limits) -> None:
        if not isinstance(limits, Limits):
            raise SetupError(f"limits must be a Limits, such as Limits(tokens=200_000), not {limits!r:.60}.")
        for role in self.roster.roles.values():
            if limits.cost or role.own_limits.get("cost"):
                check_priced(role.models)

    def deps(self, deps: Any) -> None:
        """Before any answer is spent on a tool that could not run."""
        if self.deps_type is None:
            return
        try:
            fits = isinstance(deps, self.deps_type)
        except TypeError:  # a protocol or a TypedDict
            fits = deps is not None
        if not fits:
            raise InvalidInput(f"This team needs deps={self.deps_type.__name__}(...), not {type(deps).__name__}.")
