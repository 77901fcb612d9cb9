"""Boosts, pins, caps and `same` in a query, alone and with a scenario's."""

import numpy as np
import pytest

from freshrec import InputError
from tests.support import click, ids, ingested, item

BRANDS = ["Acme", "acme ", "ACME", "Bolt", "Bolt", "Core"]
EVENTS = [item(f"i{n}", brand=brand, price=n) for n, brand in enumerate(BRANDS)] + [item("plain", price=9)]
EVENTS += [click(f"u{user}", f"i{n}") for n in range(6) for user in range(12 - 2 * n)]
HOME = {
    "boosts": [{"filter": {"brand": "core"}, "factor": 3}],
    "pins": [{"item": "i4", "position": 0}, {"item": "i3", "position": 1}, {"item": "i2", "position": 2}],
    "at_most": {"brand": 2},
}


@pytest.fixture(scope="module")
def shop():
    return ingested(EVENTS, scenarios={"home": HOME, "varied": {"diversity": 0.9}})


def scores(result):
    return {entry.item: entry.score for entry in result.items}


def test_rules_in_a_query_do_what_they_do_in_a_scenario(shop):
    assert scores(shop.trending(**HOME)) == scores(shop.trending(scenario="home"))
    assert ids(shop.trending(**HOME)) == ids(shop.trending(scenario="home"))
    assert ids(shop.trending(**HOME))[:3] == ["i4", "i3", "i2"]
    assert (
        ids(shop.trending(diversity=np.float64(0.9))) == ids(shop.trending(scenario="varied")) != ids(shop.trending())
    )


def test_a_querys_rules_combine_with_its_scenarios(shop):
    boosted = shop.trending(scenario="home", boosts=[{"filter": {"price": 5}, "factor": 2}])
    assert scores(boosted)["i5"] == pytest.approx(6 * scores(shop.trending())["i5"])
    pins = [{"item": "plain", "position": 0}, {"item": "i2", "position": 4}]
    pinned = ids(shop.trending(scenario="home", pins=pins))
    assert (pinned[0], pinned[1], pinned[4]) == ("plain", "i3", "i2")
    assert len(shop.trending(scenario="home").items) == 6
    assert len(shop.trending(scenario="home", at_most={"brand": 3}).items) == 7
    assert ids(shop.trending(scenario="varied", diversity=0)) == ids(shop.trending())


def test_a_cap_counts_all_spellings_of_a_value(shop):
    assert ids(shop.trending(at_most={"brand": 1})) == ["i0", "i3", "i5", "plain"]


def test_the_largest_boosts_leave_scores_finite(shop):
    for ask in (shop.recommend, shop.trending):
        assert np.isfinite(list(scores(ask(boosts=[{"filter": {}, "factor": 1e9}] * 20)).values())).all()


def test_a_pin_can_hold_for_a_user_who_has_seen_the_item(shop):
    pin = {"item": "i0", "position": 1}
    assert "i0" not in ids(shop.recommend("u11", pins=[pin]))
    pins = [pin | {"even_if_seen": True}]
    assert ids(shop.recommend("u11", pins=pins))[1] == "i0"
    assert ids(shop.recommend("u11", pins=pins, seen={"click": "1d"}))[1] == "i0"
    for options in ({"n": 1}, {"exclude": ["i0"]}, {"after": shop.recommend("u11", n=1).request}):
        assert "i0" not in ids(shop.recommend("u11", pins=pins, **options))


def test_same_compares_with_the_querys_items(shop):
    def like(items, wanted):
        return sorted(ids(shop.similar(items, filter=wanted)))

    assert like("i0", {"brand": {"same": True}}) == ["i1", "i2"]
    assert like("i0", {"brand": {"same": False}}) == ["i3", "i4", "i5", "plain"]
    assert like(["i0", "i3"], {"brand": {"same": True}}) == ["i1", "i2", "i4"]
    assert like("i3", {"$or": [{"brand": {"same": True}}, {"price": {"gt": 8}}]}) == ["i4", "plain"]
    assert like("plain", {"brand": {"same": True}}) == like("unknown", {"brand": {"same": True}}) == []
    assert ids(shop.similar("i3", boosts=[{"filter": {"brand": {"same": True}}, "factor": 1e6}]))[0] == "i4"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"boosts": [{"filter": {"a": 1}, "factor": 0}]}, r"boosts: \[0\].factor: Expected `float` > 0"),
        ({"boosts": [{"filter": {"a": {"ltee": 1}}, "factor": 2}]}, r"boosts: \[0\]: a: unknown operator"),
        ({"boosts": [{"filter": {"a": {"same": True}}, "factor": 2}]}, "boosts: a: same needs an item"),
        ({"boosts": [{"filter": {}, "factor": 2}] * 21}, "boosts: .* <= 20"),
        ({"pins": [{"item": "a"}, {"item": "b"}]}, "pins: each needs a position of its own"),
        ({"pins": [{"item": "a", "place": 1}]}, "pins: .* unknown field `place`"),
        ({"pins": [{"item": object()}]}, "pins: cannot hold"),
        ({"at_most": {"brand": 0}}, "at_most: .* >= 1"),
        ({"diversity": float("nan")}, "diversity: Expected"),
    ],
)
def test_a_bad_rule_names_its_place(shop, options, message):
    with pytest.raises(InputError, match=message):
        shop.recommend("u1", **options)
