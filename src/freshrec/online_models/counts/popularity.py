"""Decayed popularity: each item's feedback count at several half-lives, and the top items at each.

    count(item, now) = sum of weight * 2 ** ((time - now) / half_life) over the item's positive feedback

This is forward decay (Cormode, Shkapenyuk, Srivastava and Xu, "Forward Decay", 2009). What is stored is the level,
log2(count(item, 0)). A level never overflows, ranks items without a clock, and takes events in any order.
"""

import math
from typing import NamedTuple

import numpy as np

from freshrec.core.times import DAY, HOUR, MINUTE
from freshrec.online_models.catalogue.slot_sets import WORD, add_slots, no_slots
from freshrec.online_models.model import FeedbackBatch, Model, Resolved
from freshrec.online_models.structures.array_file import with_room
from freshrec.online_models.structures.kernels import inner_kernel, kernel
from freshrec.online_models.structures.slots import NOBODY, State

HALF_LIVES = (MINUTE, 5 * MINUTE, HOUR, DAY, 16 * DAY)
LEADERS = 256
_AHEAD = 30 * HALF_LIVES[0]  # no count is large enough to raise a level by this many half-lives
COLD = -1e12  # the level of an item with no feedback


class PopularityArrays(NamedTuple):
    levels: np.ndarray  # [slot, half-life]
    totals: np.ndarray
    leaders: np.ndarray  # [half-life, rank]
    ranks: np.ndarray  # [slot, half-life]: 1 + its rank among the leaders, or 0
    peaks: np.ndarray  # [slot // WORD, half-life]: the highest level among the slots of one word of a bitmap
    warm: np.ndarray  # the bitmap of the slots that are not `COLD`


class Popularity(Model):
    """Each item's decayed popularity at each half-life."""

    stored_name = "heat"

    def __init__(self, capacity: int) -> None:
        self.load({"levels": np.full((1, len(HALF_LIVES)), COLD), "totals": np.full(len(HALF_LIVES), COLD)}, capacity)

    def learn(self, batch: FeedbackBatch) -> None:
        _learn(self.arrays, batch.discounted)

    def rewind(self, time: float, latest: float) -> None:
        """Moves the items that had feedback well after `time` back by as much as `latest` lies ahead of it."""
        levels = self.arrays.levels
        lead = levels[:, 0] * HALF_LIVES[0] - time  # of an item's last feedback, or a few minutes more
        ahead = lead > _AHEAD
        levels[ahead] -= np.minimum(lead[ahead], latest - time)[:, None] / np.array(HALF_LIVES)
        self.load({"levels": levels, "totals": np.logaddexp2.reduce(levels)}, len(levels))

    def keep(self, stay: np.ndarray, capacity: int) -> None:
        self.load({"levels": self.arrays.levels[stay], "totals": self.arrays.totals}, capacity)

    def dump(self, size: int) -> State:
        return {"levels": self.arrays.levels[:size], "totals": self.arrays.totals}

    def load(self, state: State, capacity: int) -> None:
        known = state["levels"]
        levels = with_room(known, capacity)
        levels[len(known) :] = COLD
        leaders = np.zeros((len(HALF_LIVES), LEADERS), np.int32)
        ranks = np.zeros(levels.shape, np.int16)
        for scale, column in enumerate(known.T):
            warm = np.flatnonzero(column > COLD)
            if len(warm) > LEADERS:  # so that few are sorted
                warm = warm[column[warm] >= np.partition(column[warm], -LEADERS)[-LEADERS]]
            best = warm[np.argsort(-column[warm], kind="stable")[:LEADERS]]
            leaders[scale, : len(best)] = best
            ranks[best, scale] = np.arange(1, len(best) + 1)
        peaks = np.full((capacity // WORD + 1, len(HALF_LIVES)), COLD)
        _find_peaks(known, peaks)
        add_slots(is_warm := no_slots(capacity), np.flatnonzero(known[:, -1] > COLD).astype(np.int32))
        self.arrays = PopularityArrays(levels, state["totals"], leaders, ranks, peaks, is_warm)


@kernel
def _find_peaks(levels: np.ndarray, peaks: np.ndarray) -> None:
    for slot in range(len(levels)):
        for scale in range(len(HALF_LIVES)):
            peaks[slot // WORD, scale] = max(peaks[slot // WORD, scale], levels[slot, scale])


@inner_kernel
def _log_add(first: float, second: float) -> float:
    high, gap = max(first, second), abs(first - second)
    return high if gap > 50 else high + math.log2(1 + 2.0**-gap)


@kernel
def _learn(popularity: PopularityArrays, feedback: Resolved) -> None:
    for index in range(len(feedback.rows)):
        row, slot = feedback.rows[index], feedback.slots[index]
        if row["weight"] > 0:
            log_weight = math.log2(row["weight"])
            add_slots(popularity.warm, feedback.slots[index : index + 1])
            for scale in range(len(HALF_LIVES)):
                level = row["time"] / HALF_LIVES[scale] + log_weight
                popularity.totals[scale] = _log_add(popularity.totals[scale], level)
                popularity.levels[slot, scale] = _log_add(popularity.levels[slot, scale], level)
                peaks = popularity.peaks[slot // WORD]
                peaks[scale] = max(peaks[scale], popularity.levels[slot, scale])
                _promote(popularity, slot, scale)


@inner_kernel
def _promote(popularity: PopularityArrays, slot: int, scale: int) -> None:
    """Levels only rise, so one item moving up keeps the leaders exact."""
    leaders, level = popularity.leaders[scale], popularity.levels[slot, scale]
    rank = popularity.ranks[slot, scale] - 1
    if rank < 0:
        rank = LEADERS - 1
        if level <= popularity.levels[leaders[rank], scale]:
            return
        popularity.ranks[leaders[rank], scale] = 0
    while rank > 0 and popularity.levels[leaders[rank - 1], scale] < level:
        leaders[rank] = leaders[rank - 1]
        if leaders[rank] != NOBODY:
            popularity.ranks[leaders[rank], scale] = rank + 1
        rank -= 1
    leaders[rank] = slot
    popularity.ranks[slot, scale] = rank + 1
