"""The list ranker's features and loss, against their formulas."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrec.core.config import make_settings
from freshrec.online_models.shared import SharedModels
from freshrec.ranking.listwise.features import list_features
from freshrec.ranking.listwise.inputs import ITEM, UNTOUCHED, ListInputs
from freshrec.ranking.listwise.ranker import ListRanker, ShownInputs, encode_shown, softmax

numbers = st.lists(st.floats(allow_infinity=False), min_size=2, max_size=8).filter(
    lambda some: not np.isnan(some).all()
)


def inputs_of(prices, order):
    items = np.zeros(len(prices), ITEM)
    items["key"], items["given"], items["recency"] = 1 + np.arange(len(items)), np.arange(len(items)), UNTOUCHED
    items["recency"][1], items["touches"][1], items["age"][1] = 0, 2, 30
    return ListInputs(items[order].tobytes(), {7: np.array(prices)[order].tobytes()}, {}, [], 0, 30.0, True)


@given(numbers, st.randoms())
def test_features_are_finite_and_follow_the_given_order_alone(prices, chance):
    order = chance.sample(range(len(prices)), len(prices))
    plain, shuffled = (list_features(inputs_of(prices, each)).examples for each in (sorted(order), order))
    assert np.isfinite(plain.features["value"]).all()
    assert (plain.features.reshape(len(order), -1)[order].ravel() == shuffled.features).all()


@settings(max_examples=10)
@given(numbers)
def test_it_starts_from_the_given_order_and_a_click_raises_its_item(prices):
    ranker, size = ListRanker(SharedModels(make_settings({}))), len(prices)
    inputs, prior = inputs_of(prices, list(range(size))), 1 / np.arange(1, size + 1)
    assert np.allclose(softmax(ranker.score(inputs).logits), prior / prior.sum())
    ranker.learn(encode_shown(ShownInputs(inputs, False)), size - 1, [False] * (size - 1) + [True])
    assert softmax(ranker.score(inputs).logits)[-1] > prior[-1] / prior.sum()
