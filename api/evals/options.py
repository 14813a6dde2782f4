"""The options of `evaluate` and `compare`: as callers give them, and checked, with their defaults."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypedDict

from sqlalchemy import URL, Engine

from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.evals.case import Case
from teamgraph.evals.checks import Check, Judge
from teamgraph.evals.playing import OnPending
from teamgraph.evals.trial import Trial
from teamgraph.nodes.agent import ModelChoice
from teamgraph.nodes.functions import takes_one
from teamgraph.state.errors import SetupError
from teamgraph.state.records import Usage


class Options(TypedDict, total=False):
    checks: Sequence[Check]
    """`Judge`s, and functions of the `Trial` that return True. All must pass, as must the case's expectations."""
    repeats: int
    """Trials of each case. Default: 1."""
    concurrency: int
    """Trials at once. Default: 8."""
    total_tokens: int
    """No trial begins once this call has used so many, with judges and simulated users. Default: 20 million."""
    total_cost: Decimal | float
    """The same in US dollars. Every model must have a price."""
    db: str | URL | Engine | SQLCheckpointer
    """Where the trials are kept, apart from the team's real threads. Default: `teamgraph-evals.db`."""
    deps: Callable[[Case], Any]
    """Makes each trial's own `deps`."""
    on_pending: OnPending
    """Answers what a run waits for. By default nothing is approved, and the trial ends there."""
    simulator: ModelChoice
    """The model that plays personas. Default: the team's."""
    turns: int
    """The most messages of a simulated user in one conversation. Default: 10."""
    reuse: bool
    """Also take unchanged trials from evaluations that ended. Those of an interrupted one are always taken."""
    on_trial: Callable[[Trial], Any]
    """Is given each trial as it ends."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    checks: Sequence[Check] = ()
    repeats: int = 1
    concurrency: int = 8
    total_tokens: int = 20_000_000
    total_cost: Decimal | float | None = None
    db: str | URL | Engine | SQLCheckpointer = "sqlite:///teamgraph-evals.db"
    deps: Callable[[Case], Any] | None = None
    on_pending: OnPending | None = None
    simulator: ModelChoice | None = None
    turns: int = 10
    reuse: bool = False
    on_trial: Callable[[Trial], Any] | None = None

    def __post_init__(self) -> None:
        for name in "repeats", "concurrency", "turns":
            if not (type(value := getattr(self, name)) is int and 1 <= value <= 1_000):
                raise SetupError(f"{name} must be a whole number from 1 to 1,000, not {value!r:.60}.")
        for name, value in self._budget.items():
            if not (isinstance(value, int | float | Decimal) and float(value) > 0):
                raise SetupError(f"{name} must be a number above 0, not {value!r:.60}.")
        for name, subject in ("deps", "case"), ("on_pending", "pending item"), ("on_trial", "trial"):
            if not ((value := getattr(self, name)) is None or takes_one(value)):
                raise SetupError(f"{name} must be a function of the {subject}, not {value!r:.60}.")
        if not (
            isinstance(self.checks, list | tuple) and all(isinstance(c, Judge) or takes_one(c) for c in self.checks)
        ):
            raise SetupError(f"checks must be a list of Judges and functions of the trial, not {self.checks!r:.80}.")

    def reached(self, spent: Usage) -> str | None:
        """The part of the budget that is used up, as the caller wrote it."""
        used = {"total_tokens": spent.tokens, "total_cost": float(spent.cost or 0)}
        return next((f"{name}={most}" for name, most in self._budget.items() if used[name] >= float(most)), None)

    @property
    def _budget(self) -> dict[str, Decimal | float]:
        return {"total_tokens": self.total_tokens} | (
            {} if self.total_cost is None else {"total_cost": self.total_cost}
        )
