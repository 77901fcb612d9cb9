"""Two towers in the manner of YouTube's candidate network (Covington et al. 2016), as a server computes them.

An item's vector is the sum of its id's and its content's. A user's is a layer of ReLUs, with a linear path beside it,
over their history pooled in three ways and the sum of their own features.
"""

import math
from typing import NamedTuple

import numpy as np

from freshrec.core.settings.neural import EmbeddingSettings
from freshrec.core.times import MINUTE
from freshrec.online_models.neural.bags import Bags, padded, unpacked
from freshrec.online_models.neural.table import Table
from freshrec.online_models.neural.weights import Weights
from freshrec.online_models.structures.kernels import kernel
from freshrec.online_models.structures.slots import NOBODY

LAST, SESSION, PROFILE, OWN = range(4)  # the parts of the user tower's input
POOLS = 3
SESSION_GAP = 30 * MINUTE
FADE = 0.75  # of an item's share in the session, with each later click


class UserTower(NamedTuple):
    linear: np.ndarray  # [output, input], as are the others
    hidden: np.ndarray
    bias: np.ndarray
    output: np.ndarray
    length: float  # what the result is scaled to, or 0


def new_weights(settings: EmbeddingSettings, seed: int) -> Weights:
    """Untrained, a user's vector is near those of their latest items."""
    width, random = settings.dimensions, np.random.default_rng(seed)
    dense = {
        "linear": np.kron([0.5, 1, 1, 0], np.eye(width)),
        "hidden": random.normal(0, width**-0.5, (settings.hidden, (POOLS + 1) * width)),
        "bias": np.zeros(settings.hidden),
        "output": np.zeros((width, settings.hidden)),
    }
    return Weights(Table(width, settings.features), {name: each.astype(np.float32) for name, each in dense.items()})


def user_tower(weights: Weights, settings: EmbeddingSettings) -> UserTower:
    return UserTower(**weights.dense, length=1 / settings.temperature if settings.similarity == "cosine" else 0.0)


def id_bags(keys: np.ndarray, present: np.ndarray) -> Bags:
    return padded(keys[:, None], present[:, None])


def item_vectors(weights: Weights, unit: bool, keys: np.ndarray, contents: list[bytes]) -> np.ndarray:
    """An id that no click has trained is left out, so a new item is placed by its content alone."""
    table = weights.table
    vectors = table.embed(id_bags(keys, table.slots.find(keys) != NOBODY))
    if any(contents):
        vectors += table.embed(unpacked(contents))
    if unit:
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-6)
    return vectors


@kernel
def share_history(weights: np.ndarray, gaps: np.ndarray, shares: np.ndarray) -> None:
    """Each item's share in each pool. All is by [user, place], newest first; a weight of zero marks no item."""
    for user in range(len(weights)):
        session = profile = 1e-9
        fade = 1.0
        for place in range(weights.shape[1]):
            weight = weights[user, place]
            shares[user, LAST, place] = place == 0 and weight > 0
            shares[user, SESSION, place] = weight * fade * (gaps[user, place] < SESSION_GAP)
            shares[user, PROFILE, place] = weight
            session, profile, fade = session + shares[user, SESSION, place], profile + weight, fade * FADE
        for place in range(weights.shape[1]):
            shares[user, SESSION, place] /= session
            shares[user, PROFILE, place] /= profile


@kernel
def dot(first: np.ndarray, second: np.ndarray) -> float:
    """Over the length of the first."""
    total = np.float32(0)
    for column in range(len(first)):
        total += first[column] * second[column]
    return float(total)


@kernel
def user_vector(tower: UserTower, inputs: np.ndarray, vector: np.ndarray) -> None:
    """`inputs` is flat. `tower_training` has the same in torch, and a test holds the two equal."""
    for column in range(len(vector)):
        vector[column] = dot(inputs, tower.linear[column])
    for unit in range(len(tower.bias)):
        active = dot(inputs, tower.hidden[unit]) + tower.bias[unit]
        if active > 0:
            for column in range(len(vector)):
                vector[column] += active * tower.output[column, unit]
    if tower.length:
        scale = tower.length / max(math.sqrt(dot(vector, vector)), 1e-6)
        for column in range(len(vector)):
            vector[column] *= scale
