"""The items with the best corrected click rates for a user, overall and within their tags.

    signal = the item's optimistic click rate * the user's affinity for its tags * the user's fatigue with it

It scores the leaders by click rate, the newest items, and a stretch of the catalogue that moves on with each
impression, so that an item that was never shown gets its turn. Its cost does not grow with the catalogue.
"""

import numpy as np

from freshrec.core.settings import Settings
from freshrec.online_models.counts.click_rates import TAG_ROWS, item_rate
from freshrec.online_models.structures.arena import prefetch_rows
from freshrec.online_models.structures.heap import EMPTY, new_heap, push
from freshrec.online_models.structures.kernels import kernel, prefetch
from freshrec.recall.candidates import CandidateArrays, mark, touch
from freshrec.recall.channel import Channel, Signal
from freshrec.recall.eligibility import EligibilityArrays, allows
from freshrec.recall.exposure import CLICKS, Exposure, item_affinity, optimism, passes_of, tag_affinity
from freshrec.recall.request import RequestContext

SEARCHED_TAGS = 6
NEWEST, STRETCH = 24, 48  # the items that it tries of each of those tags, and of the whole catalogue


class Rate(Channel):
    """This channel offers on a site that sends impressions, or when a query names it."""

    name = "rate"
    by_default = False
    takes_batches = True  # it has signals only for the items that it offers

    @classmethod
    def signals(cls, settings: Settings) -> list[Signal]:
        return [Signal("corrected click rate", share=1e-9)]  # too small to move the blend: the ranker scores these

    def offer(self, request: RequestContext, k: int) -> None:
        models, exposure, liked = self.models, request.exposure, new_heap(SEARCHED_TAGS, 1.0)
        _pick_tags(exposure, liked)
        tags, turn = [tag for tag in liked["id"].tolist() if tag != EMPTY], models.counters["lists",]
        parts = [exposure.rates.site_leaders.tobytes()]
        for tag in tags:
            parts.append(exposure.rates.tag_leaders[tag % TAG_ROWS].tobytes())
            parts += [models.fields.postings[tag][span].tobytes() for span in _tried(exposure.tag_sizes[tag], turn)]
        pool = request.eligibility.pool().slots if request.eligibility.is_narrow() else range(1, exposure.items)
        parts += [np.array(pool[span], np.int32).tobytes() for span in _tried(len(pool), turn)]
        slots, keys = np.sort(np.frombuffer(b"".join(parts), np.int32)), models.catalogue.slots.arrays.key
        _find_best(exposure, slots, keys, request.eligibility.arrays, best := new_heap(k))
        _offer(best, request.candidate_set.arrays, self.column, self.bit)


def _tried(size: int, turn: int) -> tuple[slice, slice]:
    """The newest of so many items, and the stretch of the others whose turn it is."""
    older = max(int(size) - NEWEST, 0)
    start = turn % (older // STRETCH + 1) * STRETCH
    return slice(older, None), slice(start, start + STRETCH)


@kernel
def _pick_tags(exposure: Exposure, heap: np.ndarray) -> None:
    for tag in exposure.tags.tags[: exposure.tags.size[0]]:
        if exposure.tags.amounts[tag, CLICKS] > 0 and exposure.tag_sizes[tag] > 1:
            affinity = tag_affinity(exposure, tag)
            if affinity > heap[0]["score"]:
                push(heap, affinity, tag)


@kernel
def _find_best(
    exposure: Exposure, slots: np.ndarray, keys: np.ndarray, eligibility: EligibilityArrays, heap: np.ndarray
) -> None:
    """`slots` are sorted, so repeats are adjacent. It goes backwards, so that among equals the newest win."""
    for place in range(len(slots) - 1, -1, -1):
        prefetch_rows(eligibility.fields, slots, place, -1)
        prefetch(exposure.rates.items, slots[max(place - 8, 0)])
        slot = slots[place]
        if slot and (place == 0 or slots[place - 1] != slot):
            rate = item_rate(exposure.rates, slot) * item_affinity(exposure, eligibility.fields, slot)
            rate *= optimism(exposure, eligibility.fields, slot)
            if rate > heap[0]["score"] and allows(eligibility, slot):
                rate *= exposure.rates.fatigue[passes_of(exposure, keys[slot])]
                if rate > heap[0]["score"]:
                    push(heap, rate, slot)


@kernel
def _offer(heap: np.ndarray, candidate_set: CandidateArrays, column: int, bit: int) -> None:
    for place in range(len(heap)):
        if heap[place]["id"] != EMPTY:
            mark(candidate_set, heap[place]["id"], bit)
            candidate_set.signals[touch(candidate_set, heap[place]["id"]), column] = min(heap[place]["score"], 1)
