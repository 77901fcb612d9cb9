"""Attributes each row of a run of feedback to the click, view or impression that led to it, and finds its value."""

import math
from bisect import bisect_left
from itertools import groupby
from typing import NamedTuple

import numpy as np

from freshrec.core.clock import SKEW
from freshrec.core.events import Event
from freshrec.online_models.changes import CONVERSION
from freshrec.online_models.counts.conversions import CLICK, VIEW
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.kernels import inner_kernel, kernel
from freshrec.online_models.trust import BACKDATED, TRUSTED
from freshrec.online_models.users.recording import Histories

MAX_VALUE = 1e12
_REFUND_OF_NOTHING = -1e-12  # the value of a negative quantity that gives none
_LATE_TYPES = 4  # how many conversions one late click can claim


class _Run(NamedTuple):
    histories: Histories
    incoming: np.ndarray
    values: np.ndarray
    shown_at: np.ndarray
    window: float
    limit: int


class Attribution:
    """Has an entry for each row in `values`, which is NaN for no value, and in `shown_at`, which the join fills."""

    def __init__(
        self,
        models: SharedModels,
        events: list[Event],
        items: list[str],
        rows: np.ndarray,
        incoming: np.ndarray,
        histories: Histories,
        limit: int,
    ) -> None:
        self.values, self.shown_at = _values(models, events, items, incoming), np.full(len(rows), -math.inf)
        is_plain = ((rows["kind"] == CLICK) | (rows["kind"] == VIEW)) & ~rows["repeat"] & (rows["weight"] > 0)
        self._rows = np.flatnonzero((~is_plain | ~np.isnan(self.values)) & (incoming["trust"] != BACKDATED))
        self._row_list = self._rows.tolist()
        self._run = _Run(histories, incoming, self.values, self.shown_at, models.conversions.window, limit)

    def conversions(self, start: int, stop: int) -> bytes:
        """The `conversions` of a `Feedback` change with these rows. Call it once they are joined."""
        first, last = bisect_left(self._row_list, start), bisect_left(self._row_list, stop)
        if first == last:
            return b""
        found = np.zeros((last - first) * (1 + _LATE_TYPES), CONVERSION)
        return found[: _attribute(self._run, self._rows[first:last], start, found)].tobytes()


def item_values(event: Event, items: list[str], prices: list[float]) -> list[float]:
    """Each item's value, or NaN. What the lines leave of a basket's value is shared by quantity and price.

    >>> item_values(Event("purchase", value=100.0, item_values={"a": 10.0}), ["a", "b", "c"], [5.0, 1.0, 2.0])
    [10.0, 30.0, 60.0]
    """
    values = {item: _clipped(value) for item, value in (event.item_values or {}).items()}
    rest = {item: price for item, price in zip(items, prices, strict=True) if item not in values}
    if rest and event.value is not None:
        quantities, by_price = event.item_quantities or {}, all(rest.values())
        shares = [(abs(_clipped(quantities.get(item, 1))) * (rest[item] if by_price else 1)) or 1e-9 for item in rest]
        left, total = _clipped(event.value) - sum(values.values()), sum(shares)
        left = max(left, 0) if event.value >= 0 else min(left, 0)  # a discount is no refund
        values |= {item: left * share / total for item, share in zip(rest, shares, strict=True)}
    return [values.get(item, math.nan) for item in items]


def _clipped(value: float) -> float:
    return min(max(value, -MAX_VALUE), MAX_VALUE)


def _values(models: SharedModels, events: list[Event], items: list[str], incoming: np.ndarray) -> np.ndarray:
    values = np.full(len(events), math.nan)
    detailed = [
        row for row, event in enumerate(events) if event.value is not None or event.quantity or event.items is not None
    ]
    valued = [row for row in detailed if events[row].value is not None or events[row].item_values]
    for row in valued:
        if (event := events[row]).item:
            values[row] = event.value
    in_baskets = [row for row in valued if not events[row].item]
    for _, basket in groupby(in_baskets, lambda row: row - incoming["siblings"][row]):
        rows = list(basket)
        prices = models.conversions.prices(models.catalogue.slots.find(incoming["entry"]["item"][rows]))
        values[rows] = item_values(events[rows[0]], [items[row] for row in rows], prices.tolist())
    for row in detailed:
        event = events[row]
        if (event.item_quantities or {}).get(items[row], event.quantity or 0) < 0 and math.isnan(values[row]):
            values[row] = _REFUND_OF_NOTHING
    return values.clip(-MAX_VALUE, MAX_VALUE)


@inner_kernel
def _leads_on(entry: np.void) -> bool:
    """Whether later feedback on the item is attributed to this entry."""
    return entry["kind"] == CLICK or entry["kind"] == VIEW or entry["mark"] != 0


@kernel
def _attribute(run: _Run, rows: np.ndarray, start: int, found: np.ndarray) -> int:
    count = 0
    for row in rows:
        new, value, histories = run.incoming[row], run.values[row], run.histories
        entry, is_trusted = new["entry"], new["trust"] == TRUSTED
        visited, followed_at, latest, is_touched = math.inf, math.inf, -math.inf, False
        is_first, place, left = True, histories.ends[new["person"]], run.limit
        while place > histories.starts[new["person"]] and left:
            place -= 1
            other = histories.entries[place]
            left -= histories.rows[place] < row
            if other["item"] != entry["item"] or histories.rows[place] >= row:
                continue
            gap = entry["time"] - other["time"]
            if gap >= 0:
                latest = max(latest, other["time"])
            if abs(gap) <= run.window:
                is_touched, is_first = True, is_first and other["kind"] != entry["kind"]
                if _leads_on(other) and gap >= 0:
                    visited = other["time"]
                elif _leads_on(other):
                    followed_at = other["time"]

        own = found[count]
        own["row"], own["kind"], own["trust"], own["value"] = row - start, entry["kind"], new["trust"], value
        own["is_sibling"] = new["siblings"] > 0
        own["visit"] = own["direct_visit"] = own["attributed"] = own["direct"] = 0
        if value < 0:
            own["age"] = entry["time"] - latest if latest > -math.inf else 0.0
            count += is_trusted
            continue
        is_new_visit = visited == math.inf
        was_shown = -SKEW <= entry["time"] - run.shown_at[row] <= run.window
        is_attributed = not is_new_visit or was_shown or entry["kind"] == CLICK or entry["kind"] == VIEW
        own["visit"] = is_attributed and is_new_visit and followed_at == math.inf
        own["direct_visit"] = not is_attributed and not is_touched
        own["age"] = own["delay"] = 0.0 if is_new_visit else entry["time"] - visited
        is_counted = is_first and (entry["kind"] != CLICK or not math.isnan(value))
        own["attributed"], own["direct"] = is_counted and is_attributed, is_counted and not is_attributed
        if not (is_trusted or is_first):  # or one user could add value without end
            own["value"] = math.nan
        if own["visit"] or own["direct_visit"] or is_counted or not math.isnan(own["value"]):
            count += 1
            if is_attributed and is_new_visit and new["newer"]:
                count += _claim_later(run, row, place, followed_at, own, found[count : count + _LATE_TYPES])
    return count


@inner_kernel
def _claim_later(run: _Run, row: int, first: int, until: float, visit: np.void, found: np.ndarray) -> int:
    """A click that arrives late takes the conversions that followed it, which were counted as direct."""
    new, histories, count = run.incoming[row], run.histories, 0
    for place in range(first, histories.ends[new["person"]]):
        other, delay = histories.entries[place], histories.entries[place]["time"] - new["entry"]["time"]
        is_open = other["item"] == new["entry"]["item"] and histories.rows[place] < row and other["time"] < until
        for index in range(count):
            is_open &= found[index]["kind"] != other["kind"]
        if is_open and 0 < delay <= run.window and count < len(found):
            moved = found[count]
            moved["row"], moved["kind"], moved["trust"] = visit["row"], other["kind"], visit["trust"]
            moved["attributed"], moved["direct"], moved["delay"], moved["value"] = 1, -1, delay, math.nan
            moved["direct_visit"] = -(count == 0)
            count += 1
    return count
