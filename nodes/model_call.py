"""One reply from a model: paid for from the budget, written in the ledger, and retried in this layer alone."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from secrets import token_hex
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage

from teamgraph.nodes import conventions, faults, prompts, recording
from teamgraph.nodes.budget import Amount, Request
from teamgraph.nodes.models import Model
from teamgraph.nodes.replies import is_cut, normalise
from teamgraph.nodes.role import Role
from teamgraph.nodes.scope import Scope, TaskFailed, pause
from teamgraph.nodes.sight import Sight
from teamgraph.state.errors import explain
from teamgraph.state.events import Retrying, Token
from teamgraph.state.memory import Recollection
from teamgraph.state.records import Line

NEEDS_ROOM = "the reply needs more room"


class _Fault(Exception):
    """The provider failed. The cause says how."""


class Overflow(Exception):
    """The provider found the prompt too long."""

    def __init__(self, window: int) -> None:
        self.window = window


@dataclass(frozen=True)
class ModelCall:
    scope: Scope
    role: Role
    node: str
    """The same each time that this step runs."""
    instructions: str
    log: list[BaseMessage]
    tools: Sequence[str] = ()
    purpose: Literal["reply", "compaction", "reflection", "summary"] = "reply"
    """A summary is the last call of a run that has stopped."""
    sight: Sight | None = None
    """What `log` begins with, unless it was written for this call alone."""
    quotes: Mapping[str, Recollection] = field(default_factory=dict)
    """The memories in the prompt, by the lines that show them."""
    tries: list[str] = field(default_factory=list, init=False)
    """The ids of its lines in the ledger."""

    @cached_property
    def size(self) -> int:
        """The estimated input tokens."""
        specs = (self.role.spec_texts[tool] for tool in self.tools)
        return prompts.estimate(self.log, [self.instructions, *specs])

    async def reply(self) -> AIMessage:
        """Try each model in turn, and each again after a passing fault."""
        run, problems, cause = self.scope.run, [], None
        if self.purpose != "summary" and self.node in run.replies:  # the process died before it could save the step
            return run.replies[self.node]
        retries = self.role.limits(run.limits).retries
        for model in self.role.models:
            for attempt in range(retries + 1):
                try:
                    return await self._attempt(model)
                except _Fault as fault:
                    cause = fault.__cause__ or fault
                asked = faults.retry_after(cause)
                again = attempt < retries and faults.is_passing(cause) and (asked or 0) <= faults.LONGEST_WAIT
                if again or model is not self.role.models[-1]:
                    run.emit(Retrying(self.role.name, self.scope.task, explain(cause)))
                if not again:
                    break
                if asked:
                    model.hold_off(asked)
                else:
                    await asyncio.sleep(faults.backoff(attempt))
            problems.append(f"the model {model.name!r} failed: {explain(cause or Exception())[:500]}")
        raise TaskFailed("; then ".join(problems)) from cause

    async def _attempt(self, model: Model) -> AIMessage:
        run, role = self.scope.run, self.role
        limits, tools = role.limits(run.limits), [role.specs[tool] for tool in self.tools]
        messages = prompts.prompt(self.instructions, self.log, role.name, model.name)
        cap = limits.output_tokens or model.output_cap
        if window := model.window(limits.context_tokens):  # many servers count the cap against the window
            cap = min(cap, max(window - self.size * 6 // 5, window // 32))
        await model.wait_turn(limits.requests_per_minute)
        line = await self._reserve(model, cap)
        reserved, cap, reply = Amount.of(line), line.output_tokens, None
        try:
            with self.scope.spans.chat(role.name, model.name, type(model.chat)) as span:
                async with asyncio.timeout(limits.model_seconds) as timeout:
                    span.sent(messages, cap, self.purpose)
                    raw = await model.reply(messages, tools, cap, self._on_text if self._streams() else None)
                line, said = _charged(line, raw, model), normalise(raw, role.name, model.name)
                span.received(raw, said, line)
        except Exception as error:
            late = TimeoutError(f"no reply within Limits(model_seconds={limits.model_seconds:g})")
            line = self._failed(line, late if timeout.expired() else error)
            if faults.is_overflow(error):
                raise Overflow(
                    model.overflowed(self.size + cap, faults.stated_window(error), limits.context_tokens)
                ) from error
            if limits.output_tokens or faults.status_code(error) != 400 or not model.lower_cap(cap):
                raise _Fault from (late if timeout.expired() else error)
        else:
            hit_cap = is_cut(raw) and not line.estimated and line.output_tokens >= 0.95 * cap
            if hit_cap and not limits.output_tokens and model.raise_cap(cap):
                run.emit(Retrying(role.name, self.scope.task, NEEDS_ROOM))
                line = replace(line, detail=line.detail | {"error": NEEDS_ROOM})
            else:
                reply = run.replies[self.node] = said
                line = replace(line, detail=line.detail | {"node": self.node, "reply": reply})
        finally:
            run.budget.settle(role.name, reserved, Amount.of(line))
            run.lease.log(replace(line, detail=line.detail | {"seconds": time.time() - line.at}))
        return reply or await self._attempt(model)

    async def _reserve(self, model: Model, cap: int) -> Line:
        """Until it is settled, the line charges the reservation: that is what stands if the process dies."""
        run, role = self.scope.run, self.role
        request = Request(role.name, role.own_limits, model.pricing, self.size, cap, bool(self.scope.delegations))
        cap, reserved = await run.budget.reserve(request)
        if self.scope.is_stopped and self.purpose != "summary":
            run.budget.settle(role.name, reserved, Amount())
            pause()
        cost = reserved.cost if model.pricing.known else None
        detail: dict[str, Any] = {"model": model.name, "purpose": self.purpose}
        detail |= {"prompt": recording.references(self)} | ({"retries": self.tries[-1]} if self.tries else {})
        line = Line(token_hex(6), "call", role.name, time.time(), self.scope.path, self.size, cap, cost, True, detail)
        run.lease.log(line)
        self.tries.append(line.id)
        return line

    def _failed(self, line: Line, error: Exception) -> Line:
        """A refused request costs nothing. One that timed out, broke off or was unreadable may have cost it all."""
        line = replace(line, detail=line.detail | {"error": explain(error)[:500]})
        if faults.status_code(error) is None and (faults.outcome_is_lost(error) or not faults.never_sent(error)):
            return line
        return replace(line, kind="fault", input_tokens=0, output_tokens=0, cost=None, estimated=False)

    def _streams(self) -> bool:
        guardrails = self.scope.run.guardrails
        return (
            bool(self.scope.run.listener)
            and self.purpose not in ("compaction", "reflection")
            and not guardrails.at("output")
            and not (self.scope.within and (guardrails.at("result") or self.scope.check))
        )

    def _on_text(self, text: str) -> None:
        self.scope.run.emit(Token(self.role.name, self.scope.task, text))


def _charged(line: Line, raw: AIMessage, model: Model) -> Line:
    usage: Any = raw.usage_metadata
    said = raw.content or raw.tool_calls
    if not usage or usage["input_tokens"] <= 0 or usage["output_tokens"] < bool(said):
        return line
    counts = conventions.tokens(raw)
    read, written = (counts.get(f"{kind}.input_tokens", 0) for kind in ("cache_read", "cache_write"))
    cost = model.pricing.cost(usage["input_tokens"], usage["output_tokens"], read, written)
    return replace(
        line, input_tokens=usage["input_tokens"], output_tokens=usage["output_tokens"], cost=cost, estimated=False
    )
