"""The candidate set of one request: a row of signals for each item that any channel has evidence for."""

from typing import NamedTuple

import numpy as np

from freshrec.online_models.structures.heap import EMPTY, NODE, push, reset
from freshrec.online_models.structures.kernels import counter, inner_kernel, kernel
from freshrec.online_models.structures.slots import NOBODY
from freshrec.recall.eligibility import EligibilityArrays, allows, prefetch_item

MAX_ROWS = 1 << 16
SPARE = 0  # the row that takes what is said of `NOBODY`, or of any item once the candidate set is full; never read


class CandidateArrays(NamedTuple):
    row_of: np.ndarray  # by slot; `SPARE` for an item not yet touched
    slots: np.ndarray
    signals: np.ndarray  # [row, signal]
    offers: np.ndarray  # by row: a bit for each channel that offers the item
    size: np.ndarray
    places: np.ndarray  # room for a kernel to list some indexes


class Candidates(NamedTuple):
    slots: np.ndarray
    signals: np.ndarray
    offers: np.ndarray


class CandidateSet:
    """Holds the candidates of one request at a time. `clear` removes those of the one before."""

    def __init__(self, signals: int) -> None:
        rows = np.zeros(MAX_ROWS, np.int32), np.zeros((MAX_ROWS, signals), np.float32), np.zeros(MAX_ROWS, np.int32)
        self.arrays = CandidateArrays(np.zeros(1, np.int32), *rows, counter(1), np.empty(512, np.uint32))

    def clear(self, capacity: int) -> None:
        clear(self.arrays)
        if len(self.arrays.row_of) < capacity:
            self.arrays = self.arrays._replace(row_of=np.zeros(capacity, np.int32))

    def offer_best(self, weights: np.ndarray, column: int, k: int, eligibility: EligibilityArrays, bit: int) -> None:
        """Offers the k allowed items with the largest weighted sum of the signals from `column` on."""
        offer_best(self.arrays, weights, column, np.empty(k, NODE), eligibility, bit)

    def offer(self, slots: np.ndarray, eligibility: EligibilityArrays, bit: int) -> int:
        """Offers the eligible ones of `slots`, and returns their number."""
        return _offer(self.arrays, np.asarray(slots, np.int32), eligibility, bit)

    def offered(self) -> Candidates:
        size, signals = np.count_nonzero(self.arrays.offers[: self.arrays.size[0]]), self.arrays.signals.shape[1]
        candidates = Candidates(
            np.empty(size, np.int32), np.empty((size, signals), np.float32), np.empty(size, np.int32)
        )
        _copy_offered(self.arrays, candidates)
        return candidates

    def of(self, slots: np.ndarray) -> Candidates:
        rows = self.arrays.row_of[slots]
        self.arrays.signals[SPARE] = 0
        return Candidates(slots, self.arrays.signals.take(rows, axis=0), self.arrays.offers[rows])


@inner_kernel
def touch(candidate_set: CandidateArrays, slot: int) -> int:
    row = candidate_set.row_of[slot]
    if row == SPARE and slot != NOBODY and candidate_set.size[0] < MAX_ROWS:
        row = candidate_set.size[0]
        candidate_set.size[0] += 1
        candidate_set.row_of[slot], candidate_set.slots[row] = row, slot
    return row


@inner_kernel
def mark(candidate_set: CandidateArrays, slot: int, bit: int) -> None:
    """Offers an item that is eligible."""
    row = touch(candidate_set, slot)
    if row != SPARE:
        candidate_set.offers[row] |= bit


@inner_kernel
def mark_all(heap: np.ndarray, candidate_set: CandidateArrays, bit: int) -> int:
    """Offers the slots in a heap, and returns their number."""
    count = 0
    for place in range(len(heap)):
        if heap[place]["id"] != EMPTY:
            mark(candidate_set, heap[place]["id"], bit)
            count += 1
    return count


@kernel
def clear(candidate_set: CandidateArrays) -> None:
    for row in range(candidate_set.size[0]):
        candidate_set.row_of[candidate_set.slots[row]] = candidate_set.offers[row] = 0
        for column in range(candidate_set.signals.shape[1]):
            candidate_set.signals[row, column] = 0
    candidate_set.size[0] = 1


@kernel
def _copy_offered(candidate_set: CandidateArrays, candidates: Candidates) -> None:
    index = 0
    for row in range(1, candidate_set.size[0]):
        if candidate_set.offers[row]:
            candidates.slots[index], candidates.offers[index] = candidate_set.slots[row], candidate_set.offers[row]
            for column in range(candidates.signals.shape[1]):
                candidates.signals[index, column] = candidate_set.signals[row, column]
            index += 1


@kernel
def _offer(candidate_set: CandidateArrays, slots: np.ndarray, eligibility: EligibilityArrays, bit: int) -> int:
    count = 0
    for slot in slots:
        if slot != NOBODY and allows(eligibility, slot):
            mark(candidate_set, slot, bit)
            count += 1
    return count


@kernel
def offer_best(
    candidate_set: CandidateArrays,
    weights: np.ndarray,
    column: int,
    heap: np.ndarray,
    eligibility: EligibilityArrays,
    bit: int,
) -> None:
    own = candidate_set.signals[:, column:]
    reset(heap, 0.0)
    for row in range(1, candidate_set.size[0]):
        prefetch_item(eligibility, candidate_set.slots[min(row + 16, MAX_ROWS - 1)])
        score = np.float32(0)
        for signal in range(len(weights)):
            score += weights[signal] * own[row, signal]
        if score > heap[0]["score"] and allows(eligibility, candidate_set.slots[row]):
            push(heap, float(score), row)
    for place in range(len(heap)):
        if heap[place]["id"] != EMPTY:
            candidate_set.offers[heap[place]["id"]] |= bit
