"""`rank` with a given order, and with fields that hold for one list."""

import random

import httpx
import numpy as np
import pytest

from benchmarks.search_page import measure
from freshrec import Client, Recommender
from freshrec.core.errors import InputError
from freshrec.simulator.search_page import SearchWorld
from tests.serving_support import served
from tests.sites import open_site  # noqa: F401

QUIET = {"embedding": {"enabled": False}}


def ids(result):
    return [entry.item for entry in result.items]


def priced(**prices):
    return [{"item": item, "fields": {"price": price}} for item, price in prices.items()]


def described(item, **fields):
    return {"type": "item", "item": item, "fields": fields}


def cheapest_is_clicked(lists):
    """Lists of five new items, each at a price level of its own."""
    chance, events = random.Random(0), []
    for n in range(lists):
        level = 10 ** chance.uniform(1, 4)
        prices = {f"i{n}-{place}": level * chance.uniform(1, 3) for place in range(5)}
        shared = {"user": f"u{n}", "request": f"q{n}", "time": 1.7e9 + n}
        events.append({"type": "impression", "items": priced(**prices)} | shared)
        events.append({"type": "click", "item": min(prices, key=prices.get)} | shared)
    return events


def test_a_lists_fields_override_the_catalogue_and_leave_it_alone():
    scenarios = {"capped": {"at_most": {"brand": 1}}, "sale": {"boosts": [{"filter": {"sale": True}, "factor": 99}]}}
    recommender = Recommender(settings=QUIET | {"scenarios": scenarios})
    recommender.ingest([described("a", price=10, brand="x"), described("b", price=99, brand="y")])
    items = [*priced(a=80, new=5), {"item": "b", "fields": {"price": 20, "brand": "x", "sale": True}}, "bare"]
    recommender.ingest({"type": "impression", "user": "u", "items": items})
    result = recommender.rank("u", items, ordered=True, filter={"price": {"lt": 50}}, fields=["price", "brand"])
    assert [(entry.item, entry.fields) for entry in result.items] == [
        ("new", {"price": 5}),
        ("b", {"price": 20, "brand": "x"}),
    ]
    assert set(ids(recommender.rank("u", items, filter={"brand": "x"}))) == {"a", "b"}
    assert ids(recommender.rank("u", items, ordered=True, scenario="capped")) == ["a", "new", "bare"]
    assert ids(recommender.rank("u", items, ordered=True, scenario="sale"))[0] == "b"
    assert ids(recommender.rank("u", items, filter={"brand": "z"})) == []
    assert recommender.item("a")["fields"] == {"price": 10, "brand": "x"}
    assert recommender.item("new")["fields"] == {}


def test_a_list_can_hide_an_item_but_not_reveal_one():
    recommender = Recommender(settings=QUIET)
    recommender.ingest([described("a", hidden=True), described("b"), described("c", expires="2001-01-01")])
    own = {"a": {"hidden": False}, "b": {"hidden": True}, "c": {"expires": "2099-01-01"}, "d": {"hidden": False}}
    own |= {"e": {"expires": "2001-01-01"}, "f": {"published": "2099-01-01"}}
    assert ids(recommender.rank("u", [{"item": item, "fields": fields} for item, fields in own.items()])) == ["d"]


def test_an_ordered_list_comes_back_as_given_page_by_page():
    recommender = Recommender(settings=QUIET)
    recommender.ingest([{"type": "click", "user": user, "item": "e"} for user in "uvwxyz"])
    first = recommender.rank("u", list("abacde"), n=2, ordered=True, exclude=["b"], explain=True)
    assert ids(first) == ["a", "c"]
    assert ids(recommender.rank("u", list("abacde"), ordered=True, after=first.request)) == ["b", "d", "e"]
    assert ids(recommender.rank("u", [], ordered=True)) == []


def test_the_order_stays_while_clicks_follow_it():
    recommender, chance = Recommender(settings=QUIET, clock="events"), random.Random(0)
    for n in range(300):
        items, shared = chance.sample("abcdefgh", 5), {"user": f"u{n % 20}", "request": f"q{n}", "time": 1.7e9 + n}
        clicked = chance.choices(items, [16, 8, 4, 2, 1])[0]
        recommender.ingest(
            [{"type": "impression", "items": items} | shared, {"type": "click", "item": clicked} | shared]
        )
    for items in ("abcdefgh", "hgfedcba"):
        assert ids(recommender.rank("u1", list(items), ordered=True)) == list(items)


def test_it_learns_a_price_against_the_list(open_site):  # noqa: F811
    site = open_site(**QUIET)
    site.ingest(cheapest_is_clicked(150))
    for level in (20, 5000):
        items = priced(a=2 * level, b=2.5 * level, c=1.8 * level, d=level, e=3 * level)
        assert ids(site.rank("new", items))[0] == "d"
        best = site.rank("new", items, ordered=True, explain=True).items[0]
        assert best.item == "d" and best.explanation.contributions["fields against the list"] > 0


@pytest.mark.parametrize("click_first", [False, True])
def test_a_repeat_click_on_a_touched_item_is_a_label(click_first):
    recommender, chance = Recommender(settings=QUIET, clock="events"), random.Random(0)
    for n in range(100):
        items, shared = [f"i{n}-{place}" for place in range(6)], {"user": f"u{n}", "time": 1.7e9 + 60 * n}
        touch = {"type": "like", "item": chance.choice(items)} | shared
        shared = shared | {"request": f"q{n}", "time": shared["time"] + 9}
        pair = [{"type": "impression", "items": items} | shared, {"type": "click", "item": touch["item"]} | shared]
        recommender.ingest([touch, *pair[:: -1 if click_first else 1]])
    recommender.ingest({"type": "like", "user": "new", "item": "e", "time": 1.7e9 + 6000})
    assert ids(recommender.rank("new", list("abcdef"), ordered=True, at=1.7e9 + 6009))[0] == "e"
    recommender.ingest({"type": "dislike", "user": "new", "item": "e", "time": 1.7e9 + 6010})
    assert ids(recommender.rank("new", list("abcdef"), ordered=True, at=1.7e9 + 6019))[-1] == "e"


def test_the_order_that_freshrec_showed_is_not_taken_for_the_given_one():
    """Users always want the last of the given items, which freshrec soon shows first."""
    recommender = Recommender(settings=QUIET, clock="events")
    for n in range(150):
        items, shared = [f"i{n}-{place}" for place in range(5)], {"user": f"u{n}", "time": 1.7e9 + n}
        result = recommender.rank(shared["user"], items, ordered=True)
        assert n < 60 or ids(result)[0] == items[-1]
        shared["request"] = result.request
        recommender.ingest({"type": "impression", "items": ids(result)} | shared)
        recommender.ingest({"type": "click", "item": items[-1]} | shared)


def test_browsing_after_the_click_is_no_label():
    recommender = Recommender(settings=QUIET, clock="events")
    for n in range(60):
        items, shared = [f"i{n}-{place}" for place in range(5)], {"user": f"u{n}", "time": 1.7e9 + n}
        feedback = [{"type": "click", "item": items[place]} | shared for place in (0, 4, 3)]
        recommender.ingest([{"type": "impression", "items": items} | shared, *feedback])
    assert ids(recommender.rank("new", list("abcde"), ordered=True)) == list("abcde")


def test_the_client_and_http_take_fields_and_an_order():
    with served() as site, Client(site.url) as client:
        assert not client.ingest(cheapest_is_clicked(60)).rejected
        result = client.rank("u", [*priced(a=np.float32(9), b=3, c=7), 4], ordered=True, fields=["price"], n=1)
        assert [(entry.item, entry.fields) for entry in result.items] == [("b", {"price": 3})]
        answer = httpx.get(f"{site.url}/v1/rank?items=x&items=y&ordered=true", trust_env=False).json()
        assert answer["request"][0] == "o" and len(answer["items"]) == 2


def test_what_it_learns_is_stored_and_does_not_depend_on_batches(tmp_path):
    events, items, scores = cheapest_is_clicked(60), priced(a=3, b=1, c=2), []
    for size in (41, len(events)):
        for start in range(0, len(events), size):  # a restart falls between a list and its click
            with Recommender(tmp_path / str(size), settings=QUIET, clock="events") as recommender:
                recommender.ingest(events[start : start + size])
        with Recommender(tmp_path / str(size), settings=QUIET, clock="events") as recommender:
            scores.append({entry.item: entry.score for entry in recommender.rank("u", items, ordered=True).items})
    assert scores[0] == pytest.approx(scores[1]) and next(iter(scores[0])) == "b"


def test_on_a_simulated_page_it_beats_the_rules():
    found = measure(SearchWorld(price_effect=4, position_bias=0.5), 450, embedding=False)
    mrr = {name: np.mean(ranks) for name, ranks in found.items()}
    assert mrr["freshrec"] > mrr["last touched first"] > mrr["given order"]


@pytest.mark.parametrize(
    ("ask", "reason"),
    [
        (lambda it: it.rank("u", [{"fields": {}}]), "items: entry 0: item: is missing"),
        (lambda it: it.rank("u", priced(a=float("inf"))), "items: a: fields: price: must be a finite number"),
        (lambda it: it.rank("u", ["a"], ordered="yes"), "ordered: must be true or false"),
        (lambda it: it.recommend("u", ordered=True), "ordered: is an option of rank alone"),
    ],
)
def test_a_bad_query_is_named(ask, reason):
    with pytest.raises(InputError, match=reason):
        ask(Recommender(settings=QUIET))
