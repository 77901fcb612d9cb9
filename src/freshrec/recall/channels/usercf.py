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
from freshrec.online_models.structures.heap import EMPTY, new_heap, push
from freshrec.online_models.structures.kernels import kernel, prefetch
from freshrec.online_models.structures.slots import NOBODY, find
from freshrec.recall.candidates import CandidateArrays, touch
from freshrec.recall.channel import Channel, Signal
from freshrec.recall.request import RequestContext

COMPARED_ITEMS = 6
MEASURES = ("jaccard", "cosine", "iif")
_JACCARD, _COSINE, _IIF = range(3)
_FAST, _SLOW = range(2)


class Search(NamedTuple):
    user: np.uint64
    measure: int
    latest: float
    fast_rate: float
    slow_rate: float
    overlap: np.ndarray  # by user; all zero between searches
    met: np.ndarray  # room for the users that share any item


class UserCF(Channel):
    name = "usercf"

    @classmethod
    def signals(cls, settings: Settings) -> list[Signal]:
        return [Signal("neighbours, fast", share=0.1), Signal("neighbours, slow", share=0.1)]

    def gather(self, request: RequestContext) -> None:
        if len(request.liked):
            liked = request.liked[:COMPARED_ITEMS]
            search, heap = self._search(request), new_heap(self.settings.usercf.neighbours)
            _gather(
                self.models.recent_users.arrays,
                search,
                liked,
                request.ordered,
                heap,
                request.candidate_set.arrays,
                self.column,
            )

    def nearest(self, request: RequestContext, liked: np.ndarray) -> dict[int, float]:
        """Returns each neighbour's similarity, by key, to the request's user, as if they had liked these items."""
        users, heap = self.models.recent_users.arrays, new_heap(self.settings.usercf.neighbours)
        _find_neighbours(users, self._search(request), liked, False, heap)
        return {int(users.slots.key[user]): score for score, user in heap.tolist() if user != EMPTY}

    def _search(self, request: RequestContext) -> Search:
        models, capacity = self.models, self.models.recent_users.slots.capacity
        overlap = request.scratch.array("usercf overlap", capacity, np.float32)
        met = request.scratch.array("usercf met", capacity, np.int32)
        measure, decay = MEASURES.index(self.settings.usercf.similarity), models.cooccurrence.decay
        user = np.uint64(request.user_state.key)
        return Search(user, measure, models.latest, decay.fast_rate, decay.slow_rate, overlap, met)


@kernel
def _find_neighbours(
    users: RecentUserArrays, search: Search, liked: np.ndarray, ordered: bool, heap: np.ndarray
) -> None:
    rings, met, own_size = users.by_item, 0, 0.0
    for back in range(len(liked)):
        head = rings.heads[liked[back]["slot"]]
        for user in rings.cells[head["start"] : head["start"] + head["size"]]:
            prefetch(search.overlap, user)
            prefetch(users.people, user)
    me = find(users.slots, search.user)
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
    users: RecentUserArrays,
    search: Search,
    liked: np.ndarray,
    ordered: bool,
    heap: np.ndarray,
    candidate_set: CandidateArrays,
    column: int,
) -> None:
    _find_neighbours(users, search, liked, ordered, heap)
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
