"""Rows of varying length, one for each slot, in one flat array of cells."""

from typing import NamedTuple

import numpy as np

from freshrec.online_models.structures.array_file import with_room
from freshrec.online_models.structures.kernels import bulk_kernel, counter, inner_kernel, kernel, prefetch, resized
from freshrec.online_models.structures.slots import State


class ArenaArrays(NamedTuple):
    heads: np.ndarray  # for each slot: `start`, `size`, and whatever its owner keeps for each row
    cells: np.ndarray
    used: np.ndarray


class Arena:
    """A row that outgrows its place moves to the end. `make_room` closes the gaps that this leaves."""

    def __init__(self, cell: np.dtype, head: list[tuple[str, str]]) -> None:
        heads = np.zeros(1, np.dtype([("start", "i8"), ("size", "i8"), *head]))
        self.arrays = ArenaArrays(heads, np.zeros(1024, cell), counter())

    def row(self, slot: int) -> np.ndarray:
        start, size = self.arrays.heads[slot].item()[:2]
        return self.arrays.cells[start : start + size]

    def put(self, slots: np.ndarray, sizes: np.ndarray, cells: np.ndarray) -> None:
        """Replaces the rows of these slots. `cells` are the new rows, end to end."""
        if self.arrays.used[0] + len(cells) > len(self.arrays.cells):
            self.make_room(len(cells))
        _put(self.arrays, slots, sizes, cells)

    def make_room(self, cells: int) -> None:
        live = int(self.arrays.heads["size"].sum())
        self.arrays = self._packed(self.arrays.heads, 2 * (live + cells) + len(self.arrays.heads))

    def keep(self, stay: np.ndarray, capacity: int) -> None:
        self.arrays = self.arrays._replace(heads=resized(self.arrays.heads[stay], capacity))

    def dump(self, size: int) -> State:
        heads = self.arrays.heads[:size].copy()
        return {"heads": heads, "cells": self._packed(heads, int(heads["size"].sum())).cells}

    def load(self, state: State, capacity: int) -> None:
        heads, cells = state["heads"], state["cells"]
        self.arrays = ArenaArrays(with_room(heads, capacity), with_room(cells, 2 * len(cells)), counter(len(cells)))

    def _packed(self, heads: np.ndarray, capacity: int) -> ArenaArrays:
        old = self.arrays.cells
        cells = np.zeros(capacity, old.dtype)
        words = old.itemsize // 4
        sizes = np.array(heads["size"])
        _gather(old.view(np.uint32), heads["start"] * words, sizes * words, cells.view(np.uint32))
        heads["start"] = np.cumsum(sizes) - sizes
        return ArenaArrays(heads, cells, counter(sizes.sum()))


@inner_kernel
def prefetch_rows(arena: ArenaArrays, slots: np.ndarray, place: int, step: int) -> None:
    """For a walk over `slots` by `step` that has reached `place`: a row's head comes first, and later its cells."""
    last = len(slots) - 1
    prefetch(arena.heads, slots[min(max(place + 16 * step, 0), last)])
    head = arena.heads[slots[min(max(place + 8 * step, 0), last)]]
    for cell in (head["start"], head["start"] + head["size"] // 2, head["start"] + head["size"] - 1):
        prefetch(arena.cells, cell)


@kernel
def _put(arena: ArenaArrays, slots: np.ndarray, sizes: np.ndarray, cells: np.ndarray) -> None:
    first = 0
    for index in range(len(slots)):
        head, size = arena.heads[slots[index]], sizes[index]
        if size > head["size"]:
            head["start"] = arena.used[0]
            arena.used[0] += size
        head["size"] = size
        for place in range(size):
            arena.cells[head["start"] + place] = cells[first + place]
        first += size


@bulk_kernel
def _gather(source: np.ndarray, starts: np.ndarray, sizes: np.ndarray, target: np.ndarray) -> None:
    end = 0
    for row in range(len(starts)):
        for offset in range(sizes[row]):
            target[end + offset] = source[starts[row] + offset]
        end += sizes[row]
