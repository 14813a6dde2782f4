"""The `teamgraph` command. LangGraph and SQLAlchemy are imported inside the commands, so that `--help` is quick."""

import typer

from teamgraph.cli import answers, chat, demo, housekeeping, importing, listings, running, serving, tracing, working
from teamgraph.cli.errors import reporting

__all__ = ["app"]

app = typer.Typer(
    help="Run teams of LLM agents, answer what they wait for, and look after their threads.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

# All that follows APP is parsed later, when the app's own options are known.
app.command(context_settings={"allow_extra_args": True, "allow_interspersed_args": False})(reporting(running.run))

for command in (
    demo.demo,
    chat.chat,
    listings.pending,
    answers.approve,
    answers.reject,
    answers.respond,
    answers.retry,
    answers.resume,
    listings.threads,
    listings.history,
    tracing.trace,
    serving.serve,
    working.worker,
    housekeeping.cancel,
    housekeeping.fork,
    housekeeping.delete,
    housekeeping.prune,
    housekeeping.expire,
    importing.import_,
):
    app.command(command.__name__.removesuffix("_"))(reporting(command))
