"""`RemoteAgent`: an A2A agent as a member."""

import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from math import inf
from typing import Any, Self

import httpx
from a2a.types import AgentCard
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH

from teamgraph.a2a.channel import A2AChannel
from teamgraph.a2a.http import Endpoint, checked_headers, origin_of
from teamgraph.blocking import Job
from teamgraph.nodes.names import MAX_MEMBER_NAME
from teamgraph.nodes.remote import Refused, Remote
from teamgraph.state.errors import SetupError

DESCRIPTION_CHARS = 1_000


class RemoteAgent(Remote):
    """An A2A agent as a team's entry, a worker or a part of a pattern. It is first contacted when it is given work.

    Args:
        name: Unique in its team.
        url: Where it is served, or the address of its card.
        description: What other agents are told of it.
        token: Sent as a bearer token.
        headers: Sent with every request. A function, sync or async, makes them from the run's user.
        origins: Other origins that its card may name. They get the messages and the credentials.
        timeout: Seconds for one reply, and for which an agent that is at work may be out of reach.
        max_bytes: The size of one reply.
    """

    def __init__(
        self,
        name: str,
        url: str,
        *,
        description: str = "",
        token: str | None = None,
        headers: Mapping[str, str] | Callable[[str | None], Any] | None = None,
        origins: Iterable[str] = (),
        timeout: float = 60,
        max_bytes: int = 16 * 2**20,
    ) -> None:
        super().__init__(name, description)
        if not (0 < timeout < inf and max_bytes > 0):
            raise SetupError(f"timeout and max_bytes must be positive, not {timeout!r} and {max_bytes!r}.")
        given = _address(url)
        path = given.path if given.path.endswith(".json") else given.path.rstrip("/") + AGENT_CARD_WELL_KNOWN_PATH
        others = map(_address, [origins] if isinstance(origins, str) else origins)
        self._endpoint = Endpoint(
            card=given.copy_with(path=path),
            origins=frozenset(map(origin_of, [given, *others])),
            headers=checked_headers(
                ({} if token is None else {"Authorization": f"Bearer {token}"})
                | ({} if callable(headers) else dict(headers or {}))
            ),
            headers_for=headers if callable(headers) else None,
            timeout=timeout,
            max_bytes=max_bytes,
        )

    @classmethod
    def from_card(cls, url: str, *, name: str | None = None, **options: Any) -> Self:
        """Fetch the card now, for the agent's name and description. The options are those of `RemoteAgent`."""

        async def fetch() -> AgentCard:
            async with cls("unnamed", url, **options).connect(None) as channel:
                await channel.reach()
                return channel.card

        try:
            card = Job(fetch()).result()
        except Refused as error:
            raise SetupError(str(error)) from None
        own = "_".join(re.findall(r"[a-z][a-z0-9]*", card.name.lower()))[:MAX_MEMBER_NAME] or "remote"
        about = " ".join(dict.fromkeys([card.description, *(skill.description for skill in card.skills)]))
        options.setdefault("description", about[:DESCRIPTION_CHARS])
        return cls(name or own, url, **options)

    def __repr__(self) -> str:
        return f"RemoteAgent({self.name!r}, {str(self._endpoint.card)!r})"

    @asynccontextmanager
    async def connect(self, user: str | None) -> AsyncIterator[A2AChannel]:
        async with self._endpoint.client() as http:
            yield A2AChannel(self._endpoint, http, user)


def _address(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url)
    except (httpx.InvalidURL, TypeError):
        parsed = httpx.URL()
    if parsed.userinfo or parsed.query:  # errors name the address, and errors are stored
        raise SetupError("A remote agent's address takes no password and no query. Use token= or headers=.")
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise SetupError("A remote agent's address must be an http or https URL, such as 'http://localhost:8000'.")
    return parsed
