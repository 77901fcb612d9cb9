"""Conversions and value a user in A/B reports, on simulated users."""

import math
from collections import Counter

import numpy as np
import pytest

from freshrec.core.clock import wall_time
from freshrec.core.times import DAY
from freshrec.engine.variants import USERS, VALUE_SUM, VALUE_UNITS, VALUE_USERS
from freshrec.serving.monitoring.experiments import variant_report
from freshrec.serving.monitoring.metrics import StatusMetrics
from freshrec.serving.monitoring.status import StatusReader, variants_of
from tests.sites import open_site  # noqa: F401
from tests.support import ingested

CONFIG = {"scenarios": {"a": {}, "b": {}}, "experiments": {"home": {"a": 1, "b": 1}}, "ranker": {"budget": 0}}
START = 1_700_000_000.0


def shown(user, variant, time=START):
    return {"type": "impression", "user": user, "items": ["x"], "scenario": "home", "variant": variant, "time": time}


def order(user, value, time=START + 3 * DAY):
    return {"type": "purchase", "user": user, "item": "y", "value": value, "time": time}


def trial(mean_of_b, users=1500):
    """One user in five orders."""
    random, events, orders = np.random.default_rng(0), [], []
    for variant, mean in (("a", 20), ("b", mean_of_b)):
        events += [shown(f"{variant}{user}", variant) for user in range(users)]
        orders += [order(f"{variant}{user}", random.gamma(4, mean / 4)) for user in range(0, users, 5)]
    return events + orders


def rows(*events):
    return variants_of(ingested(list(events), **CONFIG).runtime)


def test_a_user_converts_once_and_their_orders_and_refunds_add_up(open_site):  # noqa: F811
    site, now = open_site(**CONFIG), wall_time()
    site.ingest([shown(user, "a", now - 9) for user in "pqrs"])
    site.ingest([order("p", 10, now), order("p", 15.5, now), order("q", 30, now), order("r", 20, now)])
    site.ingest([order("q", -12, now), order("s", 99, now - DAY), order("s", -5, now), order("outsider", 7, now)])
    site.ingest_public([order("r", -20, now)])
    row = variants_of(site.runtime)[0]
    assert (row["users"], row["conversions"], row["value"]) == (4, 3, 63.5)
    assert (row["conversion_rate"]["value"], row["value_per_user"]["value"]) == (0.75, 63.5 / 4)


def test_a_variant_that_earns_more_wins_and_one_huge_order_changes_no_verdict():
    plain, with_huge = rows(*trial(40)), rows(*trial(40), order("a1", 1e9))
    for first, second in (plain, with_huge):
        assert first["value_per_user"]["low"] < 4 < first["value_per_user"]["high"] < 8
        assert second["value_per_user_difference"]["verdict"] == "win"
        assert second["conversion_rate_difference"]["verdict"] == "unclear"
    assert with_huge[0]["uncapped_value"] > 1e9 > 1.1 * plain[0]["value"] > with_huge[0]["value"]


def test_one_huge_order_gives_an_equal_variant_no_win():
    gain = rows(*trial(20), order("b1", 1e308))[1]["value_per_user_difference"]
    assert gain["verdict"] == "unclear"
    assert abs(gain["value"]) < 0.5


def test_a_refund_cancels_a_huge_order():
    assert rows(*trial(20, 100), order("a0", 1e6), order("a0", -1e6))[0]["uncapped_value"] == pytest.approx(
        rows(*trial(20, 100))[0]["uncapped_value"]
    )


def test_the_totals_follow_a_visitor_who_signs_in():
    merge = {"type": "merge", "user": "ann", "from": "cookie", "time": START + 2}
    row = rows(shown("cookie", "b"), order("cookie", 5, START + 1), merge, order("ann", 30))[1]
    assert (row["users"], row["conversions"], row["value"]) == (1, 1, 35)


def test_metrics_give_the_sites_totals_and_each_variants_intervals():
    recommender = ingested(trial(40, 200), **CONFIG)
    metrics = StatusMetrics(lambda: StatusReader(recommender.runtime)).collect()
    found = {(each.name, *each.labels.values()): each.value for metric in metrics for each in metric.samples}
    first, second = variants_of(recommender.runtime)
    assert found["freshrec_conversions_total", "purchase"] == 80
    assert found["freshrec_value", "purchase"] == pytest.approx(first["uncapped_value"] + second["uncapped_value"])
    assert found["freshrec_variant_conversion_rate", "home", "a", "value"] == 0.2
    assert found["freshrec_variant_value_per_user", "home", "b", "low"] == second["value_per_user"]["low"] > 0


def test_equal_variants_seldom_get_a_verdict_on_value_however_often_they_are_looked_at():
    """Order values are log-normal with a long tail, and one variant has a tenth of the users."""
    random, verdicts = np.random.default_rng(1), 0
    for _ in range(60):
        counts, is_decided = Counter(), False
        for _ in range(12):
            for variant, users in (("a", 900), ("b", 100)):
                counts.update({("variant", variant, USERS, str(group)): users // 50 for group in range(50)})
                for value in random.lognormal(3, 1.8, random.binomial(users, 0.05)).tolist():
                    (fraction, exponent), group = math.frexp(value), str(random.integers(50))
                    counts["variant", variant, f"{VALUE_USERS}{exponent}", group] += 1
                    counts["variant", variant, f"{VALUE_SUM}{exponent}", group] += round(fraction * VALUE_UNITS)
            is_decided |= variant_report(counts)[1]["value_per_user_difference"]["verdict"] != "unclear"
        verdicts += is_decided
    assert verdicts <= 3
