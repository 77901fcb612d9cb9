"""Bags of hashed, weighted features: the one form in which ids, fields, text and vectors enter a model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

CELL = np.dtype([("key", "u8"), ("value", "f4")])


class Bags(NamedTuple):
    cells: np.ndarray  # a cell whose value is zero is absent
    ends: np.ndarray  # bag n is cells[ends[n] : ends[n + 1]]


def cells_of(keys: np.ndarray, values: np.ndarray | float) -> np.ndarray:
    cells = np.empty(keys.shape, CELL)
    cells["key"], cells["value"] = keys, values
    return cells


def unpacked(bags: Sequence[bytes]) -> Bags:
    """Bags from the bytes of each bag's cells."""
    ends = np.zeros(len(bags) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, bags), np.int64, len(bags)) // CELL.itemsize, out=ends[1:])
    return Bags(np.frombuffer(bytearray().join(bags), CELL), ends)


def padded(keys: np.ndarray, values: np.ndarray) -> Bags:
    """A bag for each row of a matrix."""
    return Bags(cells_of(keys, values).ravel(), np.arange(len(keys) + 1) * keys.shape[1])
