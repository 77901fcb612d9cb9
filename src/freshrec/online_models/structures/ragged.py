"""Many short lists in one flat array, which is how a kernel takes a batch of them."""

from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike


class Ragged(NamedTuple):
    values: np.ndarray
    ends: np.ndarray  # list n is values[ends[n] : ends[n + 1]]


def ends_of(sizes: Iterable[int]) -> np.ndarray:
    return np.fromiter(accumulate(sizes, initial=0), np.int64)


def sizes_of(ends: np.ndarray) -> np.ndarray:
    return ends[1:] - ends[:-1]


def ragged(lists: Collection[Collection[Any]], dtype: DTypeLike) -> Ragged:
    return Ragged(np.fromiter(chain.from_iterable(lists), dtype), ends_of(map(len, lists)))


def joined(packed: Sequence[bytes], dtype: DTypeLike) -> Ragged:
    """From the bytes of each list."""
    values = np.frombuffer(bytearray().join(packed), dtype)
    return Ragged(values, ends_of(map(len, packed)) // values.itemsize)


def split(values: np.ndarray, ends: np.ndarray) -> list[bytes]:
    """The bytes of each list."""
    memory = values.view(np.uint8).data
    return [memory[start:stop].tobytes() for start, stop in pairwise((ends * values.itemsize).tolist())]
