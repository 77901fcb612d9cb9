"""Scenarios: their options, boosts, pins, caps and diversity."""

from collections import Counter

import pytest

from tests.support import T0, click, ids, ingested, item

SEA, CITY, FOOD = ([f"{topic}{n}" for n in range(4)] for topic in ("sea", "city", "food"))
BY_POPULARITY = SEA + CITY + FOOD


def site(*more, **scenario):
    """Each click is by a user of its own, so that items differ in heat alone."""
    events = [item(name, T0, topic=name[:-1], price=int(name[-1])) for name in BY_POPULARITY]
    events += [
        click(f"{name} {n}", name, T0) for place, name in enumerate(BY_POPULARITY) for n in range(30 - 2 * place)
    ]
    return ingested([*events, *more], clock="events", scenarios={"home": scenario})


def runtime(recommender, user=None, **options):
    return ids(recommender.recommend(user, scenario="home", **options))


def test_with_no_rules_the_order_is_the_models():
    assert runtime(site(), n=12) == BY_POPULARITY


def test_a_querys_options_win_but_both_filters_and_exclusions_hold():
    recommender = site(n=2, filter={"topic": ["sea", "food"]}, exclude=["sea0"], fields=["price"])
    assert [entry.fields for entry in recommender.recommend(scenario="home").items] == [{"price": 1}, {"price": 2}]
    assert runtime(recommender, n=9, filter={"price": {"lte": 1}}, exclude=["food0"]) == ["sea1", "food1"]
    assert runtime(recommender, filter={"topic": "city"}) == []


def test_a_scenario_sets_channels_and_seen():
    recommender = site(click("me", "food3", T0, "purchase"), channels=["repeat"], seen={"purchase": "1h"}, n=1)
    assert runtime(recommender, "me", at=T0 + 60) != ["food3"]
    assert runtime(recommender, "me", at=T0 + 3600) == runtime(recommender, "me", seen={"purchase": 0}) == ["food3"]


def test_boosts_multiply_scores():
    boosts = [{"filter": {"topic": "food"}, "factor": 100}, {"filter": {"price": 0}, "factor": 0.001}]
    recommender = site(boosts=boosts)
    plain = {entry.item: entry.score for entry in recommender.recommend(n=12).items}
    boosted = {entry.item: entry.score for entry in recommender.recommend(n=12, scenario="home").items}
    expected = {name: plain[name] * (100 if name in FOOD else 1) * (0.001 if "0" in name else 1) for name in plain}
    assert boosted == pytest.approx(expected) and list(boosted)[:3] == FOOD[1:]


def test_a_pin_holds_its_place_once_and_only_on_the_first_page():
    recommender = site(pins=[{"item": "food3", "position": 2}, {"item": "sea1"}, {"item": "food2", "position": 9}], n=4)
    first = recommender.recommend(scenario="home")
    assert ids(first) == ["sea1", "sea0", "food3", "sea2"] and "pinned" in first.items[2].channels
    assert runtime(recommender, after=first.request) == ["sea3", *CITY[:3]]


@pytest.mark.parametrize(
    "event",
    [
        item("food3", hidden=True),
        {"type": "delete_item", "item": "food3"},
        click("me", "food3"),
        item("food3", price=9),
    ],
    ids=["hidden", "deleted", "seen", "filtered"],
)
def test_a_pin_passes_the_gate_like_any_item(event):
    recommender = site(event, pins=[{"item": "food3"}, {"item": "unknown", "position": 1}], filter={"price": {"lt": 5}})
    found = runtime(recommender, "me")
    assert len(found) == 10 and not {"food3", "unknown"} & set(found)


def test_at_most_caps_each_value_and_counts_pins():
    assert runtime(site(at_most={"topic": 2})) == SEA[:2] + CITY[:2] + FOOD[:2]
    assert runtime(site(at_most={"topic": 1, "price": 1})) == ["sea0", "city1", "food2"]
    assert runtime(site(at_most={"topic": 1}, pins=[{"item": "sea3", "position": 1}])) == ["city0", "sea3", "food0"]


def test_a_cap_looks_past_hundreds_of_hotter_items_to_fill_the_list():
    flood = [event for n in range(600) for event in (item(f"ad{n}", T0, topic="ad"), click(n, f"ad{n}", T0))]
    cold = [item(f"rare{n}", T0, topic=f"rare{n}") for n in range(6)]
    found = runtime(site(*cold, *flood, at_most={"topic": 1}))
    assert len(found) == 10 and Counter(name[:2] for name in found)["ad"] == 1


def test_diversity_spreads_the_top_over_topics_and_keeps_the_best_first():
    assert runtime(site(diversity=0.7), n=3) == ["sea0", "city0", "food0"]
    assert runtime(site(diversity=0.001), n=3) == SEA[:3]
    assert sorted(runtime(site(diversity=1), n=12)) == sorted(BY_POPULARITY)


def test_rules_apply_to_the_callers_own_candidates():
    recommender = site(at_most={"topic": 1}, pins=[{"item": "food0"}, {"item": "food1", "position": 1}])
    assert ids(recommender.rank(None, ["sea1", "sea0", "new", "food0"], scenario="home")) == ["food0", "sea0", "new"]
