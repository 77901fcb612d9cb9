"""A/B reports: each variant's rates against its experiment's baseline, and a check of the split of users."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from freshrec.core.assignment import Experiments, experiments_with
from freshrec.engine.journal import OTHER
from freshrec.engine.variants import CONVERTED, USER_GROUPS, USERS, parse_label, users_key
from freshrec.serving.monitoring.intervals import Rate, sequential_difference, sequential_estimate, verdict
from freshrec.serving.monitoring.user_values import capped_values, value_cap

MISMATCH_ALPHA = 0.001  # the chance that a correct split is ever called a mismatch
_PRIOR_USERS = 20  # the weight of the Dirichlet prior, which is centred on the configured shares
_TOTALS = {  # the key of each rate's numerator
    "click_rate": "clicks",
    "purchase_rate": "purchases",
    "conversion_rate": "conversions",
    "value_per_user": "value",
}

Sums = defaultdict[str, np.ndarray]  # one variant's counts by group of users, by what is counted


def variant_report(
    counters: Mapping[tuple[str, ...], int], order: Sequence[str] = (), experiments: Experiments | None = None
) -> list[dict[str, Any]]:
    """A row for each variant of each experiment that has had an impression. docs/evaluation.md lists the keys.

    An experiment's first row is its baseline. Its variants come in the order of `experiments`, then in that of `order`,
    then by name. Variants of no known experiment come last, and are compared with one another.
    """
    experiments = experiments or {}
    sums: defaultdict[str | None, defaultdict[str, Sums]]
    sums = defaultdict(lambda: defaultdict(lambda: defaultdict(lambda: np.zeros(USER_GROUPS))))
    for key, count in list(counters.items()):
        if key[0] == "variant":
            _, label, what, group = key
            experiment, variant = parse_label(label, experiments)
            sums[experiment][variant][what][int(group)] += count
    names = dict.fromkeys([*experiments, *sorted(filter(None, sums)), None])
    return [row for name in names if name in sums for row in _experiment_rows(name, sums[name], order, experiments)]


def is_mismatch(users: Sequence[int], shares: Sequence[float]) -> bool:
    """A sample ratio mismatch test that holds under repeated looks: a Dirichlet-multinomial likelihood ratio.

    >>> is_mismatch([5050, 4950], [0.5, 0.5]), is_mismatch([5300, 4700], [0.5, 0.5])
    (False, True)
    """
    log_ratio = math.lgamma(_PRIOR_USERS) - math.lgamma(_PRIOR_USERS + sum(users))
    for count, share in zip(users, shares, strict=True):
        prior = _PRIOR_USERS * share
        log_ratio += math.lgamma(prior + count) - math.lgamma(prior) - count * math.log(share)
    return log_ratio > -math.log(MISMATCH_ALPHA)


def _experiment_rows(
    experiment: str | None, sums: defaultdict[str, Sums], order: Sequence[str], experiments: Experiments
) -> list[dict[str, Any]]:
    weights = experiments.get(experiment, {}) if experiment else {}
    shares = {name: weight / sum(weights.values()) for name, weight in weights.items()}
    users = [int(sums[name][users_key(weights)].sum()) for name in shares]
    mismatch = is_mismatch(users, list(shares.values())) if shares else None
    names = [name for name in dict.fromkeys([*weights, *order, *sorted(sums)]) if name in sums]
    # These hold the counts of several experiments, so no comparison with them has a meaning.
    mixed = [name for name in names if experiment is None and (name == OTHER or experiments_with(name, experiments))]
    compared = [name for name in names if name not in mixed]
    rows, cap = [], value_cap([sums[name] for name in compared or mixed])
    for name in compared + mixed:
        baseline = None if name in mixed else compared[0]
        rows.append(
            {"experiment": experiment, "variant": name, "baseline": baseline}
            | _figures(sums[name], None if baseline is None or baseline == name else sums[baseline], cap)
            | {"expected_share": shares.get(name), "sample_ratio_mismatch": mismatch}
        )
    return rows


def _figures(own: Sums, baseline: Sums | None, cap: float | None) -> dict[str, Any]:
    rates, others = _rates(own, cap), None if baseline is None else _rates(baseline, cap)
    row: dict[str, Any] = {"users": int(rates["conversion_rate"].counts.sum()), "impressions": int(own["shown"].sum())}
    for name, rate in rates.items():
        gain = None if others is None else sequential_difference(rate, others[name])
        row[_TOTALS[name]] = float(rate.totals.sum()) if name == "value_per_user" else int(rate.totals.sum())
        row[name] = sequential_estimate(rate)
        row[f"{name}_difference"] = None if gain is None else {**gain, "verdict": verdict(gain)}
    row["value_cap"], row["uncapped_value"] = cap, float(capped_values(own, None)[0].sum())
    row["win"] = baseline is not None and row["click_rate_difference"]["verdict"] == "win"
    return row


def _rates(sums: Sums, cap: float | None) -> dict[str, Rate]:
    users = sum((counts for what, counts in sums.items() if what.startswith(USERS)), np.zeros(USER_GROUPS))
    values, with_value = capped_values(sums, cap)
    return {
        "click_rate": Rate(sums["picked"], sums["shown"]),
        "purchase_rate": Rate(sums["purchase"], sums["shown"]),
        "conversion_rate": Rate(sums[CONVERTED], users),
        "value_per_user": Rate(values, users, nonzero=with_value),
    }
