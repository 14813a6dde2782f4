"""One budget for the whole team. A model call reserves the most that it can cost, then settles for what it did."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from teamgraph.nodes.prices import Pricing
from teamgraph.state.limits import Limits
from teamgraph.state.records import Line

SMALLEST_REPLY = 100
HELD_BACK = Decimal("0.1")
"""The share that workers leave, so that their supervisor can sum up."""


class Exhausted(Exception):
    def __init__(self, limit: str, value: Any, agent: str | None) -> None:
        super().__init__(f"{f'the agent {agent!r}' if agent else 'the run'} reached Limits({limit}={value})")
        self.agent = agent


class Amount(NamedTuple):
    calls: int = 0
    tokens: int = 0
    cost: Decimal = Decimal(0)

    def plus(self, other: "Amount", sign: int = 1) -> "Amount":
        return Amount(self.calls + sign * other.calls, self.tokens + sign * other.tokens, self.cost + sign * other.cost)

    @classmethod
    def of(cls, line: Line) -> "Amount":
        return cls(1, line.input_tokens + line.output_tokens, line.cost or Decimal(0)) if line.kind == "call" else cls()


@dataclass
class Account:
    spent: Amount = Amount()  # noqa: RUF009
    reserved: Amount = Amount()  # noqa: RUF009


@dataclass(frozen=True)
class Request:
    agent: str
    agent_limits: dict[str, Any]
    pricing: Pricing
    input_tokens: int
    output_tokens: int
    as_worker: bool


class Budget:
    def __init__(self, limits: Limits, ledger: Iterable[Line]) -> None:
        self._limits = {"calls": limits.calls, "tokens": limits.tokens, "cost": limits.cost}
        self._accounts: dict[str | None, Account] = defaultdict(Account)
        self._settled = asyncio.Event()
        for line in ledger:
            self.settle(line.agent, Amount(), Amount.of(line))

    @property
    def tokens_left(self) -> int:
        return int(self._limits["tokens"] or 0) - self._accounts[None].spent.tokens

    async def reserve(self, request: Request) -> tuple[int, Amount]:
        """The output cap that the budget allows, and what is now reserved. Waits while others' calls are in the way."""
        share = 1 - HELD_BACK if request.as_worker else 1
        books = [(None, self._limits, share), (request.agent, request.agent_limits, 1)]
        while True:
            cap = min(self._output_cap(request, *book) for book in books)
            cost = request.pricing.cost(request.input_tokens, cap) or Decimal(0)
            wanted = Amount(1, request.input_tokens + cap, cost)
            if all(self._has_room(wanted, *book) for book in books):
                for owner in None, request.agent:
                    self._accounts[owner].reserved = self._accounts[owner].reserved.plus(wanted)
                return cap, wanted
            await self._settled.wait()

    def settle(self, agent: str, reserved: Amount, spent: Amount) -> None:
        for account in self._accounts[None], self._accounts[agent]:
            account.reserved, account.spent = account.reserved.plus(reserved, -1), account.spent.plus(spent)
        self._settled.set()
        self._settled.clear()

    def _left(self, owner: str | None, limits: dict[str, Any], share: Decimal | int) -> dict[str, Decimal]:
        spent = self._accounts[owner].spent._asdict()
        return {name: limits[name] * share - spent[name] for name in Amount._fields if limits.get(name)}

    def _output_cap(self, request: Request, owner: str | None, limits: dict[str, Any], share: Decimal | int) -> int:
        cap = request.output_tokens
        for name, left in self._left(owner, limits, share).items():
            if name == "calls":
                cap = cap if left >= 1 else 0
            elif name == "tokens":
                cap = min(cap, int(left) - request.input_tokens)
            else:
                cap = request.pricing.affordable(request.input_tokens, cap, left)
            if cap < min(SMALLEST_REPLY, request.output_tokens):
                raise Exhausted(name, limits[name], owner)
        return cap

    def _has_room(self, wanted: Amount, owner: str | None, limits: dict[str, Any], share: Decimal | int) -> bool:
        reserved = self._accounts[owner].reserved
        needed = reserved.plus(wanted)._asdict()
        return not reserved.calls or all(
            needed[name] <= left for name, left in self._left(owner, limits, share).items()
        )
