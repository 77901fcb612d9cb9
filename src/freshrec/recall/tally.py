"""The evidence that the channels gather for one list: a row of signals for each item that any of them touches."""

from typing import NamedTuple

import numpy as np

from freshrec.online_models.kernels import counter, kernel
from freshrec.online_models.slots import NOBODY
from freshrec.recall.best import EMPTY, new_heap, push
from freshrec.recall.gate import GateArrays, allows, prefetch_item

MAX_ROWS = 1 << 16
SPARE = 0  # the row that takes what is said of `NOBODY`, or of any item once the tally is full; never read


class TallyArrays(NamedTuple):
    row_of: np.ndarray  # by slot; `SPARE` for an item not yet touched
    slots: np.ndarray
    signals: np.ndarray  # [row, signal]
    offers: np.ndarray  # by row: a bit for each channel that offers the item
    size: np.ndarray


class Candidates(NamedTuple):
    slots: np.ndarray
    signals: np.ndarray
    offers: np.ndarray


class Tally:
    """Serves one list at a time: `clear` forgets the one before."""

    def __init__(self, signals: int) -> None:
        rows = np.zeros(MAX_ROWS, np.int32), np.zeros((MAX_ROWS, signals), np.float32), np.zeros(MAX_ROWS, np.int32)
        self.arrays = TallyArrays(np.zeros(1, np.int32), *rows, counter(1))

    def clear(self, capacity: int) -> None:
        _clear(self.arrays)
        if len(self.arrays.row_of) < capacity:
            self.arrays = self.arrays._replace(row_of=np.zeros(capacity, np.int32))

    def offer_best(self, weights: np.ndarray, column: int, k: int, gate: GateArrays, bit: int) -> None:
        """Offers the k allowed items with the largest weighted sum of the signals from `column` on."""
        _offer_best(self.arrays, weights, column, new_heap(k), gate, bit)

    def offer(self, slots: np.ndarray, gate: GateArrays, bit: int) -> int:
        """Offers those of `slots` that the gate allows, and returns their number."""
        return _offer(self.arrays, np.asarray(slots, np.int32), gate, bit)

    def offered(self) -> Candidates:
        rows = self.arrays.offers[: self.arrays.size[0]].nonzero()[0]
        return Candidates(self.arrays.slots[rows], self.arrays.signals.take(rows, axis=0), self.arrays.offers[rows])

    def of(self, slots: np.ndarray) -> Candidates:
        rows = self.arrays.row_of[slots]
        self.arrays.signals[SPARE] = 0
        return Candidates(slots, self.arrays.signals.take(rows, axis=0), self.arrays.offers[rows])


@kernel
def touch(tally: TallyArrays, slot: int) -> int:
    row = tally.row_of[slot]
    if row == SPARE and slot != NOBODY and tally.size[0] < MAX_ROWS:
        row = tally.size[0]
        tally.size[0] += 1
        tally.row_of[slot], tally.slots[row] = row, slot
    return row


@kernel
def mark(tally: TallyArrays, slot: int, bit: int) -> None:
    """Offers an item that the gate has allowed."""
    row = touch(tally, slot)
    if row != SPARE:
        tally.offers[row] |= bit


@kernel
def mark_all(heap: np.ndarray, tally: TallyArrays, bit: int) -> int:
    """Offers the slots in a heap, and returns their number."""
    count = 0
    for place in range(len(heap)):
        if heap[place]["id"] != EMPTY:
            mark(tally, heap[place]["id"], bit)
            count += 1
    return count


@kernel
def _clear(tally: TallyArrays) -> None:
    for row in range(tally.size[0]):
        tally.row_of[tally.slots[row]] = tally.offers[row] = 0
        for column in range(tally.signals.shape[1]):
            tally.signals[row, column] = 0
    tally.size[0] = 1


@kernel
def _offer(tally: TallyArrays, slots: np.ndarray, gate: GateArrays, bit: int) -> int:
    count = 0
    for slot in slots:
        if slot != NOBODY and allows(gate, slot):
            mark(tally, slot, bit)
            count += 1
    return count


@kernel
def _offer_best(
    tally: TallyArrays, weights: np.ndarray, column: int, heap: np.ndarray, gate: GateArrays, bit: int
) -> None:
    own = tally.signals[:, column:]
    for row in range(1, tally.size[0]):
        prefetch_item(gate, tally.slots[min(row + 16, MAX_ROWS - 1)])
        score = np.float32(0)
        for signal in range(len(weights)):
            score += weights[signal] * own[row, signal]
        if score > heap[0]["score"] and allows(gate, tally.slots[row]):
            push(heap, float(score), row)
    for place in range(len(heap)):
        if heap[place]["id"] != EMPTY:
            tally.offers[heap[place]["id"]] |= bit
