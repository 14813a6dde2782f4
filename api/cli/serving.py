"""`teamgraph serve`."""

import os
import socket
from contextlib import suppress
from typing import Annotated, Any

from typer import Option

from teamgraph.cli import terminal
from teamgraph.cli.options import Deps, Target, TeamDb
from teamgraph.cli.targets import find_team, load, load_team
from teamgraph.state.errors import SetupError, needing_extra

TOKENS = "TEAMGRAPH_A2A_TOKENS"
CLOSING_SECONDS = 5


def serve(
    target: Target,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    host: Annotated[str, Option(help="Any address but loopback needs authentication.")] = "127.0.0.1",
    auth: Annotated[
        str | None, Option(metavar="MODULE:NAME", help="A function from a request to its caller's name.")
    ] = None,
    grant: Annotated[
        list[str] | None, Option(metavar="KIND", help="Let callers answer: approval, unknown_outcome. Repeatable.")
    ] = None,
    name: Annotated[str | None, Option(help="On the card. Default: the entry's.")] = None,
    description: Annotated[str | None, Option(help="On the card. Default: the entry's.")] = None,
    url: Annotated[str | None, Option(help="The address on the card, if a proxy changes it.")] = None,
    max_bytes: Annotated[int, Option(help="The size of one request.")] = 4 * 2**20,
    max_tasks: Annotated[int, Option(help="Tasks at work for one caller.")] = 100,
    deps: Deps = None,
    db: TeamDb = None,
) -> None:
    """Serve a team to other agents over A2A.

    For bearer tokens, set TEAMGRAPH_A2A_TOKENS to CALLER=TOKEN pairs, separated by commas.
    """
    with needing_extra("a2a", "teamgraph serve"):
        import uvicorn
    from teamgraph.a2a import bearer_tokens, create_app
    from teamgraph.a2a.gate import is_loopback

    if auth and TOKENS in os.environ:
        raise SetupError(f"Use either --auth or {TOKENS}, not both.")
    if auth and ":" not in auth:
        raise SetupError("--auth takes module:name or file.py:name.")
    authenticate = find_team(auth) if auth else bearer_tokens(_tokens()) if TOKENS in os.environ else None
    if not (authenticate or is_loopback(host)):
        raise SetupError(f"Others could reach {host!r}, so it needs authentication. Set {TOKENS}, or pass --auth.")
    team = load_team(target, db)
    options: dict[str, Any] = {"name": name, "description": description, "url": url, "grants": grant or ()}
    options |= {"max_bytes": max_bytes, "max_tasks": max_tasks, "deps": deps and load(deps)}
    app = create_app(team, authenticate=authenticate, **options)
    team.checkpointer.database.connect()
    with _listen(host, port) as listener, suppress(KeyboardInterrupt):
        where = f"[{host}]" if ":" in host else host
        terminal.say(f"Serving {target} at http://{where}:{listener.getsockname()[1]}")
        config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=CLOSING_SECONDS)
        uvicorn.Server(config).run([listener])


def _tokens() -> dict[str, str]:
    pairs = [pair.strip().partition("=") for pair in os.environ[TOKENS].split(",")]
    if not all(caller and token for caller, _, token in pairs) or len({pair[0] for pair in pairs}) < len(pairs):
        raise SetupError(f"{TOKENS} must be CALLER=TOKEN pairs, separated by commas, with each caller once.")
    return {caller: token for caller, _, token in pairs}


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SetupError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # else each reply would wait 40 ms for an ACK
    return listener
