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
from freshrec.online_models.catalogue.postings import PostingArrays
from freshrec.online_models.structures.arena import ArenaArrays, prefetch_rows
from freshrec.online_models.structures.heap import EMPTY, NODE, push, reset
from freshrec.online_models.structures.kernels import bulk_kernel, inner_kernel, kernel, rough_log2
from freshrec.online_models.users.profile import FIRST_WINDOW, LIKED, ProfileArrays, build_profile
from freshrec.recall.batch_candidates import (
    CandidateLists,
    Offers,
    candidates_at,
    eligibility_of,
    move_offers,
)
from freshrec.recall.candidates import CandidateArrays, Candidates, mark_all
from freshrec.recall.channel import Channel, Signal
from freshrec.recall.eligibility import EligibilityArrays, allows
from freshrec.recall.request import RequestContext
from freshrec.recall.request_batch import BatchArrays, RequestBatch, request_at
from freshrec.recall.scratch import Scratch

SEARCHED_TAGS = 8
SEARCHED_ITEMS, MOST_SEARCHED = 100, 1600  # the newest of each tag; more when few of those are eligible
_SHARE, _OVERLAP = 0, 1  # the overlap with each time window follows


class TagView(NamedTuple):
    profile: ProfileArrays
    fields: ArenaArrays
    postings: PostingArrays
    items: int
    interests: np.ndarray  # by 1 + tag; all zero between kernels


class Tags(Channel):
    name = "tags"
    takes_batches = True

    @classmethod
    def signals(cls, settings: Settings) -> list[Signal]:
        windows = settings.profile.windows
        return [
            Signal("shares tags", share=0.1, likeness=0.1, by_content=True),
            Signal("tag overlap", lift=3, likeness=0.1, by_content=True),
            *(Signal(f"tag overlap {format_duration(window)}", lift=1 / len(windows)) for window in windows),
        ]

    def gather(self, request: RequestContext) -> None:
        request.profile.build(request.taken, self.models.fields)
        request.channel_state[self.name] = self._view(request.scratch)

    def offer(self, request: RequestContext, k: int) -> None:
        candidate_set, eligibility = request.candidate_set, request.eligibility
        if not request.profile.arrays.size[0]:
            return
        view, depth = request.channel_state[self.name], max(SEARCHED_ITEMS, k)
        while True:
            slots = np.empty(SEARCHED_TAGS * depth, np.int32)
            size, has_more = _list_newest(view, np.empty(SEARCHED_TAGS, NODE), slots)
            is_all = size > SEARCHED_TAGS * max(SEARCHED_ITEMS, k) and eligibility.pool().size < size
            slots = eligibility.pool().slots if is_all else np.sort(eligibility.screened(slots[:size]))
            offered = _offer(view, slots, np.empty(k, NODE), candidate_set.arrays, eligibility.arrays, self.bit)
            if is_all or offered >= k or not has_more:
                return
            depth *= 4

    def score(self, request: RequestContext, candidates: Candidates) -> None:
        if request.profile.arrays.size[0]:
            totals = np.empty(request.profile.arrays.amounts.shape[1])
            _score(request.channel_state[self.name], candidates, self.column, totals)

    def offer_each(self, batch: RequestBatch, offers: Offers, k: int) -> Offers:
        offers, view = offers.with_room(k), self._view(batch.scratch)
        if self.models.fields.tags:
            slots = np.zeros((len(batch), SEARCHED_TAGS * max(SEARCHED_ITEMS, k)), np.int32)
            _list_for_each(view, batch.arrays, np.empty(SEARCHED_TAGS, NODE), slots, offers.is_short)
            slots.sort()
            _offer_each(view, batch.arrays, slots, np.empty(k, NODE), offers, self.bit)
        return offers

    def describe_each(self, batch: RequestBatch, lists: CandidateLists) -> None:
        if self.models.fields.tags:
            view = self._view(batch.scratch)
            _describe_each(view, batch.arrays, lists, self.column, np.empty(view.profile.amounts.shape[1]))

    def _view(self, scratch: Scratch) -> TagView:
        fields, items = self.models.fields, len(self.models.catalogue)
        interests = scratch.array("tag interests", 1 + len(fields.tag_sizes), np.float64)
        return TagView(scratch.profile.arrays, fields.cells.arrays, fields.postings.arrays, items, interests)


@inner_kernel
def _rarity(view: TagView, tag: int) -> float:
    """Inverse document frequency. A tag on one item alone leads nowhere."""
    return rough_log2(1 + view.items / view.postings.sizes[tag]) if view.postings.sizes[tag] > 1 else 0.0


@inner_kernel
def _interest(view: TagView, tag: int) -> float:
    amounts = view.profile.amounts[tag]
    return 0.0 if amounts[LIKED] == 0 else (amounts[LIKED] + 2 * amounts[FIRST_WINDOW]) * _rarity(view, tag)


@kernel
def _list_newest(view: TagView, heap: np.ndarray, slots: np.ndarray) -> tuple[int, bool]:
    """Lists the newest items of the strongest tags. Returns their number, and whether there are more."""
    reset(heap, 0.0)
    for tag in view.profile.tags[: view.profile.size[0]]:
        interest = _interest(view, tag)
        if interest > heap[0]["score"]:
            push(heap, interest, tag)
    postings, depth, size, has_more = view.postings, len(slots) // len(heap), 0, False
    for place in range(len(heap)):
        if heap[place]["id"] != EMPTY:
            start, length = postings.starts[heap[place]["id"]], postings.sizes[heap[place]["id"]]
            has_more |= depth < min(length, MOST_SEARCHED)
            for slot in postings.cells[start + max(length - depth, 0) : start + length]:
                slots[size] = slot
                size += 1
    return size, has_more


@kernel
def _offer(
    view: TagView,
    slots: np.ndarray,
    heap: np.ndarray,
    candidate_set: CandidateArrays,
    eligibility: EligibilityArrays,
    bit: int,
) -> int:
    """`slots` are sorted, so repeats are adjacent. It goes backwards, so that among equals the newest win."""
    reset(heap, 0.0)
    tags = view.profile.tags[: view.profile.size[0]]
    for tag in tags:
        view.interests[1 + tag] = _interest(view, tag)
    for place in range(len(slots) - 1, -1, -1):
        prefetch_rows(view.fields, slots, place, -1)
        slot, match = slots[place], 0.0
        if place and slots[place - 1] == slot:
            continue
        head = view.fields.heads[slot]
        for cell in range(np.uint64(head["start"]), np.uint64(head["start"] + head["size"])):
            match += view.interests[np.uint64(max(1 + view.fields.cells[cell]["tag"], 0))]
        if match > heap[0]["score"] and allows(eligibility, slot):
            push(heap, match, slot)
    for tag in tags:
        view.interests[1 + tag] = 0
    return mark_all(heap, candidate_set, bit)


@kernel
def _score(view: TagView, candidates: Candidates, column: int, totals: np.ndarray) -> None:
    """An overlap is the part of a column of the profile, weighted by rarity, that lies on the item's tags."""
    amounts = view.profile.amounts
    totals.fill(0)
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
                signals[_SHARE] += overlap / view.postings.sizes[tag]
                for bucket in range(FIRST_WINDOW, len(totals)):
                    signal = _OVERLAP + 1 + bucket - FIRST_WINDOW
                    signals[signal] += amounts[tag, bucket] * rarity / (totals[bucket] + 1e-9)


@bulk_kernel
def _list_for_each(
    view: TagView, batch: BatchArrays, heap: np.ndarray, slots: np.ndarray, has_more: np.ndarray
) -> None:
    for number in range(len(batch.requests)):
        build_profile(view.profile, request_at(batch, number).taken, view.fields)
        has_more[number] = _list_newest(view, heap, slots[number])[1]


@bulk_kernel
def _offer_each(
    view: TagView, batch: BatchArrays, slots: np.ndarray, heap: np.ndarray, offers: Offers, bit: int
) -> None:
    """`is_short` starts as whether each request could go deeper."""
    for number in range(len(batch.requests)):
        if slots[number, -1]:
            request = request_at(batch, number)
            build_profile(view.profile, request.taken, view.fields)
            eligibility = eligibility_of(offers, request, number)
            offers.is_short[number] &= _offer(view, slots[number], heap, offers.candidate_set, eligibility, bit) < len(
                heap
            )
            move_offers(offers, number)


@bulk_kernel
def _describe_each(view: TagView, batch: BatchArrays, lists: CandidateLists, column: int, totals: np.ndarray) -> None:
    for number in range(len(batch.requests)):
        taken, candidates = request_at(batch, number).taken, candidates_at(lists, number)
        if len(taken.slots) and len(candidates.slots):
            build_profile(view.profile, taken, view.fields)
            _score(view, candidates, column, totals)
