"""One reply from a model: paid for from the budget, written in the ledger, and retried in this layer alone."""

import asyncio
import time
from dataclasses import dataclass, replace
from secrets import token_hex
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from teamgraph.nodes import faults, view
from teamgraph.nodes.budget import Amount, Request
from teamgraph.nodes.models import Model
from teamgraph.nodes.replies import is_cut, normalise
from teamgraph.nodes.role import Role
from teamgraph.nodes.scope import Scope, TaskFailed
from teamgraph.state.errors import explain
from teamgraph.state.events import Retrying, Token
from teamgraph.state.records import Line


class _Fault(Exception):
    """The provider failed. The cause says how."""


@dataclass(frozen=True)
class ModelCall:
    scope: Scope
    role: Role
    node: str
    instructions: str
    log: list[BaseMessage]
    summing_up: bool = False
    """A last call after the run has stopped, with no tools."""

    async def reply(self) -> AIMessage:
        """Try each model in turn, and each again after a passing fault."""
        run, problems, cause = self.scope.run, [], None
        if not self.summing_up and (
            stored := run.replies.get(self.node)
        ):  # the process died before it could save the step
            return stored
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
        limits, tools = role.limits(run.limits), [] if self.summing_up else role.specs
        messages = view.prompt(self.instructions, self.log, role.name, model.name)
        await model.wait_turn(limits.requests_per_minute)
        line = await self._reserve(
            model, view.estimate(messages, role.specs_size if tools else 0), limits.output_tokens
        )
        reserved, cap, reply = Amount.of(line), line.output_tokens, None
        try:
            async with asyncio.timeout(limits.model_seconds) as timeout:
                raw = await model.reply(messages, tools, cap, self._on_text if self._streams() else None)
        except Exception as error:
            late = TimeoutError(f"no reply within Limits(model_seconds={limits.model_seconds:g})")
            line = self._failed(line, late if timeout.expired() else error)
            if limits.output_tokens or faults.status_code(error) != 400 or not model.lower_cap(cap):
                raise _Fault from (late if timeout.expired() else error)
        else:
            line = _charged(line, raw, model)
            hit_cap = is_cut(raw) and not line.estimated and line.output_tokens >= 0.95 * cap
            if hit_cap and not limits.output_tokens and model.raise_cap(cap):
                run.emit(Retrying(role.name, self.scope.task, "the reply needs more room"))
            else:
                reply = run.replies[self.node] = normalise(raw, role.name, model.name)
                line = replace(line, detail=line.detail | {"node": self.node, "reply": reply})
        finally:
            run.budget.settle(role.name, reserved, Amount.of(line))
            run.lease.log(replace(line, detail=line.detail | {"seconds": time.time() - line.at}))
        return reply or await self._attempt(model)

    async def _reserve(self, model: Model, size: int, cap: int | None) -> Line:
        """Until it is settled, the line charges the reservation: that is what stands if the process dies."""
        run, role = self.scope.run, self.role
        request = Request(
            role.name, role.own_limits, model.pricing, size, cap or model.output_cap, bool(self.scope.within)
        )
        cap, reserved = await run.budget.reserve(request)
        if run.stop_reason and not self.summing_up:
            run.budget.settle(role.name, reserved, Amount())
            run.pause_if_stopped()
        cost, detail = reserved.cost if model.pricing.known else None, {"model": model.name}
        run.lease.log(
            line := Line(token_hex(6), "call", role.name, time.time(), self.scope.path, size, cap, cost, True, detail)
        )
        return line

    def _failed(self, line: Line, error: Exception) -> Line:
        """A refused request costs nothing. One that timed out, broke off or was unreadable may have cost it all."""
        line = replace(line, detail=line.detail | {"error": explain(error)[:500]})
        if faults.status_code(error) is None and (faults.outcome_is_lost(error) or isinstance(error, ValueError)):
            return line
        return replace(line, kind="fault", input_tokens=0, output_tokens=0, cost=None, estimated=False)

    def _streams(self) -> bool:
        guardrails = self.scope.run.guardrails
        return (
            bool(self.scope.run.listener)
            and not guardrails.at("output")
            and not (self.scope.within and guardrails.at("result"))
        )

    def _on_text(self, text: str) -> None:
        self.scope.run.emit(Token(self.role.name, self.scope.task, text))


def _charged(line: Line, raw: AIMessage, model: Model) -> Line:
    usage: Any = raw.usage_metadata
    if not usage or not (usage["input_tokens"] or usage["output_tokens"]):
        return line
    details = usage.get("input_token_details") or {}
    read, written = (
        sum(n or 0 for key, n in details.items() if key.endswith(kind)) for kind in ("cache_read", "cache_creation")
    )
    cost = model.pricing.cost(usage["input_tokens"], usage["output_tokens"], read, written)
    return replace(
        line, input_tokens=usage["input_tokens"], output_tokens=usage["output_tokens"], cost=cost, estimated=False
    )
