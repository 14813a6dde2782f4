"""How values are written in the page and in a notebook, and the templates that write them."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from teamgraph.cli.display import call_text, money
from teamgraph.cli.terminal import as_json, harmless

_TONES = {
    "good": ("ok", "done", "answered"),
    "open": ("running", "waiting", "stopped", "unfinished", "partial", "unknown", "rejected"),
    "bad": ("error", "failed", "crashed", "lost", "refused", "dropped"),
}


def tone(status: str | None) -> str:
    return next((name for name, statuses in _TONES.items() if status in statuses), "plain")


def readable(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    return harmless(value if isinstance(value, str) else as_json(value, indent=2))


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return "<1 ms" if 0 < seconds < 0.001 else f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, hours, days = int(seconds // 60), int(seconds // 3600), int(seconds // 86400)
    if days:
        return f"{days} d {hours % 24} h"
    return f"{hours} h {minutes % 60} min" if hours else f"{minutes} min {int(seconds % 60)} s"


def tokens(count: int, estimated: bool) -> str:
    return f"{'~' * estimated}{count:,}"


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: value if isinstance(value, Markup) else readable(value),
)
TEMPLATES.filters.update(call=call_text, counted=counted, duration=duration, money=money, tokens=tokens, tone=tone)
TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
