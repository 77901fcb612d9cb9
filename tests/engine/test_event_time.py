"""What a site holds depends on when events happened, and not on when they arrived."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshrec import Recommender
from freshrec.core.config import make_settings
from freshrec.core.intake import decode_events
from freshrec.core.times import DAY, HOUR
from freshrec.streams.admin.export import export_events
from freshrec.streams.admin.rebuild import rebuild
from tests.support import T0, click, ids, impression, ingested, item

YEAR = 365 * DAY


def delete_item(name, time=None):
    return {"type": "delete_item", "item": name, "time": time}


def delete_user(name, time=None):
    return {"type": "delete_user", "user": name, "time": time}


def user(name, time=None, **fields):
    return {"type": "user", "user": name, "time": time, "fields": fields}


def merge(source, target, time=None):
    return {"type": "merge", "from": source, "user": target, "time": time}


def history(recommender, name):
    return [entry["item"] for entry in (recommender.user(name) or {"history": []})["history"]]


def test_a_late_update_changes_only_what_no_later_one_has(open_site):
    site = open_site()
    site.ingest([item("a", T0 + 20, price=8, colour=None)], [item("a", T0 + 10, price=10, size="S", colour="red")])
    assert site.item("a")["fields"] == {"price": 8, "size": "S"}
    site.ingest([user("u", T0 + 20, town="Faro")], [user("u", T0 + 10, town="Porto", age=30)])
    assert site.user("u")["fields"] == {"town": "Faro", "age": 30}

    later = [delete_item("deleted", T0 + 20), item("hidden", T0 + 20, hidden=True), item("back", T0 + 30, price=1)]
    site.ingest(later, [item(name, T0 + 10, hidden=False, size="S") for name in ("deleted", "hidden", "back")])
    site.ingest([delete_item("back", T0 + 20)])
    assert sorted(ids(site.recommend())) == ["a", "back"]
    assert site.item("back")["fields"] == {"price": 1}
    site.ingest([item("hidden", hidden=False)])
    assert "hidden" in ids(site.recommend())


def test_a_backfill_leaves_today_the_latest_and_seen(open_site):
    site, now = open_site(limits={"history": 50}), time.time()
    backfill = [click("u", f"old {n}", now - DAY - n, id=f"e{n}") for n in range(120)]
    site.ingest([click("u", "today", now)], backfill[:80], backfill[80:])
    assert site.history("u") == [f"old {n}" for n in range(48, -1, -1)] + ["today"]
    assert "today" not in ids(site.recommend("u", n=200))
    site.ingest(backfill[80:])  # a retry, of events that are too old to be in the history
    assert site.item("old 119")["counts"] == {"click": 1}


def test_a_late_deletion_spares_what_came_after_it(open_site):
    site, now = open_site(), time.time()
    old = [click("u", "old", now - 2 * DAY), user("u", now - 2 * DAY, town="Porto")]
    site.ingest([*old, click("u", "today", now), user("u", now, age=30)], [delete_user("u", now - DAY)], old)
    assert site.history("u") == ["today"]
    assert site.user("u")["fields"] == {"age": 30}


def test_an_item_is_in_no_list_until_it_is_published(open_site):
    site, now = open_site(), time.time()
    dates = {"out": now - HOUR, "soon": now + 30, "embargoed": now + DAY}
    site.ingest([item(name, title="tides", published=date) for name, date in dates.items()])
    site.ingest([click(name, each) for name in "uv" for each in ("other", *dates)])
    for result in (site.recommend(), site.trending(), site.similar("other"), site.search("tides")):
        assert set(ids(result)) - {"other"} == {"out", "soon"}
    assert set(ids(site.rank(None, list(dates)))) == {"out", "soon"}
    assert "embargoed" in ids(site.recommend(at=now + DAY))


def test_a_late_event_follows_its_merged_id_until_that_user_is_deleted(open_site):
    site = open_site()
    site.ingest([click("cookie", "after", T0 + 30), user("ann", T0, town="Faro"), click("cookie", "b", T0 + 2, id="e")])
    site.ingest([merge("cookie", "ann", T0 + 20), merge("ann", "anne", T0 + 25)])
    site.ingest([click("cookie", "a", T0 + 1), click("cookie", "b", T0 + 2, id="e"), user("cookie", T0 + 3, age=30)])
    assert (site.history("anne"), site.history("cookie"), site.user("ann")) == (["a", "b"], ["after"], None)
    assert site.user("anne")["fields"] == {"town": "Faro", "age": 30}
    site.ingest([delete_user("anne", T0 + 40)], [click("cookie", "c", T0 + 4)])
    assert (site.user("anne"), site.user("ann"), site.history("cookie")) == (None, None, ["after"])
    assert not any(b"ann" in row for page in site.runtime.store.scan("notes") for row in page.values())


def teapots(gap):
    then = time.time() - gap
    baskets = [{"type": "purchase", "user": f"u{n}", "items": ["teapot", "cups"], "time": then + n} for n in range(100)]
    return [*baskets, click("z", "teapot", then + 200, "purchase")], [click("z", "trowel", None, "purchase")]


def test_one_purchase_after_years_does_not_outweigh_a_hundred_baskets(open_site):
    site = open_site()
    site.ingest(*teapots(5 * YEAR))
    cups, trowel = site.similar("teapot").items
    assert (cups.item, trowel.item) == ("cups", "trowel")
    assert trowel.score < 0.1 and 0.5 < cups.score < 2.1


@given(st.floats(HOUR, 1000 * YEAR), st.floats(0, 1), st.sampled_from(["conditional", "cosine", "iuf"]))
def test_scores_stay_in_range_across_any_gap(gap, part, similarity):
    old, new = teapots(gap)
    between = click("y", "cups", time.time() - part * gap)
    recommender = ingested([*old, between, *new], itemcf={"similarity": similarity})
    for name in ("teapot", "cups", "trowel"):
        assert all(0 <= entry.score < 2.1 for entry in recommender.similar(name).items)
        assert all(0 <= each["similarity"] <= 1.01 for each in recommender.item(name)["neighbours"])
    assert all(0 <= entry.score <= 1 for entry in recommender.recommend("z").items)
    assert recommender.item("teapot")["neighbours"][0]["item"] == "cups" or part < 1


@pytest.mark.parametrize("leap", [3 * DAY, 10 * YEAR])
def test_a_wrong_host_clock_does_no_lasting_harm(open_site, monkeypatch, leap):
    site, real, offset = open_site(), time.time_ns, [0]
    monkeypatch.setattr(time, "time_ns", lambda: real() + int(offset[0] * 1e9))
    site.ingest([click(f"u{n}", name) for n in range(20) for name in ("teapot", "cups")])
    offset[0] = leap
    wrong = [click(name, "stray") for name in "uvw"]
    site.ingest([*wrong, click("u", "teapot"), item("a", price=1), user("u", town="Faro"), delete_user("gone")])
    offset[0] = 0
    now = time.time()
    site.ingest([item("a", now, price=2), user("u", now, town="Porto"), click("gone", "back", now)])
    site.ingest([click(name, "news") for name in ("u", *(f"v{n}" for n in range(60)))])
    assert ids(site.trending())[0] == "news"
    assert ids(site.similar("teapot"))[0] == "cups"
    assert (site.item("a")["fields"], site.user("u")["fields"]) == ({"price": 2}, {"town": "Porto"})
    assert (site.history("u"), site.history("gone")) == (["stray", "teapot", "news"], ["back"])


names, people = st.sampled_from("abc"), st.sampled_from("uv")
fields = st.dictionaries(st.sampled_from(["price", "size"]), st.none() | st.integers(0, 3), max_size=2)
reserved = st.fixed_dictionaries(
    {}, optional={"hidden": st.none() | st.booleans(), "expires": st.sampled_from([None, T0, 9e9])}
)
events = st.one_of(
    st.builds(lambda name, own, more: item(name, **own, **more), names, fields, reserved),
    st.builds(delete_item, names),
    st.builds(lambda name, own: user(name, **own), people | st.just("cookie"), fields),
    st.builds(click, people | st.just("cookie"), names, type=st.sampled_from(["click", "purchase", "dislike"])),
    st.builds(lambda name, basket: click(name, None, items=basket), people, st.lists(names, min_size=1, max_size=3)),
    st.builds(impression, people, st.lists(names, min_size=1, max_size=3)),
    st.builds(click, st.just("gone"), st.sampled_from("xy")),
    st.builds(lambda own: user("gone", **own), fields),
    st.just(delete_user("gone")),
)


@pytest.mark.parametrize(("clock", "gap"), [("wall", 40 * DAY), ("events", 1), ("events", 40 * DAY)])
@given(log=st.lists(events, min_size=2, max_size=25), random=st.randoms(), size=st.integers(1, 25))
def test_any_shuffle_of_a_log_gives_the_same_state(clock, gap, log, random, size):
    def state(events, size):
        recommender = ingested([], clock, limits={"history": 8})
        for start in range(0, len(events), size):
            assert recommender.ingest(events[start : start + size]).rejected == []
        items = [(found["fields"], found["counts"]) if (found := recommender.item(name)) else None for name in "abc"]
        users = [recommender.user(name) or {} for name in ("u", "v", "gone", "cookie")]
        shown = set(ids(recommender.trending(at=T0 + 1))) - set("xy")
        return items, [(each.get("fields") or {}, each.get("history") or []) for each in users], shown

    dated = [*log, merge("cookie", "u")]
    dated = [event | {"time": T0 - (len(dated) - number) * gap} for number, event in enumerate(dated)]
    assert state(random.sample(dated, len(dated)), size) == state(dated, len(dated))


@given(log=st.lists(events, min_size=1, max_size=12), random=st.randoms())
def test_an_item_is_rebuilt_from_its_own_events(log, random):
    dated = [event | {"time": T0 + number} for number, event in enumerate(log)]
    first = ingested(dated)
    copied = [event for name in "abc" for event in first.runtime.scorer.models.item_events(name)]
    copied = [{"type": e.type, "item": e.item, "time": e.time, "fields": e.fields} for e in copied]
    second = ingested(random.sample([*copied, *dated[::2]], len(copied) + len(dated[::2])))
    for name in "abc":
        assert (second.item(name) or {}).get("fields", {}) == (first.item(name) or {}).get("fields", {})


def test_late_clicks_pair_with_those_around_them():
    clicks = [click(f"u{n}", name, T0 + 100 * n + step) for n in range(5) for step, name in enumerate("abc")]
    forward, backward = ingested(clicks), ingested(clicks[::-1])
    for recommender in (forward, backward):
        assert [each["item"] for each in recommender.item("a")["neighbours"]] == ["b", "c"]
        assert ids(recommender.recall(recent=["b"], channels=["itemcf"])) == ["c", "a"]


def test_an_evicted_item_keeps_its_deletion_and_its_embargo():
    marks = [delete_item("deleted", T0 + 20), item("embargoed", published=time.time() + DAY)]
    recommender = ingested([*marks, *(item(f"i{n}") for n in range(40))], limits={"items": 16})
    assert recommender.item("embargoed") is None
    recommender.ingest([item("deleted", T0 + 10), click("u", "embargoed"), click("u", "deleted")])
    assert not {"deleted", "embargoed"} & set(ids(recommender.trending(n=50)))


TWO_MERGES = [click("cookie", "x"), merge("cookie", "ann"), click("cookie", "y"), merge("cookie", "bo")]
DATED = [event | {"time": T0 + number} for number, event in enumerate(TWO_MERGES)]


@pytest.mark.parametrize(
    ("batches", "left"),
    [
        ([[*TWO_MERGES, delete_user("bo")]], {"ann": ["x"]}),
        ([[event] for event in (*TWO_MERGES, delete_user("ann"))], {"bo": ["y"]}),
        ([DATED, [click("bo", "z", T0 + 9)], [delete_user("bo", T0 + 5)]], {"ann": ["x"], "bo": ["z"]}),
        ([DATED[1::2], DATED[::2], [delete_user("bo", T0 + 5)]], {"ann": ["x"]}),
        ([DATED[:3], [delete_user("bo", T0 + 5)], DATED[3:]], {"ann": ["x"]}),
        ([[delete_user("bo", T0 + 5), *DATED]], {"ann": ["x"]}),
        ([TWO_MERGES, [delete_user("cookie")]], {"ann": ["x"], "bo": ["y"]}),
    ],
)
def test_a_deletion_erases_from_the_log_just_what_it_removes_from_the_state(batches, left):
    def histories(recommender):
        return {name: found for name in ("ann", "bo", "cookie") if (found := history(recommender, name))}

    settings = make_settings({"data": "data"})
    with Recommender("data") as recommender:
        for events in batches:
            recommender.ingest(events)
        assert histories(recommender) == left
    exported = [event.item for event in decode_events(b"".join(export_events(settings))) if event.item]
    assert sorted(exported) == sorted(name for names in left.values() for name in names)
    rebuild(settings, partial=False)
    with Recommender("data") as recommender:
        assert histories(recommender) == left
