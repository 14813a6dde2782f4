"""Puts an agent's prompt together and asks its model, or makes room first if the prompt would not fit."""

from typing import NamedTuple

from langchain_core.messages import AIMessage, BaseMessage

from teamgraph.nodes import bulletins, compaction, prompts
from teamgraph.nodes.context import Context
from teamgraph.nodes.functions import call_function, context_parameter
from teamgraph.nodes.memory_step import with_memory
from teamgraph.nodes.model_call import ModelCall, Overflow
from teamgraph.nodes.role import Role
from teamgraph.nodes.scope import Scope, TaskFailed
from teamgraph.nodes.sight import Sight
from teamgraph.state.schema import Values
from teamgraph.state.shared import REFERENCE

MOST_OVERFLOWS = 6
FITS = 0.95


class Answer(NamedTuple):
    reply: AIMessage
    news: list[BaseMessage]
    """What the model was told that is not in the log yet."""
    offered: list[str]


async def ask(scope: Scope, role: Role, values: Values, node: str) -> Answer | Values:
    """The model's reply or, if the step was needed for a summary, the update that stores it."""
    sight = Sight(role.name, values, scope.inherited)
    news = await bulletins.news(scope.run, role, sight)
    system, messages = await instructions(scope, role, values), [*sight.messages, *news]
    system, quotes = await with_memory(scope, role, system, values["messages"])
    offered = await _menu(scope, role, sight, REFERENCE in system or prompts.mention_artifacts(messages))
    call = ModelCall(scope, role, node, system, messages, offered, sight=sight, quotes=quotes)
    window, overflowed = role.window(scope.run.limits), False
    for _ in range(MOST_OVERFLOWS):
        try:
            if window and node not in scope.run.replies and (overflowed or call.size > compaction.FULL * window):
                if update := await compaction.compact(call, sight, window, forced=overflowed):
                    return update
                if call.size > FITS * window:
                    break
            return Answer(await call.reply(), news, offered)
        except Overflow as overflow:
            window, overflowed = overflow.window, True
    raise TaskFailed(
        f"the last message is too large for the model's window: with its instructions and tools, {role.name!r} "
        f"would be sent about {call.size:,} tokens, and the window is {window:,}. Shorten the one or the others."
    )


async def instructions(scope: Scope, role: Role, values: Values) -> str:
    text = role.instructions
    if not isinstance(text, str):
        text = await call_function(text, scope.run.schema.read(values))
    if not isinstance(text, str):
        raise TypeError(f"The instructions of {role.name!r} returned {text!r:.60}, not text.")
    return text


async def _menu(scope: Scope, role: Role, sight: Sight, has_artifacts: bool) -> list[str]:
    """The tools on offer now. One for reading is left out until there is something for it to read."""
    closed = {tool for tool in role.edges if not await _is_open(scope, role, tool, sight)}
    if not sight.can_search:
        closed |= role.on_demand & {"search_log"}
    if not has_artifacts:
        closed |= role.on_demand & {"read_artifact"}
    return [tool for tool in role.specs if tool not in closed]


async def _is_open(scope: Scope, role: Role, tool: str, sight: Sight) -> bool:
    if (condition := role.edges[tool].condition) is None:
        return True
    context = Context(scope, sight.values, role.name)
    return bool(await call_function(condition, context if context_parameter(condition) else context.state))
