"""Finds the items that may meet a filter in the indexes of the fields, with no scan of the catalogue."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from freshrec.core.filters import Condition
from freshrec.online_models.catalogue.cells import TEXT, as_text, field_code
from freshrec.online_models.catalogue.fields import ItemFields, value_group
from freshrec.online_models.catalogue.slot_sets import add_slots, all_slots, count_slots, no_slots
from freshrec.recall.compiled_filter import ANY_TEXT, spans_of

QUICK = 100_000  # index entries that are read in about a tenth of a plain query's time
CHECK_COST = 256  # of all the checks that a query makes of one item, in index entries


class _Lookup(NamedTuple):
    """Where the indexes hold the items of one condition."""

    size: int  # the entries to read
    negated: bool = False
    postings: Sequence[np.ndarray] = ()
    ranges: Sequence[tuple[int, float, float]] = ()
    branches: Sequence[list["_Lookup"]] = ()


class FilterIndex:
    """`size` is the number of slots in the catalogue. Each filter needs one of its own."""

    def __init__(self, fields: ItemFields, size: int, now: float) -> None:
        self._fields, self._size, self._now = fields, size, now
        self._is_exact = True

    def find(self, conditions: Sequence[Condition]) -> tuple[np.ndarray, bool]:
        """A bitmap with every item that meets the conditions, and whether it has no others."""
        return self._meeting_all(self._lookups(conditions)), self._is_exact

    def is_quick(self, conditions: Sequence[Condition]) -> bool:
        lookups = self._lookups(conditions)
        return self._size <= QUICK or any(not each.negated and each.size <= QUICK for each in lookups)

    def _lookups(self, conditions: Sequence[Condition]) -> list[_Lookup]:
        """The smallest first."""
        return sorted(map(self._lookup, conditions), key=lambda lookup: lookup.size)

    def _lookup(self, condition: Condition) -> _Lookup:
        if branches := [self._lookups(branch) for branch in condition.branches]:
            return _Lookup(sum(branch[0].size for branch in branches), branches=branches)
        fields, name = self._fields, condition.field
        tags = {tag for value in condition.values for tag in fields.tags_for(name, as_text(value))}
        ranges = [
            (value_group(field_code(name), TEXT if kind == ANY_TEXT else kind), low, high)
            for kind, low, high in spans_of(condition, fields, self._now)
        ]
        postings, counts = [fields.postings[tag] for tag in tags], [fields.values.count(*each) for each in ranges]
        ranges = [each for each, count in zip(ranges, counts, strict=True) if count]
        return _Lookup(sum(map(len, postings)) + sum(counts), condition.negated, postings, ranges)

    def _meeting_all(self, lookups: list[_Lookup]) -> np.ndarray:
        """It stops once the items that are left are quicker to check than the next condition is to read."""
        bits = all_slots(self._size)
        for lookup in lookups:
            if lookup.size > QUICK and lookup.size > CHECK_COST * count_slots(bits):
                self._is_exact = False
                break
            bits &= self._meeting(lookup)
        return bits

    def _meeting(self, lookup: _Lookup) -> np.ndarray:
        bits = no_slots(self._size)
        for branch in lookup.branches:
            bits |= self._meeting_all(branch)
        for slots in lookup.postings:
            add_slots(bits, slots)
        for each in lookup.ranges:
            add_slots(bits, self._fields.values.ids(*each))
        return ~bits if lookup.negated else bits
