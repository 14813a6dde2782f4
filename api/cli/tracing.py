"""`teamgraph trace`: a thread's trace, from the database alone."""

from json import loads
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

from typer import Option

from teamgraph.cli.databases import opened
from teamgraph.cli.display import show_usage
from teamgraph.cli.options import PREFIX, Db, Json, Prefix, Schema, Thread
from teamgraph.cli.terminal import as_json, one_line, say
from teamgraph.state.errors import InvalidInput

if TYPE_CHECKING:
    from teamgraph.traces import Trace

MOST_FINDINGS = 10


def trace(
    thread: Thread,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="The page. Default: trace-THREAD.html.")
    ] = None,
    json: Json = False,
    db: Db = None,
    schema: Schema = None,
    prefix: Prefix = PREFIX,
) -> None:
    """Write all that a team did on a thread, and what it cost, as one HTML page.

    With --json, the trace is printed instead, and the page is written only if --output names it.
    """
    from teamgraph.traces import read_trace
    from teamgraph.traces.export import plain

    if output and output.suffix.lower() not in (".html", ".htm"):  # a slip must not overwrite the database
        raise InvalidInput(f"--output names a page, so it must end in .html. {str(output)!r} does not.")
    with opened(db, schema, prefix) as saver:
        found = read_trace(saver, thread)
    if json:
        if output:
            found.save(output)
        strict = loads(as_json(plain(found)), parse_constant=str)  # JSON has no NaN, which a tool may return
        say(as_json(strict, ensure_ascii=True))
    else:
        page = found.save(output or f"trace-{quote(thread, safe='')[:200]}.html")
        _summarise(found)
        say(f"Wrote {one_line(str(page))}")


def _summarise(trace: "Trace") -> None:
    from teamgraph.traces.formats import counted, duration

    work = f"{counted(len(trace.runs), 'run')}, {duration(trace.seconds)}"
    say(f"Thread {one_line(trace.thread)}, {trace.status or 'with no run'}: {work} of running time.")
    show_usage(trace.usage)
    for gap in trace.gaps:
        say(one_line(gap), "dim")
    for finding in trace.findings[:MOST_FINDINGS]:
        say(f"Finding: {one_line(finding.text)}", "yellow")
    if rest := trace.findings[MOST_FINDINGS:]:
        say(f"The page has {counted(len(rest), 'more finding')}.", "yellow")
