"""Reads what a thread's agents share, from outside a run."""

from sqlalchemy import Connection

from teamgraph.checkpoints.shelf import Shelf, as_artifact
from teamgraph.nodes.sharing import find_artifact
from teamgraph.state.shared import Artifact, Evidence, Item, Kind, Versioned


class ThreadShelf:
    def __init__(self, shelf: Shelf, thread: str) -> None:
        self._shelf, self._thread, self._read = shelf, thread, shelf.database.read

    def artifacts(self) -> list[Artifact]:
        """Every version of every artifact, oldest first, without its content."""
        return list(map(as_artifact, self._read(lambda c: self._shelf.listing(c, self._thread, "artifact"))))

    def artifact(self, ref: str) -> Artifact:
        """By name, for the latest version, or by reference."""
        return self._read(lambda connection: find_artifact(self._shelf, connection, self._thread, ref))

    def sources(self, ref: str) -> list[Artifact | Evidence]:
        """All that an artifact rests on, directly or through other artifacts, the nearest first."""

        def follow(connection: Connection) -> list[Artifact | Evidence]:
            queue = [find_artifact(self._shelf, connection, self._thread, ref)]
            found: dict[str, Artifact | Evidence] = {}
            for artifact in queue:
                for source in (source for source in artifact.artifacts if source not in found):
                    queue.append(find_artifact(self._shelf, connection, self._thread, source))
                    found[source] = queue[-1]
                entries = self._shelf.entries(connection, self._thread, artifact.calls)
                for entry in (entries[call] for call in artifact.calls if call in entries):
                    found.setdefault(entry.id, Evidence(entry.id, entry.agent, entry.tool, entry.args, entry.result))
            return list(found.values())

        return self._read(follow)

    def get(self, key: str) -> Versioned:
        """A key of the blackboard."""
        items = self._last("board", key, 1)
        return Versioned(items[0].value, items[0].version) if items else Versioned(None, 0)

    def plan(self) -> str | None:
        return next((item.value for item in self._last("plan", "plan", 1)), None)

    def decisions(self) -> list[Item]:
        return self._last("decision", "decisions", None)

    def topic(self, name: str) -> list[Item]:
        return self._last("topic", name, None)

    def _last(self, kind: Kind, name: str, count: int | None) -> list[Item]:
        return self._read(lambda connection: self._shelf.last(connection, self._thread, kind, name, count))
