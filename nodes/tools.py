"""Tools: what the model is told of a function, and how its arguments are checked."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, overload

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model

from teamgraph.nodes.context import Context
from teamgraph.nodes.functions import Invocation, context_parameter, resolve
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
        untyped: bool = False,
    ) -> None:
        """`untyped` allows parameters without annotations, for a member: no model has to fill them in."""
        self.function: Any = function
        self.options: dict[str, Any] = {"idempotent": idempotent, "approval": approval, "timeout": timeout}
        if isinstance(function, BaseTool):
            self.name, self._context = usable(name or function.name, "a tool", MAX_TOOL_NAME), None
            self._arguments, self.spec = _langchain_schema(function, self.name)
        elif callable(function) and not isinstance(function, type):
            self.name = usable(name or getattr(function, "__name__", repr(function)), "a tool", MAX_TOOL_NAME)
            self._context = context_parameter(function)
            self._arguments, self.spec = _function_schema(function, self.name, self._context, untyped)
        else:
            raise SetupError(f"{function!r} is not a tool. Use a function, a @tool function or a LangChain tool.")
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

    def check(self, args: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the function takes them. Raises pydantic's `ValidationError`."""
        if self._arguments is None:
            return args
        checked = self._arguments.model_validate(args)
        return {field.alias or name: getattr(checked, name) for name, field in self._arguments.model_fields.items()}

    def needs_approval(self, args: dict[str, Any], context: Context[Any, Any]) -> bool:
        return bool(self._needs_approval(self.check(args), context))

    def invocation(self, call: str, args: dict[str, Any], context: Context[Any, Any]) -> Invocation:
        if not isinstance(tool := self.function, BaseTool):
            return Invocation(tool, (), self.check(args) | ({self._context: context} if self._context else {}))
        request = {"type": "tool_call", "id": call, "name": tool.name, "args": args}

        async def arun() -> Any:
            return _content(await tool.ainvoke(request))

        sync_only = getattr(tool, "func", None) and not getattr(tool, "coroutine", None)
        return Invocation((lambda: _content(tool.invoke(request))) if sync_only else arun, (), {})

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


def spec(name: str, description: str, parameters: dict[str, Any]) -> dict[str, Any]:
    """A tool in OpenAI's form, which every LangChain chat model takes."""
    function = convert_to_openai_tool({"type": "object", "properties": {}} | parameters | {"title": name})["function"]
    function["parameters"].pop("description", None)
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": function["parameters"]},
    }


def _function_schema(
    function: Callable[..., Any], name: str, context: str | None, untyped: bool
) -> tuple[type[BaseModel] | None, dict[str, Any]]:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise SetupError(f"The tool {name!r} is a generator. A tool returns its result.")
    fields: dict[str, Any] = {}
    for index, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name == context:
            continue
        where = f"The tool {name!r} has no usable schema: its parameter {parameter.name!r}"
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise SetupError(f"{where} cannot be passed by name. List each parameter, with no * or /.")
        if parameter.annotation is parameter.empty and not untyped:
            raise SetupError(f"{where} needs an annotation, such as str, int, float, bool, a list or a pydantic model.")
        try:
            annotation = Any if parameter.annotation is parameter.empty else resolve(parameter.annotation, function)
        except NameError as error:
            raise SetupError(f"{where} has an annotation that its module does not define: {error}.") from None
        # Aliases, because a parameter may be called `json` or `schema`, and a pydantic field may not.
        annotation = Annotated[annotation, Field(alias=parameter.name)]
        fields[f"field_{index}"] = (
            annotation if parameter.default is parameter.empty else (annotation, parameter.default)
        )
    try:
        # NaN is refused because it slips past every comparison, such as an approval rule's `amount > 100`.
        model = create_model(name, __config__=ConfigDict(extra="forbid", allow_inf_nan=False), **fields)
        parameters = model.model_json_schema()
    except PydanticUserError as error:
        raise SetupError(
            f"The tool {name!r} has no usable schema: a model can only send JSON values. "
            f"{error.message.split('. ')[0]}. "
            "Pass other objects through a Context parameter's `deps`."
        ) from None
    parameters.pop("additionalProperties")
    return model, spec(name, inspect.getdoc(function) or "", parameters)


def _langchain_schema(tool: BaseTool, name: str) -> tuple[type[BaseModel] | None, dict[str, Any]]:
    try:
        parameters = convert_to_openai_tool(tool)["function"].get("parameters", {})
    except (PydanticUserError, ValueError) as error:
        raise SetupError(f"The tool {name!r} has no usable schema: {error}") from None
    schema = tool.tool_call_schema
    if not (isinstance(schema, type) and issubclass(schema, BaseModel) and tool.args_schema):
        return None, spec(name, tool.description, parameters)
    declared = getattr(tool.get_input_schema(), "model_fields", {})
    injected = [
        n for n, field in declared.items() if field.is_required() and n not in (*schema.model_fields, "tool_call_id")
    ]
    if injected:
        raise SetupError(f"The tool {name!r} wants {choices(injected)} injected. Use a Context parameter for that.")
    finite: type[BaseModel] = type(name, (schema,), {"model_config": ConfigDict(allow_inf_nan=False)})
    return finite, spec(name, tool.description, parameters)


def _content(message: Any) -> Any:
    if not isinstance(message, ToolMessage):
        raise TypeError(f"A tool cannot return a {type(message).__name__}. Use `handoffs` and `Context.update`.")
    if message.status == "error":
        raise ToolException(message.text)
    return message.content
