"""What a run may spend."""

from decimal import Decimal
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt


class Limits(BaseModel):
    """Bounds on one run, across the whole team and all its resumes.

    On an `Agent`, only the fields that you set apply, to that agent's share of the run.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    tokens: PositiveInt = 5_000_000
    cost: Decimal | float | None = Field(default=None, gt=0)
    """US dollars. Every model must have a price."""
    calls: PositiveInt = 5_000
    """Model calls."""
    turns: PositiveInt = 100
    """Model calls in a row for one message, or for one delegated task."""
    handoffs: NonNegativeInt = 1_000
    depth: NonNegativeInt = 5
    """Levels of delegation."""
    seconds: PositiveFloat = 3_600
    """Running time. Time spent waiting for an answer is not counted."""
    concurrency: PositiveInt = 32
    """Tasks at once on each level of delegation, and tool calls at once in one reply."""
    output_tokens: PositiveInt | None = None
    """The cap on one reply. By default it is taken from the model."""
    context_tokens: int | None = Field(default=None, ge=1_000)
    """The model's window. By default it is taken from the model's profile, or learned from an overflow."""
    result_tokens: int = Field(default=10_000, ge=100)
    """A larger result of a tool or a worker becomes an artifact. A small window lowers this."""
    requests_per_minute: PositiveFloat | None = None
    """For each model, shared by all of a `Team`'s runs and workers."""
    retries: NonNegativeInt = 3
    """Further tries after a passing fault of a model or an idempotent tool, or after a model's mistake."""
    model_seconds: PositiveFloat = 600
    tool_seconds: PositiveFloat = 300
    task_seconds: PositiveFloat = 1_800

    def model_post_init(self, context: Any, /) -> None:
        if isinstance(self.cost, float):
            self.__dict__["cost"] = Decimal(str(self.cost))

    @property
    def given(self) -> dict[str, Any]:
        """The fields that were set, without the defaults."""
        return self.model_dump(exclude_unset=True)

    def under(self, overrides: dict[str, Any]) -> Self:
        return self.model_copy(update=overrides) if overrides else self


class Price(BaseModel):
    """US dollars for a million tokens. Cached input costs the same as other input unless you say so."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    input: Decimal | float = Field(ge=0)
    output: Decimal | float = Field(ge=0)
    cached_input: Decimal | float | None = Field(default=None, ge=0)
