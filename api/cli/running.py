"""`teamgraph run`: one job for an app. The result goes to stdout, and all else to stderr."""

import argparse
import inspect
import shlex
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from secrets import token_hex
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Exit, Option, Typer

from teamgraph.cli.display import follow, show_ending, show_usage
from teamgraph.cli.errors import report, without_passwords
from teamgraph.cli.job_options import Kept, keep, recall
from teamgraph.cli.options import By, Deps, Limit, TeamDb, limits_of, who
from teamgraph.cli.owners import owner_of
from teamgraph.cli.parameters import flag, options_of, summary_of
from teamgraph.cli.prompts import next_move
from teamgraph.cli.targets import environment, find_team, is_factory, load, load_team
from teamgraph.cli.terminal import one_line, say
from teamgraph.state.errors import InvalidAnswer, InvalidInput, SetupError, TeamError, UnknownThread, choices

if TYPE_CHECKING:
    from teamgraph.run import Run
    from teamgraph.stream import Stream
    from teamgraph.team import Team


def run(
    context: Context,
    app: Annotated[str, Argument(metavar="APP", help="An app's name, module:team or file.py:team.")],
) -> None:
    """Give an app one job, and print its result.

    APP is followed by a MESSAGE and by options, which `teamgraph run APP --help` lists.
    """
    with redirect_stdout(sys.stderr):
        found = find_team(app)
    own = options_of(found) if is_factory(found) else []
    *shared, _ = inspect.signature(_job).parameters.values()
    del shared[:2]
    if taken := {option.name for option in own} & {"help", *(option.name for option in shared)}:
        raise SetupError(f"{app} has a parameter {choices(taken)}, which `teamgraph run` uses itself. Rename it.")
    kept = _kept(app, context.args)
    own = [option.replace(default=option.empty) if option.name in kept else option for option in own]

    def command(**options: Any) -> None:
        with redirect_stdout(sys.stderr):
            output = _job(app, found, **options)
        say(str(output).removesuffix("\n"))
        if isinstance(status := getattr(output, "exit_status", None), int):
            raise Exit(status)

    vars(command)["__signature__"] = inspect.Signature([shared[0], *own, *shared[1:]])
    parser = Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    parser.command(help=summary_of(found) if is_factory(found) else None)(command)
    defaults = {name: value for name, value in kept.items() if value is not None}
    parser(context.args, prog_name=f"teamgraph run {app}", default_map=defaults)


def _kept(app: str, words: list[str]) -> Kept:
    """The options of the run that `--resume` names. They are needed before the rest can be parsed."""
    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in "--resume", "--db":
        early.add_argument(name, nargs="?")
    given, _ = early.parse_known_args(words)
    return recall(given.db, app, thread=given.resume) if given.resume else {}


def _job(
    app: str,
    found: Any,
    /,
    message: Annotated[str | None, Argument(metavar="MESSAGE", help="The job. An app may have a default.")] = None,
    *,
    model: Annotated[
        str | None, Option(metavar="NAME", help="For a team that names none. Default: TEAMGRAPH_MODEL.")
    ] = None,
    db: TeamDb = None,
    thread: Annotated[str | None, Option(help="The thread to send the message to. Default: a new one.")] = None,
    resume: Annotated[str | None, Option(metavar="THREAD", help="Go on with an unfinished run.")] = None,
    limit: Limit = None,
    user: Annotated[str | None, Option(help="Who the thread belongs to. Default: its present owner, if any.")] = None,
    deps: Deps = None,
    by: By = None,
    **arguments: Any,
) -> Any:
    """The output of a run that gets done. The parameters from `message` to `by` are the options of every app."""
    start: dict[str, Any]
    if resume:
        if message or thread:
            raise InvalidInput("--resume goes on with a run. It takes no MESSAGE and no --thread.")
        start = {"limits": limits_of(limit)}
    elif limit:
        raise InvalidInput("--limit changes the limits of a run that has begun, so it needs --resume.")
    elif message := message or getattr(found, "default_message", None):
        start = {"input": message}
    else:
        raise InvalidInput(f'{app} needs a message, as in: teamgraph run {app} "MESSAGE"')

    with environment({"TEAMGRAPH_MODEL": model} if model else {}):
        team = load_team(app, db, arguments)
    thread = resume or thread or f"run-{token_hex(4)}"
    user, always = owner_of(team.checkpointer, thread, user), {"thread": thread, "deps": load(deps) if deps else None}

    declared = inspect.signature(found).parameters if arguments else {}
    given = {name: value for name, value in arguments.items() if value != declared[name].default} | {"model": model}
    paths = {name: value for name, value in arguments.items() if isinstance(value, Path)}  # a default is relative too

    def way_on() -> str:
        kept = recall(db, app, thread=thread)
        again = {name: value for name, value in given.items() if kept.get(name) is None}
        return f"Go on with: {one_line(_command_line(app, again | {'db': db, 'deps': deps, 'resume': thread}))}"

    if resume:
        team.get(thread)  # options are kept only for a thread that exists
    elif status := _unfinished(team, thread):
        raise InvalidInput(f"The last run on thread {thread!r} is {status}, so the message was not sent. {way_on()}")
    stream = team.stream(**start, **always) if resume else team.stream(**start, **always, user=user)
    keep(team.checkpointer, thread, user, app, given | paths)

    say(f"Thread {one_line(thread)}.", "dim")
    if ended := _finish(team, stream, user, who(by), **always):
        show_ending(ended)
        show_usage(ended.usage)
        if ended.status == "done":
            return ended.output
    say(way_on())
    raise Exit(1)


def _unfinished(team: "Team[Any, Any, Any]", thread: str) -> str | None:
    """The status of a last run that a new message may not replace."""
    with suppress(UnknownThread):
        last = team.get(thread)
        return last.status if last.pending or last.status in ("running", "waiting", "crashed") else None
    return None


def _finish(
    team: "Team[Any, Any, Any]", stream: "Stream[Run[Any, Any]]", user: str | None, by: str | None, **always: Any
) -> "Run[Any, Any] | None":
    """Work and ask until nothing is pending, or nobody answers. A failure is reported, and gives None."""
    try:
        run = follow(stream, replies=False)
        while run.status == "waiting":
            move = next_move(run.pending[0], user, by)
            try:
                run = follow(team.stream(**move, **always), replies=False)
            except InvalidAnswer as error:  # a bad edit, or somebody else has answered: look again
                report(error)
                run = team.get(run.thread)
    except (EOFError, KeyboardInterrupt):
        say()
        return team.get(always["thread"])
    except TeamError as error:
        if not error.run:
            raise
        report(error)
        return None
    return run


def _command_line(app: str, options: dict[str, Any]) -> str:
    words = ["teamgraph", "run", app]
    for name, value in options.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        elif value is not None:
            words += flag(name), without_passwords(str(value))
    return shlex.join(words)
