"""The incremental counts against batch computations of the same formulas."""

import math
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshrec.core.keys import key_of
from freshrec.core.times import DAY, HOUR
from freshrec.online_models.counts.popularity import HALF_LIVES
from freshrec.online_models.users.history import ENTRY
from freshrec.recall.channels.itemcf import similarities
from freshrec.recall.request import RECENT, UserState
from tests.support import T0, click, ids, ingested, item

ITEMS = [f"i{n}" for n in range(12)]
STREAMS = st.lists(
    st.tuples(st.sampled_from("uvwxyz"), st.sampled_from(ITEMS), st.integers(1, 3000)), min_size=1, max_size=60
)
BATCH_SIZES = st.integers(1, 60)
NO_DECAY = {"fast_half_life": "forever", "slow_half_life": "forever", "window": 100, "neighbours": 64}


def timed(stream):
    times = T0 + np.cumsum([gap for _, _, gap in stream])
    return [(user, name, int(time)) for (user, name, _), time in zip(stream, times, strict=True)]


def learned(clicks, batch_size, **settings):
    defaults = {"itemcf": NO_DECAY, "limits": {"repeat_after": "forever"}, "feedback": {"click": 1}}
    recommender = ingested([], clock="events", **defaults | settings)
    for start in range(0, len(clicks), batch_size):
        recommender.ingest([click(*each) for each in clicks[start : start + batch_size]])
    return recommender.runtime.scorer


def first_clicks(clicks):
    """Each click on an item new to its user, with the items and times of that user's clicks before it."""
    histories = defaultdict(list)
    for user, name, time in clicks:
        if name not in dict(histories[user]):
            yield name, time, list(histories[user])
        histories[user].append((name, time))


def batch_counts(clicks, damped=False, half_life=math.inf):
    """A pair counts once for a user: 1/sqrt(distance) in either order, and 1/distance as "what follows".

    It is as old as its earlier click, and no larger than that item's own count.
    """
    mass, together, follows = Counter(), Counter(), Counter()
    for name, time, visits in first_clicks(clicks):
        history = [earlier for earlier, _ in visits]
        weight = 1 / math.log2(2 + len(history)) if damped else 1
        mass[name] += weight * 2 ** ((time - clicks[-1][2]) / half_life)
        for distance, earlier in enumerate(dict.fromkeys(reversed(history)), 1):
            decay = 2 ** ((max(at for other, at in visits if other == earlier) - clicks[-1][2]) / half_life)
            together[earlier, name] += weight * decay / math.sqrt(distance)
            together[name, earlier] += weight * decay / math.sqrt(distance)
            mass[earlier] = max(mass[earlier], weight * decay / math.sqrt(distance))
            follows[earlier, name] += decay / distance
    return mass, together, follows


@pytest.mark.parametrize(("fast_half_life", "half_life"), [(math.inf, math.inf), (60, 4 * HOUR)])
@pytest.mark.parametrize("measure", ["conditional", "cosine", "iuf"])
@given(STREAMS, BATCH_SIZES)
def test_itemcf_equals_a_batch_computation(measure, fast_half_life, half_life, stream, batch_size):
    clicks = timed(stream)
    lives = {"fast_half_life": fast_half_life, "slow_half_life": half_life}
    models = learned(clicks, batch_size, itemcf=NO_DECAY | lives | {"similarity": measure}).models
    mass, together, _ = batch_counts(clicks, measure == "iuf", half_life)
    slots = models.catalogue.find(names := list(mass))
    expected = [
        [together[a, b] / (mass[a] if measure == "conditional" else math.sqrt(mass[a] * mass[b])) for b in names]
        for a in names
    ]
    assert similarities(models, slots, slots) == pytest.approx(np.array(expected), rel=1e-4)


@given(STREAMS, BATCH_SIZES)
def test_what_follows_equals_a_batch_computation(stream, batch_size):
    models = learned(clicks := timed(stream), batch_size).models
    names = models.catalogue.names
    for pace in ("fast", "slow"):
        cells = [(slot, cell) for slot in range(1, len(names)) for cell in models.cooccurrence.row(slot)]
        found = {(names[slot], names[cell["item"]]): float(cell[pace]) for slot, cell in cells if cell[pace]}
        assert found == pytest.approx(dict(batch_counts(clicks)[2]), rel=1e-5)


@pytest.mark.parametrize("measure", ["jaccard", "cosine", "iif"])
@given(STREAMS, BATCH_SIZES)
def test_usercf_equals_a_batch_computation(measure, stream, batch_size):
    roomy = {"similarity": measure, "history": 100, "neighbours": 100, "visitors_per_item": 100}
    scorer = learned(timed(stream), batch_size, usercf=roomy)
    taken = {user: {name for other, name, _ in stream if other == user} for user, _, _ in stream}
    visitors = Counter(name for names in taken.values() for name in names)

    def similarity(ours, theirs):
        shared = sum(1 / math.log(1 + visitors[name]) if measure == "iif" else 1 for name in ours & theirs)
        return shared / (len(ours | theirs) if measure == "jaccard" else math.sqrt(len(ours) * len(theirs)))

    for user, ours in taken.items():
        liked = np.array([(slot, 1, 0) for slot in scorer.models.catalogue.find(sorted(ours))], RECENT)
        expected = {key_of(other): similarity(ours, theirs) for other, theirs in taken.items() if ours & theirs}
        del expected[key_of(user)]
        with scorer.recall.open(UserState(key_of(user), np.zeros(0, ENTRY), {}), 0, {}) as request:
            assert scorer.recall.channels["usercf"].nearest(request, liked) == pytest.approx(expected, rel=1e-5)


@given(STREAMS, BATCH_SIZES, st.randoms())
def test_heat_is_a_decayed_sum_whatever_the_order(stream, batch_size, random):
    clicks = [(f"u{number}", name, T0 + offset) for number, (_, name, offset) in enumerate(stream)]
    random.shuffle(clicks)
    models = learned(clicks, batch_size).models
    for scale, half_life in enumerate(HALF_LIVES):
        popularity = Counter()
        for _, name, time in clicks:
            popularity[name] += 2 ** ((time - T0) / half_life)
        levels, totals = models.popularity.arrays[:2]
        shares = np.exp2(levels[models.catalogue.find(list(popularity)), scale] - totals[scale]).tolist()
        assert shares == pytest.approx([each / popularity.total() for each in popularity.values()], rel=1e-5)
        leaders = [popularity[models.catalogue.names[slot]] for slot in models.popularity.arrays.leaders[scale] if slot]
        assert leaders == pytest.approx(sorted(popularity.values(), reverse=True), rel=1e-5)


def test_a_bounded_row_keeps_its_strong_pairs_through_a_flood_of_weak_ones():
    strong = [f"strong{n}" for n in range(5)]
    partners = strong * 5 + [name for n in range(100) for name in (strong[n % 5], *(f"weak{n}-{k}" for k in range(9)))]
    clicks = [(f"u{n}", name, T0 + n) for n, partner in enumerate(partners) for name in ("hub", partner)]
    models = learned(clicks, 500, itemcf=NO_DECAY | {"neighbours": 16, "similarity": "conditional"}).models
    hub = models.catalogue.find(["hub"])
    assert len(models.cooccurrence.row(hub[0])) == 16
    assert similarities(models, hub, models.catalogue.find(strong))[0] == pytest.approx([25 / len(partners)] * 5)


def test_one_user_cannot_make_an_item_trend_by_repeating():
    events = [click("bot", "spam", T0 + n) for n in range(200)] + [click(name, "news", T0 + 199) for name in "ab"]
    recommender = ingested(events, clock="events", limits={"repeat_after": "1d"})
    assert ids(recommender.trending()) == ["news", "spam"]
    assert recommender.item("spam")["counts"] == {"click": 200}


@given(
    st.lists(
        st.tuples(st.integers(0, 5), st.sampled_from(["click", "like", "dislike"]), st.integers(0, 2 * int(DAY))),
        min_size=1,
    )
)
def test_profile_buckets_count_the_feedback_within_each_window(feedback):
    weights, windows = {"click": 1, "like": 2, "dislike": -2}, {"1h": HOUR, "6h": 6 * HOUR, "1d": DAY}
    fields = [{"category": [f"c{n % 2}"], "tags": [f"t{n}", f"t{n + 1}"]} for n in range(6)]
    events = [item(f"i{n}", T0, **each) for n, each in enumerate(fields)]
    events += [click("me", f"i{n}", T0 - age, kind) for n, kind, age in sorted(feedback, key=lambda each: -each[2])]
    profile = ingested(events, "events", feedback=weights, profile={"windows": list(windows)}).user("me")["profile"]
    for label, window in windows.items():
        within = [(n, kind) for n, kind, age in feedback if age <= window]
        expected = defaultdict(Counter)
        for n, kind in within:
            for field, values in fields[n].items() if weights[kind] > 0 else ():
                expected[field].update(dict.fromkeys(values, weights[kind]))
        assert profile[label] == {"activity": Counter(kind for _, kind in within), "fields": expected}
