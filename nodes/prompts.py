"""What an agent sees: a view of the log that any provider accepts. The log itself is never changed."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from pydantic_core import to_json

from teamgraph.state.memo import Memo, unshared
from teamgraph.state.shared import REFERENCE

BYTES_PER_TOKEN = 4
TOKENS_PER_MESSAGE = 14  # roles, names and ids; on the high side, since too low an estimate breaks a limit
TOKENS_PER_FILE = 1_500
_FILE = " " * (TOKENS_PER_FILE * BYTES_PER_TOKEN)
_sizes, _mentions = Memo[int](), Memo[bool]()


def prompt(instructions: str, log: Sequence[BaseMessage], agent: str, model: str) -> list[BaseMessage]:
    return system(instructions) + shown(log, agent, model)


def system(instructions: str) -> list[BaseMessage]:
    return [SystemMessage(sendable(instructions))] if instructions.strip() else []


def shown(log: Sequence[BaseMessage], agent: str, model: str) -> list[BaseMessage]:
    return [_shown(message, agent, model) for message in log]


def _shown(message: Any, agent: str, model: str) -> BaseMessage:
    """This runs for every message of every prompt, so it asks for `type`: `isinstance` is slow on these classes."""
    content, result = message.content, message
    is_text = type(content) is str
    if message.type == "ai" and (message.additional_kwargs or not is_text):
        if (message.name, message.response_metadata.get("model")) != (agent, model):
            # Reasoning blocks and item ids mean nothing to another model, and are not for another agent.
            return AIMessage(sendable(message.text), tool_calls=message.tool_calls, name=message.name)
    elif message.type == "tool" and (not content or (is_text and content.isspace())):
        result = message.model_copy(update={"content": "(no output)"})
    if not (is_text and content.isascii()) and (cleaned := sendable(content)) != content:
        result = message.model_copy(update={"content": cleaned})
    return result  # type: ignore[no-any-return]


def sendable(value: Any) -> Any:
    """Without lone surrogates, which no request can encode."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, list):
        return [sendable(item) for item in value]
    if isinstance(value, dict):
        return {sendable(key): sendable(item) for key, item in value.items()}
    return value


def _texts(message: Any) -> list[str]:
    """All that the message says, calls included, with filler in place of each picture or file."""
    blocks = [message.content] if isinstance(message.content, str) else message.content
    texts = [block if isinstance(block, str) else str(block.get("text", _FILE)) for block in blocks]
    return [*texts, str(message.tool_calls)] if message.type == "ai" and message.tool_calls else texts


def estimate(messages: Sequence[BaseMessage], texts: Iterable[str] = ()) -> int:
    """Input tokens, roughly. No tokenizer is used: each provider has its own, and some download theirs."""
    sizes = _sizes.of(messages, lambda new: (sum(map(size_of, _texts(message))) for message in new))
    return (sum(sizes) + sum(map(size_of, texts))) // BYTES_PER_TOKEN + TOKENS_PER_MESSAGE * len(messages)


def size_of(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def mention_artifacts(messages: Sequence[BaseMessage]) -> bool:
    return any(_mentions.of(messages, lambda new: (any(REFERENCE in text for text in _texts(m)) for m in new)))


def as_content(value: Any) -> Any:
    """A result as message content: text and content blocks as they are, anything else as JSON."""
    if isinstance(value, str):
        return "".join(value) if type(value) is not str else value
    if isinstance(value, BaseMessage):
        return unshared(value.content)
    if isinstance(value, list) and value and all(map(_is_block, value)):
        return unshared(value)
    try:
        return to_json(value, fallback=str, bytes_mode="base64").decode()
    except ValueError:  # such as a lone surrogate, or a cycle
        return repr(value)


def as_text(value: Any) -> str:
    content = as_content(value)
    return content if isinstance(content, str) else "".join(HumanMessage(content).text)


def with_files(text: str, source: Any) -> Any:
    """The text, with the pictures and files of the message that it was made from."""
    blocks = source.content if isinstance(source, HumanMessage) else ()
    files = [block for block in blocks if isinstance(block, dict) and block["type"] != "text"]
    return HumanMessage([{"type": "text", "text": text}, *files]) if files else text


def unfenced(text: str) -> str:
    """Models like to put JSON in a Markdown fence."""
    fenced = re.fullmatch(r"```(?:json)?(.*)```", text.strip(), re.DOTALL)
    return fenced[1].strip() if fenced else text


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
