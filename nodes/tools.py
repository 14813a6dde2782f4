"""Tools: what the model is told of a function, and how its arguments are checked."""

import inspect
import json
from collections.abc import Callable
from copy import deepcopy
from decimal import Decimal
from hashlib import sha256
from typing import Any, Generic, ParamSpec, TypeVar, overload

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from pydantic import BaseModel

from teamgraph.nodes.arguments import function_schema, langchain_schema, validated
from teamgraph.nodes.context import Context
from teamgraph.nodes.functions import Invocation, context_parameter, name_of, open_parameters, overrides
from teamgraph.nodes.names import MAX_TOOL_NAME, usable
from teamgraph.state.errors import SetupError, choices

P = ParamSpec("P")
R = TypeVar("R")


class Tool(Generic[P, R]):
    """A function that agents may call. Calling it yourself runs the plain function, with no journal or approval."""

    def __init__(
        self,
        function: Callable[P, R] | BaseTool,
        *,
        name: str | None = None,
        idempotent: bool = False,
        approval: bool | Callable[..., bool] = False,
        timeout: float | None = None,
        description: str | None = None,
    ) -> None:
        self.function: Any = function
        self.options: dict[str, Any] = {"idempotent": idempotent, "approval": approval, "timeout": timeout}
        self.unnamed = name is None and name_of(function) == "<lambda>"
        if isinstance(function, BaseTool):
            self.name, self._context = usable(name or function.name, "a tool", MAX_TOOL_NAME), None
            self._arguments, self.spec = langchain_schema(function, self.name)
        elif callable(function) and not isinstance(function, type):
            self.name = "function" if self.unnamed else usable(name or name_of(function), "a tool", MAX_TOOL_NAME)
            self._context = context_parameter(function)
            self._arguments, self.spec = function_schema(function, self.name, self._context)
        else:
            raise SetupError(f"{function!r:.80} is not a tool. Use a function, a @tool function or a LangChain tool.")
        if description is not None:
            self.spec["function"]["description"] = description
        if timeout is not None and not timeout > 0:
            raise SetupError(f"The timeout of {self.name!r} must be a positive number of seconds, not {timeout!r}.")
        self.idempotent, self.timeout = idempotent, timeout
        self.parameters: list[str] = list(self.spec["function"]["parameters"].get("properties", ()))
        self._needs_approval = self._approval_rule(approval)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    def __get__(self, instance: Any, owner: type | None = None) -> "Tool[..., R]":
        """On a method, the tool of that one object."""
        if instance is None or self.parameters[:1] != ["self"]:
            return self
        return Tool(self.function.__get__(instance, owner), name=self.name, **self.options)

    def require_schema(self) -> None:
        """A model needs a name and the parameters' types, which a member can do without."""
        if self.unnamed:
            usable("<lambda>", "a tool", MAX_TOOL_NAME)
        for parameter in () if isinstance(self.function, BaseTool) else open_parameters(self.function):
            if parameter.annotation is parameter.empty:
                raise SetupError(
                    f"The tool {self.name!r} has no usable schema: its parameter {parameter.name!r} needs an "
                    "annotation, such as str, int, float, bool, a list or a pydantic model."
                )

    def check(self, args: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the function takes them. Raises `InvalidInput`."""
        if self._arguments is None:
            return deepcopy(args)
        checked = validated(self._arguments, args)
        return {field.alias or name: getattr(checked, name) for name, field in self._arguments.model_fields.items()}

    def fingerprint(self, args: dict[str, Any]) -> str:
        """Equal for calls that are the same to the function, however the model spelled them."""
        try:
            text = json.dumps([self.name, self.check(args)], sort_keys=True, default=_plain)
        except (TypeError, ValueError):  # keys that JSON lacks
            text = ascii([self.name, args])
        return sha256(text.encode()).hexdigest()[:32]

    def needs_approval(self, args: dict[str, Any], context: Context[Any, Any]) -> bool:
        return bool(self._needs_approval(self.check(args), context))

    def invocation(self, call: str, args: dict[str, Any], context: Context[Any, Any]) -> Invocation:
        if not isinstance(self.function, BaseTool):
            return Invocation(self.function, (), self.check(args) | ({self._context: context} if self._context else {}))
        # The tool's own error handling would hide a timeout, which may be a lost outcome.
        tool = self.function.model_copy(update={"handle_tool_error": False})
        request = {"type": "tool_call", "id": call, "name": tool.name, "args": deepcopy(args)}

        async def arun() -> Any:
            return _content(await tool.ainvoke(request))

        is_async = tool.coroutine if hasattr(tool, "coroutine") else overrides(tool, BaseTool, "_arun")
        return Invocation(arun if is_async else lambda: _content(tool.invoke(request)), (), {})

    def _approval_rule(self, rule: bool | Callable[..., bool]) -> Callable[[dict[str, Any], Context[Any, Any]], bool]:
        if isinstance(rule, bool):
            return lambda args, context: rule
        if not callable(rule) or inspect.iscoroutinefunction(rule):
            raise SetupError(f"The approval of {self.name!r} must be True, False or a sync function, not {rule!r}.")
        wants, parameters = context_parameter(rule), inspect.signature(rule).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        names = self.parameters if takes_all else [name for name in parameters if name in self.parameters]
        strangers = [
            n
            for n, p in parameters.items()
            if n not in (*names, wants) and p.default is p.empty and p.kind is not p.VAR_KEYWORD
        ]
        whole = strangers[0] if len(strangers) == 1 and not names else None
        if not (names or whole or wants):  # a misspelt parameter with a default would never ask
            strangers = [n for n, p in parameters.items() if p.kind is not p.VAR_KEYWORD]
        if strangers and not whole:
            raise SetupError(
                f"The approval rule of {self.name!r} asks for {choices(strangers)}. "
                f"The tool's arguments are: {choices(self.parameters)}."
            )

        def decide(args: dict[str, Any], context: Context[Any, Any]) -> bool:
            given = {whole: args} if whole else {name: args.get(name) for name in names}
            return rule(**given, **({wants: context} if wants else {}))

        return decide


@overload
def tool(
    function: Callable[P, R] | BaseTool,
    /,
    *,
    name: str | None = None,
    idempotent: bool = False,
    approval: bool | Callable[..., bool] = False,
    timeout: float | None = None,
) -> Tool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    idempotent: bool = False,
    approval: bool | Callable[..., bool] = False,
    timeout: float | None = None,
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Make a tool of a function or a LangChain tool. The model sees its name, docstring and annotated parameters.

    Args:
        name: By default the function's.
        idempotent: It is safe to repeat, even while an earlier try still runs. Otherwise it is taken to have side
            effects, and is never run again unless a person says so.
        approval: Wait for a person before running. A function decides call by call: it takes the arguments that
            it names, or one dict of them all.
        timeout: Seconds; by default `Limits.tool_seconds`.
    """
    return (lambda function: Tool(function, **options)) if function is None else Tool(function, **options)


def _content(message: Any) -> Any:
    if not isinstance(message, ToolMessage):
        raise TypeError(f"A tool cannot return a {type(message).__name__}. Use `handoffs` and `Context.update`.")
    if message.status == "error":
        raise ToolException(message.text)
    return message.content


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        return str(value.normalize())
    return dict(value) if isinstance(value, BaseModel) else repr(value)
