"""UserCF (Resnick et al. 1994): the items that the most similar recent users liked.

    signal(j) = sum over the neighbours v who liked j of sim(u, v) / (1 + that sum over all items)
    sim(u, v) = overlap / (|u| + |v| - overlap) for `jaccard`, and otherwise overlap / sqrt(|u| * |v|)

With `iif` a shared item counts 1 / log(1 + its users), as in Breese, Heckerman and Kadie (1998). A similarity decays
with the time since the neighbour was last seen. The fast signal also decays each of the neighbour's items by its age.
"""

import math
from typing import NamedTuple

import numpy as np

from freshrec.core.settings import Settings
from freshrec.online_models.counts.recent_users import RecentUserArrays
from freshrec.online_models.structures.heap import EMPTY, NODE, push, reset
from freshrec.online_models.structures.kernels import bulk_kernel, kernel, prefetch
from freshrec.online_models.structures.slots import NOBODY, find
from freshrec.recall.batch_candidates import (
    CandidateLists,
    Offers,
    candidates_at,
    eligibility_of,
    move_offers,
    move_signals,
)
from freshrec.recall.candidates import CandidateArrays, offer_best, touch
from freshrec.recall.channel import Channel, Signal
from freshrec.recall.request import RequestContext
from freshrec.recall.request_batch import BatchArrays, RequestBatch, request_at
from freshrec.recall.scratch import Scratch

COMPARED_ITEMS = 6
MEASURES = ("jaccard", "cosine", "iif")
_JACCARD, _COSINE, _IIF = range(3)
_FAST, _SLOW = range(2)


class Search(NamedTuple):
    users: RecentUserArrays
    measure: int
    latest: float
    fast_rate: float
    slow_rate: float
    overlap: np.ndarray  # by user; all zero between searches
    met: np.ndarray  # room for the users that share any item
    heap: np.ndarray  # the neighbours


class UserCF(Channel):
    name = "usercf"
    takes_batches = True

    @classmethod
    def signals(cls, settings: Settings) -> list[Signal]:
        return [Signal("neighbours, fast", share=0.1), Signal("neighbours, slow", share=0.1)]

    def gather(self, request: RequestContext) -> None:
        if len(request.liked):
            search, user = self._search(request.scratch), np.uint64(request.user_state.key)
            _gather(search, user, request.liked, request.ordered, request.candidate_set.arrays, self.column)

    def offer_each(self, batch: RequestBatch, offers: Offers, k: int) -> Offers:
        offers = offers.with_room(k)
        _offer_each(
            self._search(batch.scratch), batch.arrays, self._shares, np.empty(k, NODE), offers, self.column, self.bit
        )
        return offers

    def describe_each(self, batch: RequestBatch, lists: CandidateLists) -> None:
        _describe_each(
            self._search(batch.scratch), batch.arrays, lists, batch.scratch.candidate_set.arrays, self.column
        )

    def nearest(self, request: RequestContext, liked: np.ndarray) -> dict[int, float]:
        """Returns each neighbour's similarity, by key, to the request's user, as if they had liked these items."""
        search = self._search(request.scratch)
        _find_neighbours(search, np.uint64(request.user_state.key), liked, False)
        return {int(search.users.slots.key[user]): score for score, user in search.heap.tolist() if user != EMPTY}

    def _search(self, scratch: Scratch) -> Search:
        models, settings, capacity = self.models, self.settings.usercf, self.models.recent_users.slots.capacity
        overlap = scratch.array("usercf overlap", capacity, np.float32)
        met, heap = scratch.array("usercf met", capacity, np.int32), np.empty(settings.neighbours, NODE)
        measure, (fast_rate, slow_rate, _) = MEASURES.index(settings.similarity), models.cooccurrence.decay
        return Search(models.recent_users.arrays, measure, models.latest, fast_rate, slow_rate, overlap, met, heap)


@kernel
def _find_neighbours(search: Search, key: np.uint64, liked: np.ndarray, ordered: bool) -> None:
    """Fills the heap for the user with this key."""
    users, heap = search.users, search.heap
    rings, met, own_size = users.by_item, 0, 0.0
    reset(heap, 0.0)
    for back in range(len(liked)):
        head = rings.heads[liked[back]["slot"]]
        for user in rings.cells[head["start"] : head["start"] + head["size"]]:
            prefetch(search.overlap, user)
            prefetch(users.people, user)
    me = find(users.slots, key)
    for back in range(len(liked)):
        head, weight = rings.heads[liked[back]["slot"]], liked[back]["weight"] / (1 + back * ordered)
        own_size += weight
        if search.measure == _IIF:
            weight /= math.log(1 + max(head["visits"], 1))
        for user in rings.cells[head["start"] : head["start"] + min(head["size"], head["visits"])]:
            if user != NOBODY and user != me:
                if search.overlap[user] == 0:
                    search.met[met] = user
                    met += 1
                search.overlap[user] += weight
    for user in search.met[:met]:
        neighbour, overlap = users.people[user], search.overlap[user]
        search.overlap[user] = 0
        size = min(neighbour["visits"], users.visits.shape[1])
        union = max(own_size + size - overlap, overlap)
        score = overlap / (union if search.measure == _JACCARD else math.sqrt(own_size * size))
        if score > heap[0]["score"]:
            score *= 2.0 ** (min(neighbour["last"] - search.latest, 0) * search.slow_rate)
            if score > heap[0]["score"]:
                push(heap, score, user)


@kernel
def _gather(
    search: Search, key: np.uint64, liked: np.ndarray, ordered: bool, candidate_set: CandidateArrays, column: int
) -> None:
    users, heap = search.users, search.heap
    _find_neighbours(search, key, liked[:COMPARED_ITEMS], ordered)
    for place in range(len(heap)):
        prefetch(users.visits, heap[place]["id"])
    fast_total = slow_total = 0.0
    for place in range(len(heap)):
        user, similarity = heap[place]["id"], heap[place]["score"]
        if user == EMPTY:
            continue
        visits = users.visits[user, : users.people[user]["visits"]]
        for index in range(len(visits)):
            halvings = (search.latest - visits[index]["time"]) * search.fast_rate
            fast = similarity * 2.0 ** -max(halvings, 0) if halvings < 16 else 0.0
            row = touch(candidate_set, visits[index]["item"])
            candidate_set.signals[row, column + _FAST] += fast
            candidate_set.signals[row, column + _SLOW] += similarity
            fast_total += fast
            slow_total += similarity
    for row in range(1, candidate_set.size[0]):
        candidate_set.signals[row, column + _FAST] /= fast_total + 1
        candidate_set.signals[row, column + _SLOW] /= slow_total + 1


@bulk_kernel
def _offer_each(
    search: Search, batch: BatchArrays, shares: np.ndarray, heap: np.ndarray, offers: Offers, column: int, bit: int
) -> None:
    for number in range(len(batch.requests)):
        request = request_at(batch, number)
        if len(request.liked):
            _gather(search, request.user, request.liked, request.ordered, offers.candidate_set, column)
            offer_best(offers.candidate_set, shares, column, heap, eligibility_of(offers, request, number), bit)
            move_offers(offers, number)


@bulk_kernel
def _describe_each(
    search: Search, batch: BatchArrays, lists: CandidateLists, candidate_set: CandidateArrays, column: int
) -> None:
    for number in range(len(batch.requests)):
        request, candidates = request_at(batch, number), candidates_at(lists, number)
        if len(request.liked) and len(candidates.slots):
            _gather(search, request.user, request.liked, request.ordered, candidate_set, column)
            move_signals(candidate_set, candidates, column, _SLOW + 1)
