"""Kinds of fault that users of recommenders meet, each with its right answer."""

import pytest

from freshrec.recall.retriever import channel_names
from tests.support import T0, click, counters, ids, impression, ingested, item


def crowd(items, users=5, prefix="u"):
    return [click(f"{prefix}{user}", name) for user in range(users) for name in items]


def test_pages_have_no_repeats_and_no_gaps_though_the_user_clicks_between_them():
    names = [f"i{n}" for n in range(30)]
    recommender = ingested([item(name) for name in names] + crowd(names[:20]))
    served, after = [], None
    for _ in range(3):
        page = recommender.recommend("reader", n=10, after=after)
        served, after = served + ids(page), page.request
        recommender.ingest([click("reader", ids(page)[0]), *crowd(names[25:], prefix=after[:9])])
    assert sorted(served) == sorted(names)
    assert ids(recommender.recommend("reader", after=after)) == []


def test_no_channel_and_no_fallback_returns_what_the_user_clicked():
    events = [item(name, tags=["sea"]) for name in ("hot", "a", "b", "c")] + crowd(["a", "hot", "b"])
    recommender = ingested([*events, click("me", "a"), click("me", "hot")])
    for channel in set(channel_names(recommender.settings)) - {"repeat"}:
        assert not {"hot", "a"} & set(ids(recommender.recall("me", channels=[channel])))
        assert sorted(ids(recommender.recommend("me", channels=[channel]))) == ["b", "c"]
    assert sorted(ids(recommender.trending(user="me"))) == sorted(ids(recommender.recommend("me"))) == ["b", "c"]


def test_hidden_and_expired_items_are_gone_at_once_and_the_list_stays_full():
    names = [f"i{n}" for n in range(12)]
    recommender = ingested([item(name, T0) for name in names] + crowd(names[:10]), clock="events")
    first, second, *_ = ids(recommender.recommend("new"))
    recommender.ingest([item(first, hidden=True), item(second, expires=T0 + 60)])
    assert second in ids(recommender.recommend("new", at=T0 + 59))
    assert set(ids(recommender.recommend("new", at=T0 + 60))) == set(names) - {first, second}


def test_a_new_item_is_a_neighbour_after_two_clicks():
    recommender = ingested(crowd(["x", "y", "z"], users=50) + crowd(["A"], prefix="a"))
    recommender.ingest([item("N"), *crowd(["A", "N"], users=2, prefix="n")])
    assert ids(recommender.similar("A"))[0] == "N"
    assert [neighbour["item"] for neighbour in recommender.item("A")["neighbours"]] == ["N"]


def test_groups_with_separate_tastes_and_a_common_hit_get_their_own_lists():
    left, right = [f"l{n}" for n in range(8)], [f"r{n}" for n in range(8)]
    recommender = ingested(crowd(["hit", *left], 20, "l") + crowd(["hit", *right], 20, "r"))
    recommender.ingest([click("lefty", "l0"), click("lefty", "hit"), click("righty", "r0"), click("righty", "hit")])
    assert set(ids(recommender.recommend("lefty", n=5))) <= set(left)
    assert set(ids(recommender.recommend("righty", n=5))) <= set(right)


def test_three_likes_on_a_topic_steer_the_list_and_the_channel_says_so():
    catalogue = [item(f"{topic}{n}", category=topic) for topic in ("sea", "city", "food") for n in range(20)]
    recommender = ingested(catalogue + crowd(["city0", "city1", "food0"], users=30))
    recommender.ingest([click("me", f"sea{n}", type="like") for n in range(3)])
    result = recommender.recommend("me", n=5)
    assert result.known_user
    assert all(entry.item.startswith("sea") and "tags" in entry.channels for entry in result.items)


@pytest.mark.parametrize("order", [1, -1])
def test_a_purchase_outweighs_a_view(order):
    events = [click(f"{name}{n}", each) for n in range(5) for name in "AB" for each in (name, f"near {name}")]
    recommender = ingested(events + [click("me", "A", type="purchase"), click("me", "B", type="view")][::order])
    assert ids(recommender.recommend("me")) == ["near A", "near B"]


def test_a_dislike_pushes_its_neighbours_and_its_tags_away():
    events = [click(f"{name}{n}", each) for n in range(5) for name in "AB" for each in (name, f"near {name}")]
    for name, other in ("AB", "BA"):
        recommender = ingested([*events, click("me", name, type="dislike")])
        assert ids(recommender.recommend("me"))[-1] == f"near {name}"
        tagged = ingested([item(f"{topic}{n}", category=topic) for topic in "AB" for n in range(3)])
        tagged.ingest(click("me", f"{name}0", type="dislike"))
        assert [each[0] for each in ids(tagged.recommend("me"))] == [other] * 3 + [name] * 2


@pytest.mark.parametrize("name", ["a-b", "a:b", "c++", "tv/audio;x", "naïve 书", "a\0b", " ", "007"])
def test_an_id_stays_itself(name):
    recommender = ingested([item(name), click(name, "other"), click("u", name)])
    assert ids(recommender.recommend(name)) == [name]
    assert recommender.user("u")["history"][0]["item"] == name
    recommender.ingest({"type": "delete_item", "item": name})
    assert recommender.item(name) is None
    assert ids(recommender.recommend(name)) == []


def test_an_event_sent_again_counts_once():
    batch = [click("u", "a", id="e1"), click("u", "a", id="e1"), impression("u", ["a"], id="e2")]
    recommender = ingested([])
    first, second = recommender.ingest(batch), recommender.ingest(batch)
    assert (first.accepted, first.duplicates, second.accepted, second.duplicates) == (2, 1, 0, 3)
    assert recommender.item("a")["counts"] == {"click": 1, "impression": 1}


@pytest.mark.parametrize(
    "time",
    [
        T0 + 0.25,
        T0 * 1000 + 250,
        T0 * 10**6 + 250_000,
        T0 * 10**9 + 250_000_000,
        "2023-11-14T22:13:20.250Z",
        "2023-11-14T23:13:20.25+01:00",
        f"{T0}.25",
    ],
)
def test_one_moment_in_any_form_is_one_moment(time):
    assert ingested([click("u", "a", time)]).user("u")["history"][0]["time"] == T0 + 0.25


def test_orphan_clicks_count_once_and_show_in_the_join_rate():
    events = [click("u", "a", T0, request="early"), impression("u", ["a", "b"], T0 + 1, request="early")]
    events += [click("u", "b", T0 + 86_400, request="early"), click("u", "c", T0 + 86_401, request="unknown")]
    recommender = ingested(events)
    assert [recommender.item(name)["counts"]["click"] for name in "abc"] == [1, 1, 1]
    assert (counters(recommender)["join", "joined"], counters(recommender)["join", "missed"]) == (1, 2)
    assert (counters(recommender)["shown",], counters(recommender)["picked",]) == (2, 2)


def test_one_list_and_its_click_are_one_impression_an_item():
    shown = impression("u", ["a", "b", "a"], request="r")
    recommender = ingested([shown, click("u", "a", request="r"), click("u", "a", request="r"), shown])
    assert recommender.item("a")["counts"] == {"impression": 1, "click": 2}
    assert counters(recommender)["picked",] == 1
