"""Item fields with no schema: kept as given, and as typed cells for filters, profiles and features."""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from freshrec.core.errors import InputError
from freshrec.core.events import Fields
from freshrec.core.keys import key_of
from freshrec.core.times import parse_time
from freshrec.online_models.catalogue.blobs import Blobs
from freshrec.online_models.catalogue.postings import Postings
from freshrec.online_models.catalogue.sorted_index import ENTRY, SortedIndex
from freshrec.online_models.model import Model
from freshrec.online_models.structures.arena import Arena
from freshrec.online_models.structures.array_file import with_room
from freshrec.online_models.structures.kernels import inner_kernel, kernel, resized
from freshrec.online_models.structures.slots import State

RESERVED = frozenset({"title", "url", "image", "hidden", "published", "expires", "embedding"})
MAX_TAG_CHARACTERS = 64
MAX_TAGS_A_FIELD = 64
INDEXED_AT_ONCE = 128  # items, when a whole catalogue is indexed afresh

# A cell's `tag` is a tag's number, or one of these.
NUMBER, TEXT, TIME = -1, -2, -3
CELL = np.dtype([("field", "u4"), ("tag", "i4"), ("value", "f8")])

_DECIMAL = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode

Tag = tuple[str, str]  # a field and one of its values
Cell = tuple[int, int, float]


@lru_cache(4096)
def field_code(name: str) -> int:
    return key_of(name) & 0xFFFF_FFFF


@inner_kernel
def value_group(field: Any, kind: Any) -> Any:
    """The group in `ItemFields.values` of a field's cells of one kind: `NUMBER`, `TEXT` or `TIME`."""
    return (field + kind) & 0xFFFF_FFFF


@lru_cache(4096)
def is_label(name: str) -> bool:
    """Whether a number in this field names something, rather than measures it."""
    return name.lower().endswith(("_id", "category", "tags")) or name.endswith(("Id", "ID"))


@lru_cache(4096)
def is_id(name: str) -> bool:
    """Whether this field holds ids, in which case and spaces matter."""
    return name.lower() == "id" or name.lower().endswith(("_id", ".id", "_ids")) or name.endswith(("Id", "ID", "Ids"))


def normalised(name: str, text: str) -> str:
    """The form in which filters and caps compare a field's text."""
    return text if is_id(name) else text.strip().casefold()


def text_code(text: str) -> float:
    """Text as a hash that a float holds exactly, so that one cell type serves every value."""
    return float(key_of(text) >> 12 | 1 << 52)


def as_text(value: str | float) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def as_number(value: str | float) -> float | None:
    """Numbers that were saved as text, as CSV files do, compare as numbers too."""
    if isinstance(value, str):
        return float(value) if _DECIMAL.fullmatch(value) else None
    return None if isinstance(value, bool) else float(value)


def values_of(value: object) -> list:
    return value if isinstance(value, list) else [] if value is None else [value]


def _distinct(values: list) -> list:
    """The distinct values, where True differs from 1."""
    return list({(type(value) is bool, value): value for value in values}.values())


def _parse(name: str, value: str | float) -> tuple[list[Cell], Tag | None, float]:
    """The value's cells if it is no tag, with one of text last; the tag that it may be; and that tag's text code."""
    code, number = field_code(name), as_number(value)
    is_text = isinstance(value, (str, bool)) or is_label(name)
    text, cells = as_text(value) if is_text else "", [] if number is None else [(code, NUMBER, number)]
    if is_time := name in ("published", "expires") or bool(_DATE.match(text)):
        with suppress(InputError):
            cells = [(code, TIME, parse_time(value))]
    if is_text:
        cells.append((code, TEXT, text_code(normalised(name, text))))
    if name in RESERVED or is_time or not 0 < len(text) <= MAX_TAG_CHARACTERS:
        return cells, None, 0.0
    return cells, (name, text), text_code(text)


_parse_cached = lru_cache(1 << 14, typed=True)(_parse)


def _cells(fields: Fields, number_of: Callable[[Tag], int]) -> list[Cell]:
    cells: list[Cell] = []
    for name, values in fields.items():
        if name == "embedding":
            continue
        for place, value in enumerate(_distinct(values)) if isinstance(values, list) else ((0, values),):
            may_recur = name not in RESERVED and (not isinstance(value, str) or len(value) <= MAX_TAG_CHARACTERS)
            own, tag, spelled = (_parse_cached if may_recur else _parse)(name, value)
            cells += own
            if tag and place < MAX_TAGS_A_FIELD and (number := number_of(tag)) != TEXT:
                cells[-1] = own[-1][0], number, spelled
    return cells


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
        return _cells(fields, lambda tag: self.number_of.get(tag, TEXT))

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
            rows[slot] = _cells(fields, self._number)
            if len(old := self.cells.row(slot)) and (lost := set(old.tolist()).difference(rows[slot])):
                gone[slot] = lost
        if gone:
            lost_tags, holders, entries = _index_entries(*_end_to_end(gone))
            self.values.remove(entries)
            self.postings.remove(lost_tags, holders)
        self.cells.put(*(new := _end_to_end(rows)))
        tags, holders, entries = _index_entries(*new)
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


def _end_to_end(rows: Mapping[int, Collection[Cell]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The slots, the number of cells of each, and all the cells."""
    sizes = np.array(list(map(len, rows.values())), np.int64)
    return np.array(list(rows), np.int32), sizes, np.array(list(chain.from_iterable(rows.values())), CELL)


def _index_entries(
    slots: np.ndarray, sizes: np.ndarray, cells: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The tags among some items' cells, the slot for each of them, and the other cells as entries of `values`."""
    tags, holders, entries = np.empty(len(cells), np.int32), slots.repeat(sizes), np.empty(len(cells), ENTRY)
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
            entry["group"], entry["id"], entry["value"] = (
                value_group(cell["field"], cell["tag"]),
                holders[place],
                cell["value"],
            )
    return count
