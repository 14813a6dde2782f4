"""An MCP server built with the official SDK. As a program, it speaks stdio."""

import os
from pathlib import Path
from typing import Annotated

import anyio
from mcp.server.mcpserver import Context, Elicit, Image, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel

server = MCPServer("shop", log_level="CRITICAL")
HARMLESS = ToolAnnotations(read_only_hint=True, idempotent_hint=True)


class Sure(BaseModel):
    yes: bool


def ask() -> Elicit[Sure]:
    return Elicit("Are you sure?", Sure)


@server.tool()
def lookup(order: int) -> str:
    """Get an order's status."""
    if order < 0:
        raise ToolError("no such order")
    return f"order {order} has shipped"


@server.tool()
def refund(book: str, amount: float = 500) -> str:
    with Path(book).open("a") as file:
        print(amount, file=file)
    return f"refunded {amount:g}"


@server.tool()
def whoami(ctx: Context) -> dict:
    key = (ctx.headers or {}).get("x-key")
    return {"pid": os.getpid(), "env": sorted(os.environ), "knows_key": key == "s3cret"}


@server.tool(annotations=HARMLESS)
async def hang() -> str:
    await anyio.sleep_forever()


@server.tool(annotations=HARMLESS)
def die(book: str) -> str:
    refund(book)
    os._exit(1)


@server.tool()
def confirm(sure: Annotated[Sure, Resolve(ask)]) -> str:
    return "confirmed"


@server.tool()
def photo():
    return ["the parcel", Image(data=b"picture", format="png")]


@server.tool()
def report(size: int) -> str:
    return "x" * size


def over_http(listening):
    import uvicorn

    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="critical", ws="none")).run([listening])


if __name__ == "__main__":
    server.run()
