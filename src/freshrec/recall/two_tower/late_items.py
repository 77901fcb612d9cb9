"""The items that were embedded after the index was built. They are searched beside it, exactly."""

import math
from typing import NamedTuple

import numpy as np

from freshrec.online_models.structures.heap import NODE, push, reset
from freshrec.online_models.structures.kernels import counter, inner_kernel, kernel

MAX_LATE = 1 << 14
_BLOCK = 32  # items in one matrix product. For a larger one NumPy would start threads, which spin.


class LateItems(NamedTuple):
    """A ring. It keeps its own copy of each vector, laid out so that a search scores a block of items at once."""

    rows: np.ndarray  # in the space
    vectors: np.ndarray  # [block, column, place]
    added: np.ndarray

    @classmethod
    def empty(cls, width: int) -> "LateItems":
        return cls(np.zeros(MAX_LATE, np.int32), np.zeros((MAX_LATE // _BLOCK, width, _BLOCK), np.float32), counter())

    @property
    def held(self) -> np.ndarray:
        """The rows in the ring."""
        return self.rows[: self.added[0]]

    def nearest(self, queries: np.ndarray, k: int) -> np.ndarray:
        """For each query, a heap with the rows of the best k items."""
        rows, heaps = self.held, np.empty((len(queries), k if self.added[0] else 0), NODE)
        if heaps.size:
            blocks = self.vectors[: -(-len(rows) // _BLOCK)]
            _keep_best(queries[:, : blocks.shape[1]] @ blocks, rows, heaps)
        return heaps


@inner_kernel
def add_late(late: LateItems, row: int, vector: np.ndarray) -> None:
    place = late.added[0] % MAX_LATE
    late.rows[place] = row
    for column in range(len(vector)):
        late.vectors[place // _BLOCK, column, place % _BLOCK] = vector[column]
    late.added[0] += 1


@kernel
def _keep_best(scores: np.ndarray, rows: np.ndarray, heaps: np.ndarray) -> None:
    """`scores` are by [block, query, place]."""
    for number in range(len(heaps)):
        reset(heaps[number], -math.inf)
    for block in range(len(scores)):
        for number in range(len(heaps)):
            heap, own = heaps[number], scores[block, number, : len(rows) - block * _BLOCK]
            floor = heap[0]["score"]
            for place in range(len(own)):
                if own[place] > floor:
                    push(heap, float(own[place]), rows[block * _BLOCK + place])
                    floor = heap[0]["score"]
