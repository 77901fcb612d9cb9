"""Runs the user tower for one request, or for a batch."""

import math
from typing import NamedTuple

import numpy as np

from freshrec.core.events import Fields
from freshrec.online_models.counts.cohorts import phase_cohort
from freshrec.online_models.neural.bags import unpacked
from freshrec.online_models.neural.content import USER_VECTOR, vector_cells
from freshrec.online_models.neural.table import TableArrays, add_feature
from freshrec.online_models.structures.kernels import kernel
from freshrec.online_models.structures.slots import find
from freshrec.recall.request import RequestContext
from freshrec.recall.request_batch import BatchArrays, RequestBatch, request_at
from freshrec.recall.two_tower.sequence import POOLS, describe_history, encode
from freshrec.recall.two_tower.space import Space, SpaceArrays
from freshrec.recall.two_tower.towers import dot


class UserInputs(NamedTuple):
    """Each array has a row for each request."""

    vectors: np.ndarray  # of the history, by [request, place, width]
    shares: np.ndarray  # these two are as `describe_history` fills them
    gates: np.ndarray
    context: np.ndarray
    directions: np.ndarray  # of the history's weighted mean, for `similar`
    is_known: np.ndarray  # whether there is a history, a context or a field to go on


class _Sources(NamedTuple):
    space: SpaceArrays
    table: TableArrays
    keys: np.ndarray  # of each slot of the catalogue


def user_inputs(space: Space, keys: np.ndarray, request: RequestContext) -> UserInputs:
    """`keys` has the key of each slot of the catalogue."""
    inputs = _new_inputs(space, request.liked[None], [request.user_state.fields])
    sources = _Sources(space.arrays, space.weights.table.arrays, keys)
    _fill(inputs, 0, sources, request.liked, request.phase, request.cohorts)
    return inputs


def batch_inputs(space: Space, keys: np.ndarray, batch: RequestBatch) -> UserInputs:
    longest = batch.arrays.requests["liked"].max()
    inputs = _new_inputs(space, batch.arrays.liked[:, :longest], batch.user_fields)
    _fill_each(inputs, _Sources(space.arrays, space.weights.table.arrays, keys), batch.arrays)
    return inputs


def user_vectors(space: Space, inputs: UserInputs) -> np.ndarray:
    vectors, shares, gates, context, *_ = inputs
    return encode(space.weights.dense, lambda factors: factors @ vectors, shares, gates, context, space.length)


def _new_inputs(space: Space, liked: np.ndarray, user_fields: list[Fields]) -> UserInputs:
    """Complete but for what `_fill` adds. `liked` is by [request, place]."""
    (size, longest), width = liked.shape, space.width
    shares, gates = np.empty((size, POOLS, longest), np.float32), np.empty((size, POOLS, longest), np.int64)
    describe_history(liked["weight"].copy(), liked["age"].copy(), shares, gates)
    vectors, (context, directions) = np.zeros((size, longest, width), np.float32), np.zeros((2, size, width), "f4")
    inputs = UserInputs(vectors, shares, gates, context, directions, np.zeros(size, np.bool_))
    for number, fields in enumerate(user_fields):
        if "embedding" in fields and len(cells := vector_cells(fields["embedding"], USER_VECTOR)):
            context[number], inputs.is_known[number] = space.weights.table.embed(unpacked([cells.tobytes()]))[0], True
    return inputs


@kernel
def _fill(
    inputs: UserInputs, number: int, sources: _Sources, liked: np.ndarray, phase: int, cohorts: np.ndarray
) -> None:
    (space, table, keys), direction = sources, inputs.directions[number]
    for place in range(len(liked)):
        vector = space.vectors[find(space.slots, keys[liked[place]["slot"]])]
        for column in range(len(vector)):
            inputs.vectors[number, place, column] = vector[column]
            direction[column] += liked[place]["weight"] * vector[column]
    length = math.sqrt(dot(direction, direction)) + 1e-9
    for column in range(len(direction)):
        direction[column] /= length
    add_feature(table, phase_cohort(phase), np.float32(1), inputs.context[number])
    for cohort in cohorts:
        add_feature(table, cohort, np.float32(1), inputs.context[number])
    inputs.is_known[number] |= len(liked) + len(cohorts) > 0


@kernel
def _fill_each(inputs: UserInputs, sources: _Sources, batch: BatchArrays) -> None:
    for number in range(len(batch.requests)):
        request = request_at(batch, number)
        _fill(inputs, number, sources, request.liked, request.phase, request.cohorts)
