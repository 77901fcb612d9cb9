"""`together`: what is bought with an item, apart from what is like it."""

from collections import Counter
from itertools import permutations

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrec import Client, InputError
from freshrec.core.times import DAY, MINUTE
from freshrec.online_models.shared import SharedModels
from freshrec.serving.agent import reply_to
from freshrec.serving.answers import Answers
from tests.serving_support import served
from tests.support import T0, click, ids, ingested, item

PHONES = [item(name, T0, category="phones") for name in ("phone", "other phone", "new phone")]
SHOP = PHONES + [item(name, T0, category="extras") for name in ("case", "cable", "sock")]
SHOP += [click(f"v{n}", name, T0 + n, "view") for n in range(300) for name in ("phone", "other phone")]


def order(user, items, time=T0, type="purchase", **rest):
    return {"type": type, "user": user, "items": items, "time": time, **rest}


ORDERS = [order(f"b{n}", ["phone", "case"], T0 + 400 + n) for n in range(20)]


def discount(baskets):
    return (1 + baskets / 5) ** -0.25


def bought_with(recommender, items, **options):
    entries = recommender.together(items, **options).items
    return {entry.item: entry.score for entry in entries if "together" in entry.channels}


@pytest.fixture(scope="module")
def shop():
    return ingested(SHOP + ORDERS + [order("c", ["phone", "cable"], T0 + 500, "cart")], "events")


def test_the_case_comes_before_the_other_phone(open_site):
    site = open_site(embedding={"enabled": False})
    site.ingest(SHOP, ORDERS)
    assert ids(site.similar("phone"))[0] == "other phone"
    assert ids(site.together("phone"))[0] == "case"
    assert bought_with(site, "phone") == {"case": pytest.approx(20 / 21 * discount(20), 1e-3)}


def test_each_type_has_its_own_baskets(shop):
    assert list(bought_with(shop, "phone", feedback="cart")) == ["cable"]
    assert ids(shop.together("phone", feedback="view"))[0] == "other phone"
    with pytest.raises(InputError, match="feedback: unknown feedback type 'purchse'; did you mean 'purchase'"):
        shop.together("phone", feedback="purchse")
    with pytest.raises(InputError, match="feedback: is an option of together alone"):
        shop.similar("phone", feedback="cart")


def test_an_item_with_no_baskets_gets_those_of_items_like_it_and_then_trending(shop):
    first = shop.together("new phone", filter={"category": {"same": False}}, explain=True).items[0]
    assert (first.item, first.channels[-1], first.explanation.because) == ("case", "together_with_similar", ["phone"])
    assert [entry.channels for entry in shop.together("unknown").items] == [["trending"]] * 6


def test_the_rules_of_a_list_hold(shop):
    assert "case" not in ids(shop.together("phone", user="b1")) + ids(shop.together(["phone", "case"]))
    assert ids(shop.together("phone", n=2, pins=[{"item": "sock"}])) == ["sock", "case"]
    assert ids(shop.together("phone", filter={"category": {"same": True}})) == ["other phone", "new phone"]
    assert ids(shop.together("phone", at_most={"category": 1})) == ["case", "other phone"]


def test_lines_close_in_time_are_one_order_and_returns_are_none():
    lines = [("a", 0), ("b", 2 * MINUTE), ("a", 3 * MINUTE), ("c", DAY)]
    events = [click("u", name, T0 + time, "purchase") for name, time in lines] + [order("r", ["a", "d"], value=-5)]
    for arrived in (events, events[::-1]):
        assert bought_with(ingested(arrived), "a") == {"b": pytest.approx(0.5 * discount(1), 0.01)}


def test_clicks_alone_count_no_baskets_unless_asked_for():
    assert ingested(SHOP).runtime.scorer.models.baskets.by_kind == {}
    assert list(bought_with(ingested(SHOP + ORDERS, together={"skip": []}), "phone", feedback="view")) == [
        "other phone"
    ]


def test_made_up_users_of_a_feedback_key_count_little(open_site):
    site = open_site(embedding={"enabled": False})
    site.ingest(PHONES + [order(f"b{n}", ["phone", "case"], None) for n in range(5)])
    site.ingest_public([order(f"x{n}", ["phone", "new phone"], None) for n in range(20)])
    site.ingest_public([order(f"y{n}", ["phone", "other phone"]) for n in range(20)])
    assert list(bought_with(site, "phone")) == ["case", "new phone"]


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sets(st.sampled_from("abcdef"), min_size=1), st.booleans()), min_size=1, max_size=8))
def test_scores_follow_the_formula_over_a_plain_count(orders):
    events = []
    for user, (items, is_one_event) in enumerate(orders):
        events += [order(user, sorted(items))] if is_one_event else [order(user, [name]) for name in sorted(items)]
    pairs = Counter(pair for items, _ in orders for pair in permutations(items, 2))
    baskets = Counter(name for items, _ in orders for name in items)
    squares = {name: sum((pairs[own, name] / (baskets[own] + 1)) ** 2 for own in "ab") for name in "cdef"}
    known = len(baskets.keys() & {"a", "b"})
    expected = {name: (square / known) ** 0.5 * discount(baskets[name]) for name, square in squares.items() if square}
    assert bought_with(ingested(events, "events"), ["a", "b"]) == pytest.approx(expected, 1e-4)


def test_counts_survive_evictions_and_a_snapshot_whatever_the_batch_size():
    events = [click(f"u{n % 3}", f"i{n * n % 37}", T0 + 100 * n, "purchase") for n in range(200)]
    whole, single = ingested(events, "events", limits={"items": 12}), ingested([], "events", limits={"items": 12})
    for event in events:
        single.ingest([event])
    loaded = SharedModels(single.runtime.settings)
    loaded.load(single.runtime.scorer.models.dump())
    size, models = len(loaded.catalogue), whole.runtime.scorer.models
    assert any(bought_with(whole, name) for name in models.catalogue.names[1:])
    stored = [{name: array.tolist() for name, array in each.baskets.dump(size).items()} for each in (models, loaded)]
    assert stored[0] == stored[1]


def test_it_answers_on_kafka_s_request_topic(shop):
    reply = reply_to(Answers(shop.runtime), {"id": 1, "kind": "together", "item": "phone", "feedback": "cart"})
    assert msgspec.json.decode(reply)["items"][0]["item"] == "cable"


def test_it_and_the_rules_of_a_query_work_over_http():
    rules = {
        "boosts": [{"filter": {"category": "EXTRAS"}, "factor": 2}],
        "pins": [{"item": "sock", "position": 1}],
        "at_most": {"category": 2},
        "diversity": 0.01,
        "frequency_cap": {"times": 1, "within": "forever"},
        "filter": {"$or": [{"category": "extras"}, {"category": {"same": True}}]},
    }
    with served() as site, Client(site.url) as client:
        client.ingest(SHOP + ORDERS + [{"type": "impression", "user": "u", "items": ["new phone"]}])
        parameters = {name: msgspec.json.encode(value).decode() for name, value in rules.items()}
        answer = site.http.get("/v1/together", params={"item": "phone", "user": "u", **parameters}).json()
        by_client = ids(client.together("phone", user="u", **rules))
    assert [entry["item"] for entry in answer["items"]] == by_client == ["case", "sock", "other phone"]
