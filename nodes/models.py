"""A chat model as a team uses it: with a name, a price, an output cap and a pace."""

import asyncio
import os
import re
import sys
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import cached_property
from typing import Any, cast

from langchain_core.callbacks import AsyncCallbackManager
from langchain_core.exceptions import ModelAPIError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.runnables import RunnableConfig, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import merge_configs, var_child_runnable_config

from teamgraph.nodes.agent import ModelChoice
from teamgraph.nodes.functions import call_function, overrides
from teamgraph.nodes.prices import Pricing
from teamgraph.state.errors import SetupError
from teamgraph.state.limits import Price
from teamgraph.state.memo import Copies

UNKNOWN_MODEL_REPLY = 4_096  # servers refuse a cap above the model's own, so it starts low and grows
REASONING_REPLY = 32_768
LONGEST_REPLY = 131_072
SMALLEST_WINDOW = 1_000
CAP_FIELDS = ("max_tokens", "max_output_tokens", "num_predict")
_copies = Copies()
"""Not those of `Run.messages`, which their holder may edit while a request is being written."""


class Model:
    def __init__(self, given: Any, prices: Mapping[str, Price]) -> None:
        chat = given
        self._options: dict[str, Any] = {}
        self._config: RunnableConfig = {}
        while isinstance(chat, RunnableBindingBase):  # from bind(), with_config() or with_retry()
            self._options, self._config = {**chat.kwargs, **self._options}, merge_configs(chat.config, self._config)
            chat = chat.bound
        if not isinstance(chat, BaseChatModel) or "tools" in self._options:
            raise SetupError(
                f"{given!r:.80} is not a model. Use a name, a LangChain chat model with no tools bound, or a list."
            )
        self.chat = chat
        names = (getattr(chat, field, None) for field in ("model_name", "model", "model_id"))
        self.name = next((name for name in names if name and isinstance(name, str)), type(chat).__name__)
        self.pricing = Pricing(self.name, prices.get(self.name))
        self._cap_field = next((field for field in CAP_FIELDS if field in type(chat).model_fields), None)
        bound_caps = [self._options.pop(field, None) for field in (self._cap_field or "", "max_completion_tokens")]
        own_cap = max(next(filter(None, bound_caps), None) or getattr(chat, self._cap_field or "", None) or 0, 0)
        known_cap = (chat.profile or {}).get("max_output_tokens")
        guess = REASONING_REPLY if re.match(r"(openai/)?(gpt-[5-9]|o\d)", self.name) else UNKNOWN_MODEL_REPLY
        self.output_cap: int = own_cap or min(known_cap or guess, REASONING_REPLY)
        self._highest_cap: int = own_cap or known_cap or LONGEST_REPLY
        self._first_cap = self._accepted_cap = self.output_cap
        self._learned_window: int | None = None
        self._next_call = 0.0
        self._for_one_call = _connecting(chat)

    @cached_property
    def takes_tools(self) -> bool:
        return overrides(self.chat, BaseChatModel, "bind_tools")

    def window(self, given: int | None) -> int | None:
        known = given or (self.chat.profile or {}).get("max_input_tokens")
        return min(filter(None, [known, self._learned_window]), default=None)

    def overflowed(self, needed: int, stated: int | None, given: int | None) -> int:
        """Learn the window from a request that was too long: as the provider stated it, unless that was known."""
        known = self.window(given)
        guess = min(needed, known or needed) * 3 // 4
        self._learned_window = max(stated if stated and (known is None or stated < known) else guess, SMALLEST_WINDOW)
        return self._learned_window

    def raise_cap(self, reached: int) -> bool:
        """A reply was cut off by the default cap. Returns whether another try would have more room."""
        if reached == self.output_cap:
            self._accepted_cap, self.output_cap = reached, min(2 * reached, self._highest_cap)
        return self._first_cap <= reached < self.output_cap  # below the first, it was the budget that cut it

    def lower_cap(self, refused: int) -> bool:
        """The provider refused a request. Returns whether a raised cap may be why, and if so takes it back."""
        if refused > self._accepted_cap:
            self.output_cap = self._highest_cap = self._accepted_cap
        return refused > self._accepted_cap

    async def wait_turn(self, requests_per_minute: float | None) -> None:
        while (wait := self._next_call - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        if requests_per_minute:
            self._next_call = time.monotonic() + 60 / requests_per_minute

    def hold_off(self, seconds: float) -> None:
        """Make every caller wait, as the provider asked."""
        self._next_call = max(self._next_call, time.monotonic() + seconds)

    async def reply(
        self, messages: list[BaseMessage], tools: list[dict[str, Any]], cap: int, on_text: Callable[[str], None] | None
    ) -> AIMessage:
        async with self._for_one_call() as chat:
            options = self._options | ({self._cap_field: cap} if self._cap_field else {})
            if (unwatched := getattr(chat, "unwatched", None)) is None or self._has_callbacks(chat):
                messages = _copies(messages)  # an unknown model or a callback may edit them
            elif not on_text:
                return cast(AIMessage, await unwatched(messages, **options, **({"tools": tools} if tools else {})))
            runnable: Any = chat.bind_tools(tools) if tools else chat
            runnable = runnable.with_config(self._config) if self._config else runnable
            if on_text and any(overrides(chat, BaseChatModel, method) for method in ("_stream", "_astream")):
                return await _streamed(runnable.astream(messages, **options), on_text)
            if overrides(chat, BaseChatModel, "_agenerate"):
                reply: AIMessage = await runnable.ainvoke(messages, **options)
            else:
                reply = await call_function(runnable.invoke, messages, **options)
        if on_text and reply.text:
            on_text("".join(reply.text))
        return reply

    def _has_callbacks(self, chat: BaseChatModel) -> bool:
        """Of the step, of the model, or of the whole program, as LangSmith's are."""
        step = (var_child_runnable_config.get() or {}).get("callbacks")
        return bool(self._config or AsyncCallbackManager.configure(step, chat.callbacks, chat.verbose).handlers)


def _connecting(chat: BaseChatModel) -> Callable[[], AbstractAsyncContextManager[BaseChatModel]]:
    base = sys.modules.get("langchain_openai.chat_models.base")  # it takes a second to import
    if not (base and isinstance(chat, base.BaseChatOpenAI)):
        return lambda: nullcontext(chat)
    from teamgraph.nodes.openai_clients import Connected

    return Connected(chat).for_one_call


async def _streamed(stream: AsyncIterator[Any], on_text: Callable[[str], None]) -> AIMessage:
    chunks = []
    try:
        async for chunk in stream:
            chunks.append(chunk)
            if text := "".join(chunk.text):
                on_text(text)
    except ValueError as error:  # also for a stream with nothing in it
        raise ModelAPIError(f"the server's stream cannot be read: {error!s:.200}") from error
    reply: AIMessage = chunks[0] + chunks[1:] if isinstance(chunks[0], AIMessageChunk) else chunks[0]
    counts = [chunk.usage_metadata for chunk in chunks if chunk.usage_metadata]
    if len(counts) > 1 and all(count["input_tokens"] for count in counts):  # running totals, which must not be added up
        reply.usage_metadata = counts[-1]
    return reply


class Models:
    """A team's models. Agents that choose the same one share its pace."""

    def __init__(self, default: ModelChoice | None, prices: Mapping[str, Price]) -> None:
        if wrong := [name for name, price in prices.items() if not isinstance(price, Price)]:
            raise SetupError(f"The price of {wrong[0]!r} must be a Price(input=..., output=...).")
        self._default, self._prices = os.environ.get("TEAMGRAPH_MODEL") if default is None else default, prices
        self._built: dict[str | int, Model] = {}

    def of(self, agent: str, choice: ModelChoice | None) -> list[Model]:
        """The models to try, in order."""
        choice = self._default if choice is None else choice
        if not (chain := list(choice) if isinstance(choice, list | tuple) else [choice] if choice else []):
            raise SetupError(
                f"The agent {agent!r} has no model. Pass model= to the Team or the Agent, or set TEAMGRAPH_MODEL. "
                "It takes a name such as 'gpt-5-mini', a LangChain chat model, or a list of them."
            )
        parts = (option.runnables if isinstance(option, RunnableWithFallbacks) else [option] for option in chain)
        return [self._one(option) for part in parts for option in part]

    def _one(self, choice: Any) -> Model:
        if (key := choice if isinstance(choice, str) else id(choice)) not in self._built:
            if isinstance(choice, str) and choice.strip():
                from teamgraph.nodes.openai_clients import by_name

                choice = by_name(choice)

            self._built[key] = Model(choice, self._prices)
        return self._built[key]


def check_priced(models: Sequence[Model]) -> None:
    for model in models:
        if not model.pricing.known:
            raise SetupError(
                f"Limits(cost=...) needs a price for the model {model.name!r}. "
                f"Pass prices={{{model.name!r}: Price(input=..., output=...)}} to the Team."
            )
