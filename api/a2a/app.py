"""A team as an ASGI app."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any, Literal, TypeAlias, get_args

from a2a.server.context import ServerCallContext
from a2a.server.routes import DefaultServerCallContextBuilder, create_agent_card_routes, create_jsonrpc_routes
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from opentelemetry import trace
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from teamgraph.a2a.card import card_of, served_at
from teamgraph.a2a.gate import Authenticate, Endpoint, guarded
from teamgraph.a2a.handler import Handler
from teamgraph.a2a.http import TRACE_CONTEXT
from teamgraph.a2a.service import Service
from teamgraph.state.errors import SetupError, choices
from teamgraph.team import Team

Grant: TypeAlias = Literal["approval", "unknown_outcome"]


def create_app(
    team: Team[Any, Any, Any],
    *,
    name: str | None = None,
    description: str | None = None,
    version: str = "1",
    url: str | None = None,
    authenticate: Authenticate | None = None,
    grants: Collection[Grant] = (),
    deps: Any = None,
    max_bytes: int = 4 * 2**20,
    max_tasks: int = 100,
) -> Starlette:
    """An ASGI app that serves the team over A2A, on its own or mounted in yours.

    Args:
        name: On the card; by default the entry's. Agents that share a database keep their contexts apart by it.
        description: On the card; by default the entry's `description`.
        version: On the card.
        url: The address on the card; by default the one at which the card was asked for.
        authenticate: A function, sync or async, from a Starlette request to its caller's name, or None to refuse it.
            The name is the run's `user`. With no function, only programs on this machine are served.
        grants: The kinds of pending item, beside questions, that a caller may see and answer.
        deps: Given to every run.
        max_bytes: The size of one request.
        max_tasks: How many tasks one caller can have at work on this server.
    """
    if unknown := {grants} if isinstance(grants, str) else set(grants) - set(get_args(Grant)):
        raise SetupError(f"Cannot grant {choices(unknown)}. Give a list of: {choices(get_args(Grant))}.")
    if not (authenticate is None or callable(authenticate)):
        raise SetupError("authenticate must be a function of the request, such as bearer_tokens({caller: token}).")
    if min(max_bytes, max_tasks) < 1:
        raise SetupError(f"max_bytes and max_tasks must be positive, not {max_bytes!r} and {max_tasks!r}.")
    team._check.deps(deps)
    service = Service(team, name or team._crew.shape.entry, deps, grants, max_tasks)
    card = card_of(team, service.name, description, version, secured=authenticate is not None)
    [rpc] = create_jsonrpc_routes(Handler(service), "/", _WithCaller())

    @lru_cache(16)
    def card_at(address: str) -> Endpoint:
        [route] = create_agent_card_routes(served_at(card, address), cache_control="no-cache")
        return route.endpoint

    async def show_card(request: Request) -> Response:
        here = request.url.replace(path=request.url.path.removesuffix(AGENT_CARD_WELL_KNOWN_PATH) + "/", query="")
        return await card_at(url or str(here))(request)

    async def call(request: Request) -> Response:
        theirs, ours = trace.get_current_span(TRACE_CONTEXT.extract(request.headers)), trace.get_current_span()
        # A middleware of the host app may have joined the caller's trace already.
        parent = ours if theirs.get_span_context().trace_id in (0, ours.get_span_context().trace_id) else theirs
        with trace.use_span(parent, record_exception=False, set_status_on_exception=False):
            return await rpc.endpoint(request)  # type: ignore[no-any-return]

    routes = [
        Route(AGENT_CARD_WELL_KNOWN_PATH, guarded(show_card, authenticate)),
        Route("/", guarded(call, authenticate), methods=["POST"], max_body_size=max_bytes),
    ]
    return Starlette(routes=routes, lifespan=service.lifespan)


class _WithCaller(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state["caller"] = request.state.caller
        return context
