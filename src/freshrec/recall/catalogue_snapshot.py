"""The catalogue at one moment, for work that goes on without the lock of the shared models."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from typing import NamedTuple, Self

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from freshrec.online_models.catalogue.item_row import DELETED, HIDDEN
from freshrec.online_models.neural.content import item_cells, text_cells
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.kernels import resized
from freshrec.online_models.structures.slots import NOBODY
from freshrec.online_models.structures.vector_table import ABSENT, VectorRows

CHUNK = 2048  # items handled in one call that holds the GIL


def chunks(size: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK) for start in range(0, size, CHUNK))


class ItemContent(NamedTuple):
    """What some items' features are made from."""

    packed: list[bytes | None]  # their fields
    text: VectorRows | None  # the vectors of text, if there are any
    text_rows: np.ndarray
    text_kind: int

    @classmethod
    def of(cls, models: SharedModels, slots: np.ndarray) -> Self:
        """Call it under the lock."""
        packed = [models.fields.packed[slot] for slot in slots.tolist()]
        if text := models.text_vectors.serving:
            return cls(packed, text.table.arrays, text.table.rows(slots), text.kind)
        return cls(packed, None, np.full(len(slots), ABSENT), 0)

    def digests(self) -> np.ndarray:
        """Tells one state of each item from another. Zero for no fields."""
        digests = np.array([xxh3_64_intdigest(each) if each else 0 for each in self.packed], np.uint64)
        return _with_text(digests, self.text, self.text_rows, self.text_kind)

    def cells(self) -> list[bytes]:
        cells = [item_cells(msgspec.msgpack.decode(each)) if each else b"" for each in self.packed]
        for place, row in enumerate(self.text_rows.tolist()):
            if self.text and row != ABSENT and self.packed[place]:
                cells[place] += text_cells(self.text.vectors[row], self.text_kind)
        return cells


def _with_text(digests: np.ndarray, text: VectorRows | None, rows: np.ndarray, kind: int) -> np.ndarray:
    """Mixes the digests of text vectors into those of the items' fields, in place."""
    if text:
        has_text = (rows != ABSENT) & (digests != 0)
        digests[has_text] ^= text.digests[rows[has_text]] ^ np.uint64(kind)
    return digests


class CatalogueSnapshot:
    """Make it under the lock. It keeps arrays that the models only add to, or replace when they renumber slots."""

    def __init__(self, models: SharedModels) -> None:
        catalogue = models.catalogue
        self.size = len(catalogue)
        self._slots = copy(catalogue.slots)
        self.keys = catalogue.slots.arrays.key[: self.size]
        self._items = catalogue.items[: self.size]
        self.packed = models.fields.packed[: self.size]
        self._field_digests = models.fields.digests[: self.size].copy()
        self.popularity, self.latest = models.popularity.arrays, models.latest
        text = models.text_vectors.serving
        self._text: VectorRows | None = text.table.frozen() if text else None
        self._text_kind = text.kind if text else 0

    def find(self, keys: np.ndarray) -> np.ndarray:
        slots = self._slots.find(keys.ravel()).reshape(keys.shape)
        slots[slots >= self.size] = NOBODY
        return slots

    def visible(self) -> np.ndarray:
        return np.flatnonzero(self._items["flags"][1:] & (HIDDEN | DELETED) == 0) + 1

    def content(self, slots: np.ndarray) -> ItemContent:
        packed = [self.packed[slot] for slot in slots.tolist()]
        return ItemContent(packed, self._text, self._text_rows[slots], self._text_kind)

    @cached_property
    def digests(self) -> np.ndarray:
        """Hidden and deleted items leave the index, so an item that comes back must differ: `hidden` is a field."""
        return _with_text(self._field_digests, self._text, self._text_rows, self._text_kind)

    @cached_property
    def _text_rows(self) -> np.ndarray:
        rows = np.full(self.size, ABSENT)
        if self._text:
            rows[self.find(self._text.keys)] = np.arange(len(self._text.keys))
            rows[NOBODY] = ABSENT
        return rows


class Contents:
    """The features of each item in a snapshot, kept for as long as the item in its slot stays the same."""

    def __init__(self) -> None:
        self._digests, self._contents = np.zeros(0, np.uint64), list[bytes]()

    def of(self, catalogue: CatalogueSnapshot) -> list[bytes]:
        size = catalogue.size
        contents = self._contents[:size] + [b""] * (size - len(self._contents))
        changed = np.flatnonzero(resized(self._digests[:size], size) != catalogue.digests)
        for part in chunks(len(changed)):
            for slot, cells in zip(changed[part].tolist(), catalogue.content(changed[part]).cells(), strict=True):
                contents[slot] = cells
        self._digests, self._contents = catalogue.digests, contents
        return contents
