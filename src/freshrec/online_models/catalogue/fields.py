"""Item fields with no schema: kept as given, as typed cells, and in indexes."""

from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from freshrec.core.events import Fields
from freshrec.online_models.catalogue.blobs import Blobs
from freshrec.online_models.catalogue.cells import CELL, TEXT, Cell, Tag, cells_of_fields, normalised
from freshrec.online_models.catalogue.postings import Postings
from freshrec.online_models.catalogue.sorted_index import ENTRY, SortedIndex
from freshrec.online_models.model import Model
from freshrec.online_models.structures.arena import Arena
from freshrec.online_models.structures.array_file import with_room
from freshrec.online_models.structures.kernels import inner_kernel, kernel, resized
from freshrec.online_models.structures.ragged import Ragged, ragged, sizes_of
from freshrec.online_models.structures.slots import State

INDEXED_AT_ONCE = 128  # items, when a whole catalogue is indexed afresh
_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode


@inner_kernel
def value_group(field: Any, kind: Any) -> Any:
    """The group in `ItemFields.values` of a field's cells of one kind: `NUMBER`, `TEXT` or `TIME`."""
    return (field + kind) & 0xFFFF_FFFF


class ItemFields(Model):
    """Short texts and booleans are tags, and so are numbers in a field named like a category or an id.

    Each cell is indexed: a tag in `postings`, and any other in `values`.
    """

    stored_name = "fields"

    def __init__(self, capacity: int) -> None:
        self.packed = Blobs(capacity)
        self.digests = np.zeros(capacity, np.uint64)  # of `packed`; zero for no fields
        self.has_embeddings = False  # whether any item has had an `embedding`
        self.cells = Arena(CELL, [])
        self.cells.keep(np.arange(1), capacity)
        self.tags: list[Tag] = []
        self.number_of: dict[Tag, int] = {}
        self.postings = Postings()  # for each tag its items, in the order of their slots
        self.values = SortedIndex()  # the slots by `value_group` and value
        self.version = 0  # rises with each change of the indexes
        self._free: list[int] = []
        self._spellings: dict[Tag, list[str]] = {}  # for a normalised tag, the other texts that tags have for it

    @property
    def tag_sizes(self) -> np.ndarray:
        """The number of items with each tag."""
        return self.postings.arrays.sizes

    def of(self, slot: int) -> Fields:
        packed = self.packed[slot]
        return _decode(packed) if packed else {}

    def tags_of(self, slot: int) -> set[int]:
        return {tag for tag in self.cells.row(slot)["tag"].tolist() if tag >= 0}

    def cells_of(self, fields: Fields) -> list[Cell]:
        """The cells of fields that are not stored. A tag that no stored item has is only text."""
        return cells_of_fields(fields, lambda tag: self.number_of.get(tag, TEXT))

    def spellings(self, name: str, text: str) -> list[str]:
        """The texts whose codes a cell may hold for this value: its normalised form, and its tags' other spellings."""
        normal = normalised(name, text)
        return [normal, *self._spellings.get((name, normal), ())]

    def tags_for(self, name: str, text: str) -> list[int]:
        """The tags that a filter on this value finds."""
        return [self.number_of[name, each] for each in self.spellings(name, text) if (name, each) in self.number_of]

    def put(self, items: dict[int, Fields]) -> None:
        """Replaces the fields of the items in these slots."""
        self.version += 1
        rows, gone = {}, {}
        for slot, fields in items.items():
            packed = self.packed[slot] = _encode(fields) if fields else None
            self.digests[slot] = xxh3_64_intdigest(packed) if packed else 0
            self.has_embeddings |= "embedding" in fields
            rows[slot] = cells_of_fields(fields, self._number)
            if len(old := self.cells.row(slot)) and (lost := set(old.tolist()).difference(rows[slot])):
                gone[slot] = lost
        if gone:
            lost_tags, holders, entries = _index_entries(np.array(list(gone), np.int32), ragged(gone.values(), CELL))
            self.values.remove(entries)
            self.postings.remove(lost_tags, holders)
        slots, new = np.array(list(rows), np.int32), ragged(rows.values(), CELL)
        self.cells.put(slots, sizes_of(new.ends), new.values)
        tags, holders, entries = _index_entries(slots, new)
        self.values.add(entries)
        self.postings.add(tags, holders)
        if gone:
            self._drop_unused(np.unique(lost_tags))

    def keep(self, stay: np.ndarray, capacity: int) -> None:
        self.packed.keep(stay, capacity)
        self.digests = resized(self.digests[stay], capacity)
        self.cells.keep(stay, capacity)

    def renumber(self, new_slot: np.ndarray) -> None:
        self.version += 1
        used = self.tag_sizes.nonzero()[0]
        self.postings.renumber(new_slot)
        self.values.renumber(new_slot)
        self._drop_unused(used)

    def dump(self, size: int) -> State:
        state = {"digests": self.digests[:size], "has_embeddings": np.array(self.has_embeddings)}
        state |= self.packed.dump("packed", size) | self.postings.dump("postings") | self.values.dump("values")
        return state | self.cells.dump(size) | {"tags": np.frombuffer(_encode(self.tags), np.uint8)}

    def load(self, state: State, capacity: int) -> None:
        self.cells.load(state, capacity)
        if "lists" in state:
            self._load_format_1(state, capacity)
            return
        self.packed.load("packed", state, capacity)
        self.digests, self.has_embeddings = with_room(state["digests"], capacity), bool(state["has_embeddings"])
        self.postings.load("postings", state)
        self.values.load("values", state)
        self._load_tags(msgspec.msgpack.decode(state["tags"].data, type=list[Tag]))

    def _load_format_1(self, state: State, capacity: int) -> None:
        """It has no index of values, and it hashed all text as it was spelled, so each item is put again."""
        packed, tags, postings, _ = _decode(state["lists"].data)
        self.packed, self.digests = Blobs(capacity), np.zeros(capacity, np.uint64)
        self.postings = Postings.of([np.frombuffer(each, np.int32) for each in postings])
        self._load_tags([(name, text) for name, text in tags])
        for start in range(0, len(packed), INDEXED_AT_ONCE):
            part = enumerate(packed[start : start + INDEXED_AT_ONCE], start)
            self.put({slot: _decode(each) for slot, each in part if each})

    def _load_tags(self, tags: list[Tag]) -> None:
        is_used = self.tag_sizes[: len(tags)] > 0
        self.tags, self._free, self._spellings = tags, np.flatnonzero(~is_used).tolist(), {}
        self.number_of = {tags[number]: number for number in np.flatnonzero(is_used).tolist()}
        self.postings.reserve(len(tags) + 1)
        for tag in self.number_of:
            self._add_spelling(tag)

    def _number(self, tag: Tag) -> int:
        number = self.number_of.get(tag)
        if number is None:
            if not self._free:
                self._free.append(len(self.tags))
                self.tags.append(tag)
                self.postings.reserve(len(self.tags))
            number = self.number_of[tag] = self._free.pop()
            self.tags[number] = tag
            self._add_spelling(tag)
        return number

    def _add_spelling(self, tag: Tag) -> None:
        name, text = tag
        if (normal := normalised(name, text)) != text:
            self._spellings.setdefault((name, normal), []).append(text)

    def _drop_spelling(self, tag: Tag) -> None:
        name, text = tag
        if (normal := normalised(name, text)) != text:
            self._spellings[name, normal].remove(text)
            if not self._spellings[name, normal]:
                del self._spellings[name, normal]

    def _drop_unused(self, tags: np.ndarray) -> None:
        for tag in tags[self.tag_sizes[tags] == 0].tolist():
            del self.number_of[self.tags[tag]]
            self._drop_spelling(self.tags[tag])
            self.tags[tag] = ("", "")
            self._free.append(tag)


def _index_entries(slots: np.ndarray, rows: Ragged) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The tags among some items' cells, the slot for each of them, and the other cells as entries of `values`."""
    cells, holders = rows.values, slots.repeat(sizes_of(rows.ends))
    tags, entries = np.empty(len(cells), np.int32), np.empty(len(cells), ENTRY)
    count = _sort_out(cells, tags, holders, entries)
    return tags[:count], holders[:count], entries[: len(cells) - count]


@kernel
def _sort_out(cells: np.ndarray, tags: np.ndarray, holders: np.ndarray, entries: np.ndarray) -> int:
    count = 0
    for place in range(len(cells)):
        cell = cells[place]
        if cell["tag"] >= 0:
            tags[count], holders[count] = cell["tag"], holders[place]
            count += 1
        else:
            entry = entries[place - count]
            entry["group"] = value_group(cell["field"], cell["tag"])
            entry["id"], entry["value"] = holders[place], cell["value"]
    return count
