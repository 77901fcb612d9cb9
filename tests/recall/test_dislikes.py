"""A dislike lowers its item's neighbours, whatever the models have learned."""

import numpy as np
import pytest

from tests.support import T0, click, ids, impression, ingested, item

TOPICS = 12
NAMES = [f"{topic}-{n}" for topic in range(TOPICS) for n in range(6)]
NEAR = NAMES[1:6]  # to the first item


def crowd():
    """Each user keeps to one topic."""
    return [
        click(f"{name} {user}", name[:-1] + str(n), T0) for name in NAMES[::6] for user in range(3) for n in range(6)
    ]


def scores(recommender, user):
    return {entry.item: entry.score for entry in recommender.rank(user, NAMES[1:]).items}


def scramble(recommender, seed):
    random = np.random.default_rng(seed)
    for learner in recommender.runtime.scorer.models.learners.values():
        learner.arrays.weights[:] = random.normal(0, 0.05, len(learner.arrays.weights))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("ranker", [False, True], ids=["blend", "ranker"])
@pytest.mark.parametrize(
    "history",
    [
        [("0-0", "dislike")],
        [("0-0", "click"), ("0-0", "dislike")],
        [("0-0", "dislike"), ("0-0", "view")],
        [("0-0", "dislike"), *[(f"other {n}", "view") for n in range(300)]],
        [*[(f"other {n}", "dislike") for n in range(300)], ("0-0", "dislike")],
    ],
    ids=["alone", "after a click", "before a view", "long ago", "among many"],
)
def test_with_any_weights_the_neighbours_fall_and_no_other_score_moves(history, ranker, seed):
    events = crowd()
    for n in range(110 * ranker):
        events += [impression(f"s{n}", NAMES[n % 60 : n % 60 + 5], T0), click(f"s{n}", NAMES[n % 60], T0)]
    for user in ("with", "without"):
        events.append(click(user, "5-0", T0, "like"))
        own = [(name, kind) for name, kind in history if user == "with" or name != "0-0"]
        events += [click(user, name, T0 + 9000, kind) for name, kind in own]
    recommender = ingested(events, clock="events", usercf={"neighbours": 1000})
    assert recommender.runtime.scorer.ranker_is_ready == ranker
    scramble(recommender, seed)
    before, after = scores(recommender, "without"), scores(recommender, "with")
    assert all(after[name] < 0.5 * before[name] for name in NEAR)
    far = [name for name in NAMES[6:] if not name.startswith("5-")]
    assert [after[name] for name in far] == pytest.approx([before[name] for name in far], rel=1e-3)


@pytest.mark.parametrize("field", ["title", "tags", "embedding"])
def test_neighbours_by_content_alone_fall(field):
    words = ["ocean", "football", "piano", "garden", "rocket", "cheese", "winter", "travel", "judge", "bicycle"]
    values = {"title": words, "tags": words, "embedding": (np.eye(10) + 1).tolist()}[field]
    events = [item(f"{topic}-{n}", **{field: values[topic]}) for topic in range(10) for n in range(6)]
    recommender = ingested([*events, click("me", "0-0", type="dislike")], clock="events", embedding={})
    assert set(ids(recommender.similar("0-0", n=5))) == set(ids(recommender.rank("me", NAMES[1:60]))[-5:]) == set(NEAR)


def test_a_dislike_is_explained_and_a_later_like_takes_it_back():
    recommender = ingested([*crowd(), click("me", "0-0", T0, "dislike")], clock="events")
    *_, near, own = recommender.rank("me", NAMES, explain=True).items
    assert own.item == "0-0" and near.explanation.contributions["dislikes"] < -1
    recommender.ingest(click("me", "0-0", T0 + 1, "like"))
    assert set(ids(recommender.recommend("me", 5))) == set(NEAR)


def test_hundreds_of_dislikes_of_one_kind_leave_scores_above_zero():
    events = [item(n, tags=["sea" if n < 300 else "city"]) for n in range(600)]
    recommender = ingested(events + [click("me", n, type="dislike") for n in range(299)])
    city, sea = recommender.rank("me", ["299", "300"]).items
    assert city.item == "300" and city.score > sea.score > 0
