"""The blend: a logistic regression, learned by FTRL-Proximal (McMahan et al. 2013), that merges the channels.

    log-odds(j) = log(floor + sum of share * signal(j)) + sum of lift * signal(j) + w · features(j) + interactions(j)

Each click is a positive example, and the other candidates that recall offered just before it are negatives.

Most signals estimate the chance of the next click, and a user follows one of them at a time, so they add up as a
mixture. Its shares are weights of the same FTRL, which is how the blend finds each site's time scale and best channels
within a few hundred clicks.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from freshrec.core.keys import keys_of
from freshrec.online_models.linear.ftrl import FTRL, FTRLArrays, sigmoid, step_one
from freshrec.online_models.structures.kernels import inner_kernel, kernel, mix, rough_log2
from freshrec.ranking.features import FeatureMatrix, contributions, new_matrix, put, size_bucket
from freshrec.ranking.interactions import Interactions, Pass
from freshrec.ranking.user_features import BlendInputs
from freshrec.recall.channel import Signal

FLOOR = 1e-7  # the mixture's value for an item of which nothing is known
SHARE_SCALE = 7.0  # shares move this much faster than the other weights
_SLOPE_SCALE = 0.15

_OTHER_FAMILIES = ["situation", "item age", "popularity"]
_USER_FEATURES, _AGE, _POPULARITY, _FIRST_SIGNAL = range(4)
_OTHER_FEATURES = 5


class Prior(NamedTuple):
    keys: np.ndarray  # the hash of each signal's name
    shares: np.ndarray
    lifts: np.ndarray


class Blended(NamedTuple):
    """The blend's intermediate values and log-odds for some lists."""

    shares: np.ndarray
    matrix: FeatureMatrix
    interactions: Pass
    logits: np.ndarray


class Blend:
    def __init__(self, learners: Mapping[str, FTRL], signals: list[Signal]) -> None:
        names = [signal.name for signal in signals]
        self.model, self._interactions = learners["blend"], Interactions(learners["interactions"], names)
        shares, lifts = [signal.share for signal in signals], [signal.lift for signal in signals]
        self.prior = Prior(keys_of(names), np.array(shares, np.float64), np.array(lifts, np.float64))
        self._families = _OTHER_FAMILIES + names
        self._predictions: list[float] = []
        self._labels: list[bool] = []

    def shares(self, users: np.ndarray) -> np.ndarray:
        """Each signal's learned weight in the mixture, by [user, signal]."""
        shares = np.empty((len(users), len(self.prior.keys)))
        _shares(self.model.arrays.weights, self.prior, users, shares)
        return shares

    def run(self, lists: BlendInputs) -> Blended:
        shares = self.shares(lists.users)
        matrix = new_matrix(len(lists.items), len(lists.items) * (2 * shares.shape[1] + _OTHER_FEATURES))
        _write(matrix, lists, self.prior, shares)
        logits = self.model.logits(matrix.examples)
        interactions = self._interactions.run(lists, logits)
        return Blended(shares, matrix, interactions, logits + interactions.lifts)

    def learn(self, one: BlendInputs, clicked: int) -> None:
        """Learns from one list. The regression learns as if alone, and the interactions learn what it leaves."""
        [shares], matrix, interactions, logits = self.run(one)
        errors, slopes = np.empty(len(logits)), np.zeros(len(shares))
        _find_errors(logits - interactions.lifts, clicked, errors)
        _add_share_slopes(one.signals, shares, errors, slopes)
        self.model.learn_together(matrix.examples, errors)
        _step_shares(self.model.arrays, self.prior, one.users, slopes)
        self._interactions.learn(interactions, logits, clicked)
        own = sigmoid(logits[clicked] - logits[clicked - 1])
        self._predictions += [own, 1 - own]
        self._labels += [True, False]

    def take_outcomes(self) -> tuple[list[float], list[bool]]:
        """For each click learned from: the chances of the clicked candidate and of one other, as a pair."""
        taken = self._predictions, self._labels
        self._predictions, self._labels = [], []
        return taken

    def explain(self, blended: Blended, signals: np.ndarray, example: int) -> dict[str, float]:
        """The mixture's rise above its floor is split among the signals by their parts of it."""
        terms = contributions(blended.matrix, self.model, example, self._families)
        terms["interactions"] = float(blended.interactions.lifts[example])
        parts = signals[example] * blended.shares[0]
        rise = parts / (parts.sum() + FLOOR) * math.log1p(parts.sum() / FLOOR) + signals[example] * self.prior.lifts
        for name, term in zip(self._families[len(_OTHER_FAMILIES) :], rise.tolist(), strict=True):
            terms[name] += term
        return terms


@inner_kernel
def _share_features(key: np.uint64, user: np.void) -> tuple[np.uint64, np.uint64, np.uint64]:
    return mix(key, 0), mix(key, 1 + user["phase"]), mix(key, 16 + user["depth"])


@kernel
def _shares(weights: np.ndarray, prior: Prior, users: np.ndarray, shares: np.ndarray) -> None:
    for number in range(len(users)):
        for signal in range(len(prior.keys)):
            learned = 0.0
            for feature in _share_features(prior.keys[signal], users[number]):
                learned += weights[np.uint32(feature) & (len(weights) - 1)]
            shares[number, signal] = prior.shares[signal] * math.exp(min(max(SHARE_SCALE * learned, -8), 8))


@kernel
def _write(matrix: FeatureMatrix, lists: BlendInputs, prior: Prior, shares: np.ndarray) -> None:
    for number in range(len(lists.users)):
        _write_list(matrix, lists, number, prior, shares[number])


@inner_kernel
def _write_list(matrix: FeatureMatrix, lists: BlendInputs, number: int, prior: Prior, shares: np.ndarray) -> None:
    user, signals, item_features = lists.users[number], lists.signals, lists.items
    end = matrix.examples.ends[lists.ends[number]]
    for item in range(lists.ends[number], lists.ends[number + 1]):
        mixture, lift = FLOOR, 0.0
        for signal in range(len(shares)):
            value = signals[item, signal]
            mixture += shares[signal] * value
            if value > 1e-6:
                lift += prior.lifts[signal] * value
                key, level = prior.keys[signal], rough_log2(value) + 20
                slope = _SLOPE_SCALE * level if prior.shares[signal] > 0 else 4 * value
                end = put(matrix, end, _FIRST_SIGNAL + signal, key + np.uint64(user["phase"]), slope)
                end = put(matrix, end, _FIRST_SIGNAL + signal, key + np.uint64(8 + int(level)), 1.0)
        age, popularity = (
            size_bucket(item_features[item]["age"] / 60, 1.5),
            math.log2(1 + item_features[item]["feedback"]),
        )
        end = put(matrix, end, _USER_FEATURES, mix(1, 8 * user["phase"] + user["depth"]), 1.0)
        end = put(matrix, end, _AGE, mix(2, age), 1.0)
        end = put(matrix, end, _AGE, mix(3, 8 * age + user["phase"]), 1.0)
        end = put(matrix, end, _POPULARITY, mix(4, 8 * int(popularity) + user["phase"]), 1.0)
        if user["usual_popularity"] >= 0:
            unusual = int(popularity - user["usual_popularity"] + 64)
            end = put(matrix, end, _POPULARITY, mix(5, 8 * unusual + user["depth"]), 1.0)
        matrix.examples.offsets[item] = math.log(mixture) + lift
        matrix.examples.ends[item + 1] = end


@kernel
def _find_errors(logits: np.ndarray, clicked: int, errors: np.ndarray) -> None:
    for item in range(len(errors)):
        errors[item] = sigmoid(logits[item]) - (item == clicked)


@kernel
def _add_share_slopes(signals: np.ndarray, shares: np.ndarray, errors: np.ndarray, slopes: np.ndarray) -> None:
    """The offset's slope in the log of a share is that signal's part of the mixture."""
    for item in range(len(errors)):
        mixture = FLOOR
        for signal in range(len(shares)):
            mixture += shares[signal] * signals[item, signal]
        for signal in range(len(shares)):
            slopes[signal] += errors[item] * shares[signal] * signals[item, signal] / mixture


@kernel
def _step_shares(model: FTRLArrays, prior: Prior, users: np.ndarray, slopes: np.ndarray) -> None:
    for signal in range(len(slopes)):
        for feature in _share_features(prior.keys[signal], users[0]):
            step_one(model, np.uint32(feature), slopes[signal])
