"""Content-based recall: items whose tags match the user's profile, by TF-IDF (Salton and Buckley 1988).

    idf(t)     = log2(1 + items / items with the tag t)
    overlap(j) = sum over j's tags of profile(t) * idf(t) / the same sum over all tags

There is an overlap for the whole profile and for each time window. `shares tags` divides each term by the number of
items with the tag. Candidates come from an inverted index of the tags.
"""

from typing import NamedTuple

import numpy as np

from freshrec.core.settings import Settings
from freshrec.core.times import format_duration
from freshrec.online_models.structures.arena import ArenaArrays, prefetch_rows
from freshrec.online_models.structures.heap import EMPTY, new_heap, push
from freshrec.online_models.structures.kernels import inner_kernel, kernel, rough_log2
from freshrec.online_models.users.profile import FIRST_WINDOW, LIKED, ProfileArrays
from freshrec.recall.candidates import CandidateArrays, Candidates, mark_all
from freshrec.recall.channel import Channel, Signal
from freshrec.recall.eligibility import EligibilityArrays, allows
from freshrec.recall.request import RequestContext

SEARCHED_TAGS = 8
SEARCHED_ITEMS = 100  # the newest of each tag; more when few of those are eligible
_SHARE, _OVERLAP = 0, 1  # the overlap with each time window follows


class TagView(NamedTuple):
    profile: ProfileArrays
    fields: ArenaArrays
    tag_sizes: np.ndarray
    items: int


class Tags(Channel):
    name = "tags"

    @classmethod
    def signals(cls, settings: Settings) -> list[Signal]:
        windows = settings.profile.windows
        return [
            Signal("shares tags", share=0.1, likeness=0.1, by_content=True),
            Signal("tag overlap", lift=3, likeness=0.1, by_content=True),
            *(Signal(f"tag overlap {format_duration(window)}", lift=1 / len(windows)) for window in windows),
        ]

    def gather(self, request: RequestContext) -> None:
        fields = self.models.fields
        request.profile.build(request.taken, fields)
        request.channel_state[self.name] = TagView(
            request.profile.arrays, fields.cells.arrays, fields.tag_sizes, len(self.models.catalogue)
        )

    def offer(self, request: RequestContext, k: int) -> None:
        candidate_set, eligibility = request.candidate_set, request.eligibility
        if not request.profile.arrays.size[0]:
            return
        view, strongest = request.channel_state[self.name], new_heap(SEARCHED_TAGS)
        _pick_tags(view, strongest)
        postings = [self.models.fields.postings[tag] for _, tag in sorted(strongest.tolist()) if tag != EMPTY]
        depth = max(SEARCHED_ITEMS, k)
        while postings:
            slots = np.frombuffer(b"".join([each[-depth:].data for each in postings]), np.int32)
            is_all = len(slots) > SEARCHED_TAGS * max(SEARCHED_ITEMS, k) and len(eligibility.pool()) < len(slots)
            slots = eligibility.pool() if is_all else np.sort(eligibility.screened(slots))
            offered = _offer(view, slots, new_heap(k), candidate_set.arrays, eligibility.arrays, self.bit)
            if is_all or offered >= k or depth >= min(max(map(len, postings)), 16 * SEARCHED_ITEMS):
                return
            depth *= 4

    def score(self, request: RequestContext, candidates: Candidates) -> None:
        if request.profile.arrays.size[0]:
            totals = np.zeros(request.profile.arrays.amounts.shape[1])
            _score(request.channel_state[self.name], candidates, self.column, totals)


@inner_kernel
def _rarity(view: TagView, tag: int) -> float:
    """Inverse document frequency. A tag on one item alone leads nowhere."""
    return rough_log2(1 + view.items / view.tag_sizes[tag]) if view.tag_sizes[tag] > 1 else 0.0


@inner_kernel
def _interest(view: TagView, tag: int) -> float:
    amounts = view.profile.amounts[tag]
    return 0.0 if amounts[LIKED] == 0 else (amounts[LIKED] + 2 * amounts[FIRST_WINDOW]) * _rarity(view, tag)


@kernel
def _pick_tags(view: TagView, heap: np.ndarray) -> None:
    for tag in view.profile.tags[: view.profile.size[0]]:
        interest = _interest(view, tag)
        if interest > heap[0]["score"]:
            push(heap, interest, tag)


@kernel
def _offer(
    view: TagView,
    slots: np.ndarray,
    heap: np.ndarray,
    candidate_set: CandidateArrays,
    eligibility: EligibilityArrays,
    bit: int,
) -> int:
    for place in range(len(slots) - 1, -1, -1):
        prefetch_rows(view.fields, slots, place, -1)
        slot, match = slots[place], 0.0
        if place and slots[place - 1] == slot:
            continue
        head = view.fields.heads[slot]
        for cell in range(head["start"], head["start"] + head["size"]):
            if view.fields.cells[cell]["tag"] >= 0:
                match += _interest(view, view.fields.cells[cell]["tag"])
        if match > heap[0]["score"] and allows(eligibility, slot):
            push(heap, match, slot)
    return mark_all(heap, candidate_set, bit)


@kernel
def _score(view: TagView, candidates: Candidates, column: int, totals: np.ndarray) -> None:
    """An overlap is the part of a column of the profile, weighted by rarity, that lies on the item's tags."""
    amounts = view.profile.amounts
    for tag in view.profile.tags[: view.profile.size[0]]:
        rarity = _rarity(view, tag)
        for bucket in range(len(totals)):
            totals[bucket] += amounts[tag, bucket] * rarity
    for index in range(len(candidates.slots)):
        prefetch_rows(view.fields, candidates.slots, index, 1)
        head, signals = view.fields.heads[candidates.slots[index]], candidates.signals[index, column:]
        for cell in range(head["start"], head["start"] + head["size"]):
            tag = view.fields.cells[cell]["tag"]
            if tag >= 0 and amounts[tag, LIKED] > 0:
                rarity = _rarity(view, tag)
                overlap = amounts[tag, LIKED] * rarity / (totals[LIKED] + 1e-9)
                signals[_OVERLAP] += overlap
                signals[_SHARE] += overlap / view.tag_sizes[tag]
                for bucket in range(FIRST_WINDOW, len(totals)):
                    signal = _OVERLAP + 1 + bucket - FIRST_WINDOW
                    signals[signal] += amounts[tag, bucket] * rarity / (totals[bucket] + 1e-9)
