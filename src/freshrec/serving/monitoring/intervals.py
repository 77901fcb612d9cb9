"""95% intervals for rates over users: for one look at the data, and for any number of looks.

One user's impressions are not independent, so every sum is kept by group of users, and a standard error comes from how
the rate moves as each group is left out: the delete-a-group jackknife.
"""

import math
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np

MIN_GROUPS = 10  # with users in fewer groups than this there is no interval
MIN_EVENTS = 10  # nor a sequential one for a difference before the two rates have this many events between them
_ALPHA, _Z = 0.05, 1.959964
_MIXTURE_EVENTS = 100  # a confidence sequence is tightest, in standard errors, at about eight times this many events


class Estimate(TypedDict):
    """A value and its 95% interval. Each is None where there is too little to go on."""

    value: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Rate:
    """A ratio of two sums, each with an entry for every group of users."""

    totals: np.ndarray
    counts: np.ndarray
    # How many terms the totals hold, where they are amounts and not counts of events.
    nonzero: float | None = field(default=None, kw_only=True)

    @property
    def events(self) -> float:
        return float(self.totals.sum()) if self.nonzero is None else self.nonzero

    @property
    def value(self) -> float | None:
        return float(self.totals.sum() / self.counts.sum()) if self.counts.any() else None

    @property
    def groups(self) -> int:
        return int(np.count_nonzero(self.counts))

    def without_each_group(self) -> np.ndarray:
        return (self.totals.sum() - self.totals) / (self.counts.sum() - self.counts)


def estimate(rate: Rate) -> Estimate:
    if rate.value is None or rate.groups < MIN_GROUPS:
        return _without_interval(rate.value)
    margin = _student(_Z, rate.groups) * _standard_error(rate.without_each_group())
    return Estimate(value=rate.value, low=max(rate.value - margin, 0.0), high=rate.value + margin)


def difference(rate: Rate, baseline: Rate, z: float = _Z, min_error: float = 0.0) -> Estimate:
    """The difference of two rates. It is paired by group, so it holds for the same users or for different ones."""
    if rate.value is None or baseline.value is None:
        return _without_interval(None)
    value, groups = rate.value - baseline.value, min(rate.groups, baseline.groups)
    if groups < MIN_GROUPS:
        return _without_interval(value)
    error = _standard_error(rate.without_each_group() - baseline.without_each_group())
    margin = _student(z, groups) * max(error, min_error)
    return Estimate(value=value, low=value - margin, high=value + margin)


def sequential_estimate(rate: Rate) -> Estimate:
    """A confidence sequence for a rate of events: with 95% probability it holds at every look.

    It is a score interval, in which the variance grows with the rate. A symmetric one is too low while events are few.
    """
    if not rate.value or rate.groups < MIN_GROUPS:
        return _without_interval(rate.value)
    margin = _student(_mixture_boundary(rate.events), rate.groups) * _standard_error(rate.without_each_group())
    shift = margin**2 / (2 * rate.value)
    middle, radius = rate.value + shift, math.hypot(margin, shift)
    return Estimate(value=rate.value, low=middle - radius, high=middle + radius)


def sequential_difference(rate: Rate, baseline: Rate) -> Estimate:
    """A confidence sequence for the difference of two rates of events.

    A small variant that has had few events by chance also seems to vary little. So the standard error is at least what
    it would be if both variants were like their pool.
    """
    gain, pool = difference(rate, baseline), Rate(rate.totals + baseline.totals, rate.counts + baseline.counts)
    if gain["low"] is None or (events := rate.events + baseline.events) < MIN_EVENTS:
        return _without_interval(gain["value"])
    share = rate.counts.sum() / pool.counts.sum()
    pooled_error = _standard_error(pool.without_each_group()) / math.sqrt(share * (1 - share))
    return difference(rate, baseline, _mixture_boundary(events), pooled_error)


def verdict(gain: Estimate) -> str:
    if gain["low"] is None or gain["high"] is None:
        return "unclear"
    return "win" if gain["low"] > 0 else "loss" if gain["high"] < 0 else "unclear"


def _without_interval(value: float | None) -> Estimate:
    return Estimate(value=value, low=None, high=None)


def _standard_error(left_out: np.ndarray) -> float:
    return math.sqrt((len(left_out) - 1) * left_out.var())


def _student(z: float, groups: int) -> float:
    """Student's quantile for the normal quantile `z`, by its Cornish-Fisher series."""
    freedom = groups - 1
    return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)


def _mixture_boundary(events: float) -> float:
    """The two-sided normal mixture boundary in standard errors, with the number of events as its time."""
    time = events / _MIXTURE_EVENTS
    return math.sqrt((1 + 1 / time) * math.log((1 + time) / _ALPHA**2))
