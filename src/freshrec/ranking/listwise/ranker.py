"""The list ranker: a softmax over one list (ListNet's top-one loss, Cao et al. 2007), learned by FTRL-Proximal.

    chance that the click falls on j = softmax(the ranker's log-odds(j) - log(1 + given position(j)) + w · features(j))

It learns from each click on a shown list. Before it does, it is tested on that click against the given order, and
ordered lists come back as given until it is clearly ahead.
"""

import math
from typing import NamedTuple

import numpy as np

from freshrec.online_models.linear.ftrl import FTRL, Examples, FTRLArrays, logit_of, step_together
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.kernels import bulk_kernel, inner_kernel, kernel
from freshrec.online_models.structures.ragged import ragged
from freshrec.ranking.features import FeatureMatrix, contributions
from freshrec.ranking.listwise.features import FAMILIES, POSITION, list_features, order_prior
from freshrec.ranking.listwise.inputs import ListInputs

STANDARD_ERRORS = 3.0  # by which its reciprocal rank must lead the given order's
_SCALE = 1000  # of a reciprocal rank in the counters, which are whole numbers
_GAIN, _SQUARED_GAIN = ("list ranker", "gain"), ("list ranker", "squared gain")


class ListClick(NamedTuple):
    """An item of a shown list beat those with no label."""

    inputs: bytes  # packed, with the items in the order shown
    place: int
    labels: list[bool]


class _Clicks(NamedTuple):
    places: np.ndarray
    labels: np.ndarray  # of all the lists' items
    scores: np.ndarray  # room for a number for each of those
    gains: np.ndarray  # in reciprocal rank, over the given order


class ListScores(NamedTuple):
    logits: np.ndarray
    matrix: FeatureMatrix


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

    def score(self, inputs: ListInputs) -> ListScores:
        matrix = list_features(inputs)
        return ListScores(self._model.logits(matrix.examples), matrix)

    def explain(self, inputs: ListInputs, scores: ListScores, index: int) -> dict[str, float]:
        """What each family of features adds to the ranker's log-odds."""
        terms = contributions(scores.matrix, self._model, index, FAMILIES)
        if inputs.lists[0]["ordered"]:
            terms["given order"] += float(order_prior(inputs.items["given"][index]))
        return terms

    def learn(self, clicks: list[ListClick]) -> dict[tuple[str, ...], int]:
        """Learns from each click in turn. Returns what to add to the counters."""
        packed, places, labels = zip(*clicks, strict=True)
        inputs = ListInputs.unpacked(packed, list(map(len, labels)))
        scores, gains = np.empty(len(inputs.items)), np.zeros(len(clicks), np.int64)
        arrays = _Clicks(np.array(places), ragged(labels, np.bool_).values, scores, gains)
        _learn_each(self._model.arrays, inputs, list_features(inputs), arrays)
        return {_GAIN: int(gains.sum()), _SQUARED_GAIN: int(gains @ gains)}


def family_terms(matrix: FeatureMatrix, model: FTRL, family: int) -> np.ndarray:
    """What one family of features adds to each example's log-odds."""
    terms = np.empty(len(matrix.examples.offsets))
    _fill_terms(matrix, model.arrays.weights, family, terms)
    return terms


@kernel
def _fill_terms(matrix: FeatureMatrix, weights: np.ndarray, family: int, terms: np.ndarray) -> None:
    for example in range(len(terms)):
        terms[example] = _family_term(matrix, weights, family, example)


@inner_kernel
def _family_term(matrix: FeatureMatrix, weights: np.ndarray, family: int, example: int) -> float:
    (features, ends, _), term = matrix.examples, 0.0
    for place in range(np.uint64(ends[example]), np.uint64(ends[example + 1])):
        if matrix.families[place] == family:
            term += weights[features[place]["hash"] & (len(weights) - 1)] * features[place]["value"]
    return term


@bulk_kernel
def _learn_each(model: FTRLArrays, inputs: ListInputs, matrix: FeatureMatrix, clicks: _Clicks) -> None:
    (features, ends, offsets), stop = matrix.examples, 0
    for number in range(len(inputs.lists)):
        own, clicked = inputs.lists[number], clicks.places[number]
        start, stop = stop, stop + own["size"]
        examples = Examples(features, ends[start : stop + 1], offsets[start:stop])
        scores, labels = clicks.scores[start:stop], clicks.labels[start:stop]
        for index in range(len(scores)):
            scores[index] = logit_of(model.weights, examples, index)
        if own["ordered"]:
            shown = FeatureMatrix(examples, matrix.families)
            clicks.gains[number] = _gain(shown, model.weights, inputs.items[start:stop], scores, labels, clicked)
        _to_errors(scores, labels, clicked)
        step_together(model, examples, scores)


@inner_kernel
def _gain(
    matrix: FeatureMatrix, weights: np.ndarray, items: np.ndarray, logits: np.ndarray, labels: np.ndarray, clicked: int
) -> int:
    """By how much the clicked item's reciprocal rank would have beaten the given order's."""
    own, ours, given = logits[clicked] - _family_term(matrix, weights, POSITION, clicked), 1, 1
    for index in range(len(items)):
        if not labels[index]:
            ours += logits[index] - _family_term(matrix, weights, POSITION, index) > own
            given += items[index]["given"] < items[clicked]["given"]
    return round(_SCALE / ours - _SCALE / given)


@inner_kernel
def _to_errors(scores: np.ndarray, labels: np.ndarray, clicked: int) -> None:
    """Turns log-odds into the slopes of the softmax loss over the clicked item and those with no label."""
    best, total = scores[clicked], 0.0
    for index in range(len(scores)):
        best = best if labels[index] else max(best, scores[index])
    for index in range(len(scores)):
        scores[index] = 0.0 if labels[index] and index != clicked else math.exp(scores[index] - best)
        total += scores[index]
    for index in range(len(scores)):
        scores[index] = scores[index] / total - (index == clicked)
