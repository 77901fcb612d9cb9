"""The contract that every registered channel keeps."""

import math

import pytest

from freshrec.recall.retriever import CHANNELS
from tests.support import T0, click, ids, ingested, item

NAMES = [f"i{n}" for n in range(12)]


@pytest.fixture(params=[kind.name for kind in CHANNELS])
def channel(request):
    return request.param


@pytest.fixture
def made(request, channel):
    text = {"model": request.getfixturevalue("text_model")} if channel == "text" else {}
    return lambda events: ingested(events, clock="events", embedding={}, tree={"enabled": True}, text=text)


@pytest.fixture
def site(made):
    """Everyone has taken everything, so with `seen` off every channel has something for "me"."""
    events = [
        item(name, T0, published=T0, tags=["sea"], side=("left", "right")[n % 2], price=n)
        for n, name in enumerate(NAMES)
    ]
    events += [click(user, name, T0 + n) for n, name in enumerate(NAMES) for user in ("a", "b", "c", "me")]
    return made(events)


def offered(site, channel, **options):
    return ids(site.recall("me", channels=[channel], seen={"click": 0}, **options))


def test_empty_state_gives_empty_lists(made, channel):
    empty = made([])
    for ask in (empty.recall, empty.recommend):
        assert ask("me", channels=[channel]).items == ask(None, recent=["a"], channels=[channel]).items == []


def test_an_unknown_user_or_item_is_no_error_and_is_not_stored(site, channel):
    stranger = site.recommend("stranger", 5, channels=[channel])
    assert len(stranger.items) == (0 if channel == "repeat" else 5) and not stranger.known_user
    for result in (site.recall(None, recent=["?"], channels=[channel]), site.similar("?", channels=[channel])):
        assert set(ids(result)) <= set(NAMES)
    assert site.user("stranger") is site.item("?") is None


def test_entries_are_distinct_sorted_and_credited(site, channel):
    entries = site.recall("me", 5, channels=[channel], seen={"click": 0}).items
    scores = [entry.score for entry in entries]
    assert len({entry.item for entry in entries}) == len(entries) == 5
    assert all(map(math.isfinite, scores)) and scores == sorted(scores, reverse=True)
    assert all(entry.channels == [channel] for entry in entries)


def test_only_eligible_items_are_offered(site, channel):
    hidden, expired, deleted, excluded, disliked, *rest = offered(site, channel)
    site.ingest([item(hidden, hidden=True), item(expired, expires=T0), {"type": "delete_item", "item": deleted}])
    site.ingest(click("me", disliked, type="dislike"))
    left = offered(site, channel, exclude=[excluded])
    assert rest and set(rest) <= set(left) and not {hidden, expired, deleted, excluded, disliked} & set(left)
    assert site.recall("me", channels=[channel], seen={"click": "forever"}).items == []


def test_a_filter_holds_and_comes_before_the_cut(site, channel):
    wanted = {"i1", "i3"} & set(offered(site, channel))
    assert wanted and set(offered(site, channel, n=2, filter={"side": "right", "price": {"lt": 5}})) == wanted
    assert offered(site, channel, filter={"side": "neither"}) == []
