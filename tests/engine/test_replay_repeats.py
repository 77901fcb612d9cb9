"""With the clock taken from the events, a log alone decides the lists."""

from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshrec.core.times import DAY
from freshrec.simulator import Simulator, World
from tests.support import T0, click, counters, ids, impression, ingested

SMALL = {
    "limits": {"items": 96, "users": 120, "history": 16},
    "usercf": {"visitors": 64, "visitors_per_item": 8},
    "itemcf": {"neighbours": 8},
    "blend": {"budget": 100},
    "ranker": {"budget": 300},
}


def simulated_log():
    """Some clicks come ahead of their lists, some long after, and some twice."""
    simulator = Simulator(World(seed=5, users=200, items=120, new_items_per_hour=300, visits_per_second=1))
    events = list(chain(*simulator.catalogue(), *simulator.stream(5000, impressions=True)))
    events = [event | {"id": f"e{number}"} for number, event in enumerate(events)]
    for number in range(400, len(events) - 100, 23):
        events.insert(number + (1, 90)[number % 2], events.pop(number))
    for number in range(500, len(events), 301):
        events.insert(number + 3, events[number])
    events.insert(2000, {"type": "merge", "user": "u199", "from": "u198"})
    events.insert(3000, {"type": "delete_user", "user": "u197"})
    return events


def replayed(events, batch_size, ask_between=False):
    recommender = ingested([], clock="events", **SMALL)
    for start in range(0, len(events), batch_size):
        assert recommender.ingest(events[start : start + batch_size]).rejected == []
        if ask_between:
            recommender.recommend("u199", explain=True)
    return recommender


def lists(recommender):
    return [[(entry.item, entry.score) for entry in recommender.recommend(f"u{n}").items] for n in range(100, 200)]


@pytest.fixture(scope="module")
def log():
    return simulated_log()


@pytest.fixture(scope="module")
def at_once(log):
    recommender = replayed(log, len(log))
    scorer, models = recommender.runtime.scorer, recommender.runtime.scorer.models
    assert scorer.ranker_is_ready and models.learners["blend"].arrays.weights.any()
    assert recommender.item("a0") is None and any(recommender.user(f"u{n}") is None for n in range(50))
    return lists(recommender)


@pytest.mark.parametrize("batch_size", [1, 7, 1000])
def test_the_batch_size_and_queries_between_batches_change_nothing(log, at_once, batch_size):
    assert lists(replayed(log, batch_size, ask_between=batch_size == 7)) == at_once


traffic = st.fixed_dictionaries(
    {
        "type": st.sampled_from(["impression", "click", "purchase", "dislike"]),
        "user": st.sampled_from("uv"),
        "items": st.lists(st.sampled_from("abcd"), min_size=1, max_size=3),
    },
    optional={"request": st.sampled_from("rs"), "id": st.sampled_from("xyz"), "variant": st.just("new")},
)


@given(st.lists(traffic, min_size=2, max_size=24))
def test_any_mix_of_lists_baskets_and_duplicates_gives_one_state_at_once_or_one_by_one(events):
    def state(batches):
        recommender = ingested([click("first", "a", T0)] * 5, clock="events", ranker={"wait": "2s"})
        duplicates = sum(recommender.ingest(batch).duplicates for batch in batches)
        users = [recommender.runtime.stored_user(user) for user in "uv"]
        weights = recommender.runtime.scorer.models.learners["ranker"].dump()["steps"].tobytes()
        return duplicates, users, [recommender.item(item) for item in "abcd"], counters(recommender), weights

    events = [event | {"time": T0 + number} for number, event in enumerate(events)]
    assert state([events]) == state(events)


@pytest.mark.parametrize("place", [0, 1, 3, 300, 600])
@pytest.mark.parametrize("wild", [0, T0 - 3000 * DAY, T0 + 3000 * DAY, "9999-12-31"])
def test_one_wild_date_changes_little(wild, place):
    random = np.random.default_rng(0)
    events = [click(f"u{random.integers(60)}", f"i{n // 20 + random.geometric(0.2)}", T0 + 5 * n) for n in range(600)]
    tame, moved = (
        ingested([*events[:place], click("odd", "stray", time), *events[place:]], clock="events")
        for time in (T0 + 5 * min(place, 599), wild)
    )
    assert moved.runtime.now() == tame.runtime.now()
    both = [
        [set(ids(each.recommend(user))) for each in (tame, moved)] for user in [None, *(f"u{n}" for n in range(20))]
    ]
    assert min(len(ours & theirs) for ours, theirs in both) >= 8


@pytest.mark.parametrize("place", [0, 1, 3, 100])
def test_the_ranker_still_learns_after_a_wild_date(place):
    events = [impression(f"u{n}", ["a", "b"], T0 + 10 * n) for n in range(200)]
    events.insert(place, click("odd", "stray", T0 + 3000 * DAY))
    models = ingested(events, clock="events", ranker={"wait": "30s"}).runtime.scorer.models
    assert models.quality["ranker"].report().get("outcomes", 0) > 380
