"""Each kind of query and its options, and the events that change who and what exists."""

import pytest

from tests.support import T0, click, ids, impression, ingested, item

DAY = 86_400


def together(*items, users=4):
    return [click(f"{'+'.join(items)} {n}", name, T0) for n in range(users) for name in items]


def history(recommender, user):
    return [entry["item"] for entry in recommender.user(user)["history"]]


@pytest.fixture
def shop():
    events = together("tea", "pot") + together("bread", "jam") + together("soap", users=9)
    return ingested([item("pot", T0, title="Pot", price=9), *events, click("me", "tea", T0)], clock="events")


def test_recent_items_stand_for_a_history_and_write_nothing(shop):
    before = shop.item("bread")
    assert ids(shop.recommend("me"))[0] == ids(shop.recommend(None, recent=["tea"]))[0] == "pot"
    assert set(ids(shop.recommend("me", 2, recent=["bread"]))) == {"pot", "jam"}
    assert shop.item("bread") == before and history(shop, "me") == ["tea"]


def test_a_stranger_gets_what_is_hot_and_is_told_so(shop):
    result = shop.recommend("stranger")
    assert not result.known_user and shop.recommend("me").known_user
    assert ids(result)[0] == ids(shop.trending())[0] == "soap" and shop.recommend("me", 0).items == []


def test_named_channels_answer_alone_in_recall_and_first_in_recommend(shop):
    assert ids(shop.recall("me", channels=["itemcf"])) == ["pot"]
    entries = shop.recommend("me", 3, channels=["itemcf"]).items
    assert entries[0].item == "pot" and [entry.channels for entry in entries[1:]] == [["trending"]] * 2


def test_rank_returns_each_candidate_once_seen_and_unknown_ones_too(shop):
    ranked = ids(shop.rank("me", ["new", "jam", "pot", "tea", "newer", "pot"]))
    assert sorted(ranked) == ["jam", "new", "newer", "pot", "tea"] and ranked.index("pot") < ranked.index("jam")
    shop.ingest(item("jam", hidden=True))
    assert ids(shop.rank("me", ["new", "jam", "pot", "tea"], exclude=["new"], seen={"click": "1d"})) == ["pot"]
    assert shop.rank("me", []).items == []


def test_similar_takes_a_cart_in_any_order_and_leaves_it_out(shop):
    one, other = shop.similar(["tea", "bread"]), shop.similar(["bread", "tea"])
    assert set(ids(one)[:2]) == {"pot", "jam"} and not {"tea", "bread"} & set(ids(one))
    assert {e.item: e.score for e in one.items} == pytest.approx({e.item: e.score for e in other.items})
    assert ids(shop.similar("pot"))[0] == "tea" and "tea" not in ids(shop.similar("pot", user="me"))


def test_fields_are_returned_as_asked_and_updates_merge(shop):
    shop.ingest(item("pot", price=None, colour="red"))
    first, second = shop.recommend("me", 2, fields=["title", "price", "colour"]).items
    assert (first.fields, second.fields) == ({"title": "Pot", "colour": "red"}, {})
    assert shop.recommend("me").items[0].fields is None


def test_explain_names_the_history_behind_an_entry_and_changes_no_score(shop):
    shop.ingest(click("me", "bread"))
    plain, explained = shop.recommend("me").items, shop.recommend("me", explain=True).items
    assert [(e.item, e.score) for e in plain] == [(e.item, e.score) for e in explained]
    assert {e.item: e.explanation.because for e in explained} == {"pot": ["tea"], "jam": ["bread"], "soap": []}
    sizes = [abs(term) for term in explained[0].explanation.contributions.values()]
    assert sizes and sizes == sorted(sizes, reverse=True) and plain[0].explanation is None


@pytest.mark.parametrize("kind", ["recommend", "recall", "trending", "similar", "rank"])
def test_pages_cover_everything_once(kind):
    names = [f"i{n}" for n in range(130)]
    recommender = ingested([*(click("u", name, T0) for name in ["seed", *names]), click("me", "seed")], clock="events")
    subject = {"similar": {"item": "seed"}, "rank": {"items": names}}.get(kind, {})
    served, after = [], None
    for _ in range(6):
        page = getattr(recommender, kind)(user="me", n=25, after=after, **subject)
        served, after = served + ids(page), page.request
    assert sorted(served) == sorted(names)


def test_seen_lets_an_item_back_after_its_own_types_time():
    events = [click("me", name, T0, name) for name in ("purchase", "view", "click")]
    recommender, seen = ingested(events, clock="events"), {"purchase": "3d", "view": "0s"}
    assert ids(recommender.recommend("me", at=T0 + 999 * DAY)) == []
    assert ids(recommender.recommend("me", seen=seen, at=T0 + 3 * DAY - 1)) == ["view"]
    assert set(ids(recommender.recommend("me", seen=seen, at=T0 + 3 * DAY))) == {"view", "purchase"}


def test_the_repeat_channel_offers_what_was_taken_most_and_not_what_was_disliked():
    bought = ["milk", "eggs", "milk", "salt", "milk", "eggs", "kale"]
    events = [click("me", name, T0 + day * DAY, "purchase") for day, name in enumerate(bought)]
    recommender = ingested([*together("other"), *events, click("me", "kale", T0 + 6 * DAY, "dislike")], clock="events")
    assert ids(recommender.recall("me", channels=["repeat"])) == ["milk", "eggs", "salt"]
    options = {"channels": ["repeat"], "seen": {"purchase": "36h"}, "at": T0 + 6 * DAY}
    assert ids(recommender.recall("me", **options)) == ["milk", "salt"]
    assert ids(recommender.recommend("me")) == ["other"]


def test_a_basket_has_no_order_and_counts_each_item_once():
    one, other = (
        ingested([click("u", None, T0, "purchase", items=items, id="order")] * 2, clock="events")
        for items in (["a", "b", "c"], ["c", "a", "b", "a"])
    )
    assert [one.item(name) for name in "abc"] == [other.item(name) for name in "abc"]
    assert one.item("a")["counts"] == {"purchase": 1}
    strengths = [neighbour["similarity"] for name in "abc" for neighbour in one.item(name)["neighbours"]]
    assert len(strengths) == 6 and min(strengths) > 0


def test_require_catalogue_holds_an_item_back_until_it_is_described():
    recommender = ingested([item("listed"), *together("listed", "ghost")], require_catalogue=True)
    assert ids(recommender.trending()) == ["listed"] and ids(recommender.similar("listed")) == []
    recommender.ingest(item("ghost"))
    assert ids(recommender.similar("listed")) == ["ghost"]
    assert recommender.item("ghost")["counts"] == {"click": 4}


def test_a_merge_moves_what_was_done_so_far(shop):
    fields = [("cookie", {"country": "PT", "plan": "none"}), ("me", {"plan": "paid"})]
    shop.ingest([{"type": "user", "user": user, "fields": each} for user, each in fields])
    shop.ingest([click("cookie", "bread", T0 - 5), {"type": "merge", "user": "me", "from": "cookie"}])
    assert history(shop, "me") == ["bread", "tea"] and shop.user("cookie") is None
    assert shop.user("me")["fields"] == {"country": "PT", "plan": "paid"}
    assert set(ids(shop.recommend("me", 2))) == {"pot", "jam"} and shop.item("bread")["counts"] == {"click": 5}
    shop.ingest([click("cookie", "soap"), {"type": "merge", "user": "me", "from": "me"}])
    assert history(shop, "cookie") == ["soap"] and history(shop, "me") == ["bread", "tea"]


def test_a_deleted_user_is_gone_and_their_late_events_do_not_bring_them_back(shop):
    shop.ingest([click("me", "secret", T0), impression("me", ["pot"], T0)])
    assert "secret" in ids(shop.recall(None, recent=["tea"], channels=["usercf"]))
    shop.ingest([{"type": "delete_user", "user": "me", "time": T0 + 10}, click("me", "jam", T0 + 5)])
    assert shop.user("me") is None and not shop.recommend("me").known_user
    assert "secret" not in ids(shop.recall(None, recent=["tea"], channels=["usercf"]))
    shop.ingest(click("me", "soap", T0 + 20))
    assert history(shop, "me") == ["soap"]


@pytest.mark.parametrize("crowd", [0, 100], ids=["kept", "evicted"])
def test_only_an_item_event_brings_a_deleted_item_back(crowd):
    recommender = ingested([item("a", price=1), {"type": "delete_item", "item": "a"}], limits={"items": 16})
    recommender.ingest([item(f"i{n}") for n in range(crowd)])
    assert ids(recommender.rank("u", ["a"])) == []
    recommender.ingest([click("u", "a"), impression("u", ["a"])])
    assert recommender.item("a") is None and "a" not in ids(recommender.trending(100))
    recommender.ingest(item("a", title="Again"))
    assert recommender.item("a")["fields"] == {"title": "Again"} and "a" in ids(recommender.trending(100))


def test_buy_again_holds_only_what_the_user_took():
    events = [click("a", "tea", type="purchase"), click("b", "trowel", type="purchase")]
    recommender = ingested(events, scenarios={"again": {"channels": ["repeat"]}})
    for options in ({"channels": ["repeat"]}, {"scenario": "again"}):
        assert ids(recommender.recommend("a", **options)) == ["tea"]
        assert ids(recommender.recommend("stranger", **options)) == []
    assert ids(recommender.recommend("a", channels=["repeat", "itemcf"])) == ["tea", "trowel"]
