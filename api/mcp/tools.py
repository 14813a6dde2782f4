"""A server's tool as a teamgraph tool: its name, its checked arguments and its result."""

import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any, TypeAlias

from jsonschema import Draft202012Validator, SchemaError, validators
from jsonschema.exceptions import best_match
from mcp import types
from referencing import Registry

from teamgraph.blocking import Job
from teamgraph.nodes.context import Context
from teamgraph.nodes.functions import Invocation
from teamgraph.nodes.names import MAX_TOOL_NAME, made_usable
from teamgraph.nodes.tools import Tool
from teamgraph.state.errors import InvalidInput, SetupError, choices

MOST_SPEC_CHARS = 100_000
MOST_RESULT_CHARS = 5_000_000
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_WAYS_TO_MORE_ARGUMENTS = {"additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "if", "$ref"}

Send: TypeAlias = Callable[[types.Tool, dict[str, Any]], Awaitable[tuple[list[Any], Any]]]


class RemoteTool(Tool[..., Any]):
    def __init__(
        self,
        listed: types.Tool,
        send: Send,
        *,
        prefix: str,
        idempotent: bool,
        approval: bool | Callable[..., bool],
        timeout: float | None,
        images: bool,
    ) -> None:
        def remote() -> None: ...

        name = made_usable(prefix + listed.name)
        name = name if name[0].isalpha() else f"mcp_{name}"[:MAX_TOOL_NAME]
        super().__init__(
            remote, name=name, idempotent=idempotent, timeout=timeout, description=listed.description or ""
        )
        self._listed, self._send, self._images = listed, send, images
        self._schema: dict[str, Any] = {"properties": {}} | listed.input_schema
        self._validator = _validator(listed, self._schema)
        self._filler = _filler(self._validator)
        # As the server gave it: writing out its references could take exponential time.
        self.spec["function"]["parameters"] = {key: value for key, value in self._schema.items() if key != "$schema"}
        self.parameters = list(self._schema["properties"])
        self.options["approval"], self._needs_approval = approval, self._approval_rule(approval)

    def __call__(self, /, **args: Any) -> Any:
        self.check(args)
        return Job(self._run(args)).result()

    def __get__(self, instance: Any, owner: type | None = None) -> "RemoteTool":
        return self

    def check(self, args: dict[str, Any]) -> dict[str, Any]:
        """With the schema's defaults, so that an approval rule sees what the server will use."""
        try:
            json.dumps(args, allow_nan=False, ensure_ascii=False).encode()
        except (TypeError, ValueError) as error:
            raise InvalidInput(f"They must be plain JSON: {error}") from None
        properties = self._schema["properties"]
        if properties and not self._schema.keys() & _WAYS_TO_MORE_ARGUMENTS and (extra := args.keys() - properties):
            raise InvalidInput(f"There is no argument {choices(sorted(extra))}. There are: {choices(properties)}.")
        try:
            problem = best_match(self._validator.iter_errors(args))
        except Exception:  # such as a reference that leads nowhere; the server checks them too
            problem = None
        if problem:
            raise InvalidInput(f"{'.'.join(map(str, problem.absolute_path)) or 'arguments'}: {problem.message:.500}")
        filled = deepcopy(args)
        with suppress(Exception):
            list(self._filler.iter_errors(filled))
        return _defaults(properties) | filled

    def invocation(self, call: str, args: dict[str, Any], context: Context[Any, Any]) -> Invocation:
        self.check(args)
        return Invocation(self._run, (args,), {})

    async def _run(self, args: dict[str, Any]) -> Any:
        blocks, structured = await self._send(self._listed, args)
        texts, images, room = [], [], MOST_RESULT_CHARS
        for block in blocks:
            if self._images and block.get("mime_type") in IMAGE_TYPES and 0 < len(block.get("base64", "")) <= room:
                images.append({"type": "image", "base64": block["base64"], "mime_type": block["mime_type"]})
                room -= len(block["base64"])
            else:
                texts.append(_as_text(block))
        if structured is not None and not any(block["type"] == "text" for block in blocks):
            texts.append(json.dumps(structured, ensure_ascii=False))
        if len(text := "\n".join(texts)) > MOST_RESULT_CHARS:
            told = f"[The result had {len(text):,} characters. Only the first {MOST_RESULT_CHARS:,} were kept.]\n"
            text = told + text[:MOST_RESULT_CHARS]
        return [*([{"type": "text", "text": text}] if text else []), *images] if images else text


def unshown(mime_type: str | None) -> str:
    return f"[A file of type {mime_type or 'unknown'}, which cannot be shown.]"


def _as_text(block: dict[str, Any]) -> str:
    """A link stays text, since a provider would fetch it, and one file that it refuses would fail every request."""
    if block["type"] == "text":
        return str(block["text"])
    return f"[A link: {block['url']}]" if "url" in block else unshown(block.get("mime_type"))


def _validator(listed: types.Tool, schema: dict[str, Any]) -> Any:
    where, advice = f"The MCP tool {listed.name!r:.100}", "Leave it out with allow=[...]."
    if len(json.dumps([listed.description, schema])) > MOST_SPEC_CHARS:
        raise SetupError(f"{where} takes over {MOST_SPEC_CHARS:,} characters to describe. {advice}")
    dialect: Any = validators.validator_for(schema, default=Draft202012Validator)
    try:
        dialect.check_schema(schema, format_checker=None)
    except (SchemaError, RecursionError) as error:
        raise SetupError(f"{where} has an invalid schema: {str(error).splitlines()[0]:.200}. {advice}") from None
    # Patterns are JavaScript's and may never finish, so the server checks them. The empty registry fetches nothing.
    lenient: Any = validators.extend(dialect, {"pattern": lambda *_: ()})  # type: ignore[no-untyped-call]
    return lenient({key: value for key, value in schema.items() if key != "$schema"}, registry=Registry())


def _filler(plain: Any) -> Any:
    """A validator that writes the defaults into each object, at any depth, from the schema that the object fits."""

    def fill(validator: Any, properties: dict[str, Any], value: Any, schema: dict[str, Any]) -> Iterator[Any]:
        if isinstance(value, dict) and plain.evolve(schema=schema).is_valid(value):
            list(plain.VALIDATORS["properties"](validator, properties, value, schema))
            value.update(_defaults(properties) | value)
        else:
            yield from plain.VALIDATORS["properties"](plain, properties, value, schema)

    filling: Any = validators.extend(type(plain), {"properties": fill})  # type: ignore[no-untyped-call]
    return filling(plain.schema, registry=Registry())


def _defaults(properties: dict[str, Any]) -> dict[str, Any]:
    return deepcopy({name: p["default"] for name, p in properties.items() if isinstance(p, dict) and "default" in p})
