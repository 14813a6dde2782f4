"""An agent as its team built it: all that it may call, and nothing else."""

import json
from collections import Counter
from typing import Any

from pydantic import PydanticUserError

from teamgraph.nodes.agent import Agent
from teamgraph.nodes.models import Model
from teamgraph.nodes.tools import spec
from teamgraph.state.errors import SetupError, choices
from teamgraph.state.limits import Limits

FINAL_ANSWER = "final_answer"
FORWARD_ANSWER = "forward_answer"
TASK = {"type": "string", "description": "The whole task. The worker sees nothing else."}


class Role:
    def __init__(self, agent: Agent[Any], models: list[Model], peers: dict[str, str], workers: dict[str, str]) -> None:
        """`peers` and `workers` map names to descriptions."""
        self.name, self.instructions, self.output, self.models = agent.name, agent.instructions, agent.output, models
        self.own_limits = agent.limits.given if agent.limits else {}
        self.tools = {tool.name: tool for tool in agent.tools}
        self.handoffs = {f"transfer_to_{name}": name for name in peers}
        self.workers = {f"delegate_to_{name}": name for name in workers}

        self.specs = [tool.spec for tool in agent.tools]
        for tool, name in self.handoffs.items():
            self.specs.append(spec(tool, f"Hand the conversation to {name}. {peers[name]}".strip(), {}))
        for tool, name in self.workers.items():
            description = f"Give {name} a task and get its result. {workers[name]}".strip()
            self.specs.append(spec(tool, description, {"properties": {"task": TASK}, "required": ["task"]}))
        if self.output:
            self.specs.append(self._final_answer_spec())
        elif workers:
            self.specs.append(_forward_spec(list(workers)))

        self.offered: list[str] = [item["function"]["name"] for item in self.specs]
        if twice := [name for name, count in Counter(self.offered).items() if count > 1]:
            raise SetupError(
                f"The agent {self.name!r} has two tools named {choices(twice)}. Rename one with @tool(name=...)."
            )
        self.specs_size = len(json.dumps(self.specs))
        for model in models if self.specs else ():
            try:
                model.chat.bind_tools(self.specs)
            except NotImplementedError:
                raise SetupError(
                    f"The agent {self.name!r} needs tool calls, and {model.name} has no bind_tools."
                ) from None

    def limits(self, team: Limits) -> Limits:
        return team.under(self.own_limits)

    def ends_turn(self, tool: str) -> bool:
        return (
            tool == (FINAL_ANSWER if self.output else FORWARD_ANSWER)
            and tool in self.offered
            and tool not in self.tools
        )

    def _final_answer_spec(self) -> dict[str, Any]:
        assert self.output
        try:
            schema = self.output.model_json_schema()
        except PydanticUserError as error:
            raise SetupError(f"The output of {self.name!r} has no JSON schema: {error.message}") from None
        if schema.get("type", "object") != "object":
            raise SetupError(
                f"The output of {self.name!r} must be a model with fields. Put {self.output.__name__} in one."
            )
        return spec(FINAL_ANSWER, f"Give your final answer. {schema.get('description', '')}".strip(), schema)


def _forward_spec(workers: list[str]) -> dict[str, Any]:
    properties = {
        "worker": {"type": "string", "enum": workers},
        "number": {"type": "integer", "description": "Which of its tasks, from 1. Needed if it did several at once."},
    }
    description = "Give a worker's result as your final answer, word for word."
    return spec(FORWARD_ANSWER, description, {"properties": properties, "required": ["worker"]})
