"""What the recommender learns from the lists that it was told were shown. All data is simulated."""

from collections import Counter

import numpy as np
import pytest

from freshrec.online_models.counts.click_rates import item_rate
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.users.history import ENTRY, UserHistories
from freshrec.online_models.users.profile import Profile
from freshrec.recall import exposure
from freshrec.recall.exposure_records import ShownItems, merged_records, record_lists
from tests.sites import open_site  # noqa: F401
from tests.support import T0, click, ids, impression, ingested, item

NAMES = [f"i{n}" for n in range(40)]
TOPICS = ("sea", "city", "food", "art")
CATALOGUE = [item(name, T0, category=TOPICS[n % 4]) for n, name in enumerate(NAMES)]


def visits(count, users, make_list, chance, seed=0):
    """`chance` takes the user's number, the item, its position, and how often the user has passed it over."""
    random, passes, clicked, events = np.random.default_rng(seed), Counter(), set(), []
    for number in range(count):
        user, time = number % users, T0 + number
        shown = [name for name in make_list(random, user) if (user, name) not in clicked]
        events += [impression(f"u{user}", shown, time, request=str(number))] * bool(shown)
        for position, name in enumerate(shown):
            if random.random() < chance(user, name, position, passes[user, name]):
                events.append(click(f"u{user}", name, time, request=str(number)))
                clicked.add((user, name))
            passes[user, name] += 1
    return events


def any_ten(random, _):
    return random.choice(NAMES, 10, replace=False).tolist()


def site(events, **settings):
    return ingested(CATALOGUE + events, clock="events", embedding={"enabled": False}, **settings)


def rates_of(recommender):
    return recommender.runtime.scorer.models.click_rates.arrays


def rate_of(recommender, name):
    return item_rate(rates_of(recommender), recommender.runtime.scorer.models.catalogue.find([name])[0])


@pytest.fixture
def trained():
    return site(visits(300, 300, any_ten, lambda _, name, position, __: 0.3 / (1 + NAMES.index(name) // 10)))


@pytest.mark.parametrize(("fatigue", "slope"), [(0.5, 1.0), (1.0, 0.0)])
def test_fatigue_and_attention_are_learned(fatigue, slope):
    events = visits(
        1500, 100, any_ten, lambda _, __, position, passes: 0.15 * fatigue**passes / (1 + position) ** slope
    )
    rates = rates_of(site(events, ranker={"budget": 0}))
    assert rates.fatigue[1:4] == pytest.approx(fatigue ** np.arange(1, 4), abs=0.17)
    assert rates.attention[1:5] / rates.attention[0] == pytest.approx(np.arange(2.0, 6) ** -slope, abs=0.2)


def test_an_items_rate_is_corrected_for_its_position():
    def make_list(random, _):
        return ["top", *any_ten(random, _)[:8], "bottom"] if random.random() < 0.5 else any_ten(random, _)

    def chance(_, name, position, __):
        return {"top": 0.2, "bottom": 0.5}.get(name, 0.2) / (1 + position) ** 0.7

    recommender = site(visits(1000, 1000, make_list, chance), ranker={"budget": 0})
    assert recommender.item("top")["counts"]["click"] > 1.5 * recommender.item("bottom")["counts"]["click"]
    assert ids(recommender.recall("new", 1, channels=["rate"])) == ["bottom"]


def test_an_items_rate_is_corrected_for_its_audience():
    """Two items are as good, but one is shown only to those who love its topic."""
    pair = [item(name, T0, category="sea") for name in ("for fans", "for others")]

    def chance(user, name, *_):
        return 0.5 if user % 2 and (name not in NAMES or NAMES.index(name) % 4 == 0) else 0.05

    def make_list(random, user):
        lists[user] += 1
        return any_ten(random, user) if lists[user] < 8 else ["for fans" if user % 2 else "for others"]

    lists = Counter()
    recommender = site(pair + visits(8 * 200, 200, make_list, chance), ranker={"budget": 0})
    clicks = [recommender.item(name)["counts"]["click"] for name in ("for fans", "for others")]
    assert rate_of(recommender, "for fans") / rate_of(recommender, "for others") < 0.5 * clicks[0] / clicks[1]


def ignoring(recommender, times):
    lists = []
    for number in range(times):
        lists.append(ids(recommender.recommend("bored", at=T0 + 1000 + number)))
        recommender.ingest([impression("bored", lists[-1], T0 + 1000 + number)])
    return lists


def test_ignored_items_give_way_with_the_ranker_and_before_it_is_ready(trained):
    early = site([click(f"u{user}", name, T0) for user in range(5) for name in NAMES[:10]])
    assert trained.runtime.scorer.ranker_is_ready and not early.runtime.scorer.ranker_is_ready
    for recommender in (trained, early):
        lists = ignoring(recommender, 31)
        assert set(lists[30]) != set(lists[0]) and len({name for each in lists for name in each}) >= 20


def test_fatigue_reaches_recall_and_wears_off(trained):
    def offered(user, at):
        return set(ids(trained.recall(user, 5, channels=["rate"], at=at)))

    best = offered("bored", T0 + 1000)
    trained.ingest([impression("bored", sorted(best), T0 + 1000 + n) for n in range(12)])
    assert not best & offered("bored", T0 + 2000)
    assert len(best & offered("bored", T0 + 60 * 86_400)) >= 2


def test_recall_follows_the_tags_that_drew_clicks_and_a_dislike_takes_a_click_back(trained):
    def topics():
        return {TOPICS[NAMES.index(name) % 4] for name in ids(trained.recall("me", 3, channels=["rate"]))}

    trained.ingest([impression("me", NAMES[20:], T0 + 1000), *(click("me", name, T0 + 1001) for name in NAMES[21::4])])
    assert topics() == {"city"}
    trained.ingest([click("me", name, T0 + 1002, type="dislike") for name in NAMES[21::4]])
    assert "city" not in topics()


def test_optimism_is_larger_for_an_untried_item_and_stays_out_of_rank(trained):
    trained.ingest(item("untried", T0 + 400, category="sea"))
    given, listed = trained.rank("new", ["untried", "i0"]), trained.recommend("new", 41)
    before, after = ({entry.item: entry.score for entry in result.items} for result in (given, listed))
    assert 0.8 < after["i0"] / before["i0"] < 1 < after["untried"] / before["untried"] < 1.3


def test_a_site_without_impressions_is_offered_nothing_by_rate_and_stores_nothing():
    recommender = site([click(f"u{user}", name, T0) for user in range(20) for name in NAMES[:10]])
    assert not any("rate" in entry.channels for entry in recommender.recommend("new", 40).items)
    assert recommender.runtime.scorer.models.click_rates.dump(41) == {}


def test_the_rates_survive_a_snapshot(trained):
    loaded = SharedModels(trained.settings)
    loaded.load(trained.runtime.scorer.models.dump())
    for ours, theirs in zip(rates_of(trained), loaded.click_rates.arrays, strict=True):
        assert np.array_equal(ours, theirs)


@pytest.mark.parametrize("seed", range(3))
def test_a_record_counts_each_pass_and_keeps_the_latest_items(trained, seed):
    random, models, packed, expected = np.random.default_rng(seed), trained.runtime.scorer.models, b"", Counter()
    for number in range(150):
        keys = random.choice(300 if number < 50 else 5000, 12, replace=False).astype(np.uint64) + 1
        shown = ShownItems(keys, models.catalogue.slots.find(keys), np.arange(12), np.array([0, 12]))
        user = UserHistories.of([1], [T0 + 300 * number], [np.zeros(0, ENTRY)])
        packed = record_lists(models, {1: packed}, user, shown, Profile((0.0,))).records[1]
        record = np.frombuffer(packed, exposure.SHOWN_ITEM)
        expected.update(keys.tolist())
        assert number >= 50 or dict(record[["item", "passes"]].tolist()) == expected
        assert len(record) <= exposure.KEPT_ITEMS and np.isin(keys, record["item"]).all()
        assert (np.diff(record["item"].astype(int)) > 0).all()
    doubled = np.frombuffer(merged_records(packed, packed), exposure.SHOWN_ITEM)
    assert doubled["passes"].tolist() == (2 * record["passes"]).tolist()


def test_every_runtime_learns_rates_and_fatigue_but_little_from_made_up_users(open_site):  # noqa: F811
    running = open_site(embedding={"enabled": False})

    def lists(prefix, count, liked):
        for user in (f"{prefix}{n}" for n in range(count)):
            yield from (impression(user, ["good", "poor", "pushed"], request="r"), click(user, liked, request="r"))

    running.ingest([item(name) for name in ("good", "poor", "pushed")], list(lists("u", 20, "good")))
    running.ingest_public(list(lists("made up ", 60, "pushed")))
    assert ids(running.recall("new", 1, channels=["rate"])) == ["good"]
    running.ingest([impression("bored", ["good"], request=str(n)) for n in range(30)])
    assert ids(running.recall("bored", 1, channels=["rate"])) != ["good"]
    running.ingest([{"type": "delete_user", "user": "bored"}])
    assert ids(running.recall("bored", 1, channels=["rate"])) == ["good"]
