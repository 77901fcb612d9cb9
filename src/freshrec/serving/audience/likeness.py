"""How like one item each other item is, by feedback and by content. Hidden and expired items count too."""

import math
from typing import NamedTuple

import numpy as np

from freshrec.core.errors import InputError
from freshrec.online_models.catalogue.cells import values_of
from freshrec.online_models.catalogue.item_row import DELETED
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.slots import NOBODY
from freshrec.recall.channels.itemcf import similarities
from freshrec.recall.loaded_model import LoadedTowers

TAGS_WEIGHT, WORDS_WEIGHT, VECTOR_WEIGHT = 0.1, 0.1, 0.5  # against ItemCF's similarity
MOST_WORDS = 24
UNRELATED_VECTOR = 0.01  # the most that `VectorTable.likeness` gives an item no nearer than the average one


class Likeness(NamedTuple):
    """The items that are at all like one item, in the order of their keys."""

    keys: np.ndarray
    values: np.ndarray

    def of(self, keys: np.ndarray) -> np.ndarray:
        if not len(self.keys):
            return np.zeros(len(keys))
        places = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.values[places], 0)


def like_items(models: SharedModels, item: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the keys of the items like this one, and how like it each is. Hold the runtime's lock."""
    catalogue, slots = models.catalogue, models.catalogue.find([item])
    slot, size = slots[0], len(catalogue)
    if slot == NOBODY or catalogue.items[slot]["flags"] & DELETED:
        raise InputError(f"item: {item!r} is unknown")
    tagged = [np.array(models.fields.postings[tag]) for tag in sorted(models.fields.tags_of(slot))]
    worded = [models.word_index.match(word)[0] for word in _words(models, slot)]
    values = TAGS_WEIGHT * _overlap(tagged, size) ** 2 + WORDS_WEIGHT * _overlap(worded, size) ** 2
    others = models.cooccurrence.row(slot)["item"]
    values[others] += similarities(models, slots, others)[0]
    if (towers := models.attachments.get(LoadedTowers.name)) and "embedding" in models.fields.of(slot):
        near = towers.supplied.likeness(slots, np.arange(size))
        values += VECTOR_WEIGHT * (near - UNRELATED_VECTOR).clip(min=0) ** 2
    values[[NOBODY, slot]] = 0
    found = values.nonzero()[0]
    return catalogue.slots.arrays.key[found], values[found]


def in_key_order(keys: np.ndarray, values: np.ndarray) -> Likeness:
    order = keys.argsort()
    return Likeness(keys[order], values[order])


def _words(models: SharedModels, slot: int) -> list[str]:
    """The first words of the title, and then of the other texts that are not tags."""
    fields = models.fields.of(slot)
    tags = {models.fields.tags[tag] for tag in models.fields.tags_of(slot)}
    texts = [
        value
        for name in sorted(fields, key=lambda name: (name != "title", name))
        for value in values_of(fields[name])
        if isinstance(value, str) and (name == "title" or (name, value) not in tags) and "://" not in value
    ]
    return list(dict.fromkeys(" ".join(texts).lower().split()))[:MOST_WORDS]


def _overlap(holders: list[np.ndarray], size: int) -> np.ndarray:
    """Given the slots that have each of an item's terms, returns each slot's share of them, weighted by IDF.

    A term that no other item has is left out.
    """
    shares, total = np.zeros(size), 0.0
    for slots in holders:
        if len(slots) > 1:
            rarity = math.log(size / len(slots))
            shares[slots] += rarity
            total += rarity
    return shares / (total or 1)
