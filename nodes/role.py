"""An agent as its team built it: all that it may call, and nothing else."""

import inspect
import json
from collections import Counter
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, PydanticUserError

from teamgraph.nodes import builtin_tools, memory_tools, prompts
from teamgraph.nodes.agent import Agent
from teamgraph.nodes.arguments import spec, validated
from teamgraph.nodes.context import Context
from teamgraph.nodes.contracts import Board, Delegation, Handoff
from teamgraph.nodes.functions import Invocation, context_parameter
from teamgraph.nodes.models import Model
from teamgraph.nodes.tools import Tool
from teamgraph.state.errors import SetupError, choices
from teamgraph.state.limits import Limits

FINAL_ANSWER = "final_answer"
FORWARD_ANSWER = "forward_answer"
COLLECT_TASK = "collect_task"
CANCEL_TASK = "cancel_task"
TASK = {
    "properties": {"task": {"type": "string", "description": "The whole task. The worker sees nothing else."}},
    "required": ["task"],
}
NUMBER = {"properties": {"number": {"type": "integer"}}, "required": ["number"]}


class Role:
    def __init__(
        self,
        name: str,
        agent: Agent[Any],
        models: list[Model],
        peers: dict[str, Handoff],
        workers: dict[str, Delegation],
    ) -> None:
        """`peers` and `workers` are by the name of the member that they lead to."""
        self.name, self.instructions, self.output, self.models = name, agent.instructions, agent.output, models
        self.own_limits, self.board = agent.limits.given if agent.limits else {}, agent.board or Board()
        tools = [*agent.tools, *(builtin_tools.board_tools(agent.board) if agent.board else ())]
        tools += memory_tools.TOOLS if agent.memory else ()
        self.tools = {tool.name: tool for tool in tools}
        self.handoffs = {f"transfer_to_{name}": name for name in peers}
        self.workers = {f"delegate_to_{name}": name for name in workers}
        self.starters = {f"start_{name}": name for name, terms in workers.items() if terms.background}
        self.edges = {tool: peers[name] for tool, name in self.handoffs.items()}
        self.terms = {tool: workers[name] for tool, name in (self.workers | self.starters).items()}
        typed = {tool: edge.arguments() for tool, edge in self.edges.items()} | {
            t: c.input for t, c in self.terms.items()
        }
        self.arguments = {tool: model for tool, model in typed.items() if model}
        """The models that typed handoffs and delegations take."""

        specs = [*(tool.spec for tool in tools), *self._team_specs()]
        if twice := [name for name, count in Counter(map(_name, specs)).items() if count > 1]:
            raise SetupError(
                f"The agent {self.name!r} has two tools named {choices(twice)}. Rename one with @tool(name=...)."
            )
        self._check_binding(specs)
        self.specs = {_name(item): item for item in specs}
        on_demand = (builtin_tools.read_artifact, builtin_tools.search_log)
        self.on_demand = {tool.name for tool in on_demand if tool.name not in self.specs and self._can_bind()}
        """Tools that are offered only once there is something for them to read."""
        self.tools |= {tool.name: tool for tool in on_demand if tool.name in self.on_demand}
        self.specs |= {tool.name: tool.spec for tool in on_demand if tool.name in self.on_demand}
        self.spec_texts = {name: json.dumps(item) for name, item in self.specs.items()}
        self.callbacks = {
            tool: Callback(edge.on_handoff, self.specs[tool], self.arguments.get(tool))
            for tool, edge in self.edges.items()
            if edge.on_handoff
        }

    def limits(self, team: Limits) -> Limits:
        return team.under(self.own_limits)

    def window(self, team: Limits) -> int | None:
        return self.models[0].window(self.limits(team).context_tokens)

    def result_chars(self, team: Limits, results: int = 1) -> int:
        """The most of one result that goes into a prompt, when so many arrive together."""
        tokens, window = self.limits(team).result_tokens, self.window(team)
        return prompts.BYTES_PER_TOKEN * (min(tokens, max(window // max(8, 3 * results), 100)) if window else tokens)

    def ends_turn(self, tool: str) -> bool:
        return (
            tool == (FINAL_ANSWER if self.output else FORWARD_ANSWER) and tool in self.specs and tool not in self.tools
        )

    def runs_in_background(self, tool: str) -> bool:
        return tool in self.starters or (bool(self.starters) and tool in (COLLECT_TASK, CANCEL_TASK))

    def _team_specs(self) -> list[dict[str, Any]]:
        specs = []
        for tool, name in self.handoffs.items():
            specs.append(self._spec(tool, f"Hand the conversation to {name}. {self.edges[tool].description}", {}))
        for tool, name in self.workers.items():
            specs.append(
                self._spec(tool, f"Give {name} a task and get its result. {self.terms[tool].description}", TASK)
            )
        for tool, name in self.starters.items():
            specs.append(self._spec(tool, f"Give {name} a task, and go on while it works.", TASK))
        if self.starters:
            specs.append(spec(COLLECT_TASK, "Wait for a task that you started, and get its result.", NUMBER))
            specs.append(spec(CANCEL_TASK, "Stop a task that you started.", NUMBER))
        if self.output:
            schema = self._schema(self.output, "output")
            specs.append(spec(FINAL_ANSWER, f"Give your final answer. {schema.get('description', '')}".strip(), schema))
        elif self.workers:
            specs.append(_forward_spec(list(self.workers.values())))
        return specs

    def _spec(self, tool: str, description: str, untyped: dict[str, Any]) -> dict[str, Any]:
        model = self.arguments.get(tool)
        return spec(tool, description.strip(), self._schema(model, f"arguments for {tool}") if model else untyped)

    def _schema(self, model: type[BaseModel], what: str) -> dict[str, Any]:
        try:
            schema = model.model_json_schema()
        except PydanticUserError as error:
            raise SetupError(f"The {what} of {self.name!r} has no JSON schema: {error.message}") from None
        if schema.get("type", "object") != "object":
            raise SetupError(f"The {what} of {self.name!r} must be a model with fields. Put {model.__name__} in one.")
        return schema

    def _can_bind(self) -> bool:
        return all(model.takes_tools for model in self.models)

    def _check_binding(self, specs: list[dict[str, Any]]) -> None:
        if specs and (unfit := [model.name for model in self.models if not model.takes_tools]):
            raise SetupError(f"The agent {self.name!r} needs tool calls, and {unfit[0]} has no bind_tools.")


class Callback(Tool[..., Any]):
    """`on_handoff` as a tool, which is how it comes to be journaled."""

    def __init__(self, function: Callable[..., Any], spec: dict[str, Any], payload: type[BaseModel] | None) -> None:
        def handoff() -> None: ...

        options = function.options if isinstance(function, Tool) else {}
        self._callback = function.function if isinstance(function, Tool) else function
        self._wants, self._payload = context_parameter(self._callback), payload
        parameters = inspect.signature(self._callback).parameters
        self._takes = [name for name, p in parameters.items() if name != self._wants and p.default is p.empty]
        if len(self._takes) > bool(payload) or callable(options.get("approval")):
            raise SetupError(
                f"The on_handoff of {_name(spec)} may take only {'the payload and ' if payload else ''}a parameter "
                "annotated as Context, and its approval may only be True or False."
            )
        super().__init__(handoff, name=_name(spec), **options)

    def check(self, args: dict[str, Any]) -> dict[str, Any]:
        payload = validated(self._payload, args) if self._payload else None
        return dict.fromkeys(self._takes, payload)

    def invocation(self, call: str, args: dict[str, Any], context: Context[Any, Any]) -> Invocation:
        return Invocation(self._callback, (), self.check(args) | ({self._wants: context} if self._wants else {}))


def _name(tool: dict[str, Any]) -> str:
    return str(tool["function"]["name"])


def _forward_spec(workers: list[str]) -> dict[str, Any]:
    properties = {
        "worker": {"type": "string", "enum": workers},
        "number": {"type": "integer", "description": "Which of its tasks, from 1. Needed if it did several at once."},
    }
    description = "Give a worker's result as your final answer, word for word."
    return spec(FORWARD_ANSWER, description, {"properties": properties, "required": ["worker"]})
