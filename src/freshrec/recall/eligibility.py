"""The eligibility check, which decides whether an item may be shown, for every channel and fallback."""

from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from freshrec.core.clock import SKEW, wall_time
from freshrec.core.filters import Condition
from freshrec.online_models.catalogue.cells import NUMBER, TIME
from freshrec.online_models.catalogue.item_row import DATED, DELETED, DESCRIBED, HIDDEN, PUBLIC
from freshrec.online_models.catalogue.list_fields import ListFields
from freshrec.online_models.catalogue.slot_sets import has_slot, slots_also_in
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.arena import ArenaArrays, prefetch_rows
from freshrec.online_models.structures.kernels import inner_kernel, kernel, prefetch
from freshrec.online_models.structures.slots import NOBODY
from freshrec.recall.compiled_filter import ACCEPT, ANY_TEXT, compile_filter
from freshrec.recall.filter_index import FilterIndex
from freshrec.recall.pools import Pool, RecentPools

_NO_POOL, _NO_SLOTS = np.zeros(0, np.uint64), np.zeros(0, np.int32)


class EligibilityArrays(NamedTuple):
    items: np.ndarray
    barred: np.ndarray  # holds `stamp` for each item that this query leaves out
    stamp: int
    required: int  # flags that an item must have
    forbidden: int  # and must not
    now: float
    published_by: float
    fields: ArenaArrays
    ranges: np.ndarray
    pool: np.ndarray = _NO_POOL  # once it is known, the bitmap of `Eligibility.pool`
    is_pool_exact: bool = False  # whether all in it meet the filter, so that their fields need not be read


class ExclusionMask:
    """Marks the items that one request excludes. Each request marks with a new stamp, so nothing needs clearing."""

    def __init__(self) -> None:
        self.stamps, self.stamp = np.zeros(0, np.int64), 0

    def clear(self, capacity: int) -> None:
        if len(self.stamps) < capacity:
            self.stamps = np.zeros(capacity, np.int64)
        self.stamp += 1


class Eligibility:
    """The eligibility check of one request."""

    def __init__(
        self,
        models: SharedModels,
        require_catalogue: bool,
        mask: ExclusionMask,
        now: float,
        conditions: Sequence[Condition],
        pools: RecentPools | None = None,
    ) -> None:
        self._models, self._conditions, catalogue = models, conditions, models.catalogue
        self._pools = pools or RecentPools(models)
        self._pool: Pool | None = None
        self.popular = _NO_SLOTS  # what `most_popular` has found, which several channels may ask for
        mask.clear(catalogue.slots.capacity)
        fields, ranges = self._models.fields.cells.arrays, compile_filter(conditions, models.fields, now)
        # Once a site has a catalogue, a feedback key cannot add to it.
        flags = DESCRIBED if require_catalogue else 0, HIDDEN | DELETED | PUBLIC * (catalogue.listed > 0)
        times = float(now), published_by(now)
        self.arrays = EligibilityArrays(catalogue.items, mask.stamps, mask.stamp, *flags, *times, fields, ranges)

    def bar(self, slots: np.ndarray) -> None:
        """Excludes items from this request."""
        self.popular = _NO_SLOTS
        bar(self.arrays.barred, np.asarray(slots, np.int32), self.arrays.stamp)

    def allows(self, slots: np.ndarray) -> np.ndarray:
        return _judged(self.arrays, slots)

    def allows_given(self, slots: np.ndarray) -> np.ndarray:
        """Checks items that the caller names itself. `NOBODY` stands for an item with no fields."""
        return _judged(self._without_pool(forbidden=HIDDEN | DELETED), slots)

    def matches(self, conditions: Sequence[Condition], slots: np.ndarray) -> np.ndarray:
        """Which of some allowed items also meet other conditions."""
        ranges = compile_filter(conditions, self._models.fields, self.arrays.now)
        return _judged(self._without_pool(forbidden=0, ranges=ranges), slots)

    def for_list(self, fields: ListFields) -> "Eligibility":
        """Returns a check that takes indexes into a list in place of slots, and reads the list's fields."""
        check, barred = copy(self), self.arrays.barred[fields.slots]
        items = fields.restrict(self.arrays.items[fields.slots])
        check.arrays = self._without_pool(items=items, barred=barred, fields=fields.arrays)
        return check

    def narrowed(self, conditions: Sequence[Condition]) -> "Eligibility":
        """Returns a check that also requires other conditions."""
        check = copy(self)
        check._conditions, check.popular = [*self._conditions, *conditions], _NO_SLOTS
        check._pool = None
        check.arrays = self._without_pool(
            ranges=compile_filter(check._conditions, self._models.fields, self.arrays.now)
        )
        return check

    def pool(self) -> Pool:
        """All eligible items are in it. From now on the check uses it, and so is quicker."""
        if self._pool is None:
            self._pool = self._pools.get(self.arrays.ranges, lambda: Pool(*self._index().find(self._conditions)))
            if self._conditions:
                self.arrays = self.arrays._replace(pool=self._pool.bits, is_pool_exact=self._pool.is_exact)
        return self._pool

    def is_narrow(self) -> bool:
        """Whether there is a filter, and its pool is known or quick to find."""
        return bool(self._conditions) and (self._pool is not None or self._index().is_quick(self._conditions))

    def screened(self, slots: np.ndarray) -> np.ndarray:
        """The slots, without those that are already known to fail the filter."""
        return slots_also_in(self.arrays.pool, slots) if len(self.arrays.pool) else slots

    def _without_pool(self, **changes: Any) -> EligibilityArrays:
        return self.arrays._replace(pool=_NO_POOL, is_pool_exact=False, **changes)

    def _index(self) -> FilterIndex:
        return FilterIndex(self._models.fields, len(self._models.catalogue), self.arrays.now)


def published_by(now: float) -> float:
    """A log with no times has none to hold `published` against."""
    return (now or wall_time()) + SKEW


def _judged(eligibility: EligibilityArrays, slots: np.ndarray) -> np.ndarray:
    allowed = np.empty(len(slots), np.bool_)
    _judge(eligibility, np.array(slots, np.int32), allowed)
    return allowed


@kernel
def bar(barred: np.ndarray, slots: np.ndarray, stamp: int) -> None:
    for slot in slots:
        barred[slot] = stamp
    barred[NOBODY] = 0


@inner_kernel
def prefetch_item(eligibility: EligibilityArrays, slot: int) -> None:
    prefetch(eligibility.items, slot)
    prefetch(eligibility.barred, slot)


@kernel
def allows(eligibility: EligibilityArrays, slot: int) -> bool:
    if len(eligibility.pool) and not has_slot(eligibility.pool, slot):
        return False
    item = eligibility.items[slot]
    if eligibility.barred[slot] == eligibility.stamp or item["expires"] <= eligibility.now:
        return False
    if item["flags"] & (eligibility.forbidden | eligibility.required) != eligibility.required:
        return False
    if item["flags"] & DATED and item["published"] > eligibility.published_by:
        return False
    head, place = eligibility.fields.heads[slot], ACCEPT if eligibility.is_pool_exact else len(eligibility.ranges) - 1
    while place >= 0:
        span, found = eligibility.ranges[place], False
        for index in range(head["start"], head["start"] + head["size"]):
            cell = eligibility.fields.cells[index]
            if cell["field"] == span["field"] and span["low"] <= cell["value"] <= span["high"]:
                is_text = cell["tag"] != NUMBER and cell["tag"] != TIME
                found |= is_text if span["kind"] == ANY_TEXT else cell["tag"] == span["kind"]
        place = span["if_met"] if found else span["if_not"]
    return place == ACCEPT


@kernel
def _judge(eligibility: EligibilityArrays, slots: np.ndarray, allowed: np.ndarray) -> None:
    for index in range(len(slots)):
        prefetch_item(eligibility, slots[min(index + 16, len(slots) - 1)])
        if len(eligibility.ranges) and not eligibility.is_pool_exact:
            prefetch_rows(eligibility.fields, slots, index, 1)
        allowed[index] = allows(eligibility, slots[index])
