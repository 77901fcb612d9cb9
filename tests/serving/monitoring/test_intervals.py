"""A/B verdicts and the check of the split, on simulated tests that are looked at 100 times."""

import numpy as np
import pytest

from freshrec.engine.variants import USER_GROUPS
from freshrec.serving.monitoring.experiments import is_mismatch
from freshrec.serving.monitoring.intervals import (
    Rate,
    difference,
    estimate,
    sequential_difference,
    sequential_estimate,
    verdict,
)

LOOKS = 100


def simulated_looks(random, users, mean=0.1, returning=False):
    """A variant's rate at each look. Activity spans three orders of magnitude, and each user has a rate of their own.

    Each user comes at one time, or if `returning` at five.
    """
    visits = 5 if returning else 1
    shown = np.ceil(10 / visits * random.lognormal(0, 1.3, users)).astype(int).repeat(visits)
    clicked = random.binomial(shown, random.beta(1, 1 / mean - 1, users).repeat(visits))
    cells = random.integers(LOOKS, size=len(shown)) * USER_GROUPS + random.integers(USER_GROUPS, size=users).repeat(
        visits
    )
    sums = [np.bincount(cells, each, LOOKS * USER_GROUPS).reshape(LOOKS, -1).cumsum(0) for each in (clicked, shown)]
    return list(map(Rate, *sums))


def first_verdict(compare, rates, baselines):
    verdicts = map(verdict, map(compare, rates, baselines))
    return next((each for each in verdicts if each != "unclear"), "unclear")


@pytest.mark.parametrize(
    ("users", "mean", "returning"),
    [((3000, 3000), 0.1, False), ((1500, 1500), 0.1, True), ((300, 9000), 0.002, False)],
    ids=["even", "returning users", "a small variant and rare events"],
)
def test_equal_variants_seldom_get_a_verdict_at_any_look(users, mean, returning):
    random = np.random.default_rng(1)
    tests = [[simulated_looks(random, count, mean, returning) for count in users] for _ in range(200)]
    verdicts = [first_verdict(sequential_difference, *test) for test in tests]
    assert verdicts.count("win") <= 5 and verdicts.count("loss") <= 5
    # The same data fool an interval that is meant for one look.
    assert np.mean([first_verdict(difference, *test) != "unclear" for test in tests[:50]]) > 0.2


def test_a_rates_interval_holds_at_every_look():
    random = np.random.default_rng(2)
    tests = [map(sequential_estimate, simulated_looks(random, 3000)) for _ in range(200)]
    assert (
        sum(any(each["low"] is not None and not each["low"] <= 0.1 <= each["high"] for each in test) for test in tests)
        <= 10
    )


def test_a_real_gain_is_found():
    random = np.random.default_rng(3)
    tests = [(simulated_looks(random, 3000, 0.14), simulated_looks(random, 3000)) for _ in range(50)]
    verdicts = [first_verdict(sequential_difference, *test) for test in tests]
    assert verdicts.count("win") >= 40 and "loss" not in verdicts


def test_intervals_for_one_look_have_their_stated_level():
    random = np.random.default_rng(4)
    tests = [[simulated_looks(random, 1500)[-1] for _ in "ab"] for _ in range(1000)]
    verdicts = [verdict(difference(*test)) for test in tests]
    assert 12 <= verdicts.count("win") <= 40 and 12 <= verdicts.count("loss") <= 40
    covered = [each["low"] <= 0.1 <= each["high"] for each in (estimate(rate) for rate, _ in tests)]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)


def mismatches(true_shares, shares, tests):
    users = np.random.default_rng(5).multinomial(500, true_shares, (tests, LOOKS)).cumsum(axis=1).tolist()
    return sum(any(is_mismatch(look, shares) for look in test) for test in users)


def test_a_sound_split_is_seldom_called_a_mismatch_and_a_lossy_one_is():
    assert mismatches([0.5, 0.5], [0.5, 0.5], 500) <= 2
    assert mismatches([0.9, 0.09, 0.01], [0.9, 0.09, 0.01], 500) <= 2
    assert mismatches([0.515, 0.485], [0.5, 0.5], 100) >= 95
