"""The posting lists of an inverted index: sorted lists of integers, all in one flat array."""

from typing import NamedTuple

import numpy as np

from freshrec.online_models.structures.array_file import with_room
from freshrec.online_models.structures.kernels import bulk_kernel, counter, inner_kernel, kernel, resized
from freshrec.online_models.structures.slots import NOBODY, State


class PostingArrays(NamedTuple):
    starts: np.ndarray  # by list
    sizes: np.ndarray
    rooms: np.ndarray  # the cells that the list may fill where it is
    cells: np.ndarray
    used: np.ndarray


class Postings:
    """Numbered lists. One that outgrows its place moves to the end, and the gaps close when the array is full."""

    def __init__(self) -> None:
        none = np.zeros(0, np.int32)
        self.arrays = PostingArrays(np.zeros(0, np.int64), none, none, none, counter())
        self.reserve(1)

    @classmethod
    def of(cls, lists: list[np.ndarray]) -> "Postings":
        postings, sizes = cls(), np.array(list(map(len, lists)), np.int32)
        cells = np.concatenate([postings.arrays.cells, *lists])
        postings.arrays = PostingArrays(sizes.cumsum() - sizes, sizes, sizes.copy(), cells, counter(len(cells)))
        return postings

    def __getitem__(self, number: int) -> np.ndarray:
        """A view, which holds until the next change."""
        start = self.arrays.starts.item(number)
        return self.arrays.cells[start : start + self.arrays.sizes.item(number)]

    def reserve(self, lists: int) -> None:
        """Makes sure that there are so many lists."""
        if lists > len(self.arrays.sizes):
            self.keep(np.arange(len(self.arrays.sizes)), max(lists, 2 * len(self.arrays.sizes), 256))

    def keep(self, stay: np.ndarray, capacity: int) -> None:
        """Keeps these lists, under new numbers."""
        starts, sizes, rooms = (resized(array[stay], capacity) for array in self.arrays[:3])
        self.arrays = self.arrays._replace(starts=starts, sizes=sizes, rooms=rooms)

    def add(self, numbers: np.ndarray, values: np.ndarray) -> None:
        """Adds a value to each of these lists, unless it is there."""
        done = 0
        while (done := _add(self.arrays, numbers, values, done)) < len(numbers):
            self.arrays = self._packed(growth=4)

    def remove(self, numbers: np.ndarray, values: np.ndarray) -> None:
        """Removes from each of these lists a value that it holds."""
        _remove(self.arrays, numbers, values)

    def renumber(self, new_slot: np.ndarray, shift: int = 0) -> None:
        """Follows an eviction. A value is a slot, above `shift` bits that stay as they are."""
        _renumber(self.arrays, new_slot, shift)

    def dump(self, name: str) -> State:
        return {f"{name}_{part}": array for part, array in self._packed(1)._asdict().items()}

    def load(self, name: str, state: State) -> None:
        arrays = PostingArrays(*(state[f"{name}_{part}"] for part in PostingArrays._fields))
        self.arrays = arrays._replace(cells=with_room(arrays.cells, 2 * len(arrays.cells)))

    def _packed(self, growth: int) -> PostingArrays:
        sizes = self.arrays.sizes
        rooms = sizes + sizes // 8
        used = int(rooms.sum())
        cells = np.zeros(used * growth + 64, np.int32)
        packed = PostingArrays(rooms.cumsum() - rooms, sizes, rooms, cells, counter(used))
        _copy(self.arrays, packed)
        return packed


@inner_kernel
def first_at_least(values: np.ndarray, start: int, stop: int, least: int) -> int:
    """The first place from `start` to `stop`, where the values rise, whose value is at least `least`."""
    while start < stop:
        middle = (start + stop) >> 1
        start, stop = (middle + 1, stop) if values[middle] < least else (start, middle)
    return start


@kernel
def _add(postings: PostingArrays, numbers: np.ndarray, values: np.ndarray, first: int) -> int:
    """Returns the first value for which there was no room, or their number."""
    cells = postings.cells
    for index in range(first, len(numbers)):
        number = numbers[index]
        start, size = postings.starts[number], postings.sizes[number]
        place = size
        if size and cells[start + size - 1] >= values[index]:
            place = first_at_least(cells, start, start + size, values[index]) - start
            if cells[start + place] == values[index]:
                continue
        if size == postings.rooms[number]:
            end, room = postings.used[0], size + size // 2 + 1
            if end + room > len(cells):
                return index
            for moved in range(size):
                cells[end + moved] = cells[start + moved]
            start = postings.starts[number] = end
            postings.rooms[number], postings.used[0] = room, end + room
        later = cells[start + place : start + size + 1]
        for back in range(np.uint64(len(later) - 1)):  # unsigned, so that the loop is vectorised
            last = np.uint64(len(later) - 1) - back
            later[last] = later[last - np.uint64(1)]
        later[0] = values[index]
        postings.sizes[number] += 1
    return len(numbers)


@kernel
def _remove(postings: PostingArrays, numbers: np.ndarray, values: np.ndarray) -> None:
    for index in range(len(numbers)):
        start = postings.starts[numbers[index]]
        stop = start + postings.sizes[numbers[index]]
        later = postings.cells[first_at_least(postings.cells, start, stop, values[index]) : stop]
        for place in range(len(later) - 1):
            later[place] = later[place + 1]
        postings.sizes[numbers[index]] -= 1


@bulk_kernel
def _renumber(postings: PostingArrays, new_slot: np.ndarray, shift: int) -> None:
    for number in range(len(postings.sizes)):
        cells, size = postings.cells[postings.starts[number] :], 0
        for value in cells[: postings.sizes[number]]:
            if new_slot[value >> shift] != NOBODY:
                cells[size] = new_slot[value >> shift] << shift | value & (1 << shift) - 1
                size += 1
        postings.sizes[number] = size


@bulk_kernel
def _copy(source: PostingArrays, target: PostingArrays) -> None:
    for number in range(len(source.sizes)):
        old, new = source.cells[source.starts[number] :], target.cells[target.starts[number] :]
        for place in range(source.sizes[number]):
            new[place] = old[place]
