"""ChatOpenAI, converting each message of a history once."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, cast

import openai
from langchain_core.exceptions import ModelAPIError
from langchain_core.globals import get_llm_cache
from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatResult
from langchain_openai import ChatOpenAI
from langchain_openai.chat_models.base import BaseChatOpenAI
from pydantic_core import to_json

from teamgraph.state.memo import Memo

_OPTIONS = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}
_as_json = Memo[bytes]()


class TeamChatOpenAI(ChatOpenAI):
    """Sends the very request that ChatOpenAI sends, at less cost, and makes the most of a broken reply."""

    async def unwatched(self, messages: list[BaseMessage], **kwargs: Any) -> BaseMessage:
        """`ainvoke` when no callback listens. Reporting to them is most of its work, and grows with the history."""
        in_between = self.rate_limiter or self.cache or get_llm_cache() or self.streaming or self.output_version
        if in_between or "stream" in kwargs or not all(type(message.content) is str for message in messages):
            return await self.ainvoke(messages, **kwargs)
        result = await self._agenerate(messages, **kwargs)
        first = result.generations[0]
        first.message.response_metadata |= (result.llm_output or {}) | (first.generation_info or {})
        return first.message

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        """ChatOpenAI would wake a thread to read the reply."""
        payload = self._get_request_payload(messages, stop=stop, **kwargs)
        if self._is_plain(payload):
            return self._create_chat_result(await self.async_client.create(**payload))
        return await super()._agenerate(messages, stop, run_manager, **kwargs)

    def _is_plain(self, payload: dict[str, Any]) -> bool:
        return (
            isinstance(self.async_client, _Completions) and "messages" in payload and "response_format" not in payload
        )

    def _get_request_payload(
        self, input_: LanguageModelInput, *, stop: list[str] | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        stock: Callable[[Any], dict[str, Any]] = partial(super()._get_request_payload, stop=stop, **kwargs)
        if not self._is_plain(payload := stock([])):
            return stock(input_)
        messages = cast(list[BaseMessage], input_)
        return payload | {"messages": _as_json.of(messages, lambda new: map(to_json, stock(new)["messages"]))}

    def _create_chat_result(self, response: Any, generation_info: dict[str, Any] | None = None) -> ChatResult:
        try:
            body = json.loads(response) if isinstance(response, bytes) else response.model_dump(warnings=False)
            _mend(body["choices"][0]["message"])
            _mend_counts(body.get("usage"))
            return super()._create_chat_result(body, generation_info)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ModelAPIError(f"the server's reply is not a chat completion: {response!s:.200}") from error

    def _convert_chunk_to_generation_chunk(self, chunk: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Some servers leave out these keys. LangChain would raise, or drop the calls in silence."""
        for choice in chunk.get("choices") or ():
            for call in (choice.setdefault("delta", None) or {}).get("tool_calls") or ():
                call.update(index=call.get("index"), function=call.get("function") or {})
        _mend_counts(chunk.get("usage"))
        return super()._convert_chunk_to_generation_chunk(chunk, *args, **kwargs)


@dataclass(frozen=True)
class _Completions:
    """Stands in for the SDK's, which walks over the whole history of each request and builds objects for each chunk."""

    client: openai.AsyncOpenAI
    raw: bool = False

    @property
    def with_raw_response(self) -> "_Completions":
        return _Completions(self.client, raw=True)

    async def create(self, *, messages: list[bytes], **body: Any) -> Any:
        options: Any = {ours: given for theirs, ours in _OPTIONS.items() if (given := body.pop(theirs, None))}
        body |= body.pop("extra_body", None) or {}
        body = {name: value for name, value in body.items() if not isinstance(value, openai.Omit | openai.NotGiven)}
        reply = await self.client.post(
            "/chat/completions",
            content=b'{"messages":[%b],%b' % (b",".join(messages), to_json(body)[1:]),
            options=options | {"security": {"bearer_auth": True}},
            cast_to=bytes,
            stream=bool(body.get("stream")),
            stream_cls=openai.AsyncStream[object],
        )
        return SimpleNamespace(parse=lambda: reply) if self.raw else reply


def _mend(message: dict[str, Any]) -> None:
    """LangChain raises on these slips, and so loses the reply and its usage."""
    message["role"] = "assistant"
    for call in message.get("tool_calls") or ():
        function = call["function"] = {"name": "", "arguments": ""} | (call.get("function") or {})
        call["id"] = call.get("id") and str(call["id"])
        if isinstance(function["arguments"], dict):
            function["arguments"] = json.dumps(function["arguments"])
        elif (text := str(function["arguments"] or "").strip()) and not text.startswith("{"):
            function["arguments"] = f"not an object: {text}"


def _mend_counts(usage: Any) -> None:
    """Some servers send 7.0 or "7"."""
    for name, count in usage.items() if isinstance(usage, dict) else ():
        if name.endswith("tokens") and (isinstance(count, float) or (isinstance(count, str) and count.isdecimal())):
            usage[name] = int(count)
        _mend_counts(count)


def quickened(chat: BaseChatOpenAI) -> BaseChatOpenAI:
    """Changes the model in place, so pass a copy. Another provider's subclass is left as it is."""
    if type(chat) is ChatOpenAI:
        object.__setattr__(chat, "__class__", TeamChatOpenAI)
        if type(client := chat.root_async_client) is openai.AsyncOpenAI and not chat.include_response_headers:
            chat.async_client = _Completions(client)
    return chat
