"""The item tower of a two-tower model (Covington et al. 2016). `sequence` holds the user tower.

    sum = the id's vector + the content's vectors
    item = sum / sqrt(|sum|² + DAMPING)

So an item's length grows toward 1 as clicks train it, and an item that one click has placed cannot outscore all others.
"""

import numpy as np

from freshrec.core.times import MINUTE
from freshrec.online_models.neural.attention import Array
from freshrec.online_models.neural.bags import Bags, padded, unpacked
from freshrec.online_models.neural.weights import Weights
from freshrec.online_models.structures.kernels import inner_kernel
from freshrec.online_models.structures.slots import NOBODY
from freshrec.recall.two_tower.sequence import normalized

DAMPING = 5.0
SESSION_GAP = 30 * MINUTE


def item_tower(sums: Array, cosine: bool) -> Array:
    return normalized(sums, 1e-12 if cosine else DAMPING)


def id_bags(keys: np.ndarray, present: np.ndarray) -> Bags:
    return padded(keys[:, None], present[:, None])


def item_sums(weights: Weights, keys: np.ndarray, contents: list[bytes]) -> np.ndarray:
    """An id that no click has trained is left out, so a new item is placed by its content alone."""
    table = weights.table
    vectors = table.embed(id_bags(keys, table.slots.find(keys) != NOBODY))
    if any(contents):
        vectors += table.embed(unpacked(contents))
    return vectors


@inner_kernel
def dot(first: np.ndarray, second: np.ndarray) -> float:
    """Over the length of the first."""
    total = np.float32(0)
    for column in range(len(first)):
        total += first[column] * second[column]
    return float(total)
