"""Searches the indexes among the items that pass a filter. Faiss then computes no score for any other."""

from collections.abc import Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from freshrec.online_models.catalogue.slot_sets import WORD, add_slots, no_slots
from freshrec.online_models.structures.slots import Slots
from freshrec.recall.pools import Pool
from freshrec.recall.two_tower.index import IndexPartition

# The share of all items that the filter must leave. The probed lists miss too many of the best among fewer, and a
# plain search finds enough among more.
LEAST_SHARE, MOST_SHARE = 1 / 32, 1 / 2


class FilteredSearch(NamedTuple):
    """The items of all partitions share one bitmap, whose first word is for those that no index has."""

    keys: np.ndarray  # the catalogue's, which it replaces when it renumbers its slots
    bit_of: np.ndarray  # by slot
    starts: dict[str, int]  # each partition's first bit
    size: int
    made: WeakKeyDictionary[Pool, dict[str, np.ndarray]]  # what `bitmaps` gave for the pools that are still in use

    @classmethod
    def of(cls, partitions: Mapping[str, IndexPartition], catalogue: Slots) -> "FilteredSearch":
        bit_of, starts, size = np.zeros(catalogue.capacity, np.int32), {}, WORD
        for name, partition in partitions.items():
            bit_of[catalogue.find(partition.keys)] = np.arange(size, size + len(partition.keys))
            starts[name], size = size, size + (len(partition.keys) // WORD + 1) * WORD
        return cls(catalogue.arrays.key, bit_of, starts, size, WeakKeyDictionary())

    def bitmaps(self, pool: Pool) -> dict[str, np.ndarray]:
        """For each partition, the places that the pool's items have in its index."""
        if pool not in self.made:
            add_slots(bits := no_slots(self.size), self.bit_of.take(pool.slots))
            self.made[pool] = {name: bits[start // WORD :] for name, start in self.starts.items()}
        return self.made[pool]
