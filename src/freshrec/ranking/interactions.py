"""The blend's hidden layer, which adds to its log-odds as the deep part does in Wide & Deep (Cheng et al. 2016).

    lift(j) = v · relu(W x(j)), where x holds the logs of the signals and of the item's and the user's features
    loss    = 0.8 * softmax loss over the candidates + 0.2 * logistic loss

Each weight is a fixed random start plus a weight of an FTRL, so that workers share and store the layer as they do the
regression. Arrays are by [input, item] and [unit, item], which lets the kernels work on many items at once.
"""

from typing import NamedTuple

import numpy as np

from freshrec.core.keys import keys_of
from freshrec.online_models.counts.cohorts import PHASES
from freshrec.online_models.linear.ftrl import FTRL, FTRLArrays, sigmoid, step_one
from freshrec.online_models.structures.kernels import chance, inner_kernel, kernel, rough_log2
from freshrec.ranking.user_features import BlendInputs
from freshrec.recall.two_tower.towers import dot

UNITS = 32
INPUT_PACE, OUTPUT_PACE = 3.0, 1.0  # how far a weight moves for each step of the FTRL's
INPUT_GAIN = 10.0  # gradients at the inputs are small, and FTRL's beta would damp them
LISTWISE = 0.8  # the softmax's part of the loss; the logistic rest keeps the log-odds calibrated
FAINTEST = 11  # halvings: a signal below this counts as none

_OTHER_INPUTS = ["log-odds", "age", "popularity", "missed", "history", "session", "away", "usual age", "usual count"]
_OTHER_INPUTS += [f"phase {phase}" for phase in range(PHASES)]
_LOGIT, _AGE, _POPULARITY, _MISSED, _HISTORY, _SESSION, _AWAY, _USUAL_AGE, _USUAL_POPULARITY, _PHASE = range(10)
_FIRST_SIGNAL = _PHASE + PHASES


class Layer(NamedTuple):
    starts: np.ndarray  # [input, unit], and a last row for the output
    places: np.ndarray  # where each row's weights begin in the FTRL


class Pass(NamedTuple):
    inputs: np.ndarray
    hidden: np.ndarray
    lifts: np.ndarray  # what it adds to each item's log-odds


class Interactions:
    def __init__(self, model: FTRL, signals: list[str]) -> None:
        """An input's name fixes its weights, so they outlast a change in which channels are on."""
        self._model = model
        keys = keys_of([*_OTHER_INPUTS, *signals, "output"])
        starts = 0.7 * (np.array([[chance(key, unit) for unit in range(UNITS)] for key in keys], np.float32) - 0.5)
        starts[_FIRST_SIGNAL:] = 0  # so a signal that training never meets, such as a repeat, has no effect
        self._layer = Layer(starts, (keys % (len(model.arrays.weights) // UNITS)).astype(np.int64) * UNITS)

    def run(self, lists: BlendInputs, logits: np.ndarray) -> Pass:
        rows = len(self._layer.starts) - 1
        floats = np.zeros((rows + UNITS + 1, len(logits)), np.float32)
        done = Pass(floats[:rows], floats[rows:-1], floats[-1])
        _fill(done.inputs, lists, logits)
        _forward(self._model.arrays.weights, self._layer, done)
        return done

    def learn(self, done: Pass, logits: np.ndarray, clicked: int) -> None:
        """Takes one gradient step, and overwrites `done`. `logits` include the layer's own lifts."""
        odds = np.exp(logits - logits.max())
        _backward(self._model.arrays, self._layer, done, logits, odds / odds.sum(), clicked)


@kernel
def _fill(inputs: np.ndarray, lists: BlendInputs, logits: np.ndarray) -> None:
    """Each input is on a log scale, and shifted to lie near zero on most sites."""
    for number in range(len(lists.users)):
        user, start, stop = lists.users[number], lists.ends[number], lists.ends[number + 1]
        away, knows = rough_log2(1 + user["away"] / 60), user["usual_popularity"] >= 0
        inputs[_HISTORY, start:stop].fill(rough_log2(1 + user["history"]) / 2 - 1.5)
        inputs[_SESSION, start:stop].fill(rough_log2(1 + user["session"]) / 2 - 0.5)
        inputs[_AWAY, start:stop].fill((away > 0) * (away / 4 - 3))
        inputs[_USUAL_AGE, start:stop].fill(knows * (user["usual_age"] / 4 - 3))
        inputs[_USUAL_POPULARITY, start:stop].fill(knows * (user["usual_popularity"] / 3 - 2))
        inputs[_PHASE + user["phase"], start:stop].fill(1)
        for item in range(start, stop):
            age = rough_log2(1 + lists.items[item]["age"] / 60)
            inputs[_LOGIT, item], inputs[_AGE, item] = max(logits[item], -16) / 2 + 3, age / 4 - 3
            inputs[_POPULARITY, item] = rough_log2(1 + lists.items[item]["feedback"]) / 3 - 2
            inputs[_MISSED, item] = (away > 0) * min(
                max(away - age + 1, 0), 1
            )  # it came since the last session, or nearly
    for signal in range(lists.signals.shape[1]):
        for item in range(len(logits)):
            inputs[_FIRST_SIGNAL + signal, item] = max(rough_log2(lists.signals[item, signal]) + FAINTEST, 0) / 3


@inner_kernel
def _weight(weights: np.ndarray, layer: Layer, row: int, unit: int, pace: float) -> np.float32:
    return np.float32(layer.starts[row, unit] + pace * weights[layer.places[row] + unit])


@kernel
def _forward(weights: np.ndarray, layer: Layer, done: Pass) -> None:
    for row in range(len(done.inputs)):
        values = done.inputs[row]
        for unit in range(UNITS if dot(values, values) else 0):
            weight, hidden = _weight(weights, layer, row, unit, INPUT_PACE), done.hidden[unit]
            for item in range(len(values)):
                hidden[item] += weight * values[item]
    for unit in range(UNITS):
        weight, hidden = _weight(weights, layer, -1, unit, OUTPUT_PACE), done.hidden[unit]
        for item in range(len(hidden)):
            hidden[item] = max(hidden[item], np.float32(0))
            done.lifts[item] += weight * hidden[item]


@kernel
def _backward(
    model: FTRLArrays, layer: Layer, done: Pass, logits: np.ndarray, softmax: np.ndarray, clicked: int
) -> None:
    errors = done.lifts
    for item in range(len(errors)):
        errors[item] = LISTWISE * softmax[item] + (1 - LISTWISE) * sigmoid(logits[item]) - (item == clicked)
    for unit in range(UNITS):
        weight, hidden = _weight(model.weights, layer, -1, unit, OUTPUT_PACE), done.hidden[unit]
        step_one(model, layer.places[-1] + unit, dot(errors, hidden))
        for item in range(len(hidden)):
            hidden[item] = errors[item] * weight * (hidden[item] > 0)
        for row in range(len(done.inputs)):
            step_one(model, layer.places[row] + unit, INPUT_GAIN * dot(hidden, done.inputs[row]))
