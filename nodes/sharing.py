"""`Context.artifacts` and `Context.board`. Their methods wait for the database; each write is durable at once."""

import re
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from sqlalchemy import Connection

from teamgraph.checkpoints.columns import check_name
from teamgraph.checkpoints.shelf import Shelf, as_artifact
from teamgraph.nodes.scope import Scope
from teamgraph.state.errors import InvalidInput, UnknownArtifact, choices
from teamgraph.state.records import Entry
from teamgraph.state.shared import REFERENCE, Artifact, Item, Kind, Versioned

NAME = r"[\w][\w./-]{0,199}"
MOST_SOURCES = 500


class Hand:
    """One call's access to the shelf. Its writes are numbered, so a call that runs again does not repeat them."""

    def __init__(self, scope: Scope, agent: str, entry: Entry | None) -> None:
        self.scope, self.agent, self.entry, self._writes = scope, agent, entry, 0
        self.shelf, self.thread = scope.run.crew.shelf, scope.run.lease.thread

    def get(self, kind: Kind, name: str) -> Item | None:
        return self.shelf.database.read(lambda connection: self.shelf.get(connection, self.thread, kind, name))

    def put(self, kind: Kind, name: str, value: Any, expected: int | None = None, **sources: list[str]) -> Item:
        item = self.begin_put(kind, name, value, expected, **sources).result()
        self._writes += 1
        self.scope.run.posted(item)
        return item

    def begin_put(
        self, kind: Kind, name: str, value: Any, expected: int | None = None, **sources: list[str]
    ) -> Future[Item]:
        if self.entry is None:
            raise TypeError("Only a tool or a function member can write.")
        item = Item(
            kind,
            check_name(name, f"The {kind}'s name"),
            value,
            self.agent,
            self.scope.task,
            self.entry.id,
            sources=sources,
        )
        op = f"{self.entry.id}/{self._writes}"
        return self.scope.run.lease.write(self.shelf.append(self.thread, item, op, self.entry.step, expected))


class Artifacts:
    """The thread's durable, versioned documents."""

    def __init__(self, hand: Hand) -> None:
        self._hand, self._read = hand, list[str]()

    def write(self, name: str, content: Any, *, sources: Iterable[str] = ()) -> Artifact:
        """Store text, a JSON value or bytes as the name's next version.

        It is noted to rest on the `sources`, on the artifacts read in this call, and on the calls that came before
        this one in the same task of this run.
        """
        if not re.fullmatch(NAME, name := name.removeprefix(REFERENCE)):
            raise InvalidInput(f"{name!r:.80} cannot name an artifact. Use up to 200 letters, digits and ./_-")
        hand, named = self._hand, [self.read(source).ref for source in sources]
        mine = hand.entry.order if hand.entry else ("", ())
        earlier = [e for e in list(hand.scope.run.journal.values()) if e.task == hand.scope.path and e.order < mine]
        calls, read = provenance(earlier)
        refs = list(dict.fromkeys([*named, *self._read, *read]))
        return as_artifact(hand.put("artifact", name, content, calls=calls, artifacts=refs))

    def read(self, ref: str) -> Artifact:
        """By name, for the latest version, or by reference."""
        shelf, thread = self._hand.shelf, self._hand.thread
        artifact = shelf.database.read(lambda connection: find_artifact(shelf, connection, thread, ref))
        self._read.append(artifact.ref)
        return artifact


class Blackboard:
    """The thread's shared keys and topics, within the rights of the agent whose tool this is."""

    def __init__(self, hand: Hand) -> None:
        self._hand, self._role = hand, hand.scope.run.crew.roles.get(hand.agent)

    def get(self, key: str) -> Versioned:
        item = self._hand.get("board", check_name(key, "A key"))
        return Versioned(item.value, item.version) if item else Versioned(None, 0)

    def set(self, key: str, value: Any, *, version: int) -> int:
        """Write if the key is still at `version`, and return its new one. Else raise `WriteConflict`."""
        if self._role and not self._role.board.may_write(key):
            raise InvalidInput(
                f"{self._role.name} may not write {key!r}. It may write: {choices(self._role.board.write)}."
            )
        return self._hand.put("board", key, value, version).version

    def publish(self, topic: str, message: str) -> None:
        if self._role and topic not in self._role.board.publish:
            raise InvalidInput(
                f"{self._role.name} may not publish to {topic!r}, only to: {choices(self._role.board.publish)}."
            )
        self._hand.put("topic", topic, str(message))

    def set_plan(self, plan: str) -> None:
        self._hand.put("plan", "plan", str(plan))

    def record_decision(self, decision: str) -> None:
        self._hand.put("decision", "decisions", str(decision))


def provenance(entries: Iterable[Entry]) -> tuple[list[str], list[str]]:
    """The ids of the calls that succeeded, and the references of the artifacts that they read."""
    done = sorted((entry for entry in entries if entry.outcome == "ok"), key=lambda entry: entry.order)[-MOST_SOURCES:]
    read = (
        re.match(rf"\[({REFERENCE}{NAME}@\d+)", str(entry.result)) for entry in done if entry.tool == "read_artifact"
    )
    return [entry.id for entry in done], list(dict.fromkeys(match[1] for match in read if match))


def find_artifact(shelf: Shelf, connection: Connection, thread: str, ref: str) -> Artifact:
    match = re.fullmatch(rf"(?:{REFERENCE})?({NAME})(?:@([1-9]\d{{0,8}}))?", ref.strip())
    if match and (item := shelf.get(connection, thread, "artifact", match[1], int(match[2]) if match[2] else None)):
        return as_artifact(item)
    raise UnknownArtifact(f"There is no artifact {ref!r:.80} on this thread.")
