"""A/B tests: each variant's rates, with intervals that respect users.

One user's impressions are not independent, so every sum is kept by group of users, and an interval comes from how the
rate moves as each group is left out: the delete-a-group jackknife.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from freshrec.engine.journal import OTHER
from freshrec.engine.variants import USER_GROUPS

MIN_GROUPS = 10  # with users in fewer groups than this there is no interval
MIN_EVENTS = 10  # nor a verdict before two variants have this many clicks, or purchases, between them
_Z = 1.959964


class Estimate(TypedDict):
    """A value and its 95% interval. Each is None where there is too little to go on."""

    value: float | None
    low: float | None
    high: float | None


class Rate(NamedTuple):
    """A ratio of two sums, each with an entry for every group of users."""

    totals: np.ndarray
    counts: np.ndarray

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
        return Estimate(value=rate.value, low=None, high=None)
    margin = _margin(rate.without_each_group(), rate.groups)
    return Estimate(value=rate.value, low=max(rate.value - margin, 0.0), high=rate.value + margin)


def difference(rate: Rate, baseline: Rate) -> Estimate:
    """Paired by group, so it holds whether the two rates are of the same users or of different ones."""
    if rate.value is None or baseline.value is None:
        return Estimate(value=None, low=None, high=None)
    value, groups = rate.value - baseline.value, min(rate.groups, baseline.groups)
    if groups < MIN_GROUPS:
        return Estimate(value=value, low=None, high=None)
    margin = _margin(rate.without_each_group() - baseline.without_each_group(), groups)
    return Estimate(value=value, low=value - margin, high=value + margin)


def verdict(gain: Estimate) -> str:
    """Between equals, one look gives "win" 2.5% of the time, and "loss" as often."""
    if gain["low"] is None or gain["high"] is None:
        return "unclear"
    return "win" if gain["low"] > 0 else "loss" if gain["high"] < 0 else "unclear"


def _margin(left_out: np.ndarray, groups: int) -> float:
    """Student's quantile by its Cornish-Fisher series, times the jackknife's standard error."""
    freedom = groups - 1
    quantile = _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
    return float(quantile * np.sqrt((len(left_out) - 1) * left_out.var()))


def variant_report(tallies: Mapping[tuple[str, ...], int], order: Sequence[str] = ()) -> list[dict[str, Any]]:
    """A row for each variant: those in `order` first, then the rest by name. The first row is the baseline.

    `impressions` counts items shown, and `clicks` those of them that drew any positive feedback. `click_rate` and
    `purchase_rate` are an `Estimate` for one impression. `click_rate_difference` and `purchase_rate_difference` are an
    `Estimate` with a `verdict`, or None in the first row. `win` tells whether the click rate's verdict is a win.
    """
    sums: defaultdict[str, defaultdict[str, np.ndarray]]
    sums = defaultdict(lambda: defaultdict(lambda: np.zeros(USER_GROUPS)))
    for key, count in list(tallies.items()):
        if key[0] == "variant":
            _, name, what, group = key
            sums[name][what][int(group)] += count
    rest = sorted(sums, key=lambda name: (name == OTHER, name))
    names = [name for name in dict.fromkeys([*order, *rest]) if name in sums]
    rows = []
    for name in names:
        own, first = sums[name], sums[names[0]]
        row: dict[str, Any] = {"variant": name, "impressions": int(own["shown"].sum())}
        for label, what in (("click", "picked"), ("purchase", "purchase")):
            rate, baseline = Rate(own[what], own["shown"]), Rate(first[what], first["shown"])
            row[f"{label}s"], row[f"{label}_rate"] = int(rate.totals.sum()), estimate(rate)
            row[f"{label}_rate_difference"] = None if own is first else _judged(rate, baseline)
        row["win"] = own is not first and row["click_rate_difference"]["verdict"] == "win"
        rows.append(row)
    return rows


def _judged(rate: Rate, baseline: Rate) -> dict[str, Any]:
    gain = difference(rate, baseline)
    if rate.totals.sum() + baseline.totals.sum() < MIN_EVENTS:
        gain["low"] = gain["high"] = None
    return {**gain, "verdict": verdict(gain)}
