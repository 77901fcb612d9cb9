"""The feature matrix, and the helpers that the blend's and the ranker's feature kernels share."""

from typing import NamedTuple

import numpy as np

from freshrec.online_models.linear.ftrl import FEATURE, FTRL, Examples
from freshrec.online_models.structures.kernels import inner_kernel, kernel, rough_log2


class FeatureMatrix(NamedTuple):
    """Examples, and for each feature the family that `explain` names."""

    examples: Examples
    families: np.ndarray


def new_matrix(examples: int, features: int) -> FeatureMatrix:
    blank = Examples(np.empty(features, FEATURE), np.zeros(examples + 1, np.int64), np.empty(examples))
    return FeatureMatrix(blank, np.empty(features, np.uint8))


def part_of(matrix: FeatureMatrix, start: int, stop: int) -> FeatureMatrix:
    """Some of its examples."""
    features, ends, offsets = matrix.examples
    own = slice(ends[start], ends[stop])
    examples = Examples(features[own], ends[start : stop + 1] - ends[start], offsets[start:stop])
    return FeatureMatrix(examples, matrix.families[own])


def contributions(matrix: FeatureMatrix, model: FTRL, example: int, names: list[str]) -> dict[str, float]:
    """What each family of features adds to an example's log-odds."""
    span = slice(*matrix.examples.ends[example : example + 2])
    features, weights = matrix.examples.features[span], model.arrays.weights
    terms = weights[features["hash"] & (len(weights) - 1)] * features["value"]
    return dict(zip(names, np.bincount(matrix.families[span], terms, len(names)).tolist(), strict=True))


@inner_kernel
def put(matrix: FeatureMatrix, end: int, family: int, hashed: np.uint64, value: float) -> int:
    """Writes a feature at `end`, and returns the new end."""
    feature = matrix.examples.features[end]
    feature["hash"], feature["value"], matrix.families[end] = hashed, value, family
    return end + 1


@kernel
def size_bucket(value: float, per_doubling: float) -> int:
    """Buckets a number of any size and sign on a log scale."""
    bucket = int(per_doubling * rough_log2(min(1 + abs(value), 1e38)))
    return 2 * bucket + (value < 0)
