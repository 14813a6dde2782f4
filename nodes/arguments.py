"""From a function's signature to the schema that a model is shown, and back from its JSON to checked arguments."""

import inspect
import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from decimal import Decimal
from functools import partial
from typing import Annotated, Any, TypeVar

from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model

from teamgraph.nodes.functions import open_parameters, resolve
from teamgraph.state.errors import InvalidInput, SetupError, choices, explain

ModelT = TypeVar("ModelT", bound=BaseModel)


def validated(model: type[ModelT], args: Mapping[str, Any]) -> ModelT:
    """A model's arguments, as a copy that a function may change. Raises `InvalidInput`, which the model can mend."""
    try:
        try:
            checked = model.model_validate(deepcopy(args))
        except ValidationError as error:
            checked = _from_json(model, args, error)
    except Exception as error:  # a user's validator may raise anything
        raise InvalidInput(explain(error)) from error
    for name, value in checked:
        if not _is_finite(value):  # NaN slips past every comparison, such as an approval rule's `amount > 100`
            raise InvalidInput(
                f"{getattr(model.model_fields.get(name), 'alias', None) or name}: Input should be a finite number"
            )
    return checked


def spec(name: str, description: str, parameters: dict[str, Any]) -> dict[str, Any]:
    """A tool in OpenAI's form, which every LangChain chat model takes."""
    if "$ref" in parameters:  # a recursive model
        parameters = {"$defs": parameters["$defs"]} | parameters["$defs"][parameters["$ref"].rpartition("/")[2]]
    function = convert_to_openai_tool({"type": "object", "properties": {}} | parameters | {"title": name})["function"]
    function["parameters"].pop("description", None)
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": function["parameters"]},
    }


def function_schema(
    function: Callable[..., Any], name: str, context: str | None
) -> tuple[type[BaseModel] | None, dict[str, Any]]:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise SetupError(f"The tool {name!r} is a generator. A tool returns its result.")
    fields: dict[str, Any] = {}
    for index, parameter in enumerate(p for p in open_parameters(function) if p.name != context):
        where = f"The tool {name!r} has no usable schema: its parameter {parameter.name!r}"
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise SetupError(f"{where} cannot be passed by name. List each parameter, with no * or /.")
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
        model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
        parameters = model.model_json_schema()
    except PydanticUserError as error:
        raise SetupError(
            f"The tool {name!r} has no usable schema: a model can only send JSON values. "
            f"{error.message.split('. ')[0]}. Pass other objects through a Context parameter's `deps`."
        ) from None
    parameters.pop("additionalProperties")
    return model, spec(
        name, inspect.getdoc(function.func if isinstance(function, partial) else function) or "", parameters
    )


def langchain_schema(tool: BaseTool, name: str) -> tuple[type[BaseModel] | None, dict[str, Any]]:
    try:
        parameters = convert_to_openai_tool(tool)["function"].get("parameters", {})
    except (PydanticUserError, ValueError) as error:
        raise SetupError(f"The tool {name!r} has no usable schema: {error}") from None
    schema = tool.tool_call_schema
    if (
        not (isinstance(schema, type) and issubclass(schema, BaseModel))
        or schema.model_fields.keys() != parameters.get("properties", {}).keys()
    ):
        return None, spec(name, tool.description, parameters)
    declared = getattr(tool.get_input_schema(), "model_fields", {})
    given = (*schema.model_fields, "tool_call_id")
    if injected := [field for field, info in declared.items() if info.is_required() and field not in given]:
        raise SetupError(f"The tool {name!r} wants {choices(injected)} injected. Use a Context parameter for that.")
    return schema, spec(name, tool.description, parameters)


def _from_json(model: type[ModelT], args: Mapping[str, Any], error: ValidationError) -> ModelT:
    """A strict model takes a date or a tuple only from JSON text."""
    with suppress(TypeError, ValueError):
        return model.model_validate_json(json.dumps(args))
    raise error


def _is_finite(value: Any) -> bool:
    if isinstance(value, float | Decimal):
        return value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)
    if isinstance(value, BaseModel) or hasattr(value, "__dataclass_fields__"):
        value = [getattr(value, name) for name in getattr(value, "__dataclass_fields__", None) or vars(value)]
    parts = (
        value.values()
        if isinstance(value, dict)
        else value
        if isinstance(value, list | tuple | set | frozenset)
        else ()
    )
    return all(map(_is_finite, parts))
