"""Each item's decayed counts of visits, of the conversions that followed them, and of what those were worth.

A visit is a user's first feedback on an item within the attribution window. A conversion is their first feedback of
one type. Both are direct if no click, view or impression led to them. `engine.attribution` tells which is which, and
`ranking.objectives` makes rates of the counts. The row of `NOBODY` holds the sums over all items.
"""

import math
from typing import NamedTuple

import numpy as np

from freshrec.core.settings.conversion import ConversionSettings
from freshrec.core.times import DAY, HOUR, MINUTE
from freshrec.online_models.catalogue.cells import NUMBER, field_code
from freshrec.online_models.catalogue.fields import ItemFields
from freshrec.online_models.feedback_types import kind_code
from freshrec.online_models.model import FeedbackBatch, Model, Resolved
from freshrec.online_models.structures.arena import ArenaArrays
from freshrec.online_models.structures.array_file import with_room
from freshrec.online_models.structures.kernels import inner_kernel, kernel, resized
from freshrec.online_models.structures.slots import NOBODY, State
from freshrec.online_models.trust import NEW_USER, TRUSTED

CLICK, VIEW = kind_code("click"), kind_code("view")
PRICE = field_code("price")
DELAYS = (10.0 * MINUTE, 4.0 * HOUR, 2.0 * DAY)  # a delay counts toward the longest of these that it reaches
NEW_USER_WEIGHT = 0.1  # of a conversion that a feedback key reports for a user id that has only just appeared
MOST_TRUSTED, MOST_PUBLIC = 10.0, 3.0  # the most that one value counts for, in multiples of the item's usual value
FEWEST_VALUES = 5  # of a type, before their median says what is usual
_PUBLIC_VOTE = 1e-6  # of a feedback key's value in a median, so that trusted values decide if there are any
_BINS, _BINS_AN_OCTAVE = 320, 4

# Each row's counts are as of its `time`. `pending` counts the visits again, with each of `DELAYS` as the half-life.
VISITS = np.dtype([("time", "f8"), ("attributed", "f8"), ("direct", "f8"), ("pending", "f8", len(DELAYS))])
OUTCOMES = np.dtype(
    [
        ("time", "f8"),
        ("attributed", "f8"),
        ("direct", "f8"),
        ("valued", "f8"),  # conversions that had a value
        ("value", "f8"),
        ("largest", "f8"),
        ("public_valued", "f8"),  # these two are for a feedback key, whose values are not in `value`
        ("public_value", "f8"),
    ]
)
# For a feedback type over the site's life. `values` and `ratios`, of value to price, are histograms.
TYPE = np.dtype(
    [
        ("kind", "i8"),
        ("conversions", "f8"),
        ("value", "f8"),
        ("trusted_values", "i8"),  # how many are in the histograms
        ("public_values", "i8"),
        ("delays", "f8", 1 + len(DELAYS)),
        ("values", "f8", _BINS),
        ("ratios", "f8", _BINS),
    ]
)


class ConversionArrays(NamedTuple):
    visits: np.ndarray
    outcomes: np.ndarray  # [type, slot]
    types: np.ndarray  # those that have occurred
    half_life: float


class Conversions(Model):
    """The counts behind the objectives other than clicks."""

    stored_name = "conversions"
    arrays: ConversionArrays
    # A cache for `ranking.objectives`: each objective's items, best first, and the items that have changed since.
    best: dict[str, np.ndarray]
    changed: set[int]

    def __init__(self, settings: ConversionSettings, fields: ItemFields, capacity: int) -> None:
        self.window, self._half_life, self._fields = float(settings.window), float(settings.half_life), fields
        self._put(np.zeros(1, VISITS), np.zeros((0, 1), OUTCOMES), np.zeros(0, TYPE), capacity)

    def learn(self, batch: FeedbackBatch) -> None:
        fields, first, done = self._fields.cells.arrays, batch.first_row, 0
        rows, conversions = batch.resolved.rows, batch.conversions
        while (done := _learn(self.arrays, batch.resolved, conversions, first, done, fields)) < len(rows):
            kinds = conversions["kind"][conversions["row"] == first + done].tolist()
            self._add_types({int(rows["kind"][done]), *kinds})
        if self.best and len(conversions):
            own = conversions["row"].astype(np.int64) - first
            self.changed.update(batch.resolved.slots[own[(own >= 0) & (own < len(rows))]].tolist())
            if len(self.changed) > len(self.arrays.visits) // 1024:
                self.best, self.changed = {}, set()

    def prices(self, slots: np.ndarray) -> np.ndarray:
        """Each item's `price` field, or zero."""
        prices = np.empty(len(slots))
        _prices(self._fields.cells.arrays, np.array(slots, np.int32), prices)
        return prices

    def rewind(self, time: float, latest: float) -> None:
        for rows in (self.arrays.visits, self.arrays.outcomes):
            np.minimum(rows["time"], time, out=rows["time"])

    def keep(self, stay: np.ndarray, capacity: int) -> None:
        self._put(self.arrays.visits[stay], self.arrays.outcomes[:, stay], self.arrays.types, capacity)

    def dump(self, size: int) -> State:
        visits, outcomes, types, _ = self.arrays
        return {"visits": visits[:size], "outcomes": outcomes[:, :size], "types": types}

    def load(self, state: State, capacity: int) -> None:
        self._put(state["visits"], state["outcomes"], state["types"].copy(), capacity)

    def _add_types(self, kinds: set[int]) -> None:
        _, outcomes, types, _ = self.arrays
        new = sorted(kinds - set(types["kind"].tolist()))
        types = resized(types, len(types) + len(new))
        types["kind"][-len(new) :] = new
        self.arrays, self.best = self.arrays._replace(outcomes=resized(outcomes, len(types)), types=types), {}

    def _put(self, visits: np.ndarray, outcomes: np.ndarray, types: np.ndarray, capacity: int) -> None:
        wider = np.zeros((len(types), capacity), OUTCOMES)
        wider[:, : outcomes.shape[1]] = outcomes
        self.arrays = ConversionArrays(with_room(visits, capacity), wider, types, self._half_life)
        self.best, self.changed = {}, set()


@kernel
def median(histogram: np.ndarray) -> float:
    """The lower median to within a tenth, or zero for an empty histogram."""
    total, below = 0.0, 0.0
    for place in range(_BINS):
        total += histogram[place]
    for place in range(_BINS if total else 0):
        below += histogram[place]
        if 2 * below >= total:
            return 2.0 ** ((place - _BINS // 2) / _BINS_AN_OCTAVE)
    return 0.0


@kernel
def price_ratio(of_type: np.void) -> float:
    """The median ratio of value to price. Zero if values vary less than it does, so that prices tell nothing."""
    return median(of_type["ratios"]) if _spread(of_type["ratios"]) <= _spread(of_type["values"]) + 1 else 0.0


@inner_kernel
def _spread(histogram: np.ndarray) -> float:
    """The standard deviation, in bins."""
    total, first, second = 1e-30, 0.0, 0.0
    for place in range(_BINS):
        total += histogram[place]
        first += histogram[place] * place
        second += histogram[place] * place * place
    return math.sqrt(max(second / total - (first / total) ** 2, 0.0))


@inner_kernel
def _bin(value: float) -> int:
    return int(min(max(math.log2(value) * _BINS_AN_OCTAVE + _BINS // 2 + 0.5, 0), _BINS - 1))


@inner_kernel
def _price(fields: ArenaArrays, slot: int) -> float:
    head = fields.heads[slot]
    for place in range(head["start"], head["start"] + head["size"]):
        cell = fields.cells[place]
        if cell["field"] == PRICE and cell["tag"] == NUMBER:
            return min(max(cell["value"], 0.0), 1e12)
    return 0.0


@kernel
def _prices(fields: ArenaArrays, slots: np.ndarray, prices: np.ndarray) -> None:
    for index in range(len(slots)):
        prices[index] = _price(fields, slots[index])


@inner_kernel
def _column(types: np.ndarray, kind: int) -> int:
    for column in range(len(types)):
        if types[column]["kind"] == kind:
            return column
    return -1


@kernel
def _learn(
    arrays: ConversionArrays, feedback: Resolved, conversions: np.ndarray, first: int, start: int, fields: ArenaArrays
) -> int:
    """Learns from row `start` on. Stops before a row that needs a type which has no column yet, and returns it."""
    end = 0
    for index in range(start, len(feedback.rows)):
        row, slot = feedback.rows[index], feedback.slots[index]
        while end < len(conversions) and conversions[end]["row"] < first + index:
            end += 1
        begin = end
        while end < len(conversions) and conversions[end]["row"] == first + index:
            if _has_outcome(conversions[end]) and _column(arrays.types, conversions[end]["kind"]) < 0:
                return index
            end += 1
        for place in range(begin, end):
            _learn_one(arrays, slot, row["time"], conversions[place], fields)
        # A first click or view is most of the traffic, so the changelog does not spell it out.
        if begin == end and row["weight"] > 0 and not row["repeat"] and (row["kind"] == CLICK or row["kind"] == VIEW):
            if row["kind"] == VIEW:
                column = _column(arrays.types, row["kind"])
                if column < 0:
                    return index
                _convert(arrays, column, slot, row["time"], 1.0, 0.0)
                arrays.types[column]["delays"][0] += 1
            _visit(arrays, slot, row["time"], 1, 0)
    return len(feedback.rows)


@inner_kernel
def _has_outcome(conversion: np.void) -> bool:
    return conversion["attributed"] != 0 or conversion["direct"] != 0 or not math.isnan(conversion["value"])


@inner_kernel
def _learn_one(arrays: ConversionArrays, slot: int, time: float, conversion: np.void, fields: ArenaArrays) -> None:
    weight = NEW_USER_WEIGHT if conversion["trust"] == NEW_USER else 1.0
    if conversion["visit"] or conversion["direct_visit"]:
        _visit(arrays, slot, time, conversion["visit"], weight * conversion["direct_visit"])
    if not _has_outcome(conversion):
        return
    column = _column(arrays.types, conversion["kind"])
    if conversion["value"] < 0 and arrays.outcomes[column, NOBODY]["largest"] == 0:  # a type that is only for refunds
        for other in range(len(arrays.types)):
            if arrays.outcomes[other, slot]["largest"] > arrays.outcomes[column, slot]["largest"]:
                column = other
    time -= conversion["age"]  # so that it decays in step with its visit
    _convert(arrays, column, slot, time, weight * conversion["attributed"], weight * conversion["direct"])
    if conversion["attributed"]:
        reached = 0
        for delay in DELAYS:
            reached += conversion["delay"] >= delay
        arrays.types[column]["delays"][reached] += weight
    if not math.isnan(conversion["value"]):
        value = _capped(arrays.types[column], arrays.outcomes[column, slot], conversion, _price(fields, slot))
        if not math.isnan(value):
            arrays.types[column]["value"] += weight * value
            for each in (np.int64(slot), np.int64(NOBODY)):
                outcome = arrays.outcomes[column, each]
                scale = weight * _advance(outcome, time, arrays.half_life)
                outcome["valued"] += scale * (conversion["attributed"] + conversion["direct"])
                if conversion["trust"] == TRUSTED:
                    outcome["value"] += scale * value
                else:
                    outcome["public_valued"] += scale
                    outcome["public_value"] += scale * value
                outcome["largest"] = max(outcome["largest"], scale * value)


@inner_kernel
def _capped(of_type: np.void, outcome: np.void, conversion: np.void, price: float) -> float:
    """What a value counts for. It is NaN for a feedback key's value while there is nothing to judge it by."""
    value, is_trusted, usual = conversion["value"], conversion["trust"] == TRUSTED, 0.0
    if of_type["trusted_values"] + (0 if is_trusted else of_type["public_values"]) >= FEWEST_VALUES:
        usual = price * price_ratio(of_type) or median(of_type["values"])
    if value <= 0:  # a refund takes back no more than its order can have counted for
        return max(value, -max(outcome["largest"], usual))
    if is_trusted or not conversion["is_sibling"]:  # one basket must not move the medians
        of_type["trusted_values"] += is_trusted
        of_type["public_values"] += not is_trusted
        vote = 1.0 if is_trusted else _PUBLIC_VOTE
        of_type["values"][_bin(value)] += vote
        if price:
            of_type["ratios"][_bin(value / price)] += vote
    mean = (outcome["value"] + outcome["public_value"]) / outcome["valued"] if outcome["valued"] > 0 else 0.0
    if is_trusted:
        return min(value, MOST_TRUSTED * max(usual, mean)) if usual else value
    return min(value, MOST_PUBLIC * max(usual, min(mean, MOST_TRUSTED * usual))) if usual else math.nan


@inner_kernel
def _convert(arrays: ConversionArrays, column: int, slot: int, time: float, attributed: float, direct: float) -> None:
    arrays.types[column]["conversions"] += attributed + direct
    for each in (np.int64(slot), np.int64(NOBODY)):
        outcome = arrays.outcomes[column, each]
        scale = _advance(outcome, time, arrays.half_life)
        outcome["attributed"] += scale * attributed
        outcome["direct"] = max(outcome["direct"] + scale * direct, 0.0)


@inner_kernel
def _advance(outcome: np.void, time: float, half_life: float) -> float:
    """Decays a row up to `time`, unless it is later. Returns what a count of one at `time` is in the row."""
    if time <= outcome["time"] and outcome["time"] != 0:
        return 2.0 ** ((time - outcome["time"]) / half_life)
    left = 2.0 ** min((outcome["time"] - time) / half_life, 0.0)
    outcome["time"] = time
    outcome["attributed"] *= left
    outcome["direct"] *= left
    outcome["valued"] *= left
    outcome["value"] *= left
    outcome["largest"] *= left
    outcome["public_valued"] *= left
    outcome["public_value"] *= left
    return 1.0


@inner_kernel
def _visit(arrays: ConversionArrays, slot: int, time: float, attributed: float, direct: float) -> None:
    for each in (np.int64(slot), np.int64(NOBODY)):
        visits = arrays.visits[each]
        gap = time - visits["time"]
        is_latest = gap > 0 or visits["time"] == 0
        old, new = _scales(abs(gap) / arrays.half_life, is_latest)
        visits["attributed"] = old * visits["attributed"] + new * attributed
        visits["direct"] = max(old * visits["direct"] + new * direct, 0.0)
        for place in range(len(DELAYS)):
            old, new = _scales(abs(gap) / DELAYS[place], is_latest)
            visits["pending"][place] = old * visits["pending"][place] + new * attributed
        if is_latest:
            visits["time"] = time


@inner_kernel
def _scales(half_lives: float, is_latest: bool) -> tuple[float, float]:
    """What a row's counts and a new count are multiplied by. The older of the two decays."""
    left = 2.0**-half_lives if half_lives < 60 else 0.0
    return (left, 1.0) if is_latest else (1.0, left)
