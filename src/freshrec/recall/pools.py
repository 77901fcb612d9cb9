"""The items that may meet a filter. Those of recent filters are kept until the catalogue changes."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from freshrec.online_models.catalogue.slot_sets import count_slots, slots_in
from freshrec.online_models.shared import SharedModels

KEPT_POOLS = 32
KEPT_SIZES = range(3000, 100_000)  # a smaller pool is quick to find again, and a larger one takes too much memory


class Pool:
    """A bitmap with every item that meets a filter; see `slot_sets`. If it `is_exact`, it has no others."""

    def __init__(self, bits: np.ndarray, is_exact: bool) -> None:
        self.bits, self.is_exact, self.size = bits, is_exact, count_slots(bits)

    @cached_property
    def slots(self) -> np.ndarray:
        """In rising order."""
        return slots_in(self.bits)


class RecentPools:
    """A least recently used cache, which any change of an item's fields and any new slot empties."""

    def __init__(self, models: SharedModels) -> None:
        self._models, self._version = models, (0, 0)
        self._pools: dict[bytes, Pool] = {}

    def get(self, compiled_filter: np.ndarray, find: Callable[[], Pool]) -> Pool:
        if self._version != (version := (self._models.fields.version, len(self._models.catalogue))):
            self._version, self._pools = version, {}
        pool = self._pools.pop(key := compiled_filter.tobytes(), None) or find()
        if pool.size in KEPT_SIZES or not key:  # most searches have no filter
            self._pools[key] = pool
            if len(self._pools) > KEPT_POOLS:
                del self._pools[next(iter(self._pools))]
        return pool
