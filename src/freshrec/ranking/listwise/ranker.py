"""The list ranker: a softmax over one list (ListNet's top-one loss, Cao et al. 2007), learned by FTRL-Proximal.

    chance that the click falls on j = softmax(the ranker's log-odds(j) - log(1 + given position(j)) + w · features(j))

It learns from each click on a shown list. Before it does, it is tested on that click against the given order, and
ordered lists come back as given until it is clearly ahead.
"""

import math
from collections import Counter
from typing import NamedTuple

import msgspec
import numpy as np

from freshrec.online_models.linear.ftrl import FTRL
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.kernels import kernel
from freshrec.ranking.features import FeatureMatrix, contributions
from freshrec.ranking.listwise.features import FAMILIES, POSITION, list_features, order_prior
from freshrec.ranking.listwise.inputs import ITEM, ListInputs

STANDARD_ERRORS = 3.0  # by which its reciprocal rank must lead the given order's
_SCALE = 1000  # of a reciprocal rank in the counters, which are whole numbers
_GAIN, _SQUARED_GAIN = ("list ranker", "gain"), ("list ranker", "squared gain")


class ShownInputs(NamedTuple):
    """A shown list, with its items in the order shown."""

    inputs: ListInputs
    shown_by_us: bool  # false if the list was shown as it was given


class ListScores(NamedTuple):
    logits: np.ndarray
    matrix: FeatureMatrix


encode_shown, _decode_shown = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(ShownInputs).decode


def softmax(logits: np.ndarray) -> np.ndarray:
    chances = np.exp(logits - logits.max(initial=-math.inf))
    return chances / chances.sum()


class ListRanker:
    def __init__(self, models: SharedModels) -> None:
        self._models, self._model = models, models.learners["lists"]

    @property
    def beats_given_order(self) -> bool:
        counters = self._models.counters
        return counters[_GAIN] > STANDARD_ERRORS * math.sqrt(counters[_SQUARED_GAIN])

    def score(self, inputs: ListInputs, shown_by_us: bool = False) -> ListScores:
        matrix = list_features(inputs, shown_by_us)
        return ListScores(self._model.logits(matrix.examples), matrix)

    def explain(self, inputs: ListInputs, scores: ListScores, index: int) -> dict[str, float]:
        """What each family of features adds to the ranker's log-odds."""
        terms = contributions(scores.matrix, self._model, index, FAMILIES)
        if inputs.ordered:
            terms["given order"] += float(order_prior(np.frombuffer(inputs.items, ITEM)["given"][index]))
        return terms

    def learn(self, packed: bytes, clicked: int, labels: list[bool]) -> Counter[tuple[str, ...]]:
        """Learns that an item of a `ShownInputs` beat those with no label. Returns what to add to the counters."""
        inputs, shown_by_us = _decode_shown(packed)
        (logits, matrix), rivals = self.score(inputs, shown_by_us), ~np.array(labels)
        errors = softmax(np.where(rivals | (np.arange(len(logits)) == clicked), logits, -math.inf))
        errors[clicked] -= 1
        counts: Counter[tuple[str, ...]] = Counter()
        if inputs.ordered:
            served = logits - family_terms(matrix, self._model, POSITION) if shown_by_us else logits
            given = np.frombuffer(inputs.items, ITEM)["given"]
            ahead = np.count_nonzero(served[rivals] > served[clicked]), np.count_nonzero(given[rivals] < given[clicked])
            gain = round(_SCALE / (1 + int(ahead[0])) - _SCALE / (1 + int(ahead[1])))
            counts[_GAIN], counts[_SQUARED_GAIN] = gain, gain * gain
        self._model.learn_together(matrix.examples, errors)
        return counts


def family_terms(matrix: FeatureMatrix, model: FTRL, family: int) -> np.ndarray:
    """What one family of features adds to each example's log-odds."""
    terms = np.zeros(len(matrix.examples.offsets))
    _add_terms(matrix, model.arrays.weights, family, terms)
    return terms


@kernel
def _add_terms(matrix: FeatureMatrix, weights: np.ndarray, family: int, terms: np.ndarray) -> None:
    features, ends, _ = matrix.examples
    for example in range(len(terms)):
        for place in range(ends[example], ends[example + 1]):
            if matrix.families[place] == family:
                terms[example] += weights[features[place]["hash"] & (len(weights) - 1)] * features[place]["value"]
