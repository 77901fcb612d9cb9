"""An index of ids by value, for equality and ranges. It is a B+ tree of two levels: a directory, and sorted blocks."""

from typing import NamedTuple

import numpy as np

from freshrec.online_models.structures.array_file import with_room
from freshrec.online_models.structures.kernels import counter, inner_kernel, kernel
from freshrec.online_models.structures.slots import NOBODY, State

BLOCK = 256
_LAST_ID = 2**31 - 1

ENTRY = np.dtype([("group", "u4"), ("id", "i4"), ("value", "f8")])  # sorted by group, then value, then id
# No entry of the block is below its bound. If it began as an entry does, Numba would take it for a subtype, and warn.
_BOUND = np.dtype([("block", "i4"), ("size", "i4"), *ENTRY.descr])


class SortedArrays(NamedTuple):
    directory: np.ndarray  # a bound for each block in use, in order. The rest name the free blocks.
    blocks: np.ndarray  # [block, place]
    used: np.ndarray  # blocks


class SortedIndex:
    """A set of entries, with ids above zero. A change costs two binary searches, and a shift within one block."""

    def __init__(self) -> None:
        self.arrays = _filled(np.zeros(0, ENTRY))

    def add(self, entries: np.ndarray) -> None:
        """Adding an entry again, or removing one that is absent, does nothing."""
        done = 0
        while (done := _add(self.arrays, entries, done)) < len(entries):
            self._double()

    def remove(self, entries: np.ndarray) -> None:
        _remove(self.arrays, entries)

    def count(self, group: int, low: float, high: float) -> int:
        """The number of a group's entries with a value from `low` to `high`, both included."""
        return _read(self.arrays, group, float(low), float(high), np.zeros(0, np.int32))

    def ids(self, group: int, low: float, high: float) -> np.ndarray:
        """The ids of those entries, by value."""
        ids = np.empty(self.count(group, low, high), np.int32)
        _read(self.arrays, group, float(low), float(high), ids)
        return ids

    def renumber(self, new_id: np.ndarray) -> None:
        """The new ids must keep their order. An entry whose new id is `NOBODY` goes."""
        entries = self._entries()
        entries["id"] = new_id[entries["id"]]
        self.arrays = _filled(entries[entries["id"] != NOBODY])

    def dump(self, name: str) -> State:
        return {f"{name}_{part}": array for part, array in _filled(self._entries())._asdict().items()}

    def load(self, name: str, state: State) -> None:
        self.arrays = SortedArrays(*(state[f"{name}_{part}"] for part in SortedArrays._fields))
        self._double()

    def _double(self) -> None:
        size, (directory, blocks, used) = len(self.arrays.blocks), self.arrays
        self.arrays = SortedArrays(with_room(directory, 2 * size), with_room(blocks, 2 * size), used)
        self.arrays.directory["block"][size:] = np.arange(size, 2 * size)

    def _entries(self) -> np.ndarray:
        entries = np.empty(self.arrays.directory["size"][: self.arrays.used[0]].sum(), ENTRY)
        _flatten(self.arrays, entries)
        return entries


def _filled(entries: np.ndarray) -> SortedArrays:
    """Sorted entries in blocks that are seven eighths full."""
    each = BLOCK * 7 // 8
    used = max(-(-len(entries) // each), 1)
    index = SortedArrays(np.zeros(used, _BOUND), np.zeros((used, BLOCK), ENTRY), counter(used))
    index.directory["block"] = np.arange(used)
    _fill(index, entries, each)
    return index


@inner_kernel
def _is_below(entry: np.void, group: int, value: float, identity: int) -> bool:
    if entry["group"] != group:
        return bool(entry["group"] < group)
    return bool(entry["value"] < value if entry["value"] != value else entry["id"] < identity)


@inner_kernel
def _count_below(entries: np.ndarray, group: int, value: float, identity: int) -> int:
    start, stop = 0, len(entries)
    while start < stop:
        middle = (start + stop) >> 1
        start, stop = (middle + 1, stop) if _is_below(entries[middle], group, value, identity) else (start, middle)
    return start


@inner_kernel
def _locate(index: SortedArrays, group: int, value: float, identity: int) -> tuple[int, int]:
    """Where an entry is or belongs: its block's place in the directory, and its own in the block."""
    rank = _count_below(index.directory[1 : index.used[0]], group, value, identity + 1)
    bound = index.directory[rank]
    return rank, _count_below(index.blocks[bound["block"], : bound["size"]], group, value, identity)


@inner_kernel
def _holds(index: SortedArrays, rank: int, place: int, entry: np.void) -> bool:
    bound = index.directory[rank]
    return place < bound["size"] and _is_below(
        index.blocks[bound["block"], place], entry["group"], entry["value"], entry["id"] + 1
    )


@inner_kernel
def _start_block(index: SortedArrays, rank: int, entries: np.ndarray) -> None:
    bound = index.directory[rank]
    for place in range(len(entries)):
        index.blocks[bound["block"], place] = entries[place]
    bound["group"], bound["value"], bound["id"] = entries[0]["group"], entries[0]["value"], entries[0]["id"]
    bound["size"] = len(entries)


@inner_kernel
def _split(index: SortedArrays, rank: int) -> None:
    directory, free = index.directory, index.directory[index.used[0]]["block"]
    for later in range(index.used[0], rank + 1, -1):
        directory[later] = directory[later - 1]
    directory[rank + 1]["block"], directory[rank]["size"] = free, BLOCK // 2
    _start_block(index, rank + 1, index.blocks[directory[rank]["block"], BLOCK // 2 :])
    index.used[0] += 1


@kernel
def _add(index: SortedArrays, entries: np.ndarray, first: int) -> int:
    """Returns the first entry for which there may be no room, or their number."""
    for number in range(first, len(entries)):
        if index.used[0] == len(index.blocks):
            return number
        entry = entries[number]
        rank, place = _locate(index, entry["group"], entry["value"], entry["id"])
        if not _holds(index, rank, place, entry):
            bound = index.directory[rank]
            block = index.blocks[bound["block"]]
            for later in range(bound["size"], place, -1):
                block[later] = block[later - 1]
            block[place] = entry
            bound["size"] += 1
            if bound["size"] == BLOCK:
                _split(index, rank)
    return len(entries)


@kernel
def _remove(index: SortedArrays, entries: np.ndarray) -> None:
    for number in range(len(entries)):
        entry = entries[number]
        rank, place = _locate(index, entry["group"], entry["value"], entry["id"])
        if _holds(index, rank, place, entry):
            bound = index.directory[rank]
            block = bound["block"]
            bound["size"] -= 1
            for later in range(place, bound["size"]):
                index.blocks[block, later] = index.blocks[block, later + 1]
            if bound["size"] == 0 and index.used[0] > 1:
                index.used[0] -= 1
                for later in range(rank, index.used[0]):
                    index.directory[later] = index.directory[later + 1]
                index.directory[index.used[0]]["block"] = block


@kernel
def _read(index: SortedArrays, group: int, low: float, high: float, ids: np.ndarray) -> int:
    """Counts the entries in a range, and copies their ids if `ids` is not empty."""
    if low > high:
        return 0
    first, start = _locate(index, group, low, NOBODY)
    last, stop = _locate(index, group, high, _LAST_ID)
    count = 0
    for rank in range(first, last + 1):
        bound = index.directory[rank]
        entries = index.blocks[bound["block"], start if rank == first else 0 : stop if rank == last else bound["size"]]
        if len(ids):
            target = ids[count:]
            for place in range(len(entries)):
                target[place] = entries[place]["id"]
        count += len(entries)
    return count


@kernel
def _flatten(index: SortedArrays, entries: np.ndarray) -> None:
    count = 0
    for rank in range(index.used[0]):
        for place in range(index.directory[rank]["size"]):
            entries[count] = index.blocks[index.directory[rank]["block"], place]
            count += 1


@kernel
def _fill(index: SortedArrays, entries: np.ndarray, each: int) -> None:
    for start in range(0, len(entries), each):
        _start_block(index, start // each, entries[start : start + each])
