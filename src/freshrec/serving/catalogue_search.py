"""Finds items by id or title, hidden ones too, and lists the catalogue's fields. These feed the console's forms."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Any

import msgspec
import numpy as np

from freshrec.online_models.catalogue.cells import MAX_TAG_CHARACTERS, as_text, values_of
from freshrec.online_models.catalogue.item_row import DELETED
from freshrec.online_models.structures.slots import NOBODY
from freshrec.streams.runtime.protocol import Runtime

FOUND_ITEMS, SCANNED_AT_ONCE = 20, 512
SAMPLED_ITEMS, LISTED_FIELDS, VALUES_A_FIELD = 2000, 200, 50


class Titled(msgspec.Struct):
    """An item's id, and its title if it has one."""

    item: str
    title: str | None


class _Title(msgspec.Struct):
    title: Any = None


_decode_title = msgspec.msgpack.Decoder(_Title).decode


def titles_of(runtime: Runtime, items: list[str]) -> list[Titled]:
    """Leaves out the items that are unknown."""
    with runtime.lock:
        models = runtime.scorer.models
        return [
            Titled(item, _title(models.fields.packed[slot]))
            for item, slot in zip(items, models.catalogue.find(items).tolist(), strict=True)
            if slot != NOBODY and not models.catalogue.items[slot]["flags"] & DELETED
        ]


def find_items(runtime: Runtime, text: str) -> list[Titled]:
    """The items whose id or title holds every word of `text`, whatever the case.

    The item with that very id is first, and then come the shortest, which leave the least unmatched.
    """
    words = text.casefold().split()

    def has_words(each: Titled) -> bool:
        searched = f"{each.item} {each.title or ''}".casefold()
        return all(word in searched for word in words)

    matches = filter(has_words, _scan(runtime))
    return heapq.nsmallest(FOUND_ITEMS, matches, key=lambda each: (each.item != text, len(each.title or each.item)))


def _scan(runtime: Runtime) -> Iterator[Titled]:
    """Yields every item. It takes the lock for a few at a time, so that queries and events go on meanwhile."""
    for start in count(1, SCANNED_AT_ONCE):
        with runtime.lock:
            catalogue, packed = runtime.scorer.models.catalogue, runtime.scorer.models.fields.packed
            if start >= (stop := min(start + SCANNED_AT_ONCE, len(catalogue))):
                return
            slots = start + np.flatnonzero(catalogue.items["flags"][start:stop] & DELETED == 0)
            found = [(catalogue.names[slot], packed[slot]) for slot in slots.tolist()]
        yield from (Titled(name, _title(fields)) for name, fields in found)


def common_values(runtime: Runtime) -> dict[str, list[str]]:
    """The fields of an even sample of the items, each with its most common short values."""
    with runtime.lock:
        models = runtime.scorer.models
        slots = range(1, len(models.catalogue), len(models.catalogue) // SAMPLED_ITEMS + 1)
        sample = [models.fields.packed[slot] for slot in slots]
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for packed in filter(None, sample):
        for name, value in msgspec.msgpack.decode(packed).items():
            if name != "embedding":
                counts[name].update(text for text in map(as_text, values_of(value)) if len(text) <= MAX_TAG_CHARACTERS)
    names = heapq.nlargest(LISTED_FIELDS, counts, key=lambda name: counts[name].total())
    return {name: [value for value, _ in counts[name].most_common(VALUES_A_FIELD)] for name in sorted(names)}


def _title(packed: bytes | None) -> str | None:
    title = _decode_title(packed).title if packed else None
    return title if isinstance(title, str) else " ".join(map(as_text, values_of(title))) or None
