"""Requests share no scratch, so they may overlap while the models stand still."""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, zip_longest
from typing import get_args

import numpy as np
import pytest

from freshrec import InputError
from freshrec.core.queries import Kind, check_query
from freshrec.core.settings.scenarios import Scenario
from freshrec.serving.lists.kinds import KINDS, make_list
from freshrec.serving.lists.scenarios import Plan
from freshrec.simulator import Simulator, World
from tests.support import ingested

SUBJECTS = {"rank": {"items": ["a1", "a2", "a3"]}, "similar": {"item": "a1"}, "search": {"text": "guide sail"}}
SUBJECTS["together"] = SUBJECTS["similar"]


@pytest.fixture(scope="module")
def site():
    simulator = Simulator(World(seed=5, users=40, items=200, new_items_per_hour=60, visits_per_second=1))
    events = list(chain(*simulator.catalogue(), *simulator.stream(1500, impressions=True)))
    site = ingested(events, clock="events", embedding={}, tree={"enabled": True})
    site.search("guide")  # embeds the items that wait
    assert site.runtime.scorer.ranker_is_ready
    return site


def state_of(site, user):
    return site.runtime.stored_user(user).user_state(user, site.settings.limits.history)


def steps(site, user, context, results):
    """Yields after each step of a request."""
    scorer = site.runtime.scorer
    with scorer.recall.open(state_of(site, user), site.runtime.now(), context) as request:
        yield
        request.eligibility.bar(request.history.slots)
        yield
        scorer.recall.gather(request)
        yield
        candidates = scorer.recall.offer(request, scorer.recall.defaults, 50)
        yield
        keys = scorer.models.catalogue.slots.arrays.key[candidates.slots]
        scored = scorer.blended(request, candidates, keys, scorer.item_features(candidates))
        yield
        scorer.rank(scored)
        results[user] = (*candidates, scored.logits)


def test_interleaved_requests_give_what_each_gives_alone(site):
    alone, interleaved, users = {}, {}, {"u1": {}, "u2": {"device": "phone"}}
    list(chain(*(steps(site, user, context, alone) for user, context in users.items())))
    list(zip_longest(*(steps(site, user, context, interleaved) for user, context in users.items())))
    np.testing.assert_equal(interleaved, alone)
    assert set(alone["u1"][0]) != set(alone["u2"][0])


def test_threads_need_no_lock(site):
    plan, now = Plan.of(Scenario(diversity=0.3)), site.runtime.now()
    users = [f"u{n}" for n in range(20)]
    asked = [
        (check_query(kind, {"user": user, "n": 10, **SUBJECTS.get(kind, {})}), state_of(site, user))
        for kind in KINDS
        for user in users
    ]

    def answer(pair):
        return make_list(site.runtime.scorer, pair[0], plan, pair[1], now).entries

    expected, interval = list(map(answer, asked)), sys.getswitchinterval()
    assert all(expected[:: len(users)])
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(answer, asked * 2)) == expected * 2
    finally:
        sys.setswitchinterval(interval)


def test_scratch_is_reused_even_after_a_bad_query(site):
    def next_scratch():
        with site.runtime.scorer.recall.open(state_of(site, "u1"), 0, {}) as request:
            return request.scratch

    before = next_scratch()
    with pytest.raises(InputError):
        site.recommend("u1", seen={"nonsense": "1d"})
    assert next_scratch() is before


def test_every_kind_of_query_is_registered():
    assert set(KINDS) == set(get_args(Kind))
