"""The most popular eligible items, found by skipping the stretches of the catalogue that have none popular enough."""

import numpy as np

from freshrec.core.times import DAY
from freshrec.online_models.catalogue.slot_sets import WORD, highest_bit
from freshrec.online_models.counts.popularity import COLD, HALF_LIVES, PopularityArrays
from freshrec.online_models.structures.kernels import kernel, prefetch
from freshrec.recall.eligibility import Eligibility

_DAILY = HALF_LIVES.index(DAY)
_SPARE = 64  # items beyond those asked for, so that a few which are not eligible need no second search


def most_popular(popularity: PopularityArrays, eligibility: Eligibility, k: int) -> np.ndarray:
    """Returns the slots of the k most popular eligible items, in no order. Among equals the newest win."""
    if len(eligibility.popular) < k:
        eligibility.popular = _at_least(k, popularity, eligibility)
    return eligibility.popular[_best(popularity.levels[:, _DAILY][eligibility.popular], k)]


def _at_least(k: int, popularity: PopularityArrays, eligibility: Eligibility) -> np.ndarray:
    """At least k of the most popular eligible items, if there are so many. The newest come first."""
    wanted = k + k // 8 + _SPARE
    while True:
        slots = _most_popular_in(popularity, eligibility, wanted)
        allowed = slots[eligibility.allows(slots)]
        if len(allowed) >= k or len(slots) < wanted:
            return allowed
        wanted *= 8


def _most_popular_in(popularity: PopularityArrays, eligibility: Eligibility, k: int) -> np.ndarray:
    """The k best slots of the pool, the newest first. Each time its buffer fills, the best k in it raise the floor."""
    bits, slots = eligibility.pool().bits, np.empty(min(3 * k, eligibility.pool().size) + WORD, np.int32)
    levels, floor, word, size = np.empty(len(slots)), 2 * COLD, len(bits), 0
    while word:
        word, size = _collect(popularity, bits, word, floor, slots, levels, size)
        best = _best(levels[:size], k)
        size = len(best)
        slots[:size], levels[:size] = slots[best], levels[best]
        floor = float(levels[:size].min()) if size == k else floor
    return slots[:size]


def _best(levels: np.ndarray, k: int) -> np.ndarray:
    """The places of the k highest levels, in rising order. Among equals the first win."""
    if len(levels) <= k:
        return np.arange(len(levels))
    last = np.partition(levels, -k)[-k]
    is_best = levels > last
    is_best[np.flatnonzero(levels == last)[: k - np.count_nonzero(is_best)]] = True
    return np.flatnonzero(is_best)


@kernel
def _collect(
    popularity: PopularityArrays,
    bits: np.ndarray,
    word: int,
    floor: float,
    slots: np.ndarray,
    levels: np.ndarray,
    size: int,
) -> tuple[int, int]:
    """Adds the slots above the floor from the words before `word`, until it lacks room. Returns `word` and `size`."""
    while word and size + WORD <= len(slots):
        end = size
        while word and end + WORD <= len(slots) and end < size + WORD:  # a few at a time, to overlap the cache misses
            word -= 1
            left = bits[word] & popularity.warm[word] if floor >= COLD else bits[word]
            if left and popularity.peaks[word, _DAILY] > floor:
                while left:
                    bit = highest_bit(left)
                    left ^= np.uint64(1) << np.uint64(bit)
                    slots[end] = word * WORD + bit
                    prefetch(popularity.levels[slots[end]], _DAILY)
                    end += 1
        for slot in slots[size:end]:
            slots[size], levels[size] = slot, popularity.levels[slot, _DAILY]
            size += levels[size] > floor
    return word, size
