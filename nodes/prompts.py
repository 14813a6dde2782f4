"""What an agent sees: a view of the log that any provider accepts. The log itself is never changed."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from pydantic_core import to_json

BYTES_PER_TOKEN = 4
TOKENS_PER_MESSAGE = 14  # roles, names and ids; on the high side, since too low an estimate breaks a limit
TOKENS_PER_FILE = 1_500


def prompt(instructions: str, log: Sequence[BaseMessage], agent: str, model: str) -> list[BaseMessage]:
    messages: list[BaseMessage] = [SystemMessage(sendable(instructions))] if instructions.strip() else []
    return messages + [_shown(message, agent, model) for message in log]


def _shown(message: BaseMessage, agent: str, model: str) -> BaseMessage:
    content = message.content
    if isinstance(message, AIMessage) and (message.additional_kwargs or not isinstance(content, str)):
        if (message.name, message.response_metadata.get("model")) != (agent, model):
            # Reasoning blocks and item ids mean nothing to another model, and are not for another agent.
            return AIMessage(sendable(message.text), tool_calls=message.tool_calls, name=message.name)
    elif isinstance(message, ToolMessage) and not (content.strip() if isinstance(content, str) else content):
        return message.model_copy(update={"content": "(no output)"})
    if isinstance(content, str) and content.isascii():
        return message
    return message if (cleaned := sendable(content)) == content else message.model_copy(update={"content": cleaned})


def sendable(value: Any) -> Any:
    """Without lone surrogates, which no request can encode."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, list):
        return [sendable(item) for item in value]
    if isinstance(value, dict):
        return {sendable(key): sendable(item) for key, item in value.items()}
    return value


def estimate(messages: Sequence[BaseMessage], extra_bytes: int) -> int:
    """Input tokens, roughly. No tokenizer is used: each provider has its own, and some download theirs."""
    size = extra_bytes
    for message in messages:
        blocks = [message.content] if isinstance(message.content, str) else message.content
        for block in blocks:
            text = block if isinstance(block, str) else block.get("text")
            if isinstance(text, str):
                size += len(text) if text.isascii() else len(text.encode(errors="replace"))
            else:
                size += TOKENS_PER_FILE * BYTES_PER_TOKEN
        if isinstance(message, AIMessage) and message.tool_calls:
            size += len(str(message.tool_calls))
    return size // BYTES_PER_TOKEN + TOKENS_PER_MESSAGE * len(messages)


def as_content(value: Any) -> Any:
    """A result as message content: text and content blocks as they are, anything else as JSON."""
    if isinstance(value, str):
        return "".join(value) if type(value) is not str else value
    if isinstance(value, BaseMessage):
        return value.content
    if isinstance(value, list) and value and all(map(_is_block, value)):
        return value
    try:
        return to_json(value, fallback=str, bytes_mode="base64").decode()
    except ValueError:  # such as a lone surrogate, or a cycle
        return repr(value)


def as_text(value: Any) -> str:
    content = as_content(value)
    return content if isinstance(content, str) else "".join(HumanMessage(content).text)


def transcript_line(message: BaseMessage) -> str:
    calls = message.tool_calls if isinstance(message, AIMessage) else []
    who = f"result of {message.name}" if isinstance(message, ToolMessage) else message.name or "user"
    return " ".join([f"{who}: {message.text}", *(f"[calls {call['name']} with {call['args']}]" for call in calls)])


def _is_block(item: Any) -> bool:
    """Whether it is a content block, and not a record that happens to have a `type`."""
    if not isinstance(item, dict):
        return False
    if item.get("type") == "text":
        return isinstance(item.get("text"), str) and item.keys() <= {"type", "text", "id", "annotations"}
    return item.get("type") in ("image", "image_url", "audio", "file") and bool(item.keys() & {"base64", "image_url"})


def note(text: str, *, mistake: bool = False) -> HumanMessage:
    """A word from the runtime to the model. It does not begin a new turn."""
    return HumanMessage(text, response_metadata={"note": True, "mistake": mistake})
