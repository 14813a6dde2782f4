"""A task to try a team on."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal

from teamgraph.checkpoints.columns import check_name
from teamgraph.evals.trajectories import parse
from teamgraph.inputs import Input, as_message
from teamgraph.state.errors import InvalidInput, choices

ENDINGS = ("done", "waiting", "stopped")


@dataclass(frozen=True)
class Case:
    input: Input
    """The user's message or, with a `persona`, the user's goal."""
    expected: Any = None
    """Text that the answer must mention, fields that a typed answer must have, or a value that it must equal."""
    _: KW_ONLY
    id: str = ""
    """By default the beginning of the input."""
    trajectory: str | Sequence[object] | None = None
    """The calls that the team must make, such as `lookup -> ... -> refunds: refund {"amount": 5}`."""
    status: Literal["done", "waiting", "stopped"] = "done"
    """How the last run must end."""
    then: Sequence[str] = ()
    """Further messages or, with a `persona`, the goals of later conversations."""
    persona: str = ""
    """Has a model play the user so described."""
    memories: Sequence[str] = ()
    """What that user knows, and tells when asked."""
    user: str | None = None
    """For tools that read `ctx.user`. The trial neither sees nor changes this user's memories."""
    state: Mapping[str, Any] = field(default_factory=dict)
    data: Mapping[str, Any] = field(default_factory=dict)
    """Anything else, for your checks, judges and `deps`. The team never sees it."""

    def __post_init__(self) -> None:
        kinds = {"id": str, "persona": str, "state": Mapping, "data": Mapping, "then": Sequence, "memories": Sequence}
        for name, kind in kinds.items():
            if not isinstance(value := getattr(self, name), kind) or (kind is Sequence and not _are_texts(value)):
                wanted = {str: "text", Mapping: "a dict", Sequence: "a list of texts"}[kind]
                raise InvalidInput(f"A case's {name} must be {wanted}, not {value!r:.60}.")
        as_message(self.input)
        if self.user is not None:
            check_name(self.user, "A user")
        if self.trajectory is not None:
            parse(self.trajectory)
        given = self.expected.strip() if isinstance(self.expected, str) else self.expected
        if isinstance(given, str | dict) and not given:
            raise InvalidInput("`expected` is empty, so any answer would pass. Leave it out.")
        if self.status not in ENDINGS:
            raise InvalidInput(f"{self.status!r:.60} is not a status to expect. Choose from: {choices(ENDINGS)}.")
        if self.status != "done" and self.expected is not None:
            raise InvalidInput(f"A run that is {self.status} has no answer to compare with `expected`.")
        if self.memories and not self.persona:
            raise InvalidInput("`memories` are a simulated user's, so the case needs a `persona`.")

    @property
    def text(self) -> str:
        return "".join(as_message(self.input).text)


def named(cases: Iterable[Case]) -> list[Case]:
    """The cases, each with an id of its own."""
    cases = list(cases)
    counts = Counter(case.id for case in cases if case.id)
    if twice := [id for id, count in counts.items() if count > 1]:
        raise InvalidInput(f"Two cases have the id {twice[0]!r}.")

    def default_id(case: Case) -> str:
        id = stem = " ".join(case.text.split())[:60].strip() or "case"
        while counts[id]:
            counts[stem] += 1
            id = f"{stem} ({counts[stem]})"
        counts[id] += 1
        return id

    return [case if case.id else replace(case, id=default_id(case)) for case in cases]


def _are_texts(items: Any) -> bool:
    return not isinstance(items, str) and all(isinstance(item, str) and item.strip() for item in items)
