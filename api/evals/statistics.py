"""The arithmetic of a report. Cases are taken to be independent, and the repeats of one case are not."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from math import comb, lcm, sqrt
from statistics import NormalDist, fmean
from typing import NamedTuple

CONFIDENCE = 0.95
Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
MOST_EXACT = 5_000
"""The largest total of differences, in whole steps, for which the test counts every way to flip their signs."""


class Score(NamedTuple):
    """Of one case."""

    passes: int
    trials: int

    @property
    def rate(self) -> Fraction:
        return Fraction(self.passes, self.trials)


def success(scores: Sequence[Score]) -> float:
    return float(sum(score.rate for score in scores) / len(scores))


def interval(scores: Sequence[Score]) -> tuple[float, float]:
    """Wilson's interval, with each case as one observation: its rate varies no more than a single trial would."""
    rate, size = success(scores), len(scores)
    centre, half = rate + Z**2 / (2 * size), Z * sqrt(rate * (1 - rate) / size + Z**2 / (4 * size**2))
    low, high = ((centre + sign * half) / (1 + Z**2 / size) for sign in (-1, 1))
    return low if rate > 0 else 0.0, high if rate < 1 else 1.0


def pass_k(scores: Sequence[Score], k: int) -> float | None:
    """The chance that k tries of a case all pass: the share of the ways to choose k of its trials that do."""
    shares = [comb(score.passes, k) / comb(score.trials, k) for score in scores if score.trials >= k]
    return fmean(shares) if shares else None


def percentile(values: Sequence[float], percent: float) -> float:
    """With a straight line between neighbours, as numpy does it."""
    ordered = sorted(values)
    index, share = divmod((len(ordered) - 1) * percent / 100, 1)
    below, above = ordered[int(index)], ordered[min(int(index) + 1, len(ordered) - 1)]
    return below + share * (above - below)


def p_value(differences: Sequence[Fraction]) -> float:
    """How often the sum would be this far from zero if each case's difference were as likely to have the other sign."""
    scale = lcm(*(difference.denominator for difference in differences))
    steps, seen = [abs(int(d * scale)) for d in differences if d], abs(int(sum(differences) * scale))
    if sum(steps) > MOST_EXACT or len(steps) > 200:
        spread = sqrt(sum(d**2 for d in differences))
        return min(1, 2 * NormalDist(0, spread).cdf((1 - seen) / scale))
    ways = Counter({0: 1})
    for step in steps:
        ways = Counter({s + step: n for s, n in ways.items()}) + Counter({s - step: n for s, n in ways.items()})
    return sum(n for outcome, n in ways.items() if abs(outcome) >= seen) / ways.total()
