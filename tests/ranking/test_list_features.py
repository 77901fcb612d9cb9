"""The list ranker's features and loss, against their formulas."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrec.core.config import make_settings
from freshrec.online_models.shared import SharedModels
from freshrec.ranking.listwise.features import _sort_indexes, list_features
from freshrec.ranking.listwise.inputs import ITEM, LIST, UNTOUCHED, ListInputs
from freshrec.ranking.listwise.ranker import ListClick, ListRanker, softmax

numbers = st.lists(st.floats(allow_infinity=False), min_size=2, max_size=8).filter(
    lambda some: not np.isnan(some).all()
)


def inputs_of(prices, order):
    items = np.zeros(len(prices), ITEM)
    items["key"], items["given"], items["recency"] = 1 + np.arange(len(items)), np.arange(len(items)), UNTOUCHED
    items["recency"][1], items["touches"][1], items["age"][1] = 0, 2, 30
    lists = np.zeros(1, LIST)
    lists["size"], lists["ordered"], lists["last_age"], lists["numbers"], lists["fields"] = len(items), True, 30, 1, 7
    return ListInputs(lists, items[order], np.array(prices)[order])


def written(inputs):
    features, ends, _ = list_features(inputs).examples
    return features[: ends[-1]]


@given(numbers, st.randoms())
def test_features_are_finite_and_follow_the_given_order_alone(prices, chance):
    order = chance.sample(range(len(prices)), len(prices))
    plain, shuffled = (written(inputs_of(prices, each)) for each in (sorted(order), order))
    assert np.isfinite(plain["value"]).all()
    assert (plain.reshape(len(order), -1)[order].ravel() == shuffled).all()


@settings(max_examples=10)
@given(numbers)
def test_it_starts_from_the_given_order_and_a_click_raises_its_item(prices):
    ranker, size = ListRanker(SharedModels(make_settings({}))), len(prices)
    inputs, prior = inputs_of(prices, list(range(size))), 1 / np.arange(1, size + 1)
    assert np.allclose(softmax(ranker.score(inputs).logits), prior / prior.sum())
    ranker.learn([ListClick(*inputs.packed(), size - 1, [False] * (size - 1) + [True])])
    assert softmax(ranker.score(inputs).logits)[-1] > prior[-1] / prior.sum()


@settings(max_examples=10)
@given(st.lists(numbers, min_size=2, max_size=4))
def test_clicks_teach_the_same_in_one_call_as_one_by_one(pages):
    clicks = [
        ListClick(*inputs_of(page, list(range(len(page)))).packed(), 1, [n == 1 for n in range(len(page))])
        for page in pages
    ]
    together, apart = SharedModels(make_settings({})), SharedModels(make_settings({}))
    counts = ListRanker(together).learn(clicks)
    parts = [ListRanker(apart).learn([click]) for click in clicks]
    assert counts == {key: sum(each[key] for each in parts) for key in counts}
    assert np.array_equal(together.learners["lists"].arrays.weights, apart.learners["lists"].arrays.weights)


@given(st.lists(st.sampled_from([-1.0, 0.0, 2.5, np.nan]) | st.floats(-9, 9), max_size=60))
def test_indexes_are_sorted_as_numpy_sorts_them(values):
    _sort_indexes(np.array(values), indexes := np.empty(len(values), np.int64))
    assert indexes.tolist() == np.argsort(values, kind="stable").tolist()
