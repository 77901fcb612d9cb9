"""Bounded sparse rows of decayed counts: for each source, the items that go with it.

A row is a set-associative cache. An item's key picks a bucket of `WAYS` cells. A full bucket doubles the row, or at
the limit drops its weakest cell, so an update costs the same in any row. Counts are stored as of the row's `epoch`,
which moves up before float32 can overflow.
"""

from typing import NamedTuple

import numpy as np

from freshrec.online_models.structures.arena import Arena, ArenaArrays
from freshrec.online_models.structures.kernels import inner_kernel, prefetch
from freshrec.online_models.structures.slots import NOBODY

WAYS = 8
_MAX_DOUBLINGS = 40.0

CELL = np.dtype([("item", "i4"), ("fast", "f4"), ("slow", "f4"), ("together", "f4")])
# Totals include what was dropped. `mass` is the source's own count, for cosines.
_HEAD = [("epoch", "f8"), ("fast", "f8"), ("slow", "f8"), ("together", "f8"), ("mass", "f8")]


class Decay(NamedTuple):
    fast_rate: float  # half-lives a second
    slow_rate: float
    limit: int  # cells in a row


class Counts(NamedTuple):
    fast: float  # what followed the source, at the fast half-life
    slow: float  # the same at the slow one
    together: float  # what came with it in either order, at the slow half-life


class DecayedRows(Arena):
    """An arena of decayed counts, with at most `limit` cells in a row."""

    def __init__(self, fast_half_life: float, slow_half_life: float, limit: int) -> None:
        super().__init__(CELL, _HEAD)
        self.decay = Decay(1 / fast_half_life, 1 / slow_half_life, 1 << (limit.bit_length() - 1))

    def clip_epochs(self, time: float) -> None:
        np.minimum(self.arrays.heads["epoch"], time, out=self.arrays.heads["epoch"])

    def renumber(self, new_slot: np.ndarray) -> None:
        live = self.arrays.cells[: self.arrays.used[0]]
        live["item"] = new_slot[live["item"]]
        live[live["item"] == NOBODY] = 0


@inner_kernel
def room_needed(rows: ArenaArrays, source: int, additions: int, decay: Decay) -> int:
    """The most cells that so many additions to a row can take from the arena."""
    size = rows.heads[source]["size"]
    return 0 if size >= decay.limit else min(2 * decay.limit, 64 * (size + additions + WAYS))


@inner_kernel
def scales_at(rows: ArenaArrays, source: int, time: float, decay: Decay) -> tuple[float, float]:
    """What a count of one at `time` is in the row's units, fast and slow. Moves the row's epoch if need be."""
    head = rows.heads[source]
    age = time - head["epoch"]
    if age * decay.fast_rate > _MAX_DOUBLINGS or head["mass"] + head["slow"] + head["together"] == 0:
        fast, slow = 2.0 ** -max(age * decay.fast_rate, 0), 2.0 ** -max(age * decay.slow_rate, 0)
        for place in range(head["start"], head["start"] + head["size"]):
            rows.cells[place]["fast"] *= fast
            rows.cells[place]["slow"] *= slow
            rows.cells[place]["together"] *= slow
        head["fast"] *= fast
        head["slow"] *= slow
        head["together"] *= slow
        head["mass"] *= slow
        head["epoch"], age = time, 0.0
    return 2.0 ** (age * decay.fast_rate), 2.0 ** (age * decay.slow_rate)


@inner_kernel
def share_scales(rows: ArenaArrays, source: int, time: float, decay: Decay, prior: float) -> tuple[float, float]:
    """What turns a cell's fast and slow counts into shares of the row at `time`, with `prior` added to its totals."""
    head = rows.heads[source]
    if head["size"] == 0:
        return 0.0, 0.0
    age = max(time - head["epoch"], 0)
    fast, slow = 2.0 ** (-age * decay.fast_rate), 2.0 ** (-age * decay.slow_rate)
    return fast / (head["fast"] * fast + prior), slow / (head["slow"] * slow + prior)


@inner_kernel
def prefetch_cell(rows: ArenaArrays, source: int, key: np.uint64) -> None:
    start = _bucket(rows, source, key)
    for place in (start, start + WAYS // 2, start + WAYS - 1):
        prefetch(rows.cells, place)


@inner_kernel
def cell_of(rows: ArenaArrays, source: int, item: int, key: np.uint64) -> int:
    """The place of an item's cell, or -1."""
    place = _seek(rows, source, item, key)
    return place if place >= 0 and item != NOBODY and rows.cells[place]["item"] == item else -1


@inner_kernel
def add(rows: ArenaArrays, source: int, item: int, counts: Counts, keys: np.ndarray, decay: Decay) -> None:
    """Adds counts, already in the row's units, to one cell."""
    head = rows.heads[source]
    head["fast"] += counts.fast
    head["slow"] += counts.slow
    head["together"] += counts.together
    place = _seek(rows, source, item, keys[item])
    while place < 0 and head["size"] < decay.limit and rows.used[0] + 2 * head["size"] + WAYS <= len(rows.cells):
        _double(rows, source, keys)
        place = _seek(rows, source, item, keys[item])
    if place < 0:
        place = _weakest(rows, source, keys[item])
    cell = rows.cells[place]
    if cell["item"] != item:
        cell["item"], cell["fast"], cell["slow"], cell["together"] = item, 0, 0, 0
    cell["fast"] += counts.fast
    cell["slow"] += counts.slow
    cell["together"] += counts.together


@inner_kernel
def _bucket(rows: ArenaArrays, source: int, key: np.uint64) -> int:
    head = rows.heads[source]
    return head["start"] + (np.int64(key >> np.uint64(8)) & (head["size"] - WAYS))


@inner_kernel
def _seek(rows: ArenaArrays, source: int, item: int, key: np.uint64) -> int:
    """The item's cell, else an empty one in its bucket, else -1."""
    if not rows.heads[source]["size"]:
        return -1
    start, own, empty = _bucket(rows, source, key), -1, -1
    for way in range(WAYS - 1, -1, -1):  # with no early exit, which could not be predicted
        held = rows.cells[np.uint64(start + way)]["item"]
        own = start + way if held == item else own
        empty = start + way if held == NOBODY else empty
    return own if own >= 0 else empty


@inner_kernel
def _weakest(rows: ArenaArrays, source: int, key: np.uint64) -> int:
    """Judged by its shares of the row, so that what is new and rising holds its place beside what is old and large."""
    head, start = rows.heads[source], _bucket(rows, source, key)
    fast, slow, together = 1 / (head["fast"] + 1e-30), 1 / (head["slow"] + 1e-30), 1 / (head["together"] + 1e-30)
    weakest, least = start, np.inf
    for place in range(start, start + WAYS):
        cell = rows.cells[place]
        strength = cell["fast"] * fast + cell["slow"] * slow + cell["together"] * together
        if strength < least:
            weakest, least = place, strength
    return weakest


@inner_kernel
def _double(rows: ArenaArrays, source: int, keys: np.ndarray) -> None:
    head = rows.heads[source]
    start, size = head["start"], head["size"]
    head["start"], head["size"] = rows.used[0], max(WAYS, 2 * size)
    rows.used[0] += head["size"]
    for place in range(start, start + size):
        item = rows.cells[place]["item"]
        if item != NOBODY:
            rows.cells[_seek(rows, source, item, keys[item])] = rows.cells[place]
