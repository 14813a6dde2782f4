"""`teamgraph run`: one job for an app. The result goes to stdout, and all else to stderr."""

import inspect
import shlex
import sys
from contextlib import redirect_stdout
from secrets import token_hex
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Exit, Option, Typer

from teamgraph.cli.display import follow, show_ending, show_usage
from teamgraph.cli.errors import report, without_passwords
from teamgraph.cli.options import By, Deps, Limit, TeamDb, limits_of, who
from teamgraph.cli.parameters import flag, options_of, summary_of
from teamgraph.cli.prompts import answer_to
from teamgraph.cli.targets import environment, find_team, is_factory, load, load_team
from teamgraph.cli.terminal import one_line, say
from teamgraph.state.errors import InvalidAnswer, InvalidInput, SetupError, TeamError, WrongUser, choices

if TYPE_CHECKING:
    from teamgraph.run import Run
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

    def command(**options: Any) -> None:
        with redirect_stdout(sys.stderr):
            output = _job(app, found, **options)
        say(str(output).removesuffix("\n"))

    vars(command)["__signature__"] = inspect.Signature([shared[0], *own, *shared[1:]])
    parser = Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    parser.command(help=summary_of(found) if is_factory(found) else None)(command)
    parser(context.args, prog_name=f"teamgraph run {app}")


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
    user: Annotated[str | None, Option(help="Who the thread belongs to.")] = None,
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
        start = {"input": message, "user": user}
    else:
        raise InvalidInput(f'{app} needs a message, as in: teamgraph run {app} "MESSAGE"')

    with environment({"TEAMGRAPH_MODEL": model} if model else {}):
        team = load_team(app, db, arguments)
    thread = resume or thread or f"run-{token_hex(4)}"
    defaults = inspect.signature(found).parameters if arguments else {}
    given = {name: value for name, value in arguments.items() if value != defaults[name].default}
    again = _command_line(app, given | {"model": model, "db": db, "deps": deps, "resume": thread})

    if resume and user is not None and team.get(thread).user != user:
        raise WrongUser(f"Thread {thread!r} does not belong to {user!r}.")
    say(f"Thread {one_line(thread)}.", "dim")
    if ended := _finish(team, start, who(by), thread=thread, deps=load(deps) if deps else None):
        show_ending(ended)
        show_usage(ended.usage)
        if ended.status == "done":
            return ended.output
    say(f"Go on with: {one_line(again)}")
    raise Exit(1)


def _finish(
    team: "Team[Any, Any, Any]", start: dict[str, Any], by: str | None, **always: Any
) -> "Run[Any, Any] | None":
    """Work and ask until nothing is pending, or nobody answers. A failure is reported, and gives None."""
    try:
        run = follow(team.stream(**start, **always), replies=False)
        while run.status == "waiting":
            answers = {run.pending[0].id: answer_to(run.pending[0])}
            try:
                run = follow(team.stream(answers=answers, by=by, **always), replies=False)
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
