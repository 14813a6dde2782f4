"""LangChain's models and messages in the terms of OpenTelemetry's GenAI conventions."""

import json
from functools import cache
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from teamgraph.nodes import prompts

TOKENS = (
    "input_tokens", "output_tokens", "cache_read.input_tokens", "cache_write.input_tokens", "reasoning.output_tokens",
)  # fmt: skip
PROVIDERS = {
    "aws": "aws.bedrock",
    "google_genai": "gcp.gen_ai",
    "google_vertexai": "gcp.vertex_ai",
    "mistralai": "mistral_ai",
    "xai": "x_ai",
}


@cache
def provider(model: type) -> str:
    """After the LangChain package that the model's class comes from, or else the class."""
    packages = (base.__module__.partition(".")[0] for base in model.__mro__)
    named = (name.removeprefix("langchain_") for name in packages if name.startswith("langchain_"))
    package = next(named, "core")
    return model.__name__ if package == "core" else PROVIDERS.get(package, package)


def tokens(raw: AIMessage) -> dict[str, int]:
    """The counts of a reply that has usage. A provider may split a kind, as by its tier of service."""
    usage: Any = raw.usage_metadata
    details = (usage.get("input_token_details") or {}) | (usage.get("output_token_details") or {})
    kinds = ("cache_read", "cache_creation", "reasoning")
    parts = (sum(count or 0 for key, count in details.items() if key.endswith(kind)) for kind in kinds)
    counts = zip(TOKENS, [usage["input_tokens"], usage["output_tokens"], *parts], strict=True)
    return {name: count for name, count in counts if count or name in TOKENS[:2]}


def prompt(messages: list[BaseMessage]) -> dict[str, str]:
    system = [part for message in messages[:1] if message.type == "system" for part in _parts(message)]
    attributes = {"gen_ai.input.messages": text([_message(message) for message in messages[bool(system) :]])}
    return attributes | ({"gen_ai.system_instructions": text(system)} if system else {})


def response(raw: AIMessage, shown: AIMessage | None) -> dict[str, Any]:
    about = raw.response_metadata
    reason = about.get("finish_reason") or about.get("stop_reason") or about.get("done_reason")
    attributes = {
        "gen_ai.response.id": about.get("id"),
        "gen_ai.response.model": about.get("model_name"),
        "gen_ai.response.finish_reasons": reason and [str(reason)],
        "gen_ai.output.messages": shown and text([_message(shown) | {"finish_reason": str(reason or "stop")}]),
    }
    return {name: value for name, value in attributes.items() if value}


def text(value: Any) -> str:
    """Text as it is and anything else as JSON, without lone surrogates, which no exporter can encode."""
    written = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=prompts.as_text)
    return str(prompts.sendable(written))


def _message(message: BaseMessage) -> dict[str, Any]:
    return {"role": {"ai": "assistant", "tool": "tool"}.get(message.type, "user"), "parts": _parts(message)}


def _parts(message: BaseMessage) -> list[dict[str, Any]]:
    """Pictures and files are left out."""
    said = "".join(message.text)
    if isinstance(message, ToolMessage):
        return [{"type": "tool_call_response", "id": message.tool_call_id, "response": said}]
    calls = message.tool_calls if isinstance(message, AIMessage) else []
    return [
        *([{"type": "text", "content": said}] if said else []),
        *({"type": "tool_call", "id": call["id"], "name": call["name"], "arguments": call["args"]} for call in calls),
    ]
