"""The targets, each a ratio of two figures from the same run."""

from typing import NamedTuple


class Target(NamedTuple):
    measure: str
    figure: str
    target: str
    verdict: str


def at_most(measure, ratio, limit):
    return Target(measure, f"{ratio:.2f}x", f"at most {limit:g}x", verdict(ratio <= limit))


def at_least(measure, ratio, limit):
    return Target(measure, f"{ratio:.2f}x", f"at least {limit:g}x", verdict(ratio >= limit))


def verdict(is_met):
    return "met" if is_met else "**missed**"
