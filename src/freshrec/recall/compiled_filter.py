"""Turns a filter's conditions into the ranges that the eligibility check runs."""

import math
from collections.abc import Sequence

import numpy as np

from freshrec.core.filters import Condition
from freshrec.online_models.catalogue.cells import (
    NUMBER,
    TIME,
    as_number,
    as_text,
    field_code,
    is_label,
    normalised,
    text_code,
)
from freshrec.online_models.catalogue.fields import ItemFields

# The check starts at the last range. It goes on at `if_met` if a cell of the item's field lies in the range, and
# otherwise at `if_not`, until it comes to `ACCEPT` or `REJECT`.
RANGE = np.dtype([("field", "u4"), ("kind", "i4"), ("if_met", "i4"), ("if_not", "i4"), ("low", "f8"), ("high", "f8")])
ACCEPT, REJECT = -1, -2
ANY_TEXT = 0  # a range's kind, beside `NUMBER` and `TIME`
_NO_RANGES = np.zeros(0, RANGE)


def compile_filter(conditions: Sequence[Condition], fields: ItemFields, now: float) -> np.ndarray:
    if not conditions:
        return _NO_RANGES
    ranges: list[tuple] = []

    def add_all(conditions: Sequence[Condition], if_met: int, if_not: int) -> int:
        """This and `add` return the place at which to start."""
        for condition in reversed(conditions):
            if_met = add(condition, if_not, if_met) if condition.negated else add(condition, if_met, if_not)
        return if_met

    def add(condition: Condition, if_met: int, if_not: int) -> int:
        for branch in reversed(condition.branches):
            if_not = add_all(branch, if_met, if_not)
        for kind, low, high in () if condition.branches else spans_of(condition, fields, now):
            ranges.append((field_code(condition.field), kind, if_met, if_not, low, high))
            if_not = len(ranges) - 1
        return if_not

    add_all(conditions, ACCEPT, REJECT)
    return np.array(ranges, RANGE)


def _numbers(condition: Condition) -> list[float]:
    """The values that also match as numbers. A large id does not, because a float cannot hold it."""
    name = condition.field
    numbers = [as_number(normalised(name, value) if isinstance(value, str) else value) for value in condition.values]
    return [number for number in numbers if number is not None and (abs(number) < 2**53 or not is_label(name))]


def spans_of(condition: Condition, fields: ItemFields, now: float) -> list[tuple[int, float, float]]:
    """The kinds and ranges of cells, any of which meets the condition."""
    codes = {
        text_code(text) for value in condition.values for text in fields.spellings(condition.field, as_text(value))
    }
    spans = [(ANY_TEXT, code, code) for code in codes] + [(NUMBER, number, number) for number in _numbers(condition)]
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
    return spans or [(NUMBER, 1, 0)]  # an empty list, which nothing matches
