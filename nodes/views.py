"""Views for `Handoff(view=...)`. Any function from messages to messages is one; so is the class `Brief`."""

from langchain_core.messages import AIMessage, BaseMessage

from teamgraph.nodes.contracts import View
from teamgraph.nodes.progress import is_request
from teamgraph.state.errors import SetupError

__all__ = ["last_turns", "without_tools"]


def without_tools(messages: list[BaseMessage]) -> list[BaseMessage]:
    """What the user and the agents said, without calls and results."""
    said = [m for m in messages if is_request(m) or (isinstance(m, AIMessage) and m.text.strip())]
    return [AIMessage("".join(m.text), name=m.name) if getattr(m, "tool_calls", None) else m for m in said]


def last_turns(count: int) -> View:
    """The user's last `count` messages, and all that followed them."""
    if not (isinstance(count, int) and count >= 1):
        raise SetupError(f"last_turns needs a number of turns from 1 up, not {count!r}.")

    def view(messages: list[BaseMessage]) -> list[BaseMessage]:
        starts = [index for index, message in enumerate(messages) if is_request(message)]
        return messages[starts[-count] :] if len(starts) >= count else messages

    return view
