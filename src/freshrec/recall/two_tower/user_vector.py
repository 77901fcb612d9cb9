"""Runs the user tower for one request."""

import math
from typing import NamedTuple

import numpy as np

from freshrec.online_models.counts.cohorts import context_cohorts, phase_cohort
from freshrec.online_models.neural.bags import CELL, cells_of
from freshrec.online_models.neural.content import USER_VECTOR, vector_cells
from freshrec.online_models.neural.table import TableArrays, add_feature
from freshrec.online_models.structures.kernels import kernel
from freshrec.online_models.structures.slots import find
from freshrec.recall.request import RequestContext
from freshrec.recall.two_tower.sequence import POOLS, describe_history, encode
from freshrec.recall.two_tower.space import Space, SpaceArrays
from freshrec.recall.two_tower.towers import dot

_NO_CELLS = np.zeros(0, CELL)


class UserInputs(NamedTuple):
    vectors: np.ndarray  # of the history, by [place, width]
    shares: np.ndarray  # these two are as `describe_history` fills them
    gates: np.ndarray
    context: np.ndarray
    direction: np.ndarray  # of the history's weighted mean, for `similar`


def own_cells(request: RequestContext) -> np.ndarray:
    """The features of the request's context and of the user's fields."""
    fields = request.user_state.fields
    if not fields and not request.context:
        return _NO_CELLS
    cells = cells_of(np.array(context_cohorts(request.context, fields), np.uint64), 1)
    return np.concatenate([cells, vector_cells(fields["embedding"], USER_VECTOR)]) if "embedding" in fields else cells


def user_inputs(space: Space, keys: np.ndarray, request: RequestContext, own: np.ndarray) -> UserInputs:
    """`keys` has the key of each slot of the catalogue."""
    size, width = len(request.liked), space.width
    floats = np.zeros((size + 2, width), np.float32)
    shares, gates = np.empty((1, POOLS, size), np.float32), np.empty((1, POOLS, size), np.int64)
    inputs = UserInputs(floats[2:], shares, gates, floats[:1], floats[1])
    describe_history(request.liked["weight"][None].copy(), request.liked["age"][None].copy(), shares, gates)
    _fill(inputs, space.arrays, space.weights.table.arrays, keys, request.liked, request.phase, own)
    return inputs


def user_vector(space: Space, inputs: UserInputs) -> np.ndarray:
    vectors, shares, gates, context, _ = inputs
    return encode(space.weights.dense, lambda factors: factors @ vectors, shares, gates, context, space.length)[0]


@kernel
def _fill(
    inputs: UserInputs,
    space: SpaceArrays,
    table: TableArrays,
    keys: np.ndarray,
    liked: np.ndarray,
    phase: int,
    own: np.ndarray,
) -> None:
    direction = inputs.direction
    for place in range(len(liked)):
        vector = space.vectors[find(space.slots, keys[liked[place]["slot"]])]
        for column in range(len(vector)):
            inputs.vectors[place, column] = vector[column]
            direction[column] += liked[place]["weight"] * vector[column]
    length = math.sqrt(dot(direction, direction)) + 1e-9
    for column in range(len(direction)):
        direction[column] /= length
    add_feature(table, phase_cohort(phase), np.float32(1), inputs.context[0])
    for place in range(len(own)):
        add_feature(table, own[place]["key"], own[place]["value"], inputs.context[0])
