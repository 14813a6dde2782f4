"""The commands that answer a pending item or resume a run. They need the team, since its work goes on."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from teamgraph.cli.databases import require_tables
from teamgraph.cli.display import follow, show_pending
from teamgraph.cli.job_options import recall
from teamgraph.cli.options import (
    By,
    Deps,
    Limit,
    Target,
    TeamDb,
    Thread,
    assignments,
    edited,
    from_json,
    limits_of,
    who,
)
from teamgraph.cli.parameters import flag
from teamgraph.cli.targets import environment, load, load_team
from teamgraph.cli.terminal import one_line, say
from teamgraph.state import answers
from teamgraph.state.errors import InvalidAnswer, InvalidInput, TeamError, choices

if TYPE_CHECKING:
    from teamgraph.team import Team

Id = Annotated[str, Argument(metavar="ID", help="As `teamgraph pending` lists it.")]


def approve(
    target: Target,
    id: Id,
    arg: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Change an argument. Repeatable.")] = None,
    db: TeamDb = None,
    deps: Deps = None,
    by: By = None,
) -> None:
    """Let a call run, with changed arguments if you like."""
    typed = assignments(arg, "amount=20")
    team, item = _find(target, db, id)
    changes = {name: edited(item.args.get(name), text) for name, text in typed.items()}
    _answer(team, item, answers.approve(changes or None), deps, by)


def reject(
    target: Target,
    id: Id,
    reason: Annotated[str, Argument(metavar="[REASON]", help="What the model is told.")] = "",
    db: TeamDb = None,
    deps: Deps = None,
    by: By = None,
) -> None:
    """Refuse a call or a question, or say that a call had no effect."""
    _answer(*_find(target, db, id), answers.reject(reason), deps, by)


def respond(
    target: Target,
    id: Id,
    value: Annotated[str, Argument(metavar="VALUE", help="The answer, or the result.")],
    json: Annotated[bool, Option("--json", help="Read VALUE as JSON.")] = False,
    db: TeamDb = None,
    deps: Deps = None,
    by: By = None,
) -> None:
    """Answer a question, or give a call's lost result."""
    _answer(*_find(target, db, id), answers.respond(from_json(value) if json else value), deps, by)


def retry(target: Target, id: Id, db: TeamDb = None, deps: Deps = None, by: By = None) -> None:
    """Run a call again whose outcome is unknown."""
    _answer(*_find(target, db, id), answers.retry(), deps, by)


def resume(target: Target, thread: Thread, limit: Limit = None, db: TeamDb = None, deps: Deps = None) -> None:
    """Go on with a run that stopped, failed or crashed."""
    limits = limits_of(limit)
    _go_on(_team(target, db, thread=thread), thread, deps, limits=limits)


def _team(target: str, db: str | None, **place: str) -> "Team[Any, Any, Any]":
    """As `teamgraph run` made it, if that began the run."""
    kept = recall(db, target, **place)
    if secrets := [flag(name) for name, value in kept.items() if value is None]:
        raise InvalidInput(f"{choices(secrets)} was not stored. Pass it to `teamgraph run {target} --resume THREAD`.")
    with environment({"TEAMGRAPH_MODEL": kept.pop("model")} if "model" in kept else {}):
        team = load_team(target, db, kept)
    require_tables(team.checkpointer)
    return team


def _find(target: str, db: str | None, id: str) -> "tuple[Team[Any, Any, Any], answers.Pending]":
    team = _team(target, db, pending=id)
    if id not in (waiting := {item.id: item for item in team.checkpointer.pending()}):
        raise InvalidAnswer(f"{id!r} is not pending; it may have been answered. Pending: {choices(waiting, most=5)}.")
    return team, waiting[id]


def _answer(
    team: "Team[Any, Any, Any]", item: answers.Pending, answer: answers.Answer, deps: str | None, by: str | None
) -> None:
    _go_on(team, item.thread, deps, answers={item.id: answer}, by=who(by))


def _go_on(team: "Team[Any, Any, Any]", thread: str, deps: str | None, **options: Any) -> None:
    run = follow(team.stream(thread=thread, deps=load(deps) if deps else None, **options))
    if run.summary:
        say(f"{run.agent}> {run.summary}")
    for item in run.pending:
        show_pending(item)
    if run.status == "stopped":
        raise TeamError(f"The run on thread {thread!r} stopped: {run.reason}. `teamgraph resume` goes on with it.")
    say(f"Thread {one_line(thread)} is {run.status}.", "dim")
