"""A batch of examples gets the features that serving gives one request, and a window changes no count."""

from itertools import chain

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrec.core.events import Event
from freshrec.core.keys import keys_of
from freshrec.engine.impressions import Impression, Match
from freshrec.engine.windows import Window, windows
from freshrec.online_models.structures.ragged import ends_of
from freshrec.online_models.users.history import UserHistories
from freshrec.online_models.users.profile import Profile
from freshrec.ranking.examples import score_lists
from freshrec.ranking.scoring import DEPTH
from freshrec.recall.batch_candidates import SLOT_BITS
from freshrec.recall.exposure_records import ShownItems, record_lists
from freshrec.simulator import Simulator, World
from freshrec.streams.runtime import writer
from tests.support import T0, click, counters, impression, ingested, item

USERS = [f"u{number}" for number in range(30)] + ["stranger"]
CONTEXTS = [{"device": "phone"}, {}, {"device": "desktop", "page": "home"}]


@pytest.fixture(scope="module", params=["all items", "few eligible"])
def site(request):
    """With trained towers, dislikes and a cross. Where most items are hidden, the channels must search on."""
    simulator = Simulator(World(seed=3, users=60, items=1500))
    events = list(chain(*simulator.catalogue(), *simulator.stream(4000, impressions=True)))
    clicks = [event for event in events if event["type"] == "click"]
    events += [click(each["user"], each["item"], events[-1]["time"], "dislike") for each in clicks[-400::40]]
    if request.param == "few eligible":
        events += [item(f"a{number}", hidden=True) for number in range(1500) if number % 20]
    ranker = {"crosses": [["user.country", "item.category"]]}
    recommender = ingested(events, "events", ranker=ranker, embedding={"idle_passes": 0})
    assert recommender.runtime.scorer.models.attachments["embedding"].number
    return recommender


def requests_of(site):
    """Returns each user's state and event, and a batch of them all."""
    runtime = site.runtime
    states = [runtime.stored_user(user).user_state(user, 2000) for user in USERS]
    events = [
        Event("impression", user, time=runtime.now() + n, context=CONTEXTS[n % 3]) for n, user in enumerate(USERS)
    ]
    histories = UserHistories.of(keys_of(USERS), [event.time for event in events], [state.history for state in states])
    return states, events, runtime.scorer.recall.open_batch(histories, events, [s.fields for s in states], lambda: None)


def test_a_batch_is_offered_what_each_request_is(site):
    recall, (states, events, batch), dislikes = site.runtime.scorer.recall, requests_of(site), 0
    with batch:
        pairs = recall.offer_each(batch, DEPTH)
    for number, (state, event) in enumerate(zip(states, events, strict=True)):
        with recall.open(state, event.time, event.context) as request:
            request.eligibility.bar(request.history.slots)
            recall.gather(request)
            offered, dislikes = recall.offer(request, recall.defaults, DEPTH).slots, dislikes + len(request.dislikes)
        assert set(pairs[pairs >> SLOT_BITS == number].astype(np.int32).tolist()) == set(offered.tolist())
    assert dislikes


def test_a_batch_scores_shown_lists_as_serving_does(site):
    scorer, (states, events, batch), random = site.runtime.scorer, requests_of(site), np.random.default_rng(0)
    known = [[entry.item for entry in site.recommend(user, n=int(random.integers(1, 9))).items] for user in USERS]
    lists = [keys_of([*names, "unknown", f"a{random.integers(1500)}"]) for names in known]
    keys, ends = np.concatenate(lists), ends_of(map(len, lists))
    positions = np.concatenate([np.arange(len(each)) for each in lists])
    shown = ShownItems(keys, scorer.models.catalogue.slots.find(keys), positions, ends)
    records = {state.key: state.exposure for state in states}
    with batch:
        exposures = record_lists(scorer.models, records, batch.histories, shown, Profile((0.0,))).exposures
        together = score_lists(scorer, batch, shown, exposures)
    assert together.items.candidates.signals.any(axis=0).sum() >= len(scorer.recall.signals) - 3
    for number, (state, event) in enumerate(zip(states, events, strict=True)):
        own = slice(*ends[number : number + 2])
        with scorer.recall.open(state, event.time, event.context) as request:
            scorer.recall.gather(request)
            candidates = scorer.recall.describe(request, shown.slots[own])
            alone = scorer.blended(request, candidates, keys[own], scorer.item_features(candidates))
            matrix = scorer.rank_wide(alone, positions[own])
        assert together.items.candidates.signals[own] == pytest.approx(candidates.signals, rel=1e-3, abs=1e-9)
        assert together.logits[own] == pytest.approx(alone.logits, abs=1e-3)
        assert np.diff(together.matrix.examples.ends)[own].tolist() == np.diff(matrix.examples.ends).tolist()


@given(st.lists(st.sampled_from(["list", "plain", "match", "sampled", "early"]), max_size=30), st.integers(1, 12))
def test_windows_hold_each_event_once_and_no_example_is_further_in_than_their_size(kinds, size):
    whole, rows = Window(range(0), [], [], [], []), 0
    for place, kind in enumerate(kinds):
        if kind == "list":
            whole.steps.append(Impression(place, 0, 0, rows, *[None] * 7))
            whole.lists.append(whole.steps[-1])
            continue
        if kind in ("match", "early"):
            whole.steps.append(Match(place, 0, rows, *[None] * 6))
        getattr(whole, kind, []).append(rows)
        rows += 1
    parts, start = list(windows(whole := whole._replace(rows=range(rows)), size)), 0
    assert [list(chain(*column)) for column in zip(*parts, strict=True)] == list(map(list, whole))
    for part in parts:
        stop = start + len(part.rows) + len(part.lists)
        assert all(start <= step.event < stop for step in part.steps)
        assert not {"list", "sampled", "early"} & set(kinds[start + size : stop])
        start = stop


traffic = st.fixed_dictionaries(
    {
        "type": st.sampled_from(["impression", "impression", "click", "purchase", "dislike"]),
        "user": st.sampled_from("uv"),
        "items": st.lists(st.sampled_from("abcd"), min_size=1, max_size=3),
    },
    optional={"request": st.sampled_from("rs"), "id": st.sampled_from("xyz"), "variant": st.just("new")},
)


@settings(max_examples=40)
@given(st.lists(traffic, min_size=2, max_size=24))
def test_the_size_of_a_window_changes_no_count_and_no_user(events):
    def state(size):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(writer, "LIVE_WINDOW", size)
            dated = [event | {"time": T0 + n} for n, event in enumerate(events)]
            with ingested([impression("w", ["a"], T0), *dated], embedding={"enabled": False}) as recommender:
                counts = {
                    key: n for key, n in counters(recommender).items() if key[0] not in ("channel", "list ranker")
                }
                users = [recommender.runtime.stored_user(user) for user in "uv"]
                lists = [user.notes and user.notes.lists for user in users]
                items = recommender.runtime.scorer.models.catalogue
                shown = items.items[items.find(list("abcd"))][["shown", "picked"]].tolist()
                return counts, [user.history for user in users], lists, shown

    assert state(256) == state(1)


def test_an_example_knows_nothing_of_its_own_click():
    """Each list has two new items, of which a coin picks one. With a leak, the ranker would learn to tell which."""
    random, events = np.random.default_rng(0), []
    for number in range(1500):
        items, shown = [f"{number}a", f"{number}b"], {"time": T0 + number, "request": f"r{number}"}
        events += [impression(f"u{number % 7}", items, **shown), click(f"u{number % 7}", random.choice(items), **shown)]
    with ingested(events, embedding={"enabled": False}) as recommender:
        report = recommender.runtime.scorer.models.quality["ranker"].report()
    assert report["outcomes"] > 2500 and report["auc"] == pytest.approx(0.5, abs=0.04)
