"""A strict scripted chat model that needs no server."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Sequence
from types import SimpleNamespace
from typing import Any, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import ConfigDict

from teamgraph.testing.history import is_json_object
from teamgraph.testing.script import Fault, Line, Reply, Request, Script, pieces


class ScriptedFault(Exception):
    """Shaped like a provider SDK's HTTP error."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(f"scripted HTTP {fault.status}")
        headers = {} if fault.retry_after is None else {"retry-after": str(fault.retry_after)}
        self.response = SimpleNamespace(status_code=fault.status, headers=headers)


class ScriptedModel(BaseChatModel):
    """Gives its replies in order, and fails on an invalid history or an extra call.

    A reply is text, a `call`, a list of calls, a `Reply`, a `Fault`, or a function from the `Request` to one of them.
    A function in the last place answers all further requests. In a `with` block, an unused reply fails too.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    script: Script
    model_name: str = "scripted"
    max_tokens: int | None = None

    def __init__(self, *replies: Line, **fields: Any) -> None:
        super().__init__(**{"script": Script(replies), **fields})

    @property
    def requests(self) -> list[Request]:
        return self.script.requests

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.script.assert_finished()

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[Any, AIMessage]:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **kwargs)

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        time.sleep((reply := self._reply(messages, kwargs)).delay)
        return _result(reply)

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        await asyncio.sleep((reply := self._reply(messages, kwargs)).delay)
        return _result(reply)

    async def _astream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        await asyncio.sleep((reply := self._reply(messages, kwargs)).delay)
        for piece in pieces(reply.text):
            yield ChatGenerationChunk(message=AIMessageChunk(content=piece))
        calls: Any = [{"name": c.name, "args": c.arguments, "id": c.id, "index": n} for n, c in enumerate(reply.calls)]
        yield ChatGenerationChunk(message=AIMessageChunk(content="", tool_call_chunks=calls, **_ending(reply)))

    def _reply(self, messages: list[BaseMessage], options: dict[str, Any]) -> Reply:
        sent = convert_to_openai_messages(messages)
        reply = self.script.answer(Request({"model": self.model_name, "messages": sent, **options}))
        if isinstance(reply, Fault):
            raise ScriptedFault(reply) if reply.status else ConnectionResetError("scripted dropped connection")
        return reply


def _result(reply: Reply) -> ChatResult:
    sound = [
        {"name": c.name, "args": json.loads(c.arguments), "id": c.id}
        for c in reply.calls
        if is_json_object(c.arguments)
    ]
    broken = [{"name": c.name, "args": c.arguments, "id": c.id} for c in reply.calls if not is_json_object(c.arguments)]
    message = AIMessage(reply.text, tool_calls=sound, invalid_tool_calls=broken, **_ending(reply))
    return ChatResult(generations=[ChatGeneration(message=message)])


def _ending(reply: Reply) -> dict[str, Any]:
    ending: dict[str, Any] = {"response_metadata": {"finish_reason": reply.finish_reason}}
    if isinstance(usage := reply.usage, tuple):
        ending["usage_metadata"] = {"input_tokens": usage[0], "output_tokens": usage[1], "total_tokens": sum(usage)}
    return ending
