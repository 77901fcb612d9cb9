"""A/B tests on simulated users."""

from collections import Counter

import numpy as np
import pytest

from freshrec.engine.variants import USER_GROUPS
from freshrec.serving.experiments import variant_report
from freshrec.serving.scenarios import variant_of
from tests.support import click, impression, item, tallies, taught


def simulated_tallies(random, gain=1.0, users=1500):
    """Activity spans three orders of magnitude, and each user has a click rate of their own."""
    counts = Counter()
    for variant, factor in (("a", 1.0), ("b", gain)):
        shown = np.ceil(10 * random.lognormal(0, 1.3, users)).astype(int)
        picked = random.binomial(shown, (factor * random.beta(1, 9, users)).clip(max=1))
        groups = random.integers(USER_GROUPS, size=users)
        for what, values in (("shown", shown), ("picked", picked), ("purchase", random.binomial(picked, 0.1))):
            for group, total in enumerate(np.bincount(groups, values)):
                counts["variant", variant, what, str(group)] = int(total)
    return counts


def test_equal_variants_give_false_wins_at_the_stated_rate_though_users_differ_greatly():
    random = np.random.default_rng(1)
    reports = [variant_report(simulated_tallies(random)) for _ in range(1000)]
    for rate in ("click_rate", "purchase_rate"):
        verdicts = Counter(second[f"{rate}_difference"]["verdict"] for _, second in reports)
        assert 12 <= verdicts["win"] <= 40 and 12 <= verdicts["loss"] <= 40
    covered = [first["click_rate"]["low"] <= 0.1 <= first["click_rate"]["high"] for first, _ in reports]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)
    # The same data fool a test that takes impressions to be independent.
    fooled = [
        abs(b["click_rate_difference"]["value"]) > 1.96 * np.sqrt(0.09 / a["impressions"] + 0.09 / b["impressions"])
        for a, b in reports
    ]
    assert np.mean(fooled) > 0.3


def test_a_real_gain_is_found_and_sized():
    random = np.random.default_rng(2)
    seconds = [variant_report(simulated_tallies(random, gain=1.4))[1] for _ in range(100)]
    assert sum(second["win"] for second in seconds) >= 90
    assert np.mean([second["click_rate_difference"]["value"] for second in seconds]) == pytest.approx(0.04, abs=0.004)


def test_another_systems_lists_are_reported_from_events():
    events = []
    for number in range(400):
        user, variant = f"u{number}", ("legacy", "ours")[number % 2]
        events.append(impression(user, ["a", "b"], request=user, variant=variant))
        if number % 10 in (0, 1, 3, 5):
            events += [click(user, "a", request=user), click(user, "a", type="purchase")]
    counts = tallies(taught(events))
    legacy, ours = variant_report(counts)
    assert [(row["variant"], row["impressions"], row["clicks"], row["purchases"]) for row in (legacy, ours)] == [
        ("legacy", 400, 40, 40),
        ("ours", 400, 120, 120),
    ]
    assert legacy["click_rate_difference"] is None and not legacy["win"]
    assert ours["win"] and ours["click_rate_difference"]["value"] == pytest.approx(0.2)
    assert ours["purchase_rate"]["low"] < 0.3 < ours["purchase_rate"]["high"]
    assert variant_report(counts, ["gone", "ours"])[1]["click_rate_difference"]["verdict"] == "loss"


def test_a_few_users_give_no_verdict_however_much_they_click():
    events = [impression(variant, [f"i{n}"], variant=variant) for variant in "ab" for n in range(50)]
    _, second = variant_report(tallies(taught(events + [click("b", f"i{n}") for n in range(50)])))
    assert second["click_rate"] == {"value": 1.0, "low": None, "high": None}
    assert second["click_rate_difference"]["verdict"] == "unclear"
    assert variant_report(Counter()) == []


def test_users_are_split_in_proportion_and_independently_between_experiments():
    users = [f"u{number}" for number in range(20_000)]
    pairs = Counter(
        (variant_of("home", {"a": 3, "b": 1}, user), variant_of("cart", {"a": 1, "b": 1}, user)) for user in users
    )
    shares = [pairs[first, second] / len(users) for first in "ab" for second in "ab"]
    assert shares == pytest.approx([0.375, 0.375, 0.125, 0.125], abs=0.01)


def test_a_user_keeps_their_variant_and_gets_its_list():
    scenarios = {"sea": {"filter": {"topic": "sea"}}, "city": {"filter": {"topic": "city"}}}
    settings = {"scenarios": scenarios, "experiments": {"home": {"sea": 1, "city": 1}}}
    variants = []
    for _ in range(2):
        recommender = taught([item(topic, topic=topic) for topic in scenarios], **settings)
        results = [recommender.recommend(f"u{number}", scenario="home") for number in range(12)]
        assert all([entry.item for entry in result.items] == [result.variant] for result in results)
        variants.append("".join(result.variant[0] for result in results))
    assert variants == ["cscccsssscss"] * 2  # a new version must not move users in a running test


def test_a_purchase_goes_to_the_last_variant_seen_though_an_untested_list_came_between():
    events = [impression("u", ["a"], variant="ours"), impression("u", ["b"]), click("u", "c", type="purchase")]
    assert variant_report(tallies(taught(events)))[0]["purchases"] == 1
