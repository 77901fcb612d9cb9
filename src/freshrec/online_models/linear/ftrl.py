"""FTRL-Proximal logistic regression: Algorithm 1 of McMahan et al., "Ad Click Prediction: a View from the Trenches".

For each weight w with gradient g:

    z += g - w * (sqrt(n + g * g) - sqrt(n)) / alpha
    n += g * g
    w = -sign(z) * max(|z| - l1, 0) / ((beta + sqrt(n)) / alpha + l2)

>>> model = FTRL(FTRLSettings(alpha=1, bits=8))
>>> examples = Examples.of([{1: 1.0}, {2: 1.0}])
>>> for _ in range(20):
...     _ = model.learn(examples, np.array([True, False]))
>>> (model.logits(examples) > 0).tolist()
[True, False]
"""

import math
from typing import NamedTuple

import numpy as np

from freshrec.core.settings.models import FTRLSettings
from freshrec.online_models.structures.kernels import bulk_kernel, counter, inner_kernel, kernel, prefetch
from freshrec.online_models.structures.slots import State

FEATURE = np.dtype([("hash", "u4"), ("value", "f4")])
_SUMS = np.dtype([("z", "f8"), ("n", "f8"), ("unsent_z", "f8"), ("unsent_n", "f8")])
STEP = np.dtype([("index", "u4"), ("z", "f8"), ("n", "f8")])


class Examples(NamedTuple):
    """Hashed sparse features of several examples, in one array."""

    features: np.ndarray
    ends: np.ndarray  # example i has the features from ends[i] to ends[i + 1]
    offsets: np.ndarray  # log-odds that are added before any weight: a prior

    @classmethod
    def of(cls, rows: list[dict[int, float]]) -> "Examples":
        features = np.array([pair for row in rows for pair in row.items()], FEATURE)
        return cls(features, np.cumsum([0, *map(len, rows)]), np.zeros(len(rows)))


class FTRLArrays(NamedTuple):
    weights: np.ndarray  # always what z and n imply, so that scoring is one look-up a feature
    sums: np.ndarray
    touched: np.ndarray
    touched_count: np.ndarray
    gradients: np.ndarray  # all zero between calls
    alpha: float
    beta: float
    l1: float
    l2: float


class FTRL:
    def __init__(self, settings: FTRLSettings) -> None:
        size = 1 << settings.bits
        rates = map(float, (settings.alpha, settings.beta, settings.l1, settings.l2))
        touched = np.zeros(size, np.uint32), counter()
        self.arrays = FTRLArrays(np.zeros(size), np.zeros(size, _SUMS), *touched, np.zeros(size), *rates)

    def logits(self, examples: Examples) -> np.ndarray:
        logits = np.empty(len(examples.offsets))
        _score(self.arrays.weights, examples, logits)
        return logits

    def learn(self, examples: Examples, labels: np.ndarray) -> np.ndarray:
        """Learns from each example in turn. Returns each one's probability just before."""
        probabilities = np.empty(len(labels))
        _learn(self.arrays, examples, labels, probabilities)
        return probabilities

    def learn_together(self, examples: Examples, errors: np.ndarray) -> None:
        """One step on the summed gradient of examples that share most of their features."""
        step_together(self.arrays, examples, errors)

    def correct(self, examples: Examples, example: int) -> None:
        """Turns an example learned as a negative into a positive: the two gradients differ by exactly one."""
        step(self.arrays, examples, example, -1.0)

    def take_steps(self) -> bytes:
        """What learning added to z and n since the last call. Steps add up, so other processes can `add_steps`."""
        steps = np.empty(self.arrays.touched_count[0], STEP)
        _take_steps(self.arrays, steps)
        return steps.tobytes()

    def add_steps(self, steps: bytes) -> None:
        _add_steps(self.arrays, np.frombuffer(steps, STEP))

    def dump(self) -> State:
        sums = self.arrays.sums
        used = np.flatnonzero(sums["n"])
        return {"steps": np.rec.fromarrays([used, sums["z"][used], sums["n"][used]], STEP)}

    def load(self, state: State) -> None:
        self.add_steps(state["steps"].tobytes())


@kernel
def sigmoid(logit: float) -> float:
    return 1 / (1 + math.exp(-min(max(logit, -35.0), 35.0)))


@inner_kernel
def logit_of(weights: np.ndarray, examples: Examples, example: int) -> float:
    total, mask = examples.offsets[example], np.uint32(len(weights) - 1)
    for place in range(np.uint64(examples.ends[example]), np.uint64(examples.ends[example + 1])):
        total += weights[examples.features[place]["hash"] & mask] * examples.features[place]["value"]
    return total


@kernel
def step(model: FTRLArrays, examples: Examples, example: int, error: float) -> None:
    """`error` is the loss's slope in the logit: probability minus label."""
    for place in range(examples.ends[example], examples.ends[example + 1]):
        feature = examples.features[place]
        step_one(model, feature["hash"], error * feature["value"])


@inner_kernel
def step_one(model: FTRLArrays, feature: np.uint32 | int, gradient: float) -> None:
    index, squared = int(feature) & (len(model.weights) - 1), gradient * gradient
    if squared == 0:
        return
    sums = model.sums[index]
    if sums["unsent_n"] == 0:
        model.touched[model.touched_count[0]] = index
        model.touched_count[0] += 1
    sigma = (math.sqrt(sums["n"] + squared) - math.sqrt(sums["n"])) / model.alpha
    change = gradient - sigma * model.weights[index]
    sums["unsent_z"] += change
    sums["unsent_n"] += squared
    _move(model, index, change, squared)


@inner_kernel
def _move(model: FTRLArrays, index: int, z: float, n: float) -> None:
    sums = model.sums[index]
    sums["z"] += z
    sums["n"] += n
    shrunk = max(abs(sums["z"]) - model.l1, 0.0)
    model.weights[index] = -math.copysign(shrunk, sums["z"]) / (
        (model.beta + math.sqrt(sums["n"])) / model.alpha + model.l2
    )


@kernel
def _score(weights: np.ndarray, examples: Examples, logits: np.ndarray) -> None:
    for example in range(len(logits)):
        logits[example] = logit_of(weights, examples, example)


@bulk_kernel
def _learn(model: FTRLArrays, examples: Examples, labels: np.ndarray, probabilities: np.ndarray) -> None:
    for example in range(len(labels)):
        for place in range(examples.ends[example + (example > 0)], examples.ends[min(example + 2, len(labels))]):
            index = examples.features[place]["hash"] & (len(model.sums) - 1)  # of the next example
            prefetch(model.sums, index)
            prefetch(model.weights, index)
        probabilities[example] = sigmoid(logit_of(model.weights, examples, example))
        step(model, examples, example, probabilities[example] - labels[example])


@kernel
def step_together(model: FTRLArrays, examples: Examples, errors: np.ndarray) -> None:
    features, gradients, mask = examples.features, model.gradients, len(model.gradients) - 1
    for example in range(len(errors)):
        for place in range(examples.ends[example], examples.ends[example + 1]):
            gradients[features[place]["hash"] & mask] += errors[example] * features[place]["value"]
    for place in range(examples.ends[0], examples.ends[len(errors)]):
        index = features[place]["hash"] & mask
        if gradients[index] != 0:
            step_one(model, index, gradients[index])
            gradients[index] = 0


@kernel
def _take_steps(model: FTRLArrays, steps: np.ndarray) -> None:
    for place in range(len(steps)):
        sums, taken = model.sums[model.touched[place]], steps[place]
        taken["index"], taken["z"], taken["n"] = model.touched[place], sums["unsent_z"], sums["unsent_n"]
        sums["unsent_z"], sums["unsent_n"] = 0, 0
    model.touched_count[0] = 0


@kernel
def _add_steps(model: FTRLArrays, steps: np.ndarray) -> None:
    for place in range(len(steps)):
        _move(model, steps[place]["index"], steps[place]["z"], steps[place]["n"])
