"""The catalogue: which items exist, whether each may be shown, and their exact lifetime counts."""

import math
from typing import Any

import msgspec
import numpy as np

from freshrec.core.keys import key_of, keys_of
from freshrec.online_models.catalogue.item_names import ItemNames
from freshrec.online_models.catalogue.item_row import DATED, DELETED, DESCRIBED, HIDDEN, ITEM, PUBLIC, ItemRow
from freshrec.online_models.catalogue.withdrawn import WithdrawnItems
from freshrec.online_models.changes import SHOWN_LIST, ShownLists
from freshrec.online_models.feedback_types import kind_code
from freshrec.online_models.model import Resolved
from freshrec.online_models.structures.array_file import with_room
from freshrec.online_models.structures.field_times import NEVER
from freshrec.online_models.structures.kernels import kernel, resized
from freshrec.online_models.structures.slots import NOBODY, SlotArrays, Slots, State, admit, find, prefetch_key
from freshrec.online_models.trust import TRUSTED

_NOT_PUBLIC = np.zeros(1, np.bool_)


class Catalogue:
    """Gives each item a slot, by which every other model indexes it, and evicts items at the budget."""

    def __init__(self, budget: int, kinds: list[str]) -> None:
        self.slots = Slots(budget)
        self.names = ItemNames([""])
        self.items = np.zeros(self.slots.capacity, ITEM)
        self.items["expires"][NOBODY] = math.inf
        self._withdrawn = WithdrawnItems()
        self.listed = 0  # how many items are described, and neither hidden nor deleted
        self._set_kinds(kinds)
        self.counts = np.zeros((self.slots.capacity, len(self.kinds)), np.int64)

    def __len__(self) -> int:
        return len(self.names)

    def find(self, items: list[str]) -> np.ndarray:
        return self.slots.find(keys_of(items))

    def admit(self, rows: np.ndarray, names: list[str], preceding: np.ndarray, trust: np.ndarray | None) -> Resolved:
        """Admits and counts the items of as many rows as there is room for."""
        slots, preceding_slots = np.empty(len(rows), np.int32), np.empty(len(preceding), np.int32)
        done = _resolve(self.slots.arrays, Resolved(rows, slots, preceding, preceding_slots))
        resolved = Resolved(rows[:done], slots[:done], preceding, preceding_slots)
        if len(self.slots) > len(self.names):
            new = self._first_of_new(resolved.slots)
            self._add_rows(
                [names[row] for row in new.tolist()], rows["time"][new], np.full(len(new), trust is not None)
            )
        _count(self.items, self.counts, self._column, resolved)
        if trust is not None:
            _confirm_rows(self.items, resolved, trust)
        return resolved

    def show(self, shown: ShownLists, first: int) -> int:
        """Admits and counts the lists' items from `first` on, as far as there is room. Returns where it stopped."""
        items, lists = shown.items[first:], np.frombuffer(shown.lists, SHOWN_LIST)
        slots, numbers = np.empty(len(items), np.int32), np.arange(len(lists)).repeat(lists["size"])[first:]
        done = _show(self.slots.arrays, keys_of(items), self.items, slots)
        if len(self.slots) > len(self.names):
            new = self._first_of_new(slots[:done])
            own = lists[numbers[new]]
            self._add_rows([items[place] for place in new.tolist()], own["time"].copy(), own["public"].copy())
        _confirm_shown(self.items, slots[:done], lists, numbers)
        for place in shown.clicked:
            if first <= place < first + done:
                self.items["picked"][slots[place - first]] += 1
        return first + done

    def admit_one(self, name: str, time: float, is_dated: bool) -> int:
        """Admits the item of an item event. Only an event that `is_dated` can make the item older."""
        slot = admit(self.slots.arrays, np.uint64(key_of(name)))
        if slot == len(self.names):
            self._add_rows([name], np.array([time], np.float64), _NOT_PUBLIC)
        elif slot != NOBODY:
            _confirm(self.items, slot, float(time) if is_dated else math.inf)
        return slot

    def row(self, slot: int) -> ItemRow:
        return ItemRow(*self.items.item(slot))

    def put_row(self, slot: int, row: ItemRow) -> None:
        self.listed += _is_listed(row.flags) - _is_listed(self.row(slot).flags)
        self.items[slot] = msgspec.structs.astuple(row)

    def rewind(self, time: float) -> None:
        items = self.items[: len(self)]
        items["first_seen"] = items["first_seen"].clip(max=time)
        items["published"] = np.where(items["flags"] & DATED, items["published"], items["first_seen"])

    def counts_of(self, slot: int) -> dict[str, int]:
        counts = {"impression": int(self.items["shown"][slot])}
        counts.update(zip(self.kinds, self.counts[slot].tolist(), strict=True))
        return {kind: count for kind, count in counts.items() if count}

    def visible(self) -> list[str]:
        return [self.names[slot] for slot in np.flatnonzero(_is_listed(self.items["flags"][: len(self)])).tolist()]

    def is_withdrawn(self, keys: np.ndarray, now: float) -> np.ndarray:
        """Which keys belong to evicted items that were hidden or deleted, have expired, or are not yet published."""
        return self._withdrawn.excludes(keys, now)

    def make_room(self, to_describe: bool) -> np.ndarray:
        """Grows, or at the budget evicts the least recently active, undescribed items first. Returns those that stay.

        A described item never leaves for an undescribed one. If need be, those get an eighth of the budget on top.
        """
        size, budget = len(self), self.slots.budget
        keys, items, stay, least = self.slots.arrays.key[:size], self.items[:size], np.arange(size), 0
        if size > budget:
            described, staying = items["flags"][1:] & DESCRIBED, budget * 7 // 8
            if (count := int(np.count_nonzero(described))) + to_describe <= budget:
                staying = max(staying, count)
            stay = np.sort(np.append(np.lexsort((self.slots.arrays.active[1:size], described))[-staying:] + 1, NOBODY))
            least = 0 if to_describe else len(stay) + budget // 8
            self._withdrawn.add(np.delete(keys, stay), np.delete(items, stay))
        self.slots.keep(stay, least)
        self.names.keep(stay)
        self.items = resized(self.items[stay], self.slots.capacity)
        self.counts = resized(self.counts[stay], self.slots.capacity)
        self.listed = int(_is_listed(self.items["flags"]).sum())
        return stay

    def dump(self) -> State:
        arrays = {
            "kinds": np.frombuffer(msgspec.msgpack.encode(self.kinds), np.uint8),
            "items": self.items[: len(self)],
            "counts": self.counts[: len(self)],
            "withdrawn": self._withdrawn.marks,
            "table": self.slots.arrays.table,
        }
        return self.slots.dump() | self.names.dump() | arrays | {"capacity": np.array(self.slots.capacity)}

    def load(self, state: State) -> None:
        self.slots.load(state, min(int(state["capacity"]), self.slots.budget * 9 // 8 + 1))
        self.names.load(state)
        stored_kinds = msgspec.msgpack.decode(state["kinds"].data)
        self._set_kinds([*stored_kinds, *self.kinds])
        counts, new_kinds = state["counts"], len(self.kinds) - len(stored_kinds)
        self.items = with_room(state["items"], self.slots.capacity)
        self.counts = with_room(np.pad(counts, [(0, 0), (0, new_kinds)]) if new_kinds else counts, self.slots.capacity)
        self._withdrawn.marks = state["withdrawn"]
        self.listed = int(_is_listed(state["items"]["flags"]).sum())

    def _set_kinds(self, kinds: list[str]) -> None:
        """Column 0 takes any type that another process knows and this one's config does not."""
        self.kinds = list(dict.fromkeys(["(other)", *kinds]))
        self._column = np.zeros(1 << 16, np.uint8)
        self._column[[kind_code(kind) for kind in self.kinds[1:]]] = range(1, len(self.kinds))

    def _first_of_new(self, slots: np.ndarray) -> np.ndarray:
        """The first place of each slot that has no row yet, in the order of the slots."""
        new = (slots >= len(self.names)).nonzero()[0]
        return new[np.unique(slots[new], return_index=True)[1]] if len(new) > 1 else new

    def _add_rows(self, names: list[str], times: np.ndarray, public: np.ndarray) -> None:
        start, stop = len(self.names), len(self.names) + len(names)
        self.names.extend(names)
        _start_rows(new := self.items[start:stop], times, public)
        self._withdrawn.restore(self.slots.arrays.key[start:stop], new)


def _is_listed(flags: Any) -> Any:
    return flags & (DESCRIBED | HIDDEN | DELETED) == DESCRIBED


@kernel
def _start_rows(items: np.ndarray, times: np.ndarray, public: np.ndarray) -> None:
    for place in range(len(items)):
        item = items[place]
        item["first_seen"] = item["published"] = times[place]
        item["expires"], item["updated"], item["cleared"] = math.inf, NEVER, NEVER
        item["flags"] = PUBLIC * public[place]


@kernel
def _confirm(items: np.ndarray, slot: int, time: float) -> None:
    """A trusted event shows that the item exists, and that it did at the event's time."""
    item = items[slot]
    if item["flags"] & PUBLIC:  # a needless write would give each process its own copy of a mapped page
        item["flags"] &= ~PUBLIC
    if time < item["first_seen"]:
        item["first_seen"] = time
        if not item["flags"] & DATED:
            item["published"] = time


@kernel
def _confirm_shown(items: np.ndarray, slots: np.ndarray, lists: np.ndarray, numbers: np.ndarray) -> None:
    for place in range(len(slots)):
        if lists[numbers[place]]["trusted"]:
            _confirm(items, slots[place], lists[numbers[place]]["time"])


@kernel
def _confirm_rows(items: np.ndarray, feedback: Resolved, trust: np.ndarray) -> None:
    for index in range(len(feedback.rows)):
        if trust[index] == TRUSTED:
            _confirm(items, feedback.slots[index], feedback.rows[index]["time"])


@kernel
def _resolve(slots: SlotArrays, feedback: Resolved) -> int:
    end = 0
    for index in range(len(feedback.rows)):
        row = feedback.rows[index]
        feedback.slots[index] = admit(slots, row["item"])
        if feedback.slots[index] == NOBODY:
            return index
        for place in range(end, end + row["preceding"]):
            feedback.preceding_slots[place] = find(slots, feedback.preceding[place]["item"])
        end += row["preceding"]
    return len(feedback.rows)


@kernel
def _show(slots: SlotArrays, keys: np.ndarray, items: np.ndarray, found: np.ndarray) -> int:
    for index in range(len(keys)):
        prefetch_key(slots, keys[min(index + 8, len(keys) - 1)])
        found[index] = admit(slots, keys[index])
        if found[index] == NOBODY:
            return index
        items[found[index]]["shown"] += 1
    return len(keys)


@kernel
def _count(items: np.ndarray, counts: np.ndarray, column: np.ndarray, feedback: Resolved) -> None:
    for index in range(len(feedback.rows)):
        row, slot = feedback.rows[index], feedback.slots[index]
        counts[slot, column[row["kind"]]] += 1
        if row["joined"]:
            items[slot]["picked"] += 1
