"""What a user was shown, and what their clicks on it say of their fatigue and of their affinity for each tag.

    affinity(tag) = (1 + the user's clicks on shown items with the tag) / (1 + the clicks expected of an average user)

A user keeps a record of the latest distinct items that they were shown. The clicks come from their history.
"""

import math
from typing import NamedTuple

import numpy as np

from freshrec.core.times import DAY
from freshrec.online_models.counts.click_rates import (
    PASSES,
    RateArrays,
    bucket_of,
    item_error,
    item_rate,
)
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.arena import ArenaArrays
from freshrec.online_models.structures.kernels import inner_kernel, kernel, rough_log2
from freshrec.online_models.structures.slots import SlotArrays, find_short
from freshrec.online_models.users.profile import DISLIKED, LIKED, Profile, ProfileArrays, ResolvedHistory, build_profile

KEPT_ITEMS = 512  # in a user's record, and of their history's entries that are looked up in it
TAG_PRIOR = 1.0  # the weight of the prior, in clicks
ITEM_OPTIMISM, TAG_OPTIMISM = 0.7, 0.3  # in standard errors
PATIENCE = 3.0  # at so many expected clicks a user gets half of the optimism for tags
RECOVERY = 7 * DAY  # each such span without an impression halves an item's passes
VIEW_UNITS = 256  # a record counts views in these parts of one
CLICKS, EXPECTED = LIKED, DISLIKED  # the columns of `Exposure.tags`

# The low 32 bits of an item's key, by which a record is sorted, and the time of its latest impression.
SHOWN_ITEM = np.dtype([("item", "u4"), ("time", "f4"), ("views", "u2"), ("passes", "u2")])


class Exposure(NamedTuple):
    record: np.ndarray
    passes: np.ndarray  # for each of its items, as of now; none if the user clicked it since
    tags: ProfileArrays
    totals: np.ndarray  # the user's clicks and expected clicks on all of the record
    rates: RateArrays
    tag_sizes: np.ndarray
    items: int  # in the catalogue


class ExposureSources(NamedTuple):
    slots: SlotArrays
    fields: ArenaArrays
    weights: np.ndarray  # by kind code
    amounts: ResolvedHistory  # room for two entries for each item of a record


def exposure_of(models: SharedModels, packed: bytes, history: np.ndarray, now: float, scratch: Profile) -> Exposure:
    """Returns a user's exposure, which is valid until `scratch` is built again."""
    record = np.frombuffer(bytearray(packed), SHOWN_ITEM)
    exposure, sources = blank_exposure(models, record, len(record), scratch)
    fill_exposure(exposure, sources, history[-KEPT_ITEMS:], float(now))
    return exposure


def blank_exposure(
    models: SharedModels, record: np.ndarray, size: int, scratch: Profile
) -> tuple[Exposure, ExposureSources]:
    """What `fill_exposure` needs for a record of this size."""
    fields, catalogue = models.fields, models.catalogue
    scratch.reserve(fields)
    arrays = record, np.empty(size, np.uint16), scratch.arrays, np.empty(2), models.click_rates.arrays
    amounts = ResolvedHistory(np.empty(2 * size, np.int32), *np.zeros((2, 2 * size), np.float32))
    sources = ExposureSources(catalogue.slots.arrays, fields.cells.arrays, models.kinds.weight, amounts)
    return Exposure(*arrays, fields.tag_sizes, len(catalogue)), sources


@inner_kernel
def place_for(record: np.ndarray, size: int, key: np.uint64) -> int:
    low, high = 0, size
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if record[middle]["item"] < np.uint32(key) else (low, middle)
    return low


@inner_kernel
def place_of(record: np.ndarray, key: np.uint64) -> int:
    """Returns -1 if the record lacks the item."""
    place = place_for(record, len(record), key)
    return place if place < len(record) and record[place]["item"] == np.uint32(key) else -1


@inner_kernel
def times_passed(exposure: Exposure, key: np.uint64) -> int:
    place = place_of(exposure.record, key)
    return 0 if place < 0 else int(exposure.passes[place])


@inner_kernel
def passes_of(exposure: Exposure, key: np.uint64) -> int:
    """The bucket of the times that the user has passed the item over."""
    return bucket_of(PASSES, times_passed(exposure, key))


@inner_kernel
def tag_affinity(exposure: Exposure, tag: int) -> float:
    return (TAG_PRIOR + exposure.tags.amounts[tag, CLICKS]) / (TAG_PRIOR + exposure.tags.amounts[tag, EXPECTED])


@inner_kernel
def eagerness(exposure: Exposure) -> float:
    """The user's clicks over those expected of an average user, on all tags."""
    return (1 + exposure.totals[CLICKS]) / (1 + exposure.totals[EXPECTED])


@inner_kernel
def _rarity(exposure: Exposure, tag: int) -> float:
    return rough_log2(1 + exposure.items / exposure.tag_sizes[tag])


@inner_kernel
def log_affinity(exposure: Exposure, fields: ArenaArrays, start: int, stop: int) -> float:
    """The mean over the tags among these cells. A tag counts by its rarity, and by how much is known of it."""
    total = weights = 0.0
    for place in range(start, stop):
        tag = fields.cells[place]["tag"]
        if tag >= 0 and exposure.tags.amounts[tag, EXPECTED] > 0:
            evidence = exposure.tags.amounts[tag, CLICKS] + exposure.tags.amounts[tag, EXPECTED]
            weight = _rarity(exposure, tag) * evidence / (TAG_PRIOR + evidence)
            total, weights = total + weight * math.log(tag_affinity(exposure, tag)), weights + weight
    return total / weights if weights else 0.0


@inner_kernel
def surplus_clicks(exposure: Exposure, fields: ArenaArrays, start: int, stop: int) -> float:
    """The clicks on the tags among these cells beyond those expected of this user. Rare tags count most."""
    usual, total, weights = eagerness(exposure), 0.0, 1e-9
    for place in range(start, stop):
        tag = fields.cells[place]["tag"]
        if tag >= 0:
            rarity = _rarity(exposure, tag)
            total += rarity * (exposure.tags.amounts[tag, CLICKS] - usual * exposure.tags.amounts[tag, EXPECTED])
            weights += rarity
    return total / weights / math.sqrt(1 + len(exposure.record) / 24)


@inner_kernel
def item_affinity(exposure: Exposure, fields: ArenaArrays, row: int) -> float:
    head = fields.heads[row]
    return math.exp(log_affinity(exposure, fields, head["start"], head["start"] + head["size"]))


@inner_kernel
def optimism(exposure: Exposure, fields: ArenaArrays, slot: int) -> float:
    """A factor from 1 up, for what is not yet known of the item, and of the user's affinity for its tags (UCB)."""
    head, error, tags = fields.heads[slot], 0.0, 0
    for place in range(head["start"], head["start"] + head["size"]):
        tag = fields.cells[place]["tag"]
        if tag >= 0:
            error, tags = error + 1 / math.sqrt(TAG_PRIOR + exposure.tags.amounts[tag, EXPECTED]), tags + 1
    # A user who has come often will come again, so there is more to gain from learning about them.
    patience = exposure.totals[EXPECTED] / (exposure.totals[EXPECTED] + PATIENCE)
    return 1 + ITEM_OPTIMISM * item_error(exposure.rates, slot) + TAG_OPTIMISM * patience * error / max(tags, 1)


@kernel
def fill_exposure(exposure: Exposure, sources: ExposureSources, history: np.ndarray, now: float) -> None:
    """Fills in `passes`, `totals` and `tags`. The tags add up each item's click, then less its expected clicks.

    A dislike takes a click back, until later feedback outweighs it.
    """
    record, size, weights = exposure.record, len(exposure.record), sources.weights
    room = sources.amounts
    amounts = ResolvedHistory(room.slots[: 2 * size], room.weights[: 2 * size], room.ages[: 2 * size])
    exposure.totals.fill(0)
    for place in range(size):
        amounts.slots[place] = amounts.slots[size + place] = find_short(sources.slots, record[place]["item"])
        amounts.weights[place], exposure.passes[place] = 0, record[place]["passes"]
    for index in range(len(history) if size else 0):
        place, weight = place_of(record, history[index]["item"]), weights[history[index]["kind"]]
        if place >= 0:
            amounts.weights[place] = weight + (min(amounts.weights[place], 0) if weight < 0 else amounts.weights[place])
            if weight > 0 and np.float32(history[index]["time"]) >= record[place]["time"]:
                exposure.passes[place] = 0
    for place in range(size):
        exposure.passes[place] >>= int(min(max(now - record[place]["time"], 0) / RECOVERY, 16))
        expected = record[place]["views"] / VIEW_UNITS * item_rate(exposure.rates, amounts.slots[place])
        clicks = 1.0 if amounts.weights[place] > 0 else 0.0
        amounts.weights[place], amounts.weights[size + place] = clicks, -expected
        exposure.totals[CLICKS] += clicks
        exposure.totals[EXPECTED] += expected
    build_profile(exposure.tags, amounts, sources.fields)
