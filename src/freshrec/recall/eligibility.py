"""The eligibility check, which decides whether an item may be shown, for every channel and fallback."""

import math
from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from freshrec.core.clock import SKEW, wall_time
from freshrec.core.filters import Condition
from freshrec.online_models.catalogue.fields import NUMBER, TIME, as_number, as_text, field_code, is_label, text_code
from freshrec.online_models.catalogue.item_row import DATED, DELETED, DESCRIBED, HIDDEN, PUBLIC
from freshrec.online_models.catalogue.list_fields import ListFields
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.arena import ArenaArrays
from freshrec.online_models.structures.kernels import kernel, prefetch
from freshrec.online_models.structures.slots import NOBODY

# A condition is a run of ranges. It holds if a cell of its field lies in any of them.
_RANGE = np.dtype([("field", "u4"), ("kind", "i2"), ("negated", "?"), ("last", "?"), ("low", "f8"), ("high", "f8")])
_NO_RANGES = np.zeros(0, _RANGE)
_ANY_TEXT = 0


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
    ) -> None:
        self._models, self._conditions, catalogue = models, conditions, models.catalogue
        self._pool: np.ndarray | None = None
        mask.clear(catalogue.slots.capacity)
        fields, ranges = self._models.fields.cells.arrays, _compile(conditions, now)
        # Once a site has a catalogue, a feedback key cannot add to it.
        flags = DESCRIBED if require_catalogue else 0, HIDDEN | DELETED | PUBLIC * (catalogue.listed > 0)
        times = float(now), (now or wall_time()) + SKEW  # a log with no times has none to hold `published` against
        self.arrays = EligibilityArrays(catalogue.items, mask.stamps, mask.stamp, *flags, *times, fields, ranges)

    def bar(self, slots: np.ndarray) -> None:
        """Excludes items from this request."""
        self.arrays.barred[slots] = self.arrays.stamp
        self.arrays.barred[NOBODY] = 0

    def allows(self, slots: np.ndarray) -> np.ndarray:
        return _judged(self.arrays, slots)

    def allows_given(self, slots: np.ndarray) -> np.ndarray:
        """Checks items that the caller names itself. `NOBODY` stands for an item with no fields."""
        return _judged(self.arrays._replace(forbidden=HIDDEN | DELETED), slots)

    def matches(self, conditions: Sequence[Condition], slots: np.ndarray) -> np.ndarray:
        """Which of some allowed items also meet other conditions."""
        return _judged(self.arrays._replace(forbidden=0, ranges=_compile(conditions, self.arrays.now)), slots)

    def for_list(self, fields: ListFields) -> "Eligibility":
        """Returns a check that takes indexes into a list in place of slots, and reads the list's fields."""
        check, barred = copy(self), self.arrays.barred[fields.slots]
        items = fields.restrict(self.arrays.items[fields.slots])
        check.arrays = self.arrays._replace(items=items, barred=barred, fields=fields.arrays)
        return check

    def narrowed(self, conditions: Sequence[Condition]) -> "Eligibility":
        """Returns a check that also requires other conditions."""
        check = copy(self)
        check._conditions, check._pool = [*self._conditions, *conditions], None
        check.arrays = self.arrays._replace(ranges=_compile(check._conditions, self.arrays.now))
        return check

    def pool(self) -> np.ndarray:
        """Slots in rising order, among which are all eligible items. They are few if the filter is narrow."""
        if self._pool is None:
            self._pool = self._narrowed()
        return self._pool

    def _narrowed(self) -> np.ndarray:
        size = len(self._models.catalogue)
        for_each = [postings for condition in self._conditions if (postings := self._postings(condition)) is not None]
        narrowest = min(for_each, key=lambda postings: sum(map(len, postings)), default=None)
        if narrowest is None or (len(narrowest) > 1 and 20 * sum(map(len, narrowest)) > size):
            slots = np.arange(1, size, dtype=np.int32)
            return slots[self.allows(slots)] if self._conditions else slots
        slots = np.concatenate([np.zeros(0, np.int32), *narrowest])
        return np.unique(slots) if len(narrowest) > 1 else slots

    def _postings(self, condition: Condition) -> list[np.ndarray] | None:
        """The items of each of its values, if the index of tags knows every item that meets the condition."""
        fields = self._models.fields
        if condition.negated or condition.bounds or condition.field in fields.untagged:
            return None
        texts = {as_text(value) for value in condition.values}
        numbers = [fields.number_of.get((condition.field, text)) for text in texts]
        return [np.asarray(fields.postings[number]) for number in numbers if number is not None]


def _judged(eligibility: EligibilityArrays, slots: np.ndarray) -> np.ndarray:
    allowed = np.empty(len(slots), np.bool_)
    _judge(eligibility, np.array(slots, np.int32), allowed)
    return allowed


def _compile(conditions: Sequence[Condition], now: float) -> np.ndarray:
    return np.array([row for each in conditions for row in _ranges(each, now)], _RANGE) if conditions else _NO_RANGES


def _ranges(condition: Condition, now: float) -> list[tuple]:
    spans: list[tuple[int, float, float]] = []
    for value in condition.values:
        spans.append((_ANY_TEXT, text_code(as_text(value)), text_code(as_text(value))))
        number = as_number(value)
        if number is not None and (abs(number) < 2**53 or not is_label(condition.field)):  # ids must match as text
            spans.append((NUMBER, number, number))
    if condition.bounds:
        low, high = -math.inf, math.inf
        for comparison, limit, _, relative in condition.bounds:
            limit += now * relative
            if comparison.startswith("g"):
                low = max(low, limit if comparison == "gte" else math.nextafter(limit, math.inf))
            else:
                high = min(high, limit if comparison == "lte" else math.nextafter(limit, -math.inf))
        spans += [(TIME, low, high), (NUMBER, low, high)]
        if any(bound.is_time for bound in condition.bounds):
            spans.append((NUMBER, max(low * 1000, 1e11), high * 1000))  # epoch milliseconds
            spans[1] = (NUMBER, low, min(high, 1e11))
    spans = spans or [(NUMBER, 1, 0)]  # an empty list, which nothing matches
    code = field_code(condition.field)
    return [(code, kind, condition.negated, n == len(spans), low, high) for n, (kind, low, high) in enumerate(spans, 1)]


@kernel
def prefetch_item(eligibility: EligibilityArrays, slot: int) -> None:
    prefetch(eligibility.items, slot)
    prefetch(eligibility.barred, slot)


@kernel
def allows(eligibility: EligibilityArrays, slot: int) -> bool:
    item = eligibility.items[slot]
    if eligibility.barred[slot] == eligibility.stamp or item["expires"] <= eligibility.now:
        return False
    if item["flags"] & (eligibility.forbidden | eligibility.required) != eligibility.required:
        return False
    if item["flags"] & DATED and item["published"] > eligibility.published_by:
        return False
    head, found = eligibility.fields.heads[slot], False
    for place in range(len(eligibility.ranges)):
        span = eligibility.ranges[place]
        for index in range(head["start"], head["start"] + (0 if found else head["size"])):
            cell = eligibility.fields.cells[index]
            if cell["field"] == span["field"] and span["low"] <= cell["value"] <= span["high"]:
                is_text = cell["tag"] != NUMBER and cell["tag"] != TIME
                found |= is_text if span["kind"] == _ANY_TEXT else cell["tag"] == span["kind"]
        if span["last"]:
            if found == span["negated"]:
                return False
            found = False
    return True


@kernel
def _judge(eligibility: EligibilityArrays, slots: np.ndarray, allowed: np.ndarray) -> None:
    for index in range(len(slots)):
        prefetch_item(eligibility, slots[min(index + 16, len(slots) - 1)])
        prefetch(eligibility.fields.heads, slots[min(index + 16, len(slots) - 1)])
        prefetch(eligibility.fields.cells, eligibility.fields.heads[slots[min(index + 8, len(slots) - 1)]]["start"])
        allowed[index] = allows(eligibility, slots[index])
