"""Unit vectors of one dimension, by the keys of their items."""

from typing import NamedTuple

import numpy as np

from freshrec.online_models.structures.kernels import kernel, resized
from freshrec.online_models.structures.slots import NOBODY, Slots

ABSENT = -1  # the row of an item that has no vector
PRIOR_VECTORS = 10  # of zeros, in the mean vector, so that a few vectors are not taken for the whole space


class VectorRows(NamedTuple):
    vectors: np.ndarray
    keys: np.ndarray  # zero for a row that was replaced or removed
    digests: np.ndarray  # of what each vector was made from, if that is known
    serials: np.ndarray  # the count of additions before each row


class VectorTable:
    """Rows are only appended, or moved to new arrays, so that a thread can read them without the lock."""

    def __init__(self, width: int, slots: Slots) -> None:
        """`slots` are the catalogue's."""
        self.slots = slots
        self.row_of: dict[int, int] = {}  # by the item's key
        self.size = self.added = 0  # the rows in use, and the additions ever made
        self._sum = np.zeros(width)
        none = np.zeros(0, np.uint64)
        self.arrays = VectorRows(np.zeros((0, width), np.float32), none, none, np.zeros(0, np.int64))

    def __len__(self) -> int:
        return len(self.row_of)

    def add(self, key: int, vector: np.ndarray, digest: int = 0) -> None:
        """Replaces any vector that the item has."""
        self.remove(key)
        if self.size == len(self.arrays.keys):
            self._make_room()
        row = self.row_of[key] = self.size
        for array, value in zip(self.arrays, (vector, key, digest, self.added), strict=True):
            array[row] = value
        self._sum += vector
        self.size, self.added = row + 1, self.added + 1

    def remove(self, key: int) -> None:
        if (row := self.row_of.pop(key, None)) is not None:
            self.arrays.keys[row] = 0
            self._sum -= self.arrays.vectors[row]

    def fill(self, keys: np.ndarray, vectors: np.ndarray, digests: np.ndarray) -> None:
        """Fills an empty table."""
        self.added = len(keys)
        self._hold(VectorRows(vectors.astype(np.float32), keys, digests, np.arange(len(keys))))

    def frozen(self) -> VectorRows:
        """The rows in use, which no later change reaches."""
        rows = VectorRows(*(array[: self.size] for array in self.arrays))
        return rows._replace(keys=rows.keys.copy())

    def rows(self, slots: np.ndarray) -> np.ndarray:
        return self.rows_of_keys(self.slots.arrays.key[slots])

    def rows_of_keys(self, keys: np.ndarray) -> np.ndarray:
        return np.array([self.row_of.get(key, ABSENT) for key in keys.tolist()], np.int64)

    def slots_of(self, rows: np.ndarray) -> np.ndarray:
        return self.slots.find(self.arrays.keys[rows])

    def products(self, rows: np.ndarray, query: np.ndarray) -> np.ndarray:
        products = np.empty(len(rows))
        _multiply(self.arrays.vectors, rows, query, products)
        return products

    def mean(self, slots: np.ndarray) -> np.ndarray | None:
        """The mean vector of these items. None if none has a vector."""
        rows = self.rows(slots)
        return self.arrays.vectors[rows].mean(axis=0) if len(rows := rows[rows != ABSENT]) else None

    def likeness(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Rises with the mean cosine: just above 0 up to that of the average item, and about 1 at most.

        Zero for a target with no vector, and for all if no source has one.
        """
        likeness = np.zeros(len(targets))
        if (query := self.mean(sources)) is not None:
            rows, usual = self.rows(targets), float(self._sum @ query) / (len(self) + PRIOR_VECTORS)
            cosines = self.products(rows[rows != ABSENT], query)
            likeness[rows != ABSENT] = 0.99 * (cosines - usual).clip(min=0) / (1 - usual) + 0.004 * (1.5 + cosines)
        return likeness

    def _make_room(self) -> None:
        """Drops the rows that were replaced, and those of items that have left the catalogue."""
        stay = np.flatnonzero(self.slots_of(np.arange(self.size)) != NOBODY)
        self._hold(VectorRows(*(array[stay] for array in self.arrays)))

    def _hold(self, rows: VectorRows) -> None:
        self.size = len(rows.keys)
        self.arrays = VectorRows(*(resized(array, self.size * 3 // 2 + 16) for array in rows))
        self.row_of = {key: row for row, key in enumerate(rows.keys.tolist())}
        self._sum = rows.vectors.sum(axis=0, dtype=np.float64)


@kernel
def _multiply(vectors: np.ndarray, rows: np.ndarray, query: np.ndarray, products: np.ndarray) -> None:
    for place in range(len(rows)):
        total, vector = np.float32(0), vectors[rows[place]]
        for column in range(len(query)):
            total += query[column] * vector[column]
        products[place] = total
