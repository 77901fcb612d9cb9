"""Plug-in channels and rules inside a recommender."""

import math
from itertools import count, repeat

import pytest
from msgspec.structs import replace

from freshrec.core.queries import Entry
from freshrec.engine.sampling import WARM_UP
from freshrec.recall.plugin_calls import plugin_failures
from freshrec.recall.retriever import channel_names
from tests.support import T0, click, counters, ids, impression, ingested, item

NAMES = [f"i{n}" for n in range(300)]
FUNCTIONS, NUMBERS = {}, count()


class Channel:
    def __init__(self, name):
        self.name, self.recall = name, FUNCTIONS[name]


class Rule:
    def __init__(self, name):
        self.name, self.rerank = name, FUNCTIONS[name]


def site_with(kind=None, function=None, **settings):
    """Returns a recommender and the name of its plug-in."""
    name = f"mine{next(NUMBERS)}"
    FUNCTIONS[name] = function
    if kind:
        settings["plugins"] = {name: {"class": f"{__name__}:{kind.__name__}", "options": {"name": name}}}
    events = [item(each, T0, price=n, side="ab"[n % 2]) for n, each in enumerate(NAMES)]
    events += [click(f"early{n}", NAMES[n % 8], T0) for n in range(WARM_UP)]  # the blend learns from the later ones
    events += [click(f"u{user}", NAMES[n], T0 + n) for n in range(8) for user in range(n, 8)]
    return ingested(events, clock="events", **settings), name


def dearest(request, n):
    return {NAMES[price]: price for price in range(299, -1, -1)[:n]}


def test_a_channel_offers_by_default_and_by_name_only_what_is_eligible():
    site, name = site_with(Channel, lambda request, n: {"unknown": 1000, **dearest(request, n - 1)})
    site.ingest([item("i299", hidden=True), click("me", "i298")])
    assert channel_names(site.settings)[-1] == name
    assert any(name in entry.channels for entry in site.recommend("me", 50).items)
    assert ids(site.recall("me", 2, channels=[name], exclude=["i297"])) == ["i296", "i295"]
    assert ids(site.recall("me", 2, channels=[name], filter={"price": {"lt": 20}})) == ["i19", "i18"]


def test_a_channel_is_told_of_the_user_in_queries_and_in_training():
    told = []
    site, _ = site_with(Channel, lambda request, n: told.append(request) or {})
    site.ingest([{"type": "user", "user": "me", "fields": {"country": "PT"}}, click("me", "i1"), click("me", "i2")])
    assert (told[-1].user, told[-1].history) == ("me", ("i1",))
    site.rank("me", ["i5"], context={"device": "phone"})
    request = told[-1]
    assert (request.kind, request.user, request.history) == ("rank", "me", ("i2", "i1"))
    assert (request.user_fields, request.context) == ({"country": "PT"}, {"device": "phone"})
    assert (request.fields_of("i5")["price"], request.fields_of("?")) == (5, {})


@pytest.mark.parametrize("is_right", [True, False])
def test_the_blend_learns_a_channels_share(is_right):
    guesses = {f"v{n}": {NAMES[n]: 1} for n in range(300)}
    site, name = site_with(Channel, lambda request, n: guesses.get(request.user, {}))
    site.ingest([click(f"v{n}", NAMES[n if is_right else 0], T0 + n) for n in range(10, 140)])
    if is_right:
        site.ingest([impression("v200", ["i200"], T0 + 200)])
        assert counters(site)["channel", name, "shown"] == 1
    scorer = site.runtime.scorer
    with scorer.recall.open(site.runtime.stored_user("v1").user_state("v1", 10), T0, {}) as request:
        growth = scorer.shares(request)[-1] / scorer.blend.prior.shares[-1]
    assert growth > 1 if is_right else growth < 1


@pytest.mark.parametrize(
    "recall",
    [
        lambda *_: 1 / 0,
        *(lambda *_, bad=bad: bad for bad in (None, ["i1"], {1: 1}, {"i1": "1"}, {"i1": -1}, {"i1": math.nan})),
    ],
)
def test_a_failing_channel_is_counted_and_loses_no_event_or_list(recall, caplog):
    site, name = site_with(Channel, recall)
    assert site.ingest([impression("u0", ["i9"], request="r"), click("u0", "i9", request="r")]).rejected == []
    assert len(site.recommend("u0").items) == 10
    assert 0 < len(caplog.records) <= 2 < plugin_failures()[name]


def test_a_rule_reorders_rescores_and_drops():
    def cheap_last(request, entries):
        assert [entry.score for entry in entries] == sorted((entry.score for entry in entries), reverse=True)
        return [replace(entry, score=1.0) for entry in sorted(entries, key=lambda each: -each.fields["price"])[:-1]]

    site, _ = site_with(Rule, cheap_last)
    entries = site.rank("me", ["i1", "i3", "i2"]).items
    assert [(entry.item, entry.score, entry.fields) for entry in entries] == [("i3", 1, None), ("i2", 1, None)]


def test_a_strict_rule_gets_more_candidates_and_runs_before_caps_and_pins():
    rules = {"at_most": {"side": 2}, "pins": [{"item": "i1", "position": 0}]}
    site, _ = site_with(
        Rule,
        lambda request, entries: [entry for entry in entries if 100 <= entry.fields["price"] < 104],
        scenarios={"home": rules},
    )
    assert set(ids(site.recommend("me"))) == {"i100", "i101", "i102", "i103"}
    shown = ids(site.recommend("me", scenario="home"))
    assert shown[0] == "i1" and len(shown) == 4 and set(shown[1:]) < set(NAMES[100:104])


def spoil(request, entries):
    entries[0].score = 99
    raise RuntimeError


@pytest.mark.parametrize(
    "rerank",
    [
        spoil,
        lambda *_: None,
        lambda *_: ["i1"],
        lambda *_: [Entry("added", 1, [])],
        lambda _, entries: repeat(entries[0]),
        lambda _, entries: [replace(entries[0], score=math.inf)],
    ],
)
def test_a_failing_rule_is_counted_and_skipped(rerank):
    site, name = site_with(Rule, rerank)
    assert site.recommend("u3").items == site_with()[0].recommend("u3").items
    assert plugin_failures()[name] == 1
