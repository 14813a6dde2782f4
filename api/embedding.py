"""A team as one node of a user's own graph.

The team runs on a thread of its own, in its own database, so every guarantee holds. The node's task id is the run's
key: however often LangGraph runs the node again, it is one run.
"""

from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.runtime import get_runtime
from langgraph.types import Command, interrupt

from teamgraph.blocking import Job
from teamgraph.nodes.prompts import as_text
from teamgraph.state.answers import Answer
from teamgraph.state.errors import InvalidAnswer, InvalidInput, TeamError
from teamgraph.state.schema import StateSchema

if TYPE_CHECKING:
    from teamgraph.team import Team

MARK = "teamgraph_thread"


def as_node(team: "Team[Any, Any, Any]", schema: StateSchema[Any]) -> Runnable[Any, Any]:
    async def node(state: Any, config: RunnableConfig) -> Command[Any]:
        values, runtime = (
            state
            if isinstance(state, Mapping)
            else {name: getattr(state, name) for name in ("messages", *schema.fields) if hasattr(state, name)},
            get_runtime(),
        )
        assert runtime.execution_info
        deps, thread = runtime.context, _thread(config, runtime.execution_info.task_id)
        shared = {name: values[name] for name in schema.fields if name in values and name not in schema.reducers}
        run = await team.arun(
            _unseen(values.get("messages"), thread),
            thread=thread,
            user=None if (user := config["configurable"].get("user_id")) is None else str(user),
            deps=deps,
            key=runtime.execution_info.task_id,
            state=shared,
        )
        if run.status == "stopped" and not run.pending:  # perhaps earlier, and the graph is being resumed
            run = await team.aresume(thread, deps=deps)
        problem = None
        while run.status == "waiting" or run.pending:
            # Each rerun replays the answers so far. They are spent, so they are refused, and the loop goes on.
            asking = {"thread": thread, "pending": [asdict(item) for item in run.pending], "error": problem}
            try:
                run = await team.aresume(thread, _answers(interrupt(asking)) if run.pending else None, deps=deps)
                problem = None
            except InvalidAnswer as error:
                problem = str(error)
        if run.status != "done":
            stopped = TeamError(f"The team stopped on thread {thread!r}: {run.reason}")
            stopped.run = run
            raise stopped
        answer = AIMessage(as_text(run.output), name=run.agent, id=run.id, response_metadata={MARK: thread})
        return Command(update=[("messages", [answer]), *schema.writes(run.updates)])

    def sync_node(state: Any, config: RunnableConfig) -> Command[Any]:
        return Job(node(state, config)).result()

    return RunnableLambda(sync_node, afunc=node, name=team.graph.get_name())


def _thread(config: RunnableConfig, task: str) -> str:
    """A top-level node keeps one conversation. Under `Send` or in a subgraph, each call has its own."""
    where, metadata = config["configurable"], config["metadata"]
    alone = "|" not in metadata["langgraph_checkpoint_ns"] and "push" not in str(metadata["langgraph_path"][0])
    return f"{where.get('thread_id') or uuid4()}/{metadata['langgraph_node']}" + ("" if alone else f"/{task}")


def _unseen(log: Any, thread: str) -> HumanMessage:
    """What was said since the team's last answer, as one message."""
    if not log:
        raise InvalidInput("A team's node reads the state's `messages`, and there are none.")
    messages: list[BaseMessage] = convert_to_messages(log)
    start = max(
        (i + 1 for i, message in enumerate(messages) if message.response_metadata.get(MARK) == thread), default=0
    )
    new = [message for message in messages[start:] if not isinstance(message, ToolMessage) and message.content]
    if len(new) == 1 and isinstance(new[0], HumanMessage):
        return new[0]
    blocks: list[Any] = []
    for message in new:
        blocks.append({"type": "text", "text": f"{message.name or message.type}: {message.text}"})
        if isinstance(message, HumanMessage):
            blocks += [block for block in message.content_blocks if block["type"] != "text"]
    return HumanMessage(blocks or "Go on.")


def _answers(given: Any) -> Any:
    """The parent's saver may hand an `Answer` back as a dict."""
    if not isinstance(given, Mapping):
        raise InvalidAnswer("Resume with Command(resume={pending_id: approve()}).")
    return {
        item: Answer(**answer) if isinstance(answer, dict) and answer.keys() == {"action", "value"} else answer
        for item, answer in given.items()
    }
