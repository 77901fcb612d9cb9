"""Winsorises the users' total values in an experiment, so that one huge order cannot decide it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from freshrec.engine.variants import USER_GROUPS, VALUE_SUM, VALUE_UNITS, VALUE_USERS

CAPPED_SHARE = 0.01  # of the users with any value; one more user than this may lie above the cap

Counts = Mapping[str, np.ndarray]  # one variant's counts by group of users, by what is counted


def value_cap(variants: Sequence[Counts]) -> float | None:
    """One cap for all the variants of an experiment."""
    users: Counter[int] = Counter()
    for counts in variants:
        users.update({exponent: int(in_bin.sum()) for exponent, in_bin in _bins(counts)})
    return cap_of(users)


def cap_of(users: Counter[int]) -> float | None:
    """The least power of two that few totals reach, given their number by exponent. None until there are two."""
    above = 1 + int(CAPPED_SHARE * users.total())
    for exponent in sorted(users, reverse=True):
        if (above := above - users[exponent]) < 0:
            return 2.0**exponent
    return None


def capped_values(counts: Counts, cap: float | None) -> tuple[np.ndarray, float]:
    """Each group's sum of its users' capped totals, and the number of users with any value."""
    sums, users = np.zeros(USER_GROUPS), 0.0
    for exponent, in_bin in _bins(counts):
        edge = 2.0**exponent
        sums += cap * in_bin if cap and edge > cap else counts[f"{VALUE_SUM}{exponent}"] * (edge / VALUE_UNITS)
        users += in_bin.sum()
    return sums.round(6), users


def _bins(counts: Counts) -> Iterator[tuple[int, np.ndarray]]:
    return ((int(what.removeprefix(VALUE_USERS)), counts[what]) for what in counts if what.startswith(VALUE_USERS))
