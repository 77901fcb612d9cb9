"""The result of an evaluation, which `--json` prints as it is."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from freshrec.engine.variants import USER_GROUPS
from freshrec.serving.monitoring.intervals import Estimate, Rate, difference, estimate

TRENDING, LOGGED, CONSTANT = BASELINES = ("trending", "logged order", "constant rate")
LIVE = "live"
WITHOUT = "without "  # begins the part that is a config with one plug-in rule turned off
ORDERED = ", ordered"  # ends the name of a config that ranks a list in its given order
LIST_DEPTH = 10  # of NDCG within a shown list

System = tuple[str, str | None]  # a config or a baseline, and a part of it if any


class Row(msgspec.Struct):
    name: str  # a config or a baseline
    part: str | None  # a channel, "without RULE", or how stale the state was
    metrics: dict[str, Estimate]
    differences: dict[str, dict[str, Estimate]]  # paired, by what it is compared with and then by metric


class Table(msgspec.Struct):
    cases: int
    rows: list[Row]


class Bin(msgspec.Struct):
    predicted: float
    observed: Estimate
    impressions: int


class Report(msgspec.Struct):
    configs: list[str]
    n: int
    events: int
    next_item: dict[str, Table]  # "all", and each breakout that has cases
    staleness: Table | None
    shown_lists: Table | None
    click_rate: Table | None
    calibration: dict[str, list[Bin]]
    variants: list[dict[str, Any]]  # the A/B tests in the log, as /v1/variants gives them for the first config
    earnings: Table | None = None
    notes: list[str] = []


class Board:
    """Sums of each system's metrics, by group of users."""

    def __init__(self) -> None:
        self._rates: defaultdict[System, dict[str, Rate]] = defaultdict(dict)

    def add(self, system: System, group: int, totals: Mapping[str, float], count: int = 1) -> None:
        rates = self._rates[system]
        for metric, total in totals.items():
            if metric not in rates:
                rates[metric] = Rate(np.zeros(USER_GROUPS), np.zeros(USER_GROUPS))
            rates[metric].totals[group] += total
            rates[metric].counts[group] += count

    def table(self, baselines: Sequence[str] = ()) -> Table | None:
        """Compares a config with the `baselines` above it, and a stale state or a rule turned off with the config."""
        rows, cases = [], 0
        above: dict[System, dict[str, Rate]] = {}
        for (name, part), rates in self._rates.items():
            compared: dict[str, System] = {LIVE: (name, LIVE)} if part else {each: (each, None) for each in baselines}
            if part and part.startswith(WITHOUT):
                compared = {name: (name, None)}
            if name.endswith(ORDERED) and baselines:  # the first config is compared like for like
                compared[baselines[-1]] = next(
                    (each for each in above if each[0] == baselines[-1] + ORDERED), compared[baselines[-1]]
                )
            differences = {
                label: {metric: difference(rate, above[other][metric]) for metric, rate in rates.items()}
                for label, other in compared.items()
                if other in above
            }
            rows.append(Row(name, part, {metric: estimate(rate) for metric, rate in rates.items()}, differences))
            above[name, part], cases = rates, int(next(iter(rates.values())).counts.sum())
        return Table(cases, rows) if rows else None


def exact(value: float | None) -> Estimate:
    """Wraps a figure that is not a mean over users, and so has no interval."""
    return Estimate(value=value, low=None, high=None)
