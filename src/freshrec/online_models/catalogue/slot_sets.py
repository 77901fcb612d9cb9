"""Sets of slots as bitmaps: arrays of 64-bit words, which NumPy intersects and unites."""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros

from freshrec.online_models.structures.kernels import inner_kernel, kernel

WORD = 64


def no_slots(size: int) -> np.ndarray:
    """The empty set, in a catalogue with `size` slots."""
    return np.zeros(size // WORD + 1, np.uint64)


def all_slots(size: int) -> np.ndarray:
    """Every slot but `NOBODY`."""
    bits = ~no_slots(size)
    bits[-1] = (1 << size % WORD) - 1
    bits[0] &= ~np.uint64(1)
    return bits


def count_slots(bits: np.ndarray) -> int:
    return int(np.bitwise_count(bits).sum())


def slots_in(bits: np.ndarray) -> np.ndarray:
    """In rising order."""
    slots = np.empty(count_slots(bits), np.int32)
    _list(bits, slots)
    return slots


def slots_also_in(bits: np.ndarray, slots: np.ndarray) -> np.ndarray:
    kept = np.empty(len(slots), np.int32)
    return kept[: _keep(bits, slots, kept)]


@kernel
def _keep(bits: np.ndarray, slots: np.ndarray, kept: np.ndarray) -> int:
    count = 0
    for slot in slots:
        kept[count] = slot
        count += has_slot(bits, slot)
    return count


@kernel
def add_slots(bits: np.ndarray, slots: np.ndarray) -> None:
    for slot in slots:
        bits[np.uint32(slot) >> 6] |= np.uint64(1) << np.uint64(slot & 63)


@inner_kernel
def has_slot(bits: np.ndarray, slot: int) -> bool:
    return bool(bits[slot >> 6] >> np.uint64(slot & 63) & np.uint64(1))


@inner_kernel
def highest_bit(word: np.uint64) -> int:
    return WORD - 1 - int(np.int64(leading_zeros(word)))  # type: ignore[call-arg]


@kernel
def _list(bits: np.ndarray, slots: np.ndarray) -> None:
    count = 0
    for place in range(len(bits)):
        word = bits[place]
        while word:
            slots[count] = place * WORD + np.int64(trailing_zeros(word))  # type: ignore[call-arg]
            word &= word - np.uint64(1)
            count += 1
