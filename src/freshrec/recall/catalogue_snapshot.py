"""The catalogue at one moment, for work that goes on without the lock of the shared models."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from freshrec.online_models.catalogue.item_row import DELETED, HIDDEN
from freshrec.online_models.neural.content import item_cells
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.slots import NOBODY

CHUNK = 2048  # items handled in one call that holds the GIL


def chunks(size: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK) for start in range(0, size, CHUNK))


def digests_of(packed: list[bytes | None]) -> np.ndarray:
    """Tells one state of each item's fields from another. Zero for no fields."""
    return np.array([xxh3_64_intdigest(each) if each else 0 for each in packed], np.uint64)


def content_of(packed: bytes | None) -> bytes:
    return item_cells(msgspec.msgpack.decode(packed)) if packed else b""


class CatalogueSnapshot:
    """Make it under the lock. It keeps arrays that the models only add to, or replace when they renumber slots."""

    def __init__(self, models: SharedModels) -> None:
        catalogue = models.catalogue
        self.size = len(catalogue)
        self._slots = copy(catalogue.slots)
        self.keys = catalogue.slots.arrays.key[: self.size]
        self._items = catalogue.items[: self.size]
        self.packed = models.fields.packed[: self.size]
        self.popularity, self.latest = models.popularity.arrays, models.latest

    def find(self, keys: np.ndarray) -> np.ndarray:
        slots = self._slots.find(keys.ravel()).reshape(keys.shape)
        slots[slots >= self.size] = NOBODY
        return slots

    def visible(self) -> np.ndarray:
        return np.flatnonzero(self._items["flags"][1:] & (HIDDEN | DELETED) == 0) + 1

    @cached_property
    def digests(self) -> np.ndarray:
        """Hidden and deleted items leave the index, so an item that comes back must differ: `hidden` is a field."""
        return np.concatenate([digests_of(self.packed[part]) for part in chunks(self.size)])


class Contents:
    """The features of each item in a snapshot, kept for as long as its fields stay the same."""

    def __init__(self) -> None:
        self._known: dict[bytes, bytes] = {}

    def of(self, catalogue: CatalogueSnapshot) -> list[bytes]:
        known, kept, contents = self._known, {}, [b""] * catalogue.size
        for slot in np.flatnonzero(catalogue.digests):
            packed = catalogue.packed[slot] or b""
            contents[slot] = kept[packed] = known[packed] if packed in known else content_of(packed)
        self._known = kept
        return contents
