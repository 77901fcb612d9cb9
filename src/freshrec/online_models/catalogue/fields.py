"""Item fields with no schema: kept as given, and as typed cells for filters, profiles and features."""

import re
from array import array
from bisect import bisect_left, insort
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from freshrec.core.errors import InputError
from freshrec.core.events import Fields
from freshrec.core.keys import key_of
from freshrec.core.times import parse_time
from freshrec.online_models.model import Model
from freshrec.online_models.structures.arena import Arena
from freshrec.online_models.structures.kernels import resized
from freshrec.online_models.structures.slots import State

RESERVED = frozenset({"title", "url", "image", "hidden", "published", "expires", "embedding"})
MAX_TAG_CHARACTERS = 64
MAX_TAGS_A_FIELD = 64

# A cell's `tag` is a tag's number, or one of these.
NUMBER, TEXT, TIME = -1, -2, -3
CELL = np.dtype([("field", "u4"), ("tag", "i4"), ("value", "f8")])

_DECIMAL = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode

Tag = tuple[str, str]  # a field and one of its values


@lru_cache(4096)
def field_code(name: str) -> int:
    return key_of(name) & 0xFFFF_FFFF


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


class _Parsed(NamedTuple):
    measure: tuple[int, float] | None  # a NUMBER or a TIME
    text_code: float | None  # of the text as it is spelled, for a tag's cell
    normal_code: float | None  # of the normalised text, for any other
    tag: str | None
    is_misspelled_number: bool  # such as "4.50", which a filter on 4.5 must find though its tag differs


def _parse(name: str, value: str | float) -> _Parsed:
    number, text = as_number(value), as_text(value)
    measure = None if number is None else (NUMBER, number)
    if is_time := name in ("published", "expires") or bool(_DATE.match(text)):
        with suppress(InputError):
            measure = TIME, parse_time(value)
    is_text = isinstance(value, str | bool) or is_label(name)
    is_tag = is_text and name not in RESERVED and not is_time and len(text) <= MAX_TAG_CHARACTERS
    is_misspelled = number is not None and as_text(number) != text
    normal_code = text_code(normalised(name, text)) if is_text else None
    return _Parsed(measure, text_code(text) if is_tag else None, normal_code, text if is_tag else None, is_misspelled)


_parse_cached = lru_cache(1 << 14, typed=True)(_parse)


def _cells(fields: Fields, number_of: Callable[[Tag], int], untagged: set[str]) -> list[tuple[int, int, float]]:
    """Adds to `untagged` each field with a value that its tag does not find."""
    cells: list[tuple[int, int, float]] = []
    for name, values in fields.items():
        if name == "embedding":
            continue
        code = field_code(name)
        for place, value in enumerate(_distinct(values) if isinstance(values, list) else [values]):
            is_short = not isinstance(value, str) or len(value) <= MAX_TAG_CHARACTERS
            measure, spelled, normal, text, is_misspelled = (_parse_cached if is_short else _parse)(name, value)
            if measure:
                cells.append((code, *measure))
            tag = number_of((name, text)) if text and place < MAX_TAGS_A_FIELD else TEXT
            if hashed := normal if tag == TEXT else spelled:
                cells.append((code, tag, hashed))
            if tag == TEXT or is_misspelled:
                untagged.add(name)
    return cells


class ItemFields(Model):
    """Short texts and booleans are tags, and so are numbers in a field named like a category or an id."""

    stored_name = "fields"

    def __init__(self, capacity: int) -> None:
        self.packed: list[bytes | None] = [None] * capacity
        self.cells = Arena(CELL, [])
        self.cells.keep(np.arange(1), capacity)
        self.tags: list[Tag] = []
        self.postings: list[array[int]] = []  # for each tag its items, in the order of their slots
        self.tag_sizes = np.zeros(256, np.int32)  # the lengths of `postings`, for kernels
        self.number_of: dict[Tag, int] = {}
        self.untagged: set[str] = set()  # fields that have had a value which a filter cannot find through `postings`
        self._free: list[int] = []
        self._spellings: dict[Tag, list[str]] = {}  # for a normalised tag, the other texts that tags have for it

    def of(self, slot: int) -> Fields:
        packed = self.packed[slot]
        return _decode(packed) if packed else {}

    def tags_of(self, slot: int) -> set[int]:
        return {tag for tag in self.cells.row(slot)["tag"].tolist() if tag >= 0}

    def cells_of(self, fields: Fields) -> list[tuple[int, int, float]]:
        """The cells of fields that are not stored. A tag that no stored item has is only text."""
        return _cells(fields, lambda tag: self.number_of.get(tag, TEXT), set())

    def spellings(self, name: str, text: str) -> list[str]:
        """The texts whose codes a cell may hold for this value: its normalised form, and its tags' other spellings."""
        normal = normalised(name, text)
        return [normal, *self._spellings.get((name, normal), ())]

    def put(self, slot: int, fields: Fields) -> None:
        old = self.tags_of(slot) if self.packed[slot] else set()
        self.packed[slot] = _encode(fields) if fields else None
        cells = _cells(fields, self._number, self.untagged)
        new = {tag for _, tag, _ in cells if tag >= 0}
        for tag in new - old:
            insort(self.postings[tag], slot)
            self.tag_sizes[tag] += 1
        for tag in old - new:
            del self.postings[tag][bisect_left(self.postings[tag], slot)]
            self._recount(tag)
        self.cells.put(slot, np.array(cells, CELL))

    def keep(self, stay: np.ndarray, capacity: int) -> None:
        self.packed = [self.packed[slot] for slot in stay.tolist()] + [None] * (capacity - len(stay))
        self.cells.keep(stay, capacity)

    def renumber(self, new_slot: np.ndarray) -> None:
        for tag in list(self.number_of.values()):
            slots = new_slot[np.asarray(self.postings[tag])]
            self.postings[tag] = array("i", slots[slots > 0].tobytes())
            self._recount(tag)

    def dump(self, size: int) -> State:
        lists = [self.packed[:size], self.tags, [postings.tobytes() for postings in self.postings], self.untagged]
        return self.cells.dump(size) | {"lists": np.frombuffer(_encode(lists), np.uint8), "normalised": np.array(True)}

    def load(self, state: State, capacity: int) -> None:
        packed, tags, postings, untagged = _decode(state["lists"].data)
        self.untagged = set(untagged)
        self.packed = packed + [None] * (capacity - len(packed))
        self.cells.load(state, capacity)
        self.tags, self.postings = [(name, text) for name, text in tags], [array("i", each) for each in postings]
        self.tag_sizes = resized(np.array([len(each) for each in self.postings], np.int32), 2 * len(tags) + 256)
        self.number_of = {tag: number for number, tag in enumerate(self.tags) if self.postings[number]}
        self._free = [number for number, each in enumerate(self.postings) if not each]
        self._spellings = {}
        for tag in self.number_of:
            self._add_spelling(tag)
        if "normalised" not in state:  # format 1 hashed all text as it was spelled
            for slot in range(len(packed)):
                if packed[slot] and (self.cells.row(slot)["tag"] == TEXT).any():
                    self.put(slot, self.of(slot))

    def _number(self, tag: Tag) -> int:
        number = self.number_of.get(tag)
        if number is None:
            if not self._free:
                self._free.append(len(self.tags))
                self.tags.append(tag)
                self.postings.append(array("i"))
                if len(self.tags) > len(self.tag_sizes):
                    self.tag_sizes = resized(self.tag_sizes, 2 * len(self.tags))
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

    def _recount(self, tag: int) -> None:
        self.tag_sizes[tag] = len(self.postings[tag])
        if not self.postings[tag]:
            del self.number_of[self.tags[tag]]
            self._drop_spelling(self.tags[tag])
            self.tags[tag] = ("", "")
            self._free.append(tag)
