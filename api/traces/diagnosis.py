"""Rules that find wasted work in a trace. Each reports what it saw, and leaves the cause to the reader."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pprint import saferepr
from typing import NamedTuple

from teamgraph.nodes.progress import WARN_AT
from teamgraph.state.errors import choices
from teamgraph.traces.data import Event, Finding, Handoff, LimitReached, ModelCall, Task, ToolCall, Trace

STEP_REPETITION = "FM-1.3 Step repetition"
IGNORED_INPUT = "FM-2.5 Ignored other agent's input"

PING_PONG_AT = 2
"""Handoffs that repeat an earlier one. With two agents, that is the second round trip."""
STALL_AT = 4
SHARED_READS = {"read_artifact", "read_board", "search_log", "recall", "collect_task", "cancel_task"}
"""The runtime's own tools, which every worker is meant to call."""


class Step(NamedTuple):
    """Equal for calls that did the same and got the same."""

    agent: str
    tool: str
    args: str
    result: str
    failed: bool = False
    hands_to: str | None = None


Reply = dict[Step, Event]
"""The finished calls of one reply. Twins in it count once, since neither had seen the other's result."""


def diagnose(trace: Trace) -> list[Finding]:
    """The findings of every rule, in the order of their first events."""
    findings = [*_duplicate_work(trace), *_unused_results(trace), *_limits(trace)]
    for turn in _turns(trace):
        loops = [*_repeated_steps(turn), *_ping_pong(turn)]
        findings += [*loops, *_stalls(turn, {event for loop in loops for event in loop.events})]
    places = {event.id: place for place, event in enumerate(trace.events)}
    return sorted(findings, key=lambda finding: places[finding.events[0]])


def _repeated_steps(turn: list[Reply]) -> Iterator[Finding]:
    """What the runtime warns a model of: the same error anywhere in a turn, or the same result with nothing new."""
    found: dict[Step, list[Event]] = {}
    for replies in _without_news(turn, handoffs_are_news=True):
        for step, events in _by_step(replies).items():
            if len(events) >= WARN_AT:
                found.setdefault(step, []).extend(events)
    found |= {step: events for step, events in _by_step(turn).items() if step.failed and len(events) >= WARN_AT}
    for step, events in found.items():
        if not step.hands_to:
            text = (
                f"{step.agent} called {step.tool} {len(events)} times with the same arguments, "
                f"and got the same {'error' if step.failed else 'result'} each time."
            )
            yield Finding("repeated_step", STEP_REPETITION, text, step.agent, _ids(events))


def _ping_pong(turn: list[Reply]) -> Iterator[Finding]:
    for replies in _without_news(turn, handoffs_are_news=False):
        hops = [(step, event) for reply in replies for step, event in reply.items() if step.hands_to]
        if len(hops) - len(distinct := dict(hops)) >= PING_PONG_AT:
            agents = dict.fromkeys(step.agent for step in distinct)
            text = f"Control went round among {choices(agents)} in {len(hops)} handoffs, with no new result in between."
            yield Finding("ping_pong", STEP_REPETITION, text, hops[0][0].agent, _ids(event for _, event in hops))


def _stalls(turn: list[Reply], explained: set[str]) -> Iterator[Finding]:
    seen: set[Step] = set()
    stalls: list[list[Reply]] = [[]]
    for reply in turn:
        if all(step.failed or step in seen for step in reply):
            stalls[-1].append(reply)
        else:
            stalls.append([])
        seen.update(reply)
    for replies in stalls:
        events = [event for reply in replies for event in reply.values()]
        if len(replies) >= STALL_AT and explained.isdisjoint(_ids(events)):
            text = f"In {len(replies)} replies in a row, every call failed or repeated an earlier one."
            yield Finding("stall", None, text, events[0].agent, _ids(events))


def _duplicate_work(trace: Trace) -> Iterator[Finding]:
    tasks = {task.id: task for task in trace.of(Task)}
    same: dict[tuple[str, ...], list[ToolCall]] = defaultdict(list)
    for call in trace.of(ToolCall):
        if call.task in tasks and call.tool not in SHARED_READS and (step := _step(call)) and not step.failed:
            # A second payment has a receipt of its own, so an effect counts whatever it returned.
            same[call.run, step.tool, step.args, "" if call.effect and call.args else step.result].append(call)
    for calls in same.values():
        workers = list({call.task: tasks[call.task or ""] for call in calls}.values())
        agents = dict.fromkeys(task.agent for task in workers)
        # One worker's later round may well look again.
        if len(agents) > 1 or _given_together(workers):
            text = f"{len(workers)} tasks, of {choices(agents)}, each called {calls[0].tool} with the same arguments"
            text += ". The tool may have side effects." if calls[0].effect else ", and got the same result."
            yield Finding("duplicate_work", STEP_REPETITION, text, calls[-1].agent, _ids(calls))


def _given_together(tasks: list[Task]) -> bool:
    """Whether one reply gave two of them, or two ran at the same time, as those of a `Map` do."""
    askers = [task.asked_by for task in tasks if task.asked_by]
    in_order = sorted(tasks, key=lambda task: task.at)
    return len(askers) > len(set(askers)) or any(later.at < task.end for task, later in pairwise(in_order))


def _unused_results(trace: Trace) -> Iterator[Finding]:
    """Only where the result cannot have been used. What a model made of one that it saw, no rule can tell."""
    done = {run.id for run in trace.runs if run.status == "done"}
    last_call = {(call.task, call.agent): call.id for call in trace.of(ModelCall) if call.purpose == "reply"}
    kept_back: set[str | None] = set()
    crossed: set[str | None] = set()
    for handoff in trace.of(Handoff):
        kept_back.update(message.answers for message in handoff.left_out)
        crossed.update(message.answers for message in handoff.crossed)
    for task in trace.of(Task):
        if task.status != "done" or task.run not in done:
            continue
        if not task.collected:
            text = f"{task.agent} finished a background task, and {task.caller} never collected the result."
            yield Finding("unused_result", IGNORED_INPUT, text, task.caller, (task.id,))
        elif (
            task.id in kept_back and task.id not in crossed and last_call.get((task.task, task.caller)) == task.asked_by
        ):
            text = f"{task.caller} handed off before it saw the result of {task.agent}, and the handoff left that out."
            yield Finding("unused_result", IGNORED_INPUT, text, task.caller, (task.id,))


def _limits(trace: Trace) -> Iterator[Finding]:
    for event in trace.of(LimitReached):
        text = f"{'A task failed' if event.task else 'The run stopped'}: {event.reason}."
        category = STEP_REPETITION if event.limit == "loop" else None
        yield Finding("limit_reached", category, text, event.agent or None, (event.id,))


def _turns(trace: Trace) -> list[list[Reply]]:
    """The replies to each message of the user and to each task."""
    turns: dict[tuple[str, str | None], dict[str, Reply]] = defaultdict(lambda: defaultdict(dict))
    for event in trace.events:
        if isinstance(event, ToolCall | Task | Handoff) and event.asked_by and (step := _step(event)):
            turns[event.run, event.task][event.asked_by].setdefault(step, event)
    return [list(replies.values()) for replies in turns.values()]


def _without_news(turn: list[Reply], *, handoffs_are_news: bool) -> list[list[Reply]]:
    """The turn, cut before each reply that has a step for the first time."""
    seen: set[Step] = set()
    parts: list[list[Reply]] = [[]]
    for reply in turn:
        if any(step not in seen and (handoffs_are_news or not step.hands_to) for step in reply):
            parts.append([])
        parts[-1].append(reply)
        seen.update(reply)
    return parts


def _by_step(replies: list[Reply]) -> dict[Step, list[Event]]:
    events = defaultdict(list)
    for reply in replies:
        for step, event in reply.items():
            events[step].append(event)
    return events


def _step(event: ToolCall | Task | Handoff) -> Step | None:
    """None if it has not ended. `saferepr` sorts keys, so the order of arguments does not matter."""
    if isinstance(event, Handoff):
        return Step(event.agent, "", saferepr(event.args), "", hands_to=event.to)
    if isinstance(event, Task) and event.status in ("done", "failed"):
        result = saferepr([event.output, event.error])
        return Step(event.caller, f"the worker {event.agent}", event.input, result, event.status == "failed")
    if isinstance(event, ToolCall) and event.status in ("ok", "dropped", "error", "refused", "rejected"):
        result = event.result if isinstance(event.result, str) else saferepr(event.result)
        failed = event.status != "ok" or result.startswith("Error")
        return Step(event.agent, event.tool, saferepr(event.args), result, failed)
    return None


def _ids(events: Iterable[Event]) -> tuple[str, ...]:
    return tuple(event.id for event in events)
