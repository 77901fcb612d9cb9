"""The eligible items whose words best match a text, found without scoring every item that has one of the words."""

import numpy as np

from freshrec.online_models.catalogue.slot_sets import has_slot
from freshrec.online_models.catalogue.word_query import WINDOW, least_relevance
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.kernels import kernel
from freshrec.recall.eligibility import Eligibility


def tie_break(models: SharedModels, slots: np.ndarray) -> np.ndarray:
    """Added to the relevance, it orders equal matches by popularity, so that a cut keeps those likeliest to rank."""
    popularity, terms = models.popularity.arrays, np.zeros(len(slots))
    _fill_tie_breaks(popularity.levels, popularity.warm, slots, terms)
    return terms


@kernel
def _fill_tie_breaks(levels: np.ndarray, warm: np.ndarray, slots: np.ndarray, terms: np.ndarray) -> None:
    for place in range(len(slots)):
        if has_slot(warm, slots[place]):  # most are not, and the bitmap stays in the CPU's cache
            terms[place] = 1e-12 * max(levels[slots[place], -1], 0)


def word_matches(
    models: SharedModels, eligibility: Eligibility, text: str, k: int, also: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The k best eligible matches, and any among the slots in `also`, with their relevance.

    It reads the catalogue from the newest item, in growing parts. Each part need only beat the k best before it.
    """
    query, wanted = models.word_index.query(text), eligibility.pool_bits()
    slots, relevance, merit = np.zeros(0, np.int32), np.zeros(0, np.float32), np.zeros(0)
    stop, step, best = len(models.catalogue), WINDOW, 0.0
    while stop > 0:
        last_relevance, last_merit = (relevance[-1], merit[-1]) if len(slots) == k else (0, 0)
        part = range(max(stop - step, 0), stop)
        found, own = query.scan(part, wanted, max(least_relevance(best), last_relevance), best)
        best, own_merit = own.max(initial=best), own + tie_break(models, found)
        better = np.flatnonzero(own_merit > last_merit)
        if len(better := better[eligibility.allows(found[better])]):
            pairs = zip((slots, relevance, merit), (found, own, own_merit), strict=True)
            slots, relevance, merit = (np.concatenate([old, new[better]]) for old, new in pairs)
            order = _best(slots, merit, k)
            slots, relevance, merit = slots[order], relevance[order], merit[order]
        stop, step = part.start, 4 * step
    also = np.setdiff1d(also, slots) if len(also) else also
    slots, relevance = np.concatenate([slots, also]), np.concatenate([relevance, query.relevance(also)])
    kept = relevance >= least_relevance(best)
    return slots[kept], relevance[kept]


def _best(slots: np.ndarray, merit: np.ndarray, k: int) -> np.ndarray:
    """The places of the k best, in order. The newest comes first among equals."""
    near = np.flatnonzero(merit >= np.partition(merit, -k)[-k]) if len(merit) > k else np.arange(len(merit))
    return near[np.lexsort((-slots[near], -merit[near]))[:k]]
