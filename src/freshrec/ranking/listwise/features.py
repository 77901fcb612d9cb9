"""The list ranker's features: of the given order, of the user's session, and of each field against the list's.

Only differences within a list matter to a softmax, so whatever all items share appears only in crosses. A feature's
hash is made of its own number and of its bucket.
"""

import math
from typing import NamedTuple

import numpy as np

from freshrec.online_models.linear.ftrl import FEATURE
from freshrec.online_models.structures.kernels import inner_kernel, kernel, mix
from freshrec.ranking.features import FeatureMatrix, new_matrix, put
from freshrec.ranking.listwise.inputs import ITEM, UNTOUCHED, ListInputs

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


def order_prior(given: np.ndarray) -> np.ndarray:
    """The log-odds of each given position before anything is learned."""
    return -np.log(1.0 + given)


def list_features(inputs: ListInputs, shown_by_us: bool = False) -> FeatureMatrix:
    """With `shown_by_us`, the items are in an order that freshrec chose, so their places are only a bias."""
    items = np.frombuffer(inputs.items, ITEM)
    recency, offsets = items["recency"], items["ranker"].astype(np.float64)
    touched = recency.argsort()[: np.count_nonzero(recency != UNTOUCHED)]
    most = _MOST_COLUMNS + len(inputs.context) + _COLUMNS_A_FIELD * (len(inputs.numbers) + len(inputs.tags))
    columns = Columns(np.empty((most, len(items)), FEATURE), np.empty(most, np.uint8), items, touched)
    end, order = _add_items(columns, 0), touched[:0]
    if len(touched):
        end = _add_touches(columns, end)
    if inputs.ordered:
        offsets += order_prior(items["given"])
        order, context = items["given"].argsort(kind="stable"), np.array(inputs.context, np.uint64)
        end = _add_order(columns, end, context, inputs.last_kind, float(inputs.last_age))
        if len(touched):
            end = _add_distances(columns, end)
    for field, packed in inputs.numbers.items():
        logs = np.arcsinh(np.frombuffer(packed))
        end = _add_number(columns, end, field, logs, np.sort(logs), order)
    for field, packed in inputs.tags.items():
        end = _add_tag(columns, end, field, np.nan_to_num(np.frombuffer(packed)))
    if shown_by_us:
        end = _add_shown_position(columns, end)
    _transpose(columns, end, offsets, matrix := new_matrix(len(items), len(items) * end))
    return matrix


@kernel
def _transpose(columns: Columns, end: int, offsets: np.ndarray, matrix: FeatureMatrix) -> None:
    for index in range(len(offsets)):
        for column in range(end):
            feature = columns.features[column, index]
            put(matrix, index * end + column, columns.families[column], feature["hash"], feature["value"])
        matrix.examples.ends[index + 1], matrix.examples.offsets[index] = (index + 1) * end, offsets[index]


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


@kernel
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


@kernel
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


@kernel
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


@kernel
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


@kernel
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


@kernel
def _add_tag(columns: Columns, first: int, field: int, hashes: np.ndarray) -> int:
    """Each item's text, and whether it is that of the item that was touched last."""
    end = first
    for index in range(len(hashes)):
        end = _put(columns, first, index, FIELDS, mix(mix(50, field), np.int64(hashes[index])), 1.0)
        if len(columns.touched):
            is_same = hashes[index] == hashes[columns.touched[0]]
            end = _put(columns, end, index, FIELDS, mix(51, field), 1.0 if is_same else 0.0)
    return end


@kernel
def _add_shown_position(columns: Columns, first: int) -> int:
    end = first
    for index in range(len(columns.items)):
        end = _put(columns, first, index, POSITION, mix(60, _bucket(index, _POSITIONS)), 1.0)
        end = _put(columns, end, index, POSITION, mix(61, 0), -math.log(1.0 + index))
    return end
