"""Click rates corrected for position, fatigue and audience: clicks over expected clicks (Zhang and Jones 2007).

    chance of a click = base rate * attention(position) * fatigue(passes) * item's lift * user's affinity

`passes` counts the times that the user was shown the item and did not click it. Each factor is the clicks that it drew
over those that the other factors led one to expect, with a gamma prior. An impression adds `views` to its item: 1 at
the top of a list, on first sight, for an average user. So a click counts for more the less it was expected.
"""

import math
from typing import NamedTuple

import numpy as np

from freshrec.core.keys import keys_of
from freshrec.online_models.catalogue.fields import ItemFields
from freshrec.online_models.catalogue.items import Catalogue
from freshrec.online_models.changes import CLICK_ROW, SHOWN_LIST, AnyChange, Clicks, ShownLists
from freshrec.online_models.model import Model
from freshrec.online_models.structures.arena import ArenaArrays
from freshrec.online_models.structures.array_file import with_room
from freshrec.online_models.structures.kernels import inner_kernel, kernel, resized
from freshrec.online_models.structures.slots import NOBODY, State

# The smallest value of each bucket.
POSITIONS = np.array([0, 1, 2, 3, 4, 5, 7, 10, 14, 20, 30, 45, 70, 110, 200, 400])
PASSES = np.array([0, 1, 2, 3, 4, 6, 9, 14])

PRIOR_RATE, PRIOR_FATIGUE = 1 / 20, 0.8  # the base rate, and what one pass leaves of a chance, before any evidence
ITEM_PRIOR, BUCKET_PRIOR = 3.0, 15.0  # the weight of the prior, in clicks
ITEM_MEMORY, SITE_MEMORY = 200.0, 8000.0  # at so many clicks the sums are halved, so that the rates follow a change
TAG_ROWS, TAG_LEADERS, SITE_LEADERS = 2048, 32, 256

SUMS = np.dtype([("clicks", "f4"), ("views", "f4")])
# An impression of one item. `weight` is below 1 if its sender is not trusted.
VIEW = np.dtype([("position", "u1"), ("passes", "u1"), ("affinity", "f4"), ("weight", "f4")])


class RateArrays(NamedTuple):
    items: np.ndarray  # of SUMS, by slot
    by_position: np.ndarray  # of SUMS, by bucket
    by_passes: np.ndarray
    base_rate: np.ndarray  # this and the next two follow from the sums by bucket
    attention: np.ndarray
    fatigue: np.ndarray
    site_leaders: np.ndarray  # the slots of the clicked items with the best rates, in no order
    tag_leaders: np.ndarray  # likewise, in a row for each tag; tags share rows


class ClickRates(Model):
    stored_name = "click_rates"
    applies = (ShownLists, Clicks)
    _STORED = ("by_position", "by_passes", "site_leaders", "tag_leaders")

    def __init__(self, catalogue: Catalogue, fields: ItemFields) -> None:
        self._catalogue, self._fields = catalogue, fields
        sums = np.zeros(catalogue.slots.capacity, SUMS), np.zeros(len(POSITIONS), SUMS), np.zeros(len(PASSES), SUMS)
        factors = np.ones(1), np.ones(len(POSITIONS)), np.ones(len(PASSES))
        leaders = np.zeros(SITE_LEADERS, np.int32), np.zeros((TAG_ROWS, TAG_LEADERS), np.int32)
        self.arrays = RateArrays(*sums, *factors, *leaders)
        _refit(self.arrays)

    def apply(self, change: AnyChange) -> None:
        find, fields = self._catalogue.slots.find, self._fields.cells.arrays
        if isinstance(change, ShownLists) and change.views:
            lists, views = np.frombuffer(change.lists, SHOWN_LIST), np.frombuffer(change.views, VIEW)
            _show_each(self.arrays, lists, find(keys_of(change.items)), views)
        elif isinstance(change, Clicks):
            clicks = np.frombuffer(change.rows, CLICK_ROW)
            _click_each(self.arrays, clicks, find(clicks["item"]), fields)

    def keep(self, stay: np.ndarray, capacity: int) -> None:
        self.arrays = self.arrays._replace(items=resized(self.arrays.items[stay], capacity))

    def renumber(self, new_slot: np.ndarray) -> None:
        for leaders in (self.arrays.site_leaders, self.arrays.tag_leaders):
            leaders[:] = new_slot[leaders]

    def dump(self, size: int) -> State:
        if not self.arrays.by_position["views"].any():
            return {}
        return {"items": self.arrays.items[:size]} | {name: getattr(self.arrays, name) for name in self._STORED}

    def load(self, state: State, capacity: int) -> None:
        self.arrays = self.arrays._replace(items=with_room(state["items"], capacity))
        for name in state.keys() & self._STORED:
            getattr(self.arrays, name)[:] = state[name]
        _refit(self.arrays)


def packed_buckets(views: np.ndarray) -> bytes:
    """The position and passes of each `VIEW`, in a byte."""
    return (views["position"] * len(PASSES) + views["passes"]).tobytes()


def from_counts(clicks: np.ndarray, impressions: np.ndarray) -> State:
    """The state for items of which only plain counts are known. An impression is taken to be half a view."""
    items, by_position = np.zeros(len(clicks), SUMS), np.zeros(len(POSITIONS), SUMS)
    items["clicks"], items["views"] = clicks, impressions / 2
    scale = min(1, ITEM_MEMORY / (clicks.sum() + 1))  # so that the first real positions soon outweigh the guess
    by_position[0] = scale * clicks.sum(), scale * impressions.sum() / 2
    leaders = np.zeros(SITE_LEADERS, np.int32)
    leaders[: len(clicks)] = np.argsort(-clicks, kind="stable")[:SITE_LEADERS]
    return {"items": items, "by_position": by_position, "site_leaders": leaders}


@inner_kernel
def bucket_of(edges: np.ndarray, value: int) -> int:
    bucket = 0
    while bucket + 1 < len(edges) and edges[bucket + 1] <= value:
        bucket += 1
    return bucket


@kernel
def item_rate(rates: RateArrays, slot: int) -> float:
    """The mean of the posterior of the item's click rate for one view."""
    sums = rates.items[slot]
    return (ITEM_PRIOR + sums["clicks"]) / (ITEM_PRIOR / rates.base_rate[0] + sums["views"])


@inner_kernel
def item_error(rates: RateArrays, slot: int) -> float:
    """The posterior's standard deviation, as a share of its mean."""
    return 1 / math.sqrt(ITEM_PRIOR + rates.items[slot]["clicks"])


@kernel
def _show_each(rates: RateArrays, lists: np.ndarray, slots: np.ndarray, views: np.ndarray) -> None:
    stop = 0
    for number in range(len(lists)):
        start, stop = stop, stop + lists[number]["size"]
        _show(rates, slots[start:stop], views[start:stop])


@kernel
def _click_each(rates: RateArrays, clicks: np.ndarray, slots: np.ndarray, fields: ArenaArrays) -> None:
    for index in range(len(clicks)):
        position, passes = divmod(int(clicks[index]["buckets"]), len(PASSES))
        _click(rates, slots[index], position, passes, clicks[index]["weight"], fields)


@inner_kernel
def _show(rates: RateArrays, slots: np.ndarray, views: np.ndarray) -> None:
    for index in range(len(slots)):
        view, slot = views[index], slots[index]
        attention, fatigue = rates.attention[view["position"]], rates.fatigue[view["passes"]]
        audience, lift = view["weight"] * view["affinity"], item_rate(rates, slot) / rates.base_rate[0]
        rates.by_position[view["position"]]["views"] += audience * lift * fatigue
        rates.by_passes[view["passes"]]["views"] += audience * lift * attention
        if slot != NOBODY:
            rates.items[slot]["views"] += audience * attention * fatigue
    _refit(rates)


@inner_kernel
def _click(rates: RateArrays, slot: int, position: int, passes: int, weight: float, fields: ArenaArrays) -> None:
    rates.by_position[position]["clicks"] += weight
    rates.by_passes[passes]["clicks"] += weight
    _refit(rates)
    if slot == NOBODY:
        return
    rates.items[slot]["clicks"] += weight
    if rates.items[slot]["clicks"] > ITEM_MEMORY:
        _halve(rates.items[slot : slot + 1])
    _enter(rates, rates.site_leaders, slot)
    head = fields.heads[slot]
    for cell in range(head["start"], head["start"] + head["size"]):
        if fields.cells[cell]["tag"] >= 0:
            _enter(rates, rates.tag_leaders[fields.cells[cell]["tag"] % TAG_ROWS], slot)


@inner_kernel
def _enter(rates: RateArrays, leaders: np.ndarray, slot: int) -> None:
    """A clicked item takes the place of the worst leader, so that the leaders cannot all be items that have gone."""
    worst, lowest = 0, math.inf
    for place in range(len(leaders)):
        if leaders[place] == slot:
            return
        rate = 0.0 if leaders[place] == NOBODY else item_rate(rates, leaders[place])
        if rate < lowest:
            worst, lowest = place, rate
    leaders[worst] = slot


@inner_kernel
def _halve(sums: np.ndarray) -> None:
    for index in range(len(sums)):
        sums[index]["clicks"] /= 2
        sums[index]["views"] /= 2


@kernel
def _refit(rates: RateArrays) -> None:
    """Attention starts as 1 / √(1 + position). Each bucket of fatigue starts on the trend of those before it."""
    clicks = views = 0.0
    for bucket in range(len(POSITIONS)):
        clicks += rates.by_position[bucket]["clicks"]
        views += rates.by_position[bucket]["views"] / math.sqrt(1 + POSITIONS[bucket])
    base = rates.base_rate[0] = (1 + clicks) / (1 / PRIOR_RATE + views)
    for bucket in range(len(POSITIONS)):
        rates.attention[bucket] = _ratio(rates.by_position, bucket, base, 1 / math.sqrt(1 + POSITIONS[bucket]))
    first, step = base * _ratio(rates.by_passes, 0, base, 1.0), PRIOR_FATIGUE
    for bucket in range(1, len(PASSES)):
        before = rates.fatigue[bucket - 1]
        trend = before * step ** (PASSES[bucket] - PASSES[bucket - 1])
        rates.fatigue[bucket] = min(_ratio(rates.by_passes, bucket, first, trend), 1.0)
        step = rates.fatigue[bucket] ** (1 / PASSES[bucket])
    if clicks > SITE_MEMORY:
        _halve(rates.by_position)
        _halve(rates.by_passes)


@inner_kernel
def _ratio(sums: np.ndarray, bucket: int, rate: float, prior: float) -> float:
    return (BUCKET_PRIOR + sums[bucket]["clicks"]) / (BUCKET_PRIOR / prior + rate * sums[bucket]["views"])
