"""Gives 64-bit keys dense numbers, in the order of their arrival, up to a budget."""

from typing import NamedTuple

import numpy as np

from freshrec.online_models.structures.array_file import with_room
from freshrec.online_models.structures.kernels import bulk_kernel, counter, inner_kernel, kernel, prefetch

NOBODY = 0  # the slot of every unknown key; its row stays blank in every model, so kernels need no special case
State = dict[str, np.ndarray]


class SlotArrays(NamedTuple):
    table: np.ndarray  # open addressing by a key's low bits
    key: np.ndarray
    active: np.ndarray  # the tick of each slot's last use; not a time, so a wild date evicts nothing
    size: np.ndarray
    tick: np.ndarray


class Slots:
    """A hash table from keys to slots, which evicts the least recently used keys at its budget."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._build(np.zeros(1, np.uint64), np.zeros(1, np.int64))

    def __len__(self) -> int:
        """The slots in use, `NOBODY` included."""
        return int(self.arrays.size[0])

    @property
    def capacity(self) -> int:
        return len(self.arrays.key)

    def find(self, keys: np.ndarray) -> np.ndarray:
        slots = np.empty(len(keys), np.int32)
        _find_all(self.arrays, np.array(keys, np.uint64), slots)
        return slots

    def find_short(self, short_keys: np.ndarray) -> np.ndarray:
        """Finds by the low 32 bits of each key, which another key shares too rarely to matter in paging."""
        slots = np.empty(len(short_keys), np.int32)
        _find_all_short(self.arrays, np.array(short_keys, np.uint32), slots)
        return slots

    def make_room(self) -> np.ndarray:
        """Grows, or at the budget drops the least recently active eighth. Returns the old slots that stay, in order."""
        stay = np.arange(len(self))
        if len(self) > self.budget:
            by_activity = np.argsort(self.arrays.active[1 : len(self)], kind="stable") + 1
            stay = np.sort(np.append(by_activity[-(self.budget * 7 // 8) :], NOBODY))
        self.keep(stay)
        return stay

    def keep(self, stay: np.ndarray, least: int = 0) -> None:
        """Renumbers the slots that stay. `least` is a capacity that may pass the budget."""
        self._build(self.arrays.key[stay], self.arrays.active[stay], least)

    def dump(self) -> State:
        return {"key": self.arrays.key[: len(self)], "active": self.arrays.active[: len(self)]}

    def load(self, state: State, least: int = 0) -> None:
        """If `state` also has the `table` of those keys, processes that map it share it."""
        self._build(state["key"], state["active"], least, state.get("table"))

    def _build(self, keys: np.ndarray, active: np.ndarray, least: int = 0, stored: np.ndarray | None = None) -> None:
        capacity = max(min(max(2 * len(keys), 256), self.budget + 1), len(keys), least)
        rest = with_room(keys, capacity), with_room(active, capacity), counter(len(keys)), counter(active.max())
        if stored is not None and len(stored) >= 2 * capacity:
            self.arrays = SlotArrays(with_room(stored, len(stored)), *rest)
        else:
            self.arrays = SlotArrays(np.zeros(1 << (2 * capacity).bit_length(), np.int32), *rest)
            _index_all(self.arrays)


def renumbering(stay: np.ndarray, old_size: int) -> np.ndarray:
    """For each old slot its new one, or `NOBODY`."""
    new_slot = np.zeros(old_size, np.int32)
    new_slot[stay] = np.arange(len(stay))
    return new_slot


@inner_kernel
def _place(slots: SlotArrays, key: np.uint64) -> int:
    mask = len(slots.table) - 1
    place = int(np.int64(key & np.uint64(mask)))
    while slots.table[place] != NOBODY and slots.key[slots.table[place]] != key:
        place = (place + 1) & mask
    return place


@inner_kernel
def find(slots: SlotArrays, key: np.uint64) -> int:
    return slots.table[_place(slots, key)]


@inner_kernel
def find_short(slots: SlotArrays, short_key: np.uint32) -> int:
    mask = len(slots.table) - 1
    place = int(short_key) & mask
    while slots.table[place] != NOBODY and np.uint32(slots.key[slots.table[place]]) != short_key:
        place = (place + 1) & mask
    return slots.table[place]


@inner_kernel
def prefetch_key(slots: SlotArrays, key: np.uint64) -> None:
    prefetch(slots.table, key & np.uint64(len(slots.table) - 1))


@kernel
def admit(slots: SlotArrays, key: np.uint64) -> int:
    """The key's slot, new if need be. `NOBODY` means that the caller must make room."""
    place = _place(slots, key)
    if slots.table[place] == NOBODY:
        if slots.size[0] == len(slots.key):
            return NOBODY
        slots.table[place] = slots.size[0]
        slots.key[slots.size[0]] = key
        slots.size[0] += 1
    slots.tick[0] += 1
    slots.active[slots.table[place]] = slots.tick[0]
    return slots.table[place]


@kernel
def _find_all(slots: SlotArrays, keys: np.ndarray, found: np.ndarray) -> None:
    for index in range(len(keys)):
        prefetch_key(slots, keys[min(index + 16, len(keys) - 1)])
        prefetch(slots.key, slots.table[keys[min(index + 8, len(keys) - 1)] & np.uint64(len(slots.table) - 1)])
        found[index] = find(slots, keys[index])


@kernel
def _find_all_short(slots: SlotArrays, short_keys: np.ndarray, found: np.ndarray) -> None:
    for index in range(len(short_keys)):
        found[index] = find_short(slots, short_keys[index])


@bulk_kernel
def _index_all(slots: SlotArrays) -> None:
    for slot in range(1, slots.size[0]):
        slots.table[_place(slots, slots.key[slot])] = slot
