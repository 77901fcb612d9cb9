"""The eligible items whose words best match a text, found without scoring every item that has one of the words."""

import numpy as np

from freshrec.online_models.catalogue.slot_sets import has_slot
from freshrec.online_models.catalogue.word_query import WINDOW, least_relevance
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.heap import new_heap, push
from freshrec.online_models.structures.kernels import inner_kernel, kernel, prefetch
from freshrec.recall.eligibility import Eligibility, EligibilityArrays, allows

_MATCH = np.dtype([("slot", "i4"), ("relevance", "f4"), ("merit", "f8")])


def tie_break(models: SharedModels, slots: np.ndarray) -> np.ndarray:
    """Added to the relevance, it orders equal matches by popularity, so that a cut keeps those likeliest to rank."""
    popularity, terms = models.popularity.arrays, np.empty(len(slots))
    _fill_tie_breaks(popularity.levels, popularity.warm, slots, terms)
    return terms


@inner_kernel
def _tie_break(levels: np.ndarray, warm: np.ndarray, slot: int) -> float:
    # Most items are not warm, and the bitmap stays in the CPU's cache.
    return 1e-12 * max(levels[slot, -1], 0) if has_slot(warm, slot) else 0.0


@kernel
def _fill_tie_breaks(levels: np.ndarray, warm: np.ndarray, slots: np.ndarray, terms: np.ndarray) -> None:
    for place in range(len(slots)):
        terms[place] = _tie_break(levels, warm, slots[place])


def word_matches(
    models: SharedModels, eligibility: Eligibility, text: str, k: int, also: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The k best eligible matches, and any among the slots in `also`, with their relevance.

    It reads the catalogue from the newest item, in growing parts. Each part need only beat the k best before it.
    """
    query, wanted, popularity = models.word_index.query(text), eligibility.pool().bits, models.popularity.arrays
    merits, parts = new_heap(k), []
    stop, step, best = len(models.catalogue), WINDOW, 0.0
    while stop > 0:
        part = range(max(stop - step, 0), stop)
        slots, relevance = query.scan(part, wanted, max(least_relevance(best), merits["score"].item(0)), best)
        better = np.empty(len(slots), _MATCH)
        size, best = _keep_better(
            slots, relevance, best, popularity.levels, popularity.warm, eligibility.arrays, merits, better
        )
        parts.append(better[:size].data)
        stop, step = part.start, 4 * step
    found = np.frombuffer(b"".join(parts), _MATCH)
    found = found[found["merit"] >= merits["score"][0]]
    order = np.lexsort((-found["slot"], -found["merit"]))[:k]  # the newest comes first among equals
    slots, relevance = found["slot"][order], found["relevance"][order]
    if len(also):
        also = np.setdiff1d(also, slots)
        slots, relevance = np.concatenate([slots, also]), np.concatenate([relevance, query.relevance(also)])
    kept = relevance >= least_relevance(best)
    return slots[kept], relevance[kept]


@kernel
def _keep_better(
    slots: np.ndarray,
    relevance: np.ndarray,
    best: float,
    levels: np.ndarray,
    warm: np.ndarray,
    eligibility: EligibilityArrays,
    merits: np.ndarray,
    better: np.ndarray,
) -> tuple[int, float]:
    """Keeps the eligible matches that may belong in the heap `merits`. Returns their number and the best relevance."""
    size, to_beat = 0, merits[0]["score"]
    for place in range(len(slots)):
        ahead = slots[min(place + 64, len(slots) - 1)]
        if has_slot(warm, ahead):
            prefetch(levels[:, -1], ahead)
        slot, best = slots[place], max(best, relevance[place])
        merit = relevance[place] + _tie_break(levels, warm, slot)
        if merit > to_beat and merit >= merits[0]["score"] and allows(eligibility, slot):
            better[size]["slot"], better[size]["relevance"], better[size]["merit"] = slot, relevance[place], merit
            size += 1
            if merit > merits[0]["score"]:
                push(merits, merit, slot)
    return size, best
