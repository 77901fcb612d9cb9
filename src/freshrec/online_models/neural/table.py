"""The embedding table: a vector for each feature, learned by row-wise Adagrad (Duchi, Hazan and Singer 2011).

For a feature with the batch's gradient g, and with u the sum of its squared values in the batch:

    s = 0.999 * s + |g| ** 2
    step = rate / sqrt(s + 0.01)
    vector = max(1 - step * decay * u, 0) * vector - step * g

A feature that has never been trained has a fixed random vector made from its hash. So an untrained table is a random
projection, under which bags that share features already lie close. `benchmarks/optimisers.py` compares the table with
torch's `EmbeddingBag`.
"""

import math
from typing import NamedTuple

import numpy as np

from freshrec.online_models.neural.bags import Bags
from freshrec.online_models.structures.array_file import with_room
from freshrec.online_models.structures.kernels import bulk_kernel, inner_kernel, mix
from freshrec.online_models.structures.slots import NOBODY, SlotArrays, Slots, State, admit, find

INITIAL_LENGTH = 0.5
_MEMORY = 0.999  # squared gradients fade, so that the learning rate never falls to zero
_DAMPING = 0.01


class TableArrays(NamedTuple):
    slots: SlotArrays
    vectors: np.ndarray
    squares: np.ndarray
    gradients: np.ndarray  # zero between steps, as is the next
    uses: np.ndarray


class Table:
    """Holds up to `budget` features. Those trained longest ago leave first."""

    def __init__(self, width: int, budget: int) -> None:
        self.slots = Slots(budget)
        self._hold(*[np.zeros((1, width), np.float32), np.zeros(1, np.float32)] * 2)

    def embed(self, bags: Bags) -> np.ndarray:
        """The weighted sum of each bag's vectors."""
        sums = np.zeros((len(bags.ends) - 1, self.arrays.vectors.shape[1]), np.float32)
        _embed(self.arrays, bags, sums)
        return sums

    def learn(self, bags: Bags, gradients: np.ndarray, rate: float, decay: float) -> None:
        """Steps against the gradient of each bag's sum."""
        done = 0
        while (done := _collect(self.arrays, bags, gradients, done)) < len(bags.cells):
            stay = self.slots.make_room()
            self._hold(*(array[stay] for array in self.arrays[1:]))
        _step(self.arrays, bags, rate, decay)

    def dump(self) -> State:
        size = len(self.slots)
        return self.slots.dump() | {"vectors": self.arrays.vectors[:size], "squares": self.arrays.squares[:size]}

    def load(self, state: State) -> None:
        """Copies what it is given, but for mapped arrays that no other table has taken over."""
        self.slots.load(state)
        self._hold(state["vectors"], state["squares"], state["vectors"][:0], state["squares"][:0])

    def _hold(self, *arrays: np.ndarray) -> None:
        self.arrays = TableArrays(self.slots.arrays, *(with_room(array, self.slots.capacity) for array in arrays))


@inner_kernel
def _add_initial(key: np.uint64, value: np.float32, total: np.ndarray) -> None:
    step = value * INITIAL_LENGTH / math.sqrt(len(total))
    for start in range(0, len(total), 64):
        bits, part = mix(key, start), total[start : start + 64]
        for column in range(len(part)):
            part[column] += step if bits >> np.uint64(column) & np.uint64(1) else -step


@inner_kernel
def add_feature(table: TableArrays, key: np.uint64, value: np.float32, total: np.ndarray) -> None:
    row = find(table.slots, key)
    if row == NOBODY:
        _add_initial(key, value, total)
    else:
        for column in range(len(total)):
            total[column] += value * table.vectors[row, column]


@bulk_kernel
def _embed(table: TableArrays, bags: Bags, sums: np.ndarray) -> None:
    for bag in range(len(sums)):
        for place in range(bags.ends[bag], bags.ends[bag + 1]):
            if bags.cells[place]["value"] != 0:
                add_feature(table, bags.cells[place]["key"], bags.cells[place]["value"], sums[bag])


@bulk_kernel
def _collect(table: TableArrays, bags: Bags, gradients: np.ndarray, first: int) -> int:
    """Starts at the cell `first`. Returns the cell for which there was no room, or the number of cells."""
    for bag in range(len(gradients)):
        for place in range(max(bags.ends[bag], first), bags.ends[bag + 1]):
            key, value, size = bags.cells[place]["key"], bags.cells[place]["value"], table.slots.size[0]
            if value == 0:
                continue
            row = admit(table.slots, key)
            if row == NOBODY:
                return place
            if row == size:
                _add_initial(key, np.float32(1), table.vectors[row])
            table.uses[row] += value * value
            for column in range(gradients.shape[1]):
                table.gradients[row, column] += value * gradients[bag, column]
    return len(bags.cells)


@bulk_kernel
def _step(table: TableArrays, bags: Bags, rate: float, decay: float) -> None:
    """One step a feature. A step for each bag that holds it would overshoot on common features."""
    for place in range(len(bags.cells)):
        row = find(table.slots, bags.cells[place]["key"])
        if table.uses[row] == 0:
            continue
        vector, gradient, square = table.vectors[row], table.gradients[row], np.float32(0)
        for column in range(len(gradient)):
            square += gradient[column] * gradient[column]
        table.squares[row] = _MEMORY * table.squares[row] + square
        step = np.float32(rate / math.sqrt(table.squares[row] + _DAMPING))
        kept, table.uses[row] = np.float32(max(1 - step * decay * table.uses[row], 0)), 0
        for column in range(len(gradient)):
            vector[column], gradient[column] = kept * vector[column] - step * gradient[column], 0
