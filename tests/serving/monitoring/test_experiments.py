"""A/B tests on simulated users."""

from collections import Counter

import pytest

from freshrec.core.assignment import request_suffix, variant_of
from freshrec.core.events import Event
from freshrec.core.keys import key_of
from freshrec.engine.journal import MAX_LABELS, OTHER, Journal
from freshrec.engine.users import Notes, ShownList
from freshrec.engine.variants import KEPT_LABELS, USER_GROUPS, Variants
from freshrec.serving.monitoring.experiments import variant_report
from freshrec.serving.monitoring.status import variants_of
from tests.support import click, counters, ids, impression, ingested, item

APART = {"home": {"b": 1, "a": 1}, "cart": {"c": 1, "d": 1}}
SHARING = {"home": {"plain": 1, "a": 1}, "cart": {"plain": 1, "c": 1}}
USERS = [f"u{number}" for number in range(600)]


def config(experiments):
    scenarios = {name: {} for weights in experiments.values() for name in weights}
    return {"scenarios": scenarios, "experiments": experiments, "ranker": {"budget": 0}}


def figures(recommender, *keys):
    return {
        (row["experiment"], row["variant"]): tuple(row[key] for key in keys) if keys[1:] else row[keys[0]]
        for row in variants_of(recommender.runtime)
    }


def assigned(experiments, users):
    return [(user, name, variant_of(name, weights, user)) for user in users for name, weights in experiments.items()]


def test_another_systems_lists_are_reported_from_events():
    events = []
    for number in range(400):
        user, variant = f"u{number}", ("legacy", "ours")[number % 2]
        events.append(impression(user, ["a", "b"], request=user, variant=variant))
        if number % 10 in (0, 1, 3, 5):
            events += [click(user, "a", request=user), click(user, "a", type="purchase")]
    counts = counters(ingested(events))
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
    _, second = variant_report(counters(ingested(events + [click("b", f"i{n}") for n in range(50)])))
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
        recommender = ingested([item(topic, topic=topic) for topic in scenarios], **settings)
        results = [recommender.recommend(f"u{number}", scenario="home") for number in range(12)]
        assert all([entry.item for entry in result.items] == [result.variant] for result in results)
        variants.append("".join(result.variant[0] for result in results))
    assert variants == ["cscccsssscss"] * 2  # a new version must not move users in a running test


def test_a_purchase_goes_to_the_last_variant_seen_though_an_untested_list_came_between():
    events = [impression("u", ["a"], variant="ours"), impression("u", ["b"]), click("u", "c", type="purchase")]
    assert variant_report(counters(ingested(events)))[0]["purchases"] == 1


@pytest.mark.parametrize(("configured", "named"), [(True, True), (True, False), (False, True)])
def test_a_variant_is_compared_within_its_experiment(configured, named):
    clicks, events = {"a": 1, "b": 1, "c": 8, "d": 4}, []
    for user, name, variant in assigned(APART, USERS[:200]):
        items = [f"{name}{number}" for number in range(20)]
        events.append(impression(user, items, variant=variant, scenario=name if named else None))
        events.append(click(user, None, items=items[: clicks[variant]]))
    found = figures(ingested(events, **config(APART if configured else {})), "baseline", "click_rate_difference", "win")
    first, second = "ba" if configured else "ab"
    assert len(found) == 4 and found["home", first] == (first, None, False) and found["cart", "c"] == ("c", None, False)
    assert found["home", second][1]["verdict"] == "unclear"
    baseline, gain, win = found["cart", "d"]
    assert (baseline, gain["value"], gain["verdict"], win) == ("c", pytest.approx(-0.2), "loss", False)


@pytest.mark.parametrize("told_by", ["scenario", "request", "request under the name of a place"])
def test_experiments_that_share_a_scenario_stay_apart_and_each_gets_the_purchase(told_by):
    events, users = [], Counter()
    for user, name, variant in assigned(SHARING, USERS[:40]):
        keys = {"scenario": name} if told_by == "scenario" else {"request": "r" + request_suffix(name)}
        events.append(
            impression(user, [name], variant=variant, **{"scenario": "top" if "place" in told_by else None} | keys)
        )
        users[name, variant] += 1
    events += [click(user, "cart", type="cart") for user in USERS[:40]]
    events += [click(user, "other", type="purchase") for user in USERS[:40]]
    found = figures(ingested(events, **config(SHARING)), "users", "impressions", "clicks", "purchases")
    assert found == {key: (count, count, count * (key[0] == "cart"), count) for key, count in users.items()}


def test_a_results_request_tells_which_of_two_experiments_chose_its_variant():
    recommender = ingested([item("x")], **config(SHARING))
    for user in USERS[:20]:
        for name in SHARING:
            result = recommender.recommend(user, scenario=name)
            recommender.ingest(impression(user, ["x"], variant=result.variant, request=result.request))
    assert figures(recommender, "impressions") == Counter(each[1:] for each in assigned(SHARING, USERS[:20]))


def test_with_only_a_shared_variant_the_users_assignment_tells_or_it_is_not_compared():
    users = {
        (variant_of("home", SHARING["home"], user), variant_of("cart", SHARING["cart"], user)): user for user in USERS
    }
    events = [impression(users["a", "plain"], ["x"], variant="plain")]
    events.append(impression(users["plain", "plain"], ["x", "y"], variant="plain"))
    assert figures(ingested(events, **config(SHARING)), "impressions", "baseline") == {
        ("cart", "plain"): (1, "plain"),
        ("cart", "c"): (0, "plain"),
        (None, "plain"): (2, None),
    }


def test_another_system_joins_an_experiment_by_its_name_and_a_namesake_elsewhere_does_not():
    events = [
        impression("u", ["x"], scenario="home", variant="old"),
        impression("u", ["y"], scenario="mail", variant="a"),
    ]
    assert figures(ingested(events, **config(APART)), "impressions", "baseline", "expected_share") == {
        ("home", "b"): (0, "b", 0.5),
        ("home", "a"): (0, "b", 0.5),
        ("home", "old"): (1, "b", None),
        ("mail", "a"): (1, "a", None),
    }


def test_a_request_that_names_its_experiment_still_pages():
    recommender = ingested([click("u", name) for name in "xyz"])
    first = recommender.trending(2)
    assert sorted(ids(first) + ids(recommender.trending(2, after=first.request + request_suffix("home")))) == list(
        "xyz"
    )


def test_counts_and_lists_of_format_1_show_under_their_experiment():
    recommender = ingested([impression("u", ["x"], variant="a")], **config(SHARING))
    counters(recommender).update({("variant", name, "shown", "7"): 10 for name in ("a", "c", "plain", "old", OTHER)})
    variants = Variants(recommender.settings, Journal(recommender.runtime.scorer.models))
    variants.count_feedback(Event("purchase"), 0.0, 7, Notes([ShownList(1, b"", "a"), ShownList(2, b"", "c")]), None)
    assert figures(recommender, "impressions", "purchases", "baseline") == {
        ("home", "plain"): (0, 0, "plain"),
        ("home", "a"): (11, 1, "plain"),
        ("cart", "plain"): (0, 0, "plain"),
        ("cart", "c"): (10, 1, "plain"),
        (None, "old"): (10, 0, "old"),
        (None, OTHER): (10, 0, None),
        (None, "plain"): (10, 0, None),
    }


def test_invented_names_are_bounded_and_displace_none_of_the_config():
    junk = [impression("u", ["x"], scenario=("home", f"s{n}", None)[n % 3], variant=f"v{n}") for n in range(300)]
    real = [impression("u", ["y"], variant="c"), *junk, impression("u", ["y"], variant="a")]
    recommender = ingested([*real, click("u", "z", type="purchase")], **config(APART))
    found = figures(recommender, "impressions", "purchases")
    assert len(found) == 4 + MAX_LABELS + 1 and found[None, OTHER][0] == 300 - MAX_LABELS
    assert found["cart", "c"] == found["home", "a"] == (1, 1)
    assert len(recommender.runtime.stored_user("u").notes.variants) == KEPT_LABELS + 2


def test_a_split_other_than_the_configured_one_is_a_mismatch_however_active_the_users():
    events = []
    for user, name, variant in assigned(APART, USERS):
        times = {"a": 3, "d": key_of(user) // USER_GROUPS % 2}.get(variant, 1)  # half of d's users are lost
        events += [impression(user, ["x"], variant=variant, scenario=name)] * times
    recommender = ingested(events, **config(APART))
    assert figures(recommender, "sample_ratio_mismatch") == {
        (name, variant): name == "cart" for name in APART for variant in APART[name]
    }
    new_weights = variant_report(counters(recommender), experiments={"home": {"b": 9, "a": 1}})[:2]
    assert sum(row["users"] for row in new_weights) == len(USERS) and not new_weights[0]["sample_ratio_mismatch"]


def test_merged_and_deleted_users_stay_counted_once_and_cause_no_mismatch():
    experiments, events = {"home": {"a": 9, "b": 1}}, []
    for user, name, variant in assigned(experiments, USERS):
        cookie = f"cookie of {user}"
        events.append(impression(cookie, ["x"], variant=variant_of(name, experiments[name], cookie)))
        events += [{"type": "merge", "from": cookie, "user": user}, impression(user, ["y"], variant=variant)]
        events.append(click(user, "z", type="purchase"))
    events += [{"type": "delete_user", "user": user} for user in USERS[:20]]
    users, purchases, mismatch = zip(
        *figures(ingested(events, **config(experiments)), "users", "purchases", "sample_ratio_mismatch").values(),
        strict=True,
    )
    assert sum(users) == sum(purchases) == len(USERS) and mismatch == (False, False)
