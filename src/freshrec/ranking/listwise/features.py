"""The list ranker's features: of the given order, of the user's session, and of each field against the list's.

Only differences within a list matter to a softmax, so whatever all items share appears only in crosses. A feature's
hash is made of its own number and of its bucket.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from freshrec.online_models.linear.ftrl import FEATURE
from freshrec.online_models.structures.kernels import bulk_kernel, inner_kernel, mix
from freshrec.ranking.features import FeatureMatrix, new_matrix, put
from freshrec.ranking.listwise.inputs import UNTOUCHED, ListInputs

FAMILIES = ["given order", "session", "distance from last touch", "fields against the list", "ranker", "position"]
ORDER, SESSION, DISTANCE, FIELDS, RANKER, POSITION = range(len(FAMILIES))

# The edges of buckets.
_POSITIONS = np.array([1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 25, 35, 50, 100])
_FEW_POSITIONS = np.array([1, 2, 4, 8, 15])
_DISTANCES = np.array([-9, -5, -3, -2, -1, 0, 1, 2, 3, 4, 5, 7, 10, 15])
_FEW_DISTANCES = np.array([-3, 0, 1, 2, 4, 8])
_AGES = np.array([0.5, 2, 4, 8, 15, 30, 60, 120, 300, 900, 3600, 86_400])
_FEW_AGES = np.array([5, 20, 90, 1800])
_COUNTS = np.array([1, 2, 3, 5, 10, 20, 50, 200, 1000])
_RATIOS = np.array([-0.9, -0.5, -0.25, -0.1, -0.001, 0.001, 0.1, 0.25, 0.5, 0.9])

_MOST_COLUMNS, _COLUMNS_A_FIELD = 34, 8
_COMPARED_TOUCHES = 3


class Columns(NamedTuple):
    """Features, each with one value for every item. A kernel writes from the column `first` on, and returns its end."""

    features: np.ndarray  # [column, item]
    families: np.ndarray
    items: np.ndarray
    touched: np.ndarray  # the indexes of the items that the user has touched, the last first


@inner_kernel
def order_prior(given: Any) -> Any:
    """The log-odds of a given position, or of an array of them, before anything is learned."""
    return -np.log(1.0 + given)


class _Scratch(NamedTuple):
    """Room for the longest list."""

    features: np.ndarray
    families: np.ndarray
    indexes: np.ndarray  # three rows
    numbers: np.ndarray  # two rows


def list_features(inputs: ListInputs) -> FeatureMatrix:
    """The examples of all the lists' items."""
    lists = inputs.lists
    widths = _MOST_COLUMNS + lists["labels"] + _COLUMNS_A_FIELD * (lists["numbers"] + lists["tags"])
    most, longest = widths.max(), lists["size"].max()
    columns = np.empty((most, longest), FEATURE), np.empty(most, np.uint8)
    scratch = _Scratch(*columns, np.empty((3, longest), np.int64), np.empty((2, longest)))
    _write(inputs, scratch, matrix := new_matrix(len(inputs.items), widths @ lists["size"]))
    return matrix


@bulk_kernel
def _write(inputs: ListInputs, scratch: _Scratch, matrix: FeatureMatrix) -> None:
    stop = values_stop = 0
    for number in range(len(inputs.lists)):
        own = inputs.lists[number]
        start, stop = stop, stop + own["size"]
        values_start, values_stop = values_stop, values_stop + own["size"] * (own["numbers"] + own["tags"])
        items, end = inputs.items[start:stop], matrix.examples.ends[start]
        width = _fill_columns(own, items, inputs.values[values_start:values_stop], scratch)
        for index in range(len(items)):
            for column in range(width):
                feature = scratch.features[column, index]
                end = put(matrix, end, scratch.families[column], feature["hash"], feature["value"])
            prior = order_prior(items[index]["given"]) if own["ordered"] else 0.0
            matrix.examples.ends[start + index + 1] = end
            matrix.examples.offsets[start + index] = items[index]["ranker"] + prior


@inner_kernel
def _fill_columns(own: np.void, items: np.ndarray, values: np.ndarray, scratch: _Scratch) -> int:
    """Returns the number of columns."""
    size, touches = len(items), 0
    touched, order, by_number = scratch.indexes[0, :size], scratch.indexes[1, :size], scratch.indexes[2, :size]
    numbers, rising = scratch.numbers[0, :size], scratch.numbers[1, :size]
    for index in range(size):
        numbers[index], rising[index] = items[index]["recency"], items[index]["given"]
        touches += items[index]["recency"] != UNTOUCHED
    _sort_indexes(numbers, touched)
    _sort_indexes(rising, order)
    columns = Columns(scratch.features, scratch.families, items, touched[:touches])
    end = _add_items(columns, 0)
    if touches:
        end = _add_touches(columns, end)
    if own["ordered"]:
        end = _add_order(columns, end, own["context"][: own["labels"]], int(own["last_kind"]), own["last_age"])
        if touches:
            end = _add_distances(columns, end)
    for place in range(own["numbers"] + own["tags"]):
        field, column = int(np.int64(own["fields"][place])), values[place * size : (place + 1) * size]
        if place < own["numbers"]:
            for index in range(size):
                numbers[index] = math.asinh(column[index])
            _sort_indexes(numbers, by_number)
            for index in range(size):
                rising[index] = numbers[by_number[index]]
            end = _add_number(columns, end, field, numbers, rising, order[: size * own["ordered"]])
        else:
            end = _add_tag(columns, end, field, column)
    return _add_shown_position(columns, end) if own["shown_by_us"] else end


@inner_kernel
def _sort_indexes(values: np.ndarray, indexes: np.ndarray) -> None:
    """As a stable `argsort`, with NaN last. It is Shell's sort, because NumPy's would allocate."""
    for index in range(len(values)):
        indexes[index] = index
    gap = len(values)
    while gap > 1:
        gap = gap // 3 + 1
        for last in range(gap, len(values)):
            moved, place = indexes[last], last
            while place >= gap and _sort_key(values, indexes[place - gap]) > _sort_key(values, moved):
                indexes[place], place = indexes[place - gap], place - gap
            indexes[place] = moved


@inner_kernel
def _sort_key(values: np.ndarray, index: int) -> tuple[float, int]:
    return math.inf if math.isnan(values[index]) else values[index], index


@inner_kernel
def _put(columns: Columns, column: int, index: int, family: int, hashed: np.uint64, value: float) -> int:
    feature = columns.features[column, index]
    feature["hash"], feature["value"], columns.families[column] = hashed, value, family
    return column + 1


@inner_kernel
def _bucket(value: float, edges: np.ndarray) -> int:
    """The number of rising edges that are at most the value."""
    low, high = 0, len(edges)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if edges[middle] <= value else (low, middle)
    return low


@inner_kernel
def _familiarity(items: np.ndarray) -> int:
    """From 0 for a list that is new to the user, to 3 for one whose items they were all shown before."""
    known = 0
    for index in range(len(items)):
        known += items[index]["times_shown"] > 0
    return 3 * known // len(items)


@inner_kernel
def _add_items(columns: Columns, first: int) -> int:
    items, end = columns.items, first
    shown, clicked, best, best_blend = 0.0, 0.0, -math.inf, -math.inf
    for index in range(len(items)):
        item = items[index]
        shown, clicked = shown + item["shown"], clicked + item["clicked"]
        best, best_blend = max(best, item["ranker"]), max(best_blend, item["blend"])
    usual_rate, evidence = (clicked + 1) / (shown + 20), _bucket(shown / len(items), _COUNTS)
    for index in range(len(items)):
        item = items[index]
        expected, times_shown = 1 + usual_rate * item["shown"], _bucket(item["times_shown"], _COUNTS)
        end = _put(columns, first, index, RANKER, mix(1, 0), max(item["ranker"] - best, -8))
        end = _put(columns, end, index, RANKER, mix(2, 0), max(item["blend"] - best_blend, -12) / 4)
        end = _put(columns, end, index, RANKER, mix(3, item["key"]), 1.0)
        end = _put(columns, end, index, RANKER, mix(4, evidence), math.log((1 + item["clicked"]) / expected) / 2)
        end = _put(columns, end, index, RANKER, mix(5, 0), math.log((1 + item["feedback"]) / expected) / 2)
        end = _put(columns, end, index, RANKER, mix(6, 0), math.log1p(item["shown"]) / 4)
        end = _put(columns, end, index, SESSION, mix(7, 2 * times_shown + (item["touches"] > 0)), 1.0)
    return end


@inner_kernel
def _add_touches(columns: Columns, first: int) -> int:
    """How lately, how often, for how long and with which types of feedback the user touched each item."""
    end = first
    for index in range(len(columns.items)):
        item = columns.items[index]
        has, kind, recency = 1.0 if item["touches"] else 0.0, int(item["kind"]), min(int(item["recency"]), 2)
        age, few_ages = _bucket(item["age"], _AGES), _bucket(item["age"], _FEW_AGES)
        age_slope = has * (min(math.log1p(item["age"]), 9) - 3) / 2
        end = _put(columns, first, index, SESSION, mix(10, 0), has)
        end = _put(columns, end, index, SESSION, mix(11, _bucket(item["recency"], _COUNTS)), has)
        end = _put(columns, end, index, SESSION, mix(12, 4 * age + recency), has)
        end = _put(columns, end, index, SESSION, mix(13, 4 * kind + recency), has)
        end = _put(columns, end, index, SESSION, mix(14, 32 * kind + 4 * few_ages + recency), has)
        end = _put(columns, end, index, SESSION, mix(15, 2 * item["kinds"] + (recency > 0)), has)
        end = _put(columns, end, index, SESSION, mix(16, 4 * _bucket(item["touches"], _COUNTS) + recency), has)
        end = _put(columns, end, index, SESSION, mix(17, 2 * _bucket(item["dwell"], _FEW_AGES) + (recency > 0)), has)
        end = _put(columns, end, index, SESSION, mix(18, 4 * kind + recency), age_slope)
    return end


@inner_kernel
def _add_order(columns: Columns, first: int, context: np.ndarray, last_kind: int, last_age: float) -> int:
    """The order says less once the user has moved down the list, and more again after a new search."""
    items, touched, end, last = columns.items, columns.touched, first, 0
    # Whether the user touched nothing, nothing here, something here and then something else, or last something here.
    state = 2 + (items[touched[0]]["recency"] == 0) if len(touched) else int(last_age >= 0)
    age, familiarity = _bucket(last_age, _FEW_AGES), _familiarity(items)
    for index in range(len(items)):
        last = max(last, items[index]["given"])
    for index in range(len(items)):
        given = items[index]["given"]
        slope = -math.log(1.0 + given) / 2
        end = _put(columns, first, index, ORDER, mix(20, _bucket(given, _POSITIONS)), 1.0)
        end = _put(columns, end, index, ORDER, mix(21, 0), slope)
        end = _put(columns, end, index, ORDER, mix(22, 0), 1.0 if given == last else 0.0)
        end = _put(columns, end, index, ORDER, mix(23, 4 * _bucket(given, _FEW_POSITIONS) + state), 1.0)
        end = _put(columns, end, index, ORDER, mix(24, 4 * age + state), slope)
        end = _put(columns, end, index, ORDER, mix(25, 4 * last_kind + state), slope)
        end = _put(columns, end, index, ORDER, mix(26, 4 * familiarity + state), slope)
        for label in context:
            end = _put(columns, end, index, ORDER, mix(27, label), slope)
    return end


@inner_kernel
def _add_distances(columns: Columns, first: int) -> int:
    """The distance in the given order from the item that was touched last, alone and crossed."""
    items, touched, end, furthest = columns.items, columns.touched, first, 0
    last, before = items[touched[0]], items[touched[min(1, len(touched) - 1)]]
    is_latest, start = int(last["recency"] == 0), int(last["given"])
    direction = int(start >= before["given"]) + int(start > before["given"])
    age, kind = 2 * _bucket(last["age"], _FEW_AGES) + is_latest, 2 * last["kind"] + is_latest
    familiarity, position = _familiarity(items), _bucket(start, _FEW_POSITIONS)
    for index in touched:
        furthest = max(furthest, items[index]["given"])
    for index in range(len(items)):
        distance = items[index]["given"] - start
        few, is_other = _bucket(distance, _FEW_DISTANCES), 1.0 if distance else 0.0
        past_furthest = _bucket(start + distance - furthest, _FEW_DISTANCES)
        end = _put(columns, first, index, DISTANCE, mix(30, _bucket(distance, _DISTANCES)), is_other)
        end = _put(columns, end, index, DISTANCE, mix(31, 2 * age + (distance > 0)), math.log1p(abs(distance)) / 2)
        end = _put(columns, end, index, DISTANCE, mix(32, 8 * age + few), 1.0)
        end = _put(columns, end, index, DISTANCE, mix(33, 8 * kind + few), 1.0)
        end = _put(columns, end, index, DISTANCE, mix(34, 8 * familiarity + few), 1.0)
        end = _put(columns, end, index, DISTANCE, mix(35, 8 * direction + few), is_other)
        end = _put(columns, end, index, DISTANCE, mix(36, 8 * position + few), 1.0)
        end = _put(columns, end, index, DISTANCE, mix(37, past_furthest), is_other)
    return end


@inner_kernel
def _add_number(
    columns: Columns, first: int, field: int, logs: np.ndarray, rising: np.ndarray, order: np.ndarray
) -> int:
    """Numbers are compared on a log scale, so that a price means the same in a dear city as in a cheap one.

    `rising` holds the same logs sorted, with the missing ones last. `order` is empty for a list in no order.
    """
    rising, end = rising[: _bucket(math.inf, rising)], first
    median, latest, known, total = rising[len(rising) // 2], -1, 0, 0.0
    for index in columns.touched:
        if known < _COMPARED_TOUCHES and not math.isnan(logs[index]):
            latest, known, total = latest if known else index, known + 1, total + logs[index]
    lowest_above = math.inf
    for place in range(len(logs)):
        index = order[place] if len(order) else place
        has = 0.0 if math.isnan(logs[index]) else 1.0
        log = logs[index] if has else median
        below = (_bucket(np.nextafter(log, -math.inf), rising) + _bucket(log, rising)) / (2 * len(rising))
        is_extreme = has if log == rising[0] or log == rising[-1] else 0.0
        end = _put(columns, first, index, FIELDS, mix(mix(40, field), 0), 1 - has)
        end = _put(columns, end, index, FIELDS, mix(mix(41, field), 0), min(max(log - median, -2), 2))
        end = _put(columns, end, index, FIELDS, mix(mix(42, field), 0), has * (2 * below - 1))
        end = _put(columns, end, index, FIELDS, mix(mix(43, field), int(6 * below)), has / 2)
        end = _put(columns, end, index, FIELDS, mix(mix(44, field), int(log == rising[0])), is_extreme)
        if known:  # against the items that the user touched last
            gap, other = log - total / known, 0.0 if index == latest else has
            end = _put(columns, end, index, FIELDS, mix(mix(45, field), _bucket(gap, _RATIOS)), other / 2)
            end = _put(columns, end, index, FIELDS, mix(mix(46, field), int(gap > 0)), other * min(max(gap, -2), 2))
        if len(order):  # against the lowest of the numbers above it
            gap, lowest_above = log - lowest_above if place else 0.0, min(lowest_above, log)
            end = _put(columns, end, index, FIELDS, mix(mix(47, field), _bucket(gap, _RATIOS)), has / 2)
    return end


@inner_kernel
def _text(hashed: float) -> int:
    return 0 if math.isnan(hashed) else int(hashed)


@inner_kernel
def _add_tag(columns: Columns, first: int, field: int, hashes: np.ndarray) -> int:
    """Each item's text, and whether it is that of the item that was touched last."""
    end = first
    for index in range(len(hashes)):
        end = _put(columns, first, index, FIELDS, mix(mix(50, field), _text(hashes[index])), 1.0)
        if len(columns.touched):
            is_same = _text(hashes[index]) == _text(hashes[columns.touched[0]])
            end = _put(columns, end, index, FIELDS, mix(51, field), 1.0 if is_same else 0.0)
    return end


@inner_kernel
def _add_shown_position(columns: Columns, first: int) -> int:
    end = first
    for index in range(len(columns.items)):
        end = _put(columns, first, index, POSITION, mix(60, _bucket(index, _POSITIONS)), 1.0)
        end = _put(columns, end, index, POSITION, mix(61, 0), -math.log(1.0 + index))
    return end
