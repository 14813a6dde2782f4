"""ChatOpenAI, set up for a team: no retries of its own, usage when streaming, and connections of the right loop."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from typing import Any, TypeAlias

import httpx2
import openai
from langchain_openai import ChatOpenAI
from langchain_openai.chat_models.base import BaseChatOpenAI

from teamgraph.nodes.openai_chat import quickened
from teamgraph.state.errors import SetupError

Pool: TypeAlias = tuple[asyncio.AbstractEventLoop, int]
"""Connections belong to one event loop. And a pool looks at all of its own for each request, so there are many."""

POOLS = 64
CALLS_PER_POOL = 16
_clients: dict[Pool, tuple[Any, AsyncIterator[None]]] = {}
_tls = cache(httpx2.create_ssl_context)  # reading the certificates takes longer than a turn


def by_name(name: str) -> ChatOpenAI:
    base_url, key = os.environ.get("OPENAI_BASE_URL"), os.environ.get("OPENAI_API_KEY")
    if not key:
        raise SetupError(
            f"The model {name!r} needs a key. Set OPENAI_API_KEY (any text, for a local server at OPENAI_BASE_URL), "
            "or pass a LangChain chat model."
        )
    if base_url and not base_url.startswith(("http://", "https://")):
        raise SetupError(
            f"OPENAI_BASE_URL must begin with http:// or https://, unlike {base_url.rpartition('@')[2]!r}."
        )
    # LangChain picks the Responses API by the model's name, and other servers seldom have it.
    api = False if base_url else None
    return ChatOpenAI(model=name, base_url=base_url or None, use_responses_api=api)


class Connected:
    """Copies of a model, one for each pool that its calls have needed."""

    def __init__(self, chat: BaseChatOpenAI) -> None:
        self._chat, self._copies, self._calls = chat, dict[Pool, BaseChatOpenAI](), [0] * POOLS

    @asynccontextmanager
    async def for_one_call(self) -> AsyncIterator[BaseChatOpenAI]:
        loads = [calls // CALLS_PER_POOL for calls in self._calls]
        pool = asyncio.get_running_loop(), (number := loads.index(min(loads)))
        if (copy := self._copies.get(pool)) is None:
            copy = await _copy_for(self._chat, pool)
            self._copies = {old: chat for old, chat in self._copies.items() if not old[0].is_closed()} | {pool: copy}
        self._calls[number] += 1
        try:
            yield copy
        finally:
            self._calls[number] -= 1


async def _copy_for(chat: BaseChatOpenAI, pool: Pool) -> BaseChatOpenAI:
    own_client = chat.http_async_client or chat.openai_proxy
    client = chat.root_async_client.with_options(
        max_retries=0, http_client=None if own_client else await _http_client(pool)
    )
    settings = {"root_async_client": client, "async_client": client.chat.completions}
    settings |= {name: True for name in ("stream_usage", "require_finish_signal") if getattr(chat, name) is None}
    if "stream_chunk_timeout" not in chat.model_fields_set:  # `Limits.model_seconds` is the one timeout
        settings["stream_chunk_timeout"] = None
    return quickened(chat.model_copy(update=settings))


async def _http_client(pool: Pool) -> Any:
    async def until_the_loop_ends() -> AsyncIterator[None]:
        try:
            yield
        finally:
            await _clients.pop(pool)[0].aclose()

    if pool not in _clients:
        _clients[pool] = openai.DefaultAsyncHttpxClient(verify=_tls()), until_the_loop_ends()
        await anext(_clients[pool][1])  # asyncio closes a loop's open generators as it shuts down
    return _clients[pool][0]
