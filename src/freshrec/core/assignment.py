"""Which variant of an experiment a user gets, and the suffix by which a request id names the experiment."""

from collections.abc import Mapping
from itertools import accumulate

from freshrec.core.keys import key_of

Experiments = Mapping[str, Mapping[str, float]]  # the weight of each scenario, by experiment
SUFFIX_MARK = "."


def variant_of(experiment: str, weights: Mapping[str, float], user: str | None) -> str:
    """Returns a user's variant, which is stable, and independent between experiments. With no user, the first."""
    point = key_of(f"{experiment}\0{user}") / 2**64 * sum(weights.values()) if user else 0.0
    limits = zip(weights, accumulate(weights.values()), strict=True)
    return next((name for name, limit in limits if point < limit), next(iter(weights)))


def request_suffix(experiment: str) -> str:
    """Returns the suffix of the request id of every list that the experiment makes."""
    return f"{SUFFIX_MARK}{key_of(experiment) >> 32:08x}"


def experiments_with(variant: str, experiments: Experiments) -> list[str]:
    return [name for name, weights in experiments.items() if variant in weights]
