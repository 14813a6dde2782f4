"""Normalises a model's reply once, on arrival, so that nothing later has to doubt it."""

import json
import random
import string
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, ToolCall

from teamgraph.nodes.names import made_usable
from teamgraph.nodes.prompts import sendable

CUT_OFF = "Your reply was cut off before its end, so none of it was used. Try again, more briefly."
NOT_AN_OBJECT = "The arguments were not a valid JSON object. Send the call again."

_FINISH_FIELDS = ("finish_reason", "stop_reason", "done_reason", "status")
_UNFINISHED = (
    "length",
    "max_tokens",
    "content_filter",
    "incomplete",
    "error",
    "abort",
    "model_context_window_exceeded",
)
_PROVIDER_FIELDS = ("model_provider", "output_version")
_ids = random.SystemRandom()


def normalise(raw: AIMessage, agent: str, model: str) -> AIMessage:
    """The reply with our own call ids. Calls that must not run are listed under `refused` in its metadata."""
    cut, sent = is_cut(raw), _calls_sent(raw)
    calls, refused, new_ids = [], {}, {}
    for old_id, name, args in sent:
        call_id = new_call_id()
        calls.append(ToolCall(id=call_id, name=made_usable(name or ""), args=sendable(args or {}), type="tool_call"))
        if cut or args is None:
            refused[call_id] = CUT_OFF if cut else NOT_AN_OBJECT
        new_ids[old_id] = call_id

    extras = {
        key: value
        for key, value in raw.additional_kwargs.items()
        if value and key not in ("tool_calls", "function_call")
    }
    content = raw.content or extras.pop("refusal", "")
    if refused or len(new_ids) < len(sent) or not all(new_ids):
        content, extras = "".join(raw.text), {}  # the provider's own record of these calls cannot be matched to them
    elif new_ids:
        content, extras = _renamed(content, new_ids), _renamed(extras, new_ids)
    metadata: dict[str, Any] = {"model": model}
    if extras or not isinstance(content, str):
        metadata |= {
            field: raw.response_metadata[field] for field in _PROVIDER_FIELDS if field in raw.response_metadata
        }
    metadata |= {"refused": refused} if refused else {"cut": True} if cut else {}
    return AIMessage(content, tool_calls=calls, name=agent, additional_kwargs=extras, response_metadata=metadata)


def is_cut(raw: AIMessage) -> bool:
    return any(str(raw.response_metadata.get(field)).lower().startswith(_UNFINISHED) for field in _FINISH_FIELDS)


def refusals(reply: AIMessage) -> dict[str, str]:
    return reply.response_metadata.get("refused", {})  # type: ignore[no-any-return]


def calls_of(reply: AIMessage) -> list[tuple[str, str, dict[str, Any]]]:
    """The id, the tool and the arguments of each call."""
    return [(str(call["id"]), call["name"], call["args"]) for call in reply.tool_calls]


def accepted_calls(reply: AIMessage) -> list[tuple[int, str, str, dict[str, Any]]]:
    """The calls that may run, each after its place in the reply."""
    return [(index, *call) for index, call in enumerate(calls_of(reply)) if call[0] not in refusals(reply)]


def new_call_id() -> str:
    return "".join(_ids.choices(string.ascii_letters + string.digits, k=9))  # the strictest provider's format


def _calls_sent(raw: AIMessage) -> list[tuple[str | None, str | None, dict[str, Any] | None]]:
    if isinstance(raw, AIMessageChunk) and raw.tool_call_chunks:
        # LangChain repairs half-sent arguments into valid-looking ones, so they are parsed again, strictly.
        joined: list[list[Any]] = []
        for chunk in raw.tool_call_chunks:
            if joined and not (chunk["id"] or chunk["name"]):  # a fragment from a server that sends no index
                joined[-1][2] += chunk["args"] or ""
            else:
                joined.append([chunk["id"], chunk["name"], chunk["args"] or ""])
        return [(call, name, _parse(text)) for call, name, text in joined]
    sound = [
        (call["id"], call["name"], call["args"] if isinstance(call["args"], dict) else None) for call in raw.tool_calls
    ]
    return [*sound, *((call.get("id"), call.get("name"), None) for call in raw.invalid_tool_calls)]


def _parse(text: str | None) -> dict[str, Any] | None:
    try:
        args = json.loads(text or "{}", strict=False)
    except (ValueError, RecursionError):
        return None
    return args if isinstance(args, dict) else None


def _renamed(value: Any, ids: dict[Any, str]) -> Any:
    """Providers repeat a call's id in their own blocks, and key its signature by it."""
    if isinstance(value, list):
        return [_renamed(item, ids) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        ids.get(key, key): ids.get(item, item)
        if key in ("id", "call_id") and isinstance(item, str)
        else _renamed(item, ids)
        for key, item in value.items()
    }
