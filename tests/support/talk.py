"""Shorthand for scripted conversations."""

from teamgraph import Team
from teamgraph.testing import ScriptedModel


def transcript(run):
    """The log as one line a message."""

    def line(message):
        calls = [f"{call['name']}({_args(call['args'])})" for call in getattr(message, "tool_calls", ())]
        who = {"human": "user", "ai": message.name, "tool": f"<{message.name}>"}[message.type]
        return f"{who}: {' '.join(filter(None, [message.text, *calls]))}"

    return [line(message) for message in run.messages]


def _args(args):
    return ", ".join(f"{name}={value!r}" for name, value in args.items())


def scripted(entry, *replies, others=(), **options):
    """A team on a scripted model and the default database, which is in the test's own folder."""
    model = ScriptedModel(*replies)
    return Team(entry, *others, model=model, **options), model


def by_agent(**lines):
    """Answers by the first word of the instructions, for agents that run side by side."""
    return lambda request: lines[request.system.split()[0]]


def then(first, after):
    """`first` to a new message; `after` once there are tool results."""
    return lambda request: after if request.results else first


def echo_results(request):
    return " | ".join(request.results)


def streamed(team, *args, **options):
    with team.stream(*args, **options) as events:
        return list(events), events.run
