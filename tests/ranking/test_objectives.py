"""Lists ordered by conversions and by value."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrec import Recommender
from freshrec.core.clock import wall_time
from freshrec.core.errors import InputError
from freshrec.core.times import DAY, HOUR
from freshrec.ranking.objectives import per_click
from tests.sites import open_site  # noqa: F401

START = 1_700_000_000.0
PLAIN = {"embedding": {"enabled": False}}


def event(kind, user, item, time, **more):
    return {"type": kind, "user": str(user), "item": item, "time": time, **more}


def shop(delay=3 * DAY, start=START, users=300, impressions=True):
    """`bait` has 30% clicks and no sales. `seller` has 10% clicks and 8% purchases, which name no request."""
    events, purchases = [], []
    for user in range(users):
        time, turn, request = start + user, user * 37 % 100, {"request": f"r{user}"} if impressions else {}
        if impressions:
            items = ["bait", "seller"][:: 1 if user % 2 else -1]
            events.append({"type": "impression", "user": str(user), "items": items, "time": time, **request})
        if turn < 40:
            events.append(event("click", user, "seller" if turn < 10 else "bait", time, **request))
        if turn < 8:
            purchases.append(event("purchase", user, "seller", time + delay, value=20))
    return events, purchases


def orders(item, count, value, time=START):
    return [
        event(kind, f"{item}{user}", item, time + user, **more)
        for user in range(count)
        for kind, more in (("click", {}), ("purchase", {"value": value}))
    ]


def ingested(*batches, **tree):
    recommender = Recommender(clock="events", settings=PLAIN | tree)
    for batch in batches:
        assert recommender.ingest(batch).rejected == []
    return recommender


def names(result):
    return [entry.item for entry in result.items]


def expected(site, objective, *items):
    models = site.runtime.scorer.models
    return per_click(models, objective, models.catalogue.find(list(items))).tolist()


def test_an_item_that_sells_outranks_one_that_is_only_clicked(open_site):  # noqa: F811
    site = open_site(**PLAIN, scenarios={"sales": {"objective": "purchase"}})
    site.ingest(*shop(start=wall_time() - 4 * DAY))
    assert names(site.recommend("new")) == names(site.recommend("new", objective="click")) == ["bait", "seller"]
    for options in ({"objective": "purchase"}, {"objective": "value"}, {"scenario": "sales"}):
        assert names(site.recommend("new", **options)) == ["seller", "bait"]
        assert names(site.rank("new", ["bait", "seller"], **options)) == ["seller", "bait"]
    assert names(site.recommend("new", scenario="sales", objective="click")) == ["bait", "seller"]


def test_scores_are_the_chance_of_a_purchase_and_the_expected_value():
    recommender = ingested(*shop(delay=1, users=1000))
    click, purchase, value = (
        recommender.rank("new", ["seller"], objective=each).items[0].score for each in ("click", "purchase", "value")
    )
    assert purchase / click == pytest.approx(0.8, rel=0.1)
    assert value / purchase == pytest.approx(20, rel=0.01)


@pytest.mark.parametrize(("window", "counts"), [("14d", False), ("30d", True)])
def test_a_purchase_counts_only_within_the_window(window, counts):
    recommender = ingested(*shop(delay=20 * DAY), conversion={"window": window})
    bait, seller = expected(recommender, "purchase", "bait", "seller")
    assert (seller > 10 * bait) == counts


def test_a_purchase_that_arrives_before_its_click_is_attributed_all_the_same():
    events, purchases = shop()
    in_order, late = ingested(events, purchases), ingested(purchases, events)
    for objective in ("purchase", "value"):
        assert expected(late, objective, "seller") == pytest.approx(expected(in_order, objective, "seller"), rel=0.05)


def test_clicks_that_have_had_no_time_to_convert_are_not_held_against_an_item():
    old = [event("click", user, "old", START) for user in range(100)]
    bought = [event("purchase", user, "old", START + 3 * DAY) for user in range(50)]
    stale = [event("click", user, "stale", START) for user in range(100)]
    recent = [event("click", user, "recent", START + 12 * DAY) for user in range(100)]
    stale_rate, recent_rate = expected(ingested(old, stale, bought, recent), "purchase", "stale", "recent")
    assert recent_rate > 5 * stale_rate


@pytest.mark.parametrize("kind", ["purchase", "value"])
def test_with_no_impressions_the_feedbacks_own_rates_decide(kind):
    recommender = ingested(*shop(impressions=False))
    assert names(recommender.recommend("new", objective=kind)) == ["seller", "bait"]


def test_a_log_of_orders_alone_is_ordered_by_what_they_were_worth():
    cheap = [event("purchase", user, "cheap", START, value=2) for user in range(60)]
    dear = [event("purchase", f"d{user}", "dear", START, value=300) for user in range(15)]
    recommender = ingested(cheap, dear)
    assert names(recommender.recommend("new")) == ["cheap", "dear"]
    assert names(recommender.recommend("new", objective="value")) == ["dear", "cheap"]


def test_any_feedback_type_is_an_objective_and_seconds_are_a_value():
    views = [
        event("view", user, item, START, value=value) for user in range(30) for item, value in (("a", 5), ("b", 90))
    ]
    shares = [event("share", user, "a", START + HOUR) for user in range(10)]
    recommender = ingested(views, shares, feedback={"share": 0})
    assert names(recommender.recommend("new", objective="share")) == ["a", "b"]
    assert names(recommender.recommend("new", objective="value")) == ["b", "a"]


@pytest.mark.parametrize("kind", ["purchase", "refund"])
def test_refunds_take_value_back_and_are_no_purchases(kind):
    recommender = ingested(orders("returned", 30, 50), orders("kept", 30, 20), feedback={"refund": 0})
    before = expected(recommender, "purchase", "returned")
    recommender.ingest(event(kind, f"returned{user}", "returned", START + HOUR, value=-50) for user in range(27))
    recommender.ingest(event(kind, user, "returned", START + HOUR, quantity=-1) for user in range(9))
    assert expected(recommender, "value", "returned", "kept") == pytest.approx([5.5, 20], rel=0.15)
    assert expected(recommender, "purchase", "returned") == pytest.approx(before, rel=0.01)


def test_one_huge_order_and_its_refund_leave_an_item_as_it_was():
    recommender = ingested(orders("a", 40, 10), [event("purchase", "big", "a", START + HOUR, value=1e308)])
    assert expected(recommender, "value", "a")[0] < 13
    recommender.ingest(event("purchase", "big", "a", START + 2 * HOUR, value=-1e308))
    assert expected(recommender, "value", "a")[0] == pytest.approx(10, rel=0.05)


def test_a_baskets_value_is_shared_by_price_and_an_unsold_item_is_judged_by_its_price():
    prices = {"tv": 500, "cable": 5, "unsold": 100}
    items = [{"type": "item", "item": item, "fields": {"price": price}} for item, price in prices.items()]
    basket = {"type": "purchase", "items": ["tv", {"item": "cable", "quantity": 2}], "value": 510, "time": START}
    recommender = ingested(items, [basket | {"user": user} for user in range(50)])
    assert expected(recommender, "value", *prices) == pytest.approx([500, 10, 100], rel=0.05)


def test_where_items_convert_and_earn_alike_neither_luck_nor_a_price_sets_them_apart():
    random, items, events = np.random.default_rng(0), [f"i{n}" for n in range(30)], []
    for number, item in enumerate(items):
        events.append({"type": "item", "item": item, "fields": {"price": 1.2**number}})
        events += [event("click", f"{item}-{user}", item, START) for user in range(40)]
        events += [
            event("purchase", f"{item}-{user}", item, START, value=25) for user in range(random.binomial(40, 0.15))
        ]
    values = np.array(expected(ingested(events), "value", *items))
    assert values.std() < 0.15 * values.mean()


def test_recall_reaches_an_item_that_earns_and_is_seldom_clicked():
    clicks = [event("click", f"{item}-{user}", f"p{item}", START) for item in range(400) for user in range(13)]
    recommender = ingested(orders("gem", 3, 80, START - 2 * DAY), clicks)
    assert "gem" not in names(recommender.recall("new"))
    first = recommender.recommend("new", objective="value").items[0]
    assert (first.item, first.channels) == ("gem", ["objective"])
    assert "gem" not in names(recommender.recommend("new", objective="value", exclude=["gem"]))
    recommender.ingest(orders("newer", 5, 200, START - HOUR))
    assert names(recommender.recommend("new", objective="value"))[0] == "newer"


@pytest.mark.parametrize("has_sales", [True, False])
def test_a_feedback_key_cannot_take_over_with_huge_values(open_site, has_sales):  # noqa: F811
    site, now = open_site(**PLAIN), wall_time()
    events, purchases = shop(start=now - 4 * DAY)
    site.ingest(events, purchases if has_sales else [])
    huge = {"type": "purchase", "user": "1", "value": 1e300}  # an old user, who is trusted most
    basket = huge | {"items": [{"item": f"x{n}", "value": 1e300} for n in range(100)]}
    singles = [huge | {"type": kind, "item": f"y{n}"} for n in range(40) for kind in ("purchase", "like")]
    site.ingest_public(singles, [huge | {"type": "like", "item": "bait"}])
    site.ingest_public([basket] + [huge | {"item": "bait"}] * 50 + [huge | {"item": "seller", "value": -1e300}] * 50)
    if not has_sales:
        site.ingest(purchases)
    assert names(site.recommend("new", objective="value"))[0] == "seller"
    assert expected(site, "value", "seller")[0] < 20


def test_a_shop_that_reports_orders_from_its_pages_is_ordered_by_value_too():
    events = (
        orders("cheap", 40, 10)
        + orders("dear", 30, 60)
        + [event("like", n, "cheap", START, value=1e9) for n in range(9)]
    )
    recommender = ingested([each | {"_public_arrival": each["time"]} for each in events])
    assert names(recommender.recommend("new", objective="value")) == ["dear", "cheap"]


def test_a_bad_objective_is_named():
    with pytest.raises(InputError, match="objective: unknown objective 'purchse'; did you mean 'purchase'"):
        ingested().recommend("u", objective="purchse")
    with pytest.raises(InputError, match=r"scenarios\.home\.objective: unknown objective 'money'"):
        ingested(scenarios={"home": {"objective": "money"}})


def test_with_no_outcomes_yet_every_kind_of_list_is_as_for_clicks():
    recommender = ingested([{"type": "item", "item": "bait", "fields": {"title": "red bait"}}], shop()[0])
    for ask in (recommender.recommend, recommender.recall, recommender.trending):
        assert names(ask(objective="value")) == names(ask())
    assert names(recommender.similar("bait", objective="cart")) == ["seller"]
    assert (
        recommender.search("red", objective="value", explain=True).items[0].explanation.contributions["objective"] == 0
    )


def test_what_is_learned_survives_a_restart(tmp_path):
    with Recommender(tmp_path, clock="events", settings=PLAIN) as recommender:
        for batch in shop():
            recommender.ingest(batch)
        before = expected(recommender, "value", "bait", "seller")
    with Recommender(tmp_path, clock="events", settings=PLAIN) as recommender:
        assert expected(recommender, "value", "bait", "seller") == before


KINDS = st.sampled_from(["click", "view", "cart", "purchase", "impression"])
VALUES = st.sampled_from([None, None, 0, 5, 80, -5, 1e308, -1e308])
ROWS = st.tuples(KINDS, st.integers(0, 2), st.sampled_from("abcdefghijkl"), st.integers(0, 40), VALUES)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(ROWS, min_size=30, max_size=60))
def test_estimates_are_sound_and_do_not_depend_on_batch_sizes(rows):
    events = [event(kind, user, item, START + day * DAY, value=value) for kind, user, item, day, value in rows]
    limits = {"items": 8, "history": 8}
    whole, single = ingested(events, limits=limits), ingested(*([each] for each in events), limits=limits)
    for objective in ("cart", "purchase", "value"):
        found = expected(whole, objective, *"abcdefghijkl")
        assert found == pytest.approx(expected(single, objective, *"abcdefghijkl"))
        assert np.isfinite(found).all()
        assert 0 < min(found) <= max(found) <= (np.inf if objective == "value" else 1)
