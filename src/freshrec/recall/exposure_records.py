"""Adds a batch of impressions to their users' records of what they were shown; see `exposure`."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from freshrec.online_models.counts.click_rates import POSITIONS, VIEW, bucket_of
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.arena import ArenaArrays
from freshrec.online_models.structures.kernels import bulk_kernel, inner_kernel
from freshrec.online_models.structures.ragged import ends_of, sizes_of
from freshrec.online_models.users.history import UserHistories
from freshrec.online_models.users.profile import Profile
from freshrec.recall.exposure import (
    KEPT_ITEMS,
    SHOWN_ITEM,
    VIEW_UNITS,
    Exposure,
    ExposureSources,
    blank_exposure,
    fill_exposure,
    item_affinity,
    passes_of,
    place_for,
    place_of,
)


class ShownItems(NamedTuple):
    """The items of some impressions."""

    keys: np.ndarray
    slots: np.ndarray
    positions: np.ndarray
    ends: np.ndarray  # impression n has those from ends[n] to ends[n + 1]


class Exposures(NamedTuple):
    """From these, `exposure_at` works out each user's exposure just before an impression."""

    blank: Exposure  # whose `record` holds all the records
    sources: ExposureSources
    histories: UserHistories
    spans: np.ndarray  # [impression, 2]: where its record starts and stops

    def only(self, numbers: list[int]) -> "Exposures":
        return self._replace(histories=self.histories.only(numbers), spans=self.spans[numbers])


class RecordedLists(NamedTuple):
    views: np.ndarray  # a `VIEW` for each item
    exposures: Exposures
    records: dict[int, bytes]  # each user's record after their last impression, by their key


def record_lists(
    models: SharedModels, records: Mapping[int, bytes], histories: UserHistories, shown: ShownItems, scratch: Profile
) -> RecordedLists:
    """`records` has each user's record, by their key. Each impression makes a new one from its user's latest."""
    sizes = [len(packed) // SHOWN_ITEM.itemsize for packed in records.values()]  # of the records, at most
    latest, earlier = {user: number for number, user in enumerate(records)}, []
    for user, size in zip(histories.users.tolist(), sizes_of(shown.ends).tolist(), strict=True):
        earlier.append(latest[user])
        latest[user] = len(sizes)
        sizes.append(sizes[earlier[-1]] + size)
    ends = ends_of(sizes)
    entries, spans = np.empty(ends[-1], SHOWN_ITEM), np.column_stack([ends[:-1], ends[1:]])
    entries.view(np.uint8)[: ends[len(records)] * SHOWN_ITEM.itemsize].data[:] = b"".join(records.values())
    exposures = Exposures(*blank_exposure(models, entries, max(sizes), scratch), histories, spans[earlier])
    _record_each(exposures, shown, np.array(earlier), spans, views := np.empty(len(shown.keys), VIEW))
    bounds = spans.tolist()
    return RecordedLists(views, exposures, {user: _latest(entries[slice(*bounds[n])]) for user, n in latest.items()})


def merged_records(first: bytes, second: bytes) -> bytes:
    """Joins the records of two ids of one user."""
    both = np.frombuffer(first + second, SHOWN_ITEM)
    items, numbers = np.unique(both["item"], return_inverse=True)
    record = np.zeros(len(items), SHOWN_ITEM)
    record["item"], record["time"] = items, -np.inf
    np.maximum.at(record["time"], numbers, both["time"])
    for name in ("views", "passes"):
        record[name] = np.bincount(numbers, both[name]).clip(max=0xFFFF)
    return _latest(record)


def _latest(record: np.ndarray) -> bytes:
    """Past its size, a record drops an eighth at once, so that few impressions need the sort."""
    if len(record) > KEPT_ITEMS:
        record = record.take(np.sort(np.argsort(record["time"], kind="stable")[-(KEPT_ITEMS * 7 // 8) :]))
    return record.tobytes()


@inner_kernel
def exposure_at(exposures: Exposures, number: int) -> Exposure:
    """It holds until the next call."""
    blank, histories = exposures.blank, exposures.histories
    record = blank.record[exposures.spans[number, 0] : exposures.spans[number, 1]]
    exposure = Exposure(record, blank.passes, blank.tags, blank.totals, blank.rates, blank.tag_sizes, blank.items)
    start, stop = histories.spans[number, 0], histories.spans[number, 1]
    history = histories.entries[max(start, stop - KEPT_ITEMS) : stop]
    fill_exposure(exposure, exposures.sources, history, histories.times[number])
    return exposure


@bulk_kernel
def _record_each(
    exposures: Exposures, shown: ShownItems, earlier: np.ndarray, spans: np.ndarray, views: np.ndarray
) -> None:
    """`spans` are of the users' stored records, and then of the room for each impression's."""
    for number in range(len(earlier)):
        exposures.spans[number, 1] = spans[earlier[number], 1]
        exposure, made = exposure_at(exposures, number), spans[len(spans) - len(earlier) + number]
        own = slice(shown.ends[number], shown.ends[number + 1])
        keys, time = shown.keys[own], exposures.histories.times[number]
        _describe(exposure, exposures.sources.fields, shown.slots[own], keys, shown.positions[own], views[own])
        made[1] = made[0] + _add(exposure, keys, views[own], time, exposures.blank.record[made[0] : made[1]])


@inner_kernel
def _describe(
    exposure: Exposure,
    fields: ArenaArrays,
    slots: np.ndarray,
    keys: np.ndarray,
    positions: np.ndarray,
    views: np.ndarray,
) -> None:
    for index in range(len(keys)):
        view = views[index]
        view["position"], view["passes"] = bucket_of(POSITIONS, positions[index]), passes_of(exposure, keys[index])
        view["affinity"], view["weight"] = item_affinity(exposure, fields, slots[index]), 1


@inner_kernel
def _add(exposure: Exposure, keys: np.ndarray, views: np.ndarray, time: float, record: np.ndarray) -> int:
    """Fills `record` with the user's own and the new items. Returns its size."""
    size, rates = len(exposure.record), exposure.rates
    for place in range(size):
        record[place] = exposure.record[place]
    for index in range(len(keys)):
        place, known = place_for(record, size, keys[index]), place_of(exposure.record, keys[index])
        item = record[place]
        if place == size or item["item"] != np.uint32(keys[index]):
            for later in range(size, place, -1):
                record[later] = record[later - 1]
            item["item"], item["time"], item["views"], size = np.uint32(keys[index]), time, 0, size + 1
        seen = rates.attention[views[index]["position"]] * rates.fatigue[views[index]["passes"]]
        item["time"], item["views"] = max(item["time"], time), min(item["views"] + math.ceil(VIEW_UNITS * seen), 0xFFFF)
        item["passes"] = 1 if known < 0 else min(exposure.passes[known] + 1, 0xFFFF)
    return size
