"""Between a team's values and A2A's parts, in both directions."""

import json
from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import suppress
from math import isfinite
from typing import Any

from a2a.helpers import new_data_part
from a2a.types import Part
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError
from google.protobuf.json_format import Error as NotRepresentable
from google.protobuf.json_format import MessageToJson
from langchain_core.messages import HumanMessage

from teamgraph.nodes.prompts import as_text

TEXT, JSON = "text/plain", "application/json"
EXACT = 2**53
FILES = {f"image/{kind}": "image" for kind in ("png", "jpeg", "gif", "webp")} | {"application/pdf": "file"}
"""The media types that models take, with their kind of content block."""


def text_part(text: str) -> Part:
    return Part(text=text.encode(errors="replace").decode())  # protobuf refuses a lone surrogate


def json_part(text: str) -> Part:
    """Data, unless protobuf would change it, as it does an integer beyond 2**53."""
    with suppress(ValueError, OverflowError, RecursionError, NotRepresentable):
        if _data_of(part := new_data_part(value := json.loads(text), JSON)) == value:
            return part
    return Part(text=text_part(text).text, media_type=JSON)


def part_of(value: Any) -> Part:
    if isinstance(value, bytes):
        return Part(raw=value, media_type="application/octet-stream")
    return text_part(value) if isinstance(value, str) else json_part(as_text(value))


def parts_of_input(given: Any) -> list[Part]:
    """An object goes as JSON text, which every agent reads."""
    if not isinstance(given, HumanMessage):
        return [text_part(as_text(given))]
    blocks: list[Any] = given.content_blocks
    return [_part_of_block(block) for block in blocks]


def value_of(parts: Sequence[Part], between: str = "\n") -> Any:
    """One piece of data as it is, and anything else as text. Bytes are left out, and an address is never fetched."""
    said = [part for part in parts if not part.HasField("raw")]
    if len(said) == 1 and said[0].HasField("data"):
        return _data_of(said[0])
    return between.join(map(_text_of, said))


def input_of(parts: Sequence[Part]) -> str | list[str | dict[str, Any]]:
    """A caller's message as the input of a run."""
    blocks = [_block_of(part) if part.HasField("raw") else _text_of(part) for part in parts]
    texts = [block for block in blocks if isinstance(block, str)]
    return "\n".join(texts) if len(texts) == len(blocks) else blocks


def check_numbers(parts: Sequence[Part]) -> None:
    """The SDK reads every number as a float, which would make a 64-bit id into its neighbour's."""
    values = [part.data for part in parts if part.HasField("data")]
    for value in values:
        if not isfinite(number := value.number_value) or EXACT <= abs(number) <= 2**64:
            raise InvalidParamsError(f"A data part cannot hold the number {number:g} exactly. Send it as text.")
        values += [*value.list_value.values, *value.struct_value.fields.values()]


def _data_of(part: Part) -> Any:
    """Protobuf has only floats, and would make order 321 into 321.0."""

    def number(text: str) -> float:
        return int(value) if (value := float(text)).is_integer() and abs(value) <= EXACT else value

    return json.loads(MessageToJson(part.data, indent=None), parse_float=number)


def _text_of(part: Part) -> str:
    if part.HasField("data"):
        return json.dumps(_data_of(part), ensure_ascii=False)
    return part.text or (part.url and f" {part.url} ")


def _block_of(part: Part) -> str | dict[str, Any]:
    media = part.media_type.partition(";")[0].strip().lower()
    if media in FILES:
        named = {"filename": part.filename or "file.pdf"} if FILES[media] == "file" else {}
        return {"type": FILES[media], "base64": b64encode(part.raw).decode(), "mime_type": media} | named
    if not (media.startswith("text/") or media == JSON):
        raise ContentTypeNotSupportedError(
            f"A file must be text, JSON or one of {', '.join(FILES)}, not {media!r:.80}."
        )
    try:
        return part.raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidParamsError(f"The file {part.filename!r:.80} is not UTF-8.") from None


def _part_of_block(block: dict[str, Any]) -> Part:
    if "base64" in block:
        name = block.get("filename") or block.get("extras", {}).get("filename")
        return Part(raw=b64decode(block["base64"]), media_type=block.get("mime_type"), filename=name)
    if "url" in block:
        return Part(url=block["url"], media_type=block.get("mime_type"))
    return text_part(as_text(block.get("text", block)))
