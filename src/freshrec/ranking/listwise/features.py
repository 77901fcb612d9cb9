"""The list ranker's features: of the given order, of the user's session, and of each field against the list's.

Only differences within a list matter to a softmax, so whatever all items share appears only in crosses.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from freshrec.core.keys import key_of
from freshrec.online_models.linear.ftrl import FEATURE, Examples
from freshrec.ranking.features import FeatureMatrix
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

_ODD = 0x9E3779B97F4A7C15
_key = lru_cache(256)(key_of)


class _Columns:
    """Collects features, each with one value for every item."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._seeds: list[int] = []
        self._buckets: list[Any] = []
        self._values: list[Any] = []
        self._families: list[int] = []

    def add(self, family: int, name: str, bucket: Any = 0, value: Any = 1.0, cross: tuple[int, ...] = ()) -> None:
        """There is a weight for each `bucket`, which may differ by item, and for each `cross`, which is the list's."""
        seed = _key(name)
        for part in cross:
            seed = (seed ^ seed >> 29 ^ int(part)) * _ODD % 2**64
        self._seeds.append(seed)
        self._buckets.append(bucket)
        self._values.append(value)
        self._families.append(family)

    def matrix(self, offsets: np.ndarray) -> FeatureMatrix:
        width = len(self._seeds)
        hashes, values = np.empty((width, self._size), np.uint64), np.empty((width, self._size), np.float32)
        for column, (bucket, value) in enumerate(zip(self._buckets, self._values, strict=True)):
            hashes[column], values[column] = bucket, value
        hashes = (hashes + np.array(self._seeds, np.uint64)[:, None]) * np.uint64(_ODD)
        features = np.empty((self._size, width), FEATURE)
        features["hash"], features["value"] = ((hashes ^ hashes >> 32) * np.uint64(_ODD)).T >> 32, values.T
        examples = Examples(features.ravel(), np.arange(self._size + 1) * width, offsets)
        return FeatureMatrix(examples, np.tile(np.array(self._families, np.uint8), self._size))


def order_prior(given: np.ndarray) -> np.ndarray:
    """The log-odds of each given position before anything is learned."""
    return -np.log(1.0 + given)


def list_features(inputs: ListInputs, shown_by_us: bool = False) -> FeatureMatrix:
    """With `shown_by_us`, the items are in an order that freshrec chose, so their places are only a bias."""
    items = np.frombuffer(inputs.items, ITEM)
    columns, offsets = _Columns(len(items)), items["ranker"].astype(np.float64)
    touched = (items["recency"] != UNTOUCHED).nonzero()[0]
    touched = touched[items["recency"][touched].argsort()]  # the last first
    _add_items(columns, items)
    if len(touched):
        _add_touches(columns, items)
    if inputs.ordered:
        offsets += order_prior(items["given"])
        _add_order(columns, items, touched, inputs)
        if len(touched):
            _add_distances(columns, items, touched)
    for field, packed in inputs.numbers.items():
        _add_number(columns, field, np.frombuffer(packed), items["given"] if inputs.ordered else None, touched)
    for field, packed in inputs.tags.items():
        hashes = np.nan_to_num(np.frombuffer(packed))
        columns.add(FIELDS, "tag", hashes, cross=(field,))
        if len(touched):
            columns.add(FIELDS, "tag of the last touch", 0, hashes == hashes[touched[0]], (field,))
    if shown_by_us:
        places = np.arange(len(items))
        columns.add(POSITION, "shown", _bucket(places, _POSITIONS))
        columns.add(POSITION, "shown slope", 0, order_prior(places))
    return columns.matrix(offsets)


def _bucket(values: Any, edges: np.ndarray) -> Any:
    return edges.searchsorted(values, "right")


def _familiarity(items: np.ndarray) -> int:
    """From 0 for a list that is new to the user, to 3 for one whose items they were all shown before."""
    return 3 * int(np.count_nonzero(items["times_shown"])) // len(items)


def _add_items(columns: _Columns, items: np.ndarray) -> None:
    shown, clicked = items["shown"], items["clicked"]
    usual_rate = (clicked.sum() + 1) / (shown.sum() + 20)
    expected = 1 + usual_rate * shown
    columns.add(RANKER, "ranker", 0, (items["ranker"] - items["ranker"].max()).clip(-8))
    columns.add(RANKER, "blend", 0, (items["blend"] - items["blend"].max()).clip(-12) / 4)
    columns.add(RANKER, "item", items["key"])
    columns.add(RANKER, "click rate", _bucket(shown.mean(), _COUNTS), np.log((1 + clicked) / expected) / 2)
    columns.add(RANKER, "feedback", 0, np.log((1 + items["feedback"]) / expected) / 2)
    columns.add(RANKER, "shown", 0, np.log1p(shown) / 4)
    columns.add(SESSION, "times shown", 2 * _bucket(items["times_shown"], _COUNTS) + (items["touches"] > 0))


def _add_touches(columns: _Columns, items: np.ndarray) -> None:
    is_touched, kind = items["touches"] > 0, items["kind"].astype(np.int64)
    recency, few_ages = np.minimum(items["recency"], 2).astype(np.int64), _bucket(items["age"], _FEW_AGES)
    for name, bucket in {
        "touched": 0,
        "recency": _bucket(items["recency"], _COUNTS),
        "age": 4 * _bucket(items["age"], _AGES) + recency,
        "kind": 4 * kind + recency,
        "kind and age": 32 * kind + 4 * few_ages + recency,
        "kinds": 2 * items["kinds"].astype(np.int64) + (recency > 0),
        "touches": 4 * _bucket(items["touches"], _COUNTS) + recency,
        "dwell": 2 * _bucket(items["dwell"], _FEW_AGES) + (recency > 0),
    }.items():
        columns.add(SESSION, name, bucket, is_touched)
    columns.add(SESSION, "age slope", 4 * kind + recency, is_touched * (np.log1p(items["age"]).clip(max=9) - 3) / 2)


def _add_order(columns: _Columns, items: np.ndarray, touched: np.ndarray, inputs: ListInputs) -> None:
    """The order says less once the user has moved down the list, and more again after a new search."""
    given = items["given"]
    few, slope = _bucket(given, _FEW_POSITIONS), order_prior(given) / 2
    # Whether the user touched nothing, nothing here, something here and then something else, or last something here.
    state = 2 + (items["recency"][touched[0]] == 0) if len(touched) else int(inputs.last_age >= 0)
    columns.add(ORDER, "position", _bucket(given, _POSITIONS))
    columns.add(ORDER, "position slope", 0, slope)
    columns.add(ORDER, "last", 0, given == given.max())
    columns.add(ORDER, "position by state", few, cross=(state,))
    columns.add(ORDER, "position by age", 0, slope, (state, _bucket(inputs.last_age, _FEW_AGES)))
    columns.add(ORDER, "position by kind", 0, slope, (state, inputs.last_kind))
    columns.add(ORDER, "position by earlier lists", 0, slope, (state, _familiarity(items)))
    for label in inputs.context:
        columns.add(ORDER, "position by context", 0, slope, (label,))


def _add_distances(columns: _Columns, items: np.ndarray, touched: np.ndarray) -> None:
    given, last = items["given"].astype(np.int64), items[touched[0]]
    distance, is_latest = given - last["given"], last["recency"] == 0
    few, direction = _bucket(distance, _FEW_DISTANCES), 1 + np.sign(-distance[touched[:2][-1]])
    age = _bucket(last["age"], _FEW_AGES)
    columns.add(DISTANCE, "distance", _bucket(distance, _DISTANCES), distance != 0)
    columns.add(DISTANCE, "distance slope", distance > 0, np.log1p(np.abs(distance)) / 2, (is_latest, age))
    columns.add(DISTANCE, "distance by age", few, cross=(is_latest, age))
    columns.add(DISTANCE, "distance by kind", few, cross=(is_latest, last["kind"]))
    columns.add(DISTANCE, "distance by earlier lists", few, cross=(_familiarity(items),))
    columns.add(DISTANCE, "distance by direction", few, distance != 0, (direction,))
    columns.add(DISTANCE, "distance by position", few, cross=(_bucket(last["given"], _FEW_POSITIONS),))
    columns.add(DISTANCE, "past the furthest", _bucket(given - given[touched].max(), _FEW_DISTANCES), distance != 0)


def _add_number(
    columns: _Columns, field: int, numbers: np.ndarray, given: np.ndarray | None, touched: np.ndarray
) -> None:
    """Numbers are compared on a log scale, so that a price means the same in a dear city as in a cheap one."""
    has, cross = ~np.isnan(numbers), (field,)
    logs = np.arcsinh(numbers)
    rising = np.sort(logs[has])
    logs = np.where(has, logs - rising[len(rising) // 2], 0)
    rising -= rising[len(rising) // 2]
    below = (rising.searchsorted(logs) + rising.searchsorted(logs, "right")) / (2 * len(rising))
    columns.add(FIELDS, "missing", 0, ~has, cross)
    columns.add(FIELDS, "against the median", 0, logs.clip(-2, 2), cross)
    columns.add(FIELDS, "rank slope", 0, has * (2 * below - 1), cross)
    columns.add(FIELDS, "rank", 6 * below, has * 0.5, cross)
    columns.add(FIELDS, "extreme", logs == rising[0], has & ((logs == rising[0]) | (logs == rising[-1])), cross)
    if len(known := touched[has[touched]][:3]):
        others = has.copy()
        others[known[0]] = False
        gap = logs - logs[known].mean()
        columns.add(FIELDS, "against the touched", _bucket(gap, _RATIOS), others * 0.5, cross)
        columns.add(FIELDS, "against the touched slope", gap > 0, others * gap.clip(-2, 2), cross)
    if given is not None:
        order = given.argsort(kind="stable")
        above = np.empty(len(logs))  # the lowest of the numbers above each item
        above[order] = np.minimum.accumulate(np.concatenate([logs[order[:1]], logs[order[:-1]]]))
        columns.add(FIELDS, "against those above", _bucket(logs - above, _RATIOS), has * 0.5, cross)
