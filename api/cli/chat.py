"""`teamgraph chat`: a conversation with a team, which asks for approvals and answers as it goes."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from secrets import token_hex
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from teamgraph.cli.display import follow, show_ending, show_usage
from teamgraph.cli.errors import report
from teamgraph.cli.options import By, Deps, Target, TeamDb, who
from teamgraph.cli.owners import owner_of
from teamgraph.cli.prompts import next_move
from teamgraph.cli.targets import load, load_team
from teamgraph.cli.terminal import ask, one_line, say
from teamgraph.state.errors import InvalidAnswer, TeamError, UnknownThread
from teamgraph.state.records import Usage

if TYPE_CHECKING:
    from teamgraph.run import Run
    from teamgraph.team import Team

HELP = """\
/resume           go on with a run that stopped, failed or crashed
/abandon MESSAGE  give up an unfinished run, and send a message
/usage            what the last run used
/quit             leave, as Ctrl+D does; Ctrl+C stops a turn"""


def chat(
    target: Target,
    thread: Annotated[str | None, Option(help="A thread to continue or to start. Default: a new one.")] = None,
    user: Annotated[str | None, Option(help="Who the thread belongs to. Default: its present owner, if any.")] = None,
    db: TeamDb = None,
    deps: Deps = None,
    by: By = None,
) -> None:
    """Talk to a team, and approve what it wants to do."""
    team = load_team(target, db)
    session = _Chat(team, thread or f"chat-{token_hex(4)}", user, load(deps) if deps else None, who(by))
    if sys.stdin.isatty():
        with suppress(ImportError):
            import_module("readline")  # gives `input` line editing and history
    try:
        session.converse()
    except (EOFError, KeyboardInterrupt):
        say()
    if run := session.latest():
        waits = " It waits for an answer." if run.pending else ""
        say(f"The thread is saved.{waits} Continue it with --thread {one_line(session.thread)}", "dim")
    if session.failed and not sys.stdin.isatty():
        raise Exit(1)


@dataclass
class _Chat:
    team: "Team[Any, Any, Any]"
    thread: str
    user: str | None
    deps: Any
    by: str | None
    failed: bool = False

    def converse(self) -> None:
        self.user, run = owner_of(self.team.checkpointer, self.thread, self.user), self.latest()
        say(f"Thread {one_line(self.thread)}. /help lists the commands, and Ctrl+D leaves.", "dim")
        self._settle(run)
        while True:
            line = ask("you> ")
            match line.split(maxsplit=1):
                case []:
                    pass
                case ["/usage"]:
                    show_usage(run.usage if (run := self.latest()) else Usage())
                case ["/resume"]:
                    self._settle(self._turn())
                case ["/abandon", message]:
                    self._settle(self._turn(input=message, user=self.user, abandon=True))
                case [word] if word.startswith("/") and word[1:].isalpha():
                    say(HELP, "dim")
                case _:
                    self._settle(self._turn(input=line, user=self.user))

    def latest(self) -> "Run[Any, Any] | None":
        with suppress(UnknownThread):
            return self.team.get(self.thread)
        return None

    def _settle(self, run: "Run[Any, Any] | None") -> None:
        """Each answer is sent by itself, so that leaving half-way loses none."""
        while run:
            show_ending(run)
            if not run.pending or run.status == "running":
                if run.status not in ("done", "running"):
                    say("/resume goes on with it.", "dim")
                return
            run = self._turn(**next_move(run.pending[0], self.user, self.by))

    def _turn(self, **options: Any) -> "Run[Any, Any] | None":
        try:
            return follow(self.team.stream(thread=self.thread, deps=self.deps, **options))
        except KeyboardInterrupt:
            say()
        except InvalidAnswer as error:  # a bad edit, or somebody else has answered: look again
            report(error)
        except TeamError as error:
            report(error)
            self.failed = True
            if error.run:
                say("/resume tries again.", "dim")
            return None
        return self.latest()
