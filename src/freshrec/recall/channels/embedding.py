"""Two-tower retrieval (Covington et al. 2016; Yi et al. 2019), and for `similar` the vectors that a site supplies.

    odds(j)   = exp(user vector · item vector(j)) * popularity(j)
    signal(j) = odds(j) / (the sum of the odds of j and of the retrieved items that have feedback)

It gives that signal twice: with the popularity now, and with the root of the item's clicks among all training
samples, which on a quiet site is the steadier estimate. The blend learns how far to trust each.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from freshrec.core.settings import Settings
from freshrec.online_models.counts.click_prior import SCALES, click_prior, weigh_scales
from freshrec.online_models.counts.popularity import COLD, PopularityArrays
from freshrec.online_models.structures.heap import EMPTY, new_heap, push
from freshrec.online_models.structures.kernels import inner_kernel, kernel, prefetch
from freshrec.online_models.structures.slots import NOBODY, SlotArrays, find, prefetch_key
from freshrec.recall.candidates import SPARE, CandidateArrays, Candidates, touch
from freshrec.recall.channel import Channel, Signal
from freshrec.recall.eligibility import EligibilityArrays, allows, prefetch_item
from freshrec.recall.loaded_model import LoadedTowers
from freshrec.recall.most_popular import most_popular
from freshrec.recall.request import RequestContext
from freshrec.recall.supplied_vectors import SuppliedVectors
from freshrec.recall.two_tower.query_tower import learned_matches
from freshrec.recall.two_tower.space import MAX_LATE, SLIGHT, Space, SpaceArrays
from freshrec.recall.two_tower.towers import dot
from freshrec.recall.two_tower.user_vector import own_cells, user_inputs, user_vector

SEARCHED = {"warm": 64, "cold": 16}  # results from each index, for a short list
LEADERS = 32  # of each half-life, scored beside them: the index knows only the popularity at its build
MOST_SCORED = 3000  # without the index, behind a narrow filter
DEEPER = 8  # times as many are searched where too few of the first are eligible
COLD_SHARE = 5  # one offer in this many goes to an item with no feedback
SUPPLIED = Signal("near in supplied embedding", likeness=1)
_CHANCE, _LONG_RUN_CHANCE, _NEARNESS, _SUPPLIED = range(4)
_NO_KEYS = np.zeros(0, np.uint64)


class UserQuery(NamedTuple):
    """What the items are scored against in one request."""

    query: np.ndarray  # [1, width + 1]: the user's vector, then the weight of log popularity
    direction: np.ndarray  # the direction of their history
    scales: np.ndarray  # see `weigh_scales`
    totals: np.ndarray  # the denominator of each softmax, or zero until it is known; then the best item's affinity


class EmbeddingView(NamedTuple):
    user: UserQuery
    space: SpaceArrays
    catalogue: SlotArrays
    popularity: PopularityArrays
    column: int


class _Search:
    """One request's search of the indexes. It goes at least `least` deep, so that it need not scan them again."""

    def __init__(self, space: Space, query: np.ndarray, least: int, names: list[str]) -> None:
        self._space, self._query, self._least = space, query, least
        self._found: dict[str, np.ndarray] = {}
        self.first, self.others = names[:1], names[1:]  # scoring given items needs only the first index

    def keys(self, names: Iterable[str], depth: int) -> np.ndarray:
        """The -1 of an index that ran short names its last item, which does no harm."""
        found = [_NO_KEYS]
        for name in names:
            (index, keys), count = self._space.partitions[name], depth * SEARCHED[name]
            if len(self._found.get(name, ())) < count:
                self._found[name] = keys[index.search(self._query, max(count, self._least * SEARCHED[name]))[0]]
            found.append(self._found[name][:count])
        return np.concatenate(found)


class EmbeddingState(NamedTuple):
    """What the channel keeps for one request."""

    supplied: SuppliedVectors | None = None  # set if the request starts from a set of items
    space: Space | None = None  # set, with the rest, if the towers have something to go on
    view: EmbeddingView | None = None
    search: _Search | None = None


class Embedding(Channel):
    name = LoadedTowers.name

    @classmethod
    def signals(cls, settings: Settings) -> list[Signal]:
        chances = [Signal("towers", share=0.2), Signal("towers, long run", share=0.2)]
        signals = [*chances, Signal("near in embedding", likeness=0.05, by_content=True), SUPPLIED]
        return signals if settings.embedding.enabled else []

    def gather(self, request: RequestContext) -> None:
        request.channel_state[self.name], models = EmbeddingState(), self.models
        if (served := models.attachments.get(self.name)) is None:
            return
        if served.changed or served.replayed:
            served.refresh()
        space, supplied = served.space, None if request.ordered else served.supplied
        if not len(space) or not (len(request.liked) or (served.number and request.ordered)):
            request.channel_state[self.name] = EmbeddingState(supplied)
            return
        slots, popularity, own = models.catalogue.slots.arrays, models.popularity.arrays, own_cells(request)
        inputs = user_inputs(space, slots.key, request, own)
        user = UserQuery(
            np.empty((1, space.width + 1), np.float32), inputs.direction, np.empty(SCALES + 1), np.zeros(3)
        )
        vector, weight = (user_vector(space, inputs), 1) if request.ordered else (inputs.direction, SLIGHT)
        user.query[0, :-1], user.query[0, -1] = vector, weight
        weigh_scales(popularity, models.latest, len(models.catalogue), user.scales)
        view = EmbeddingView(user, space.arrays, slots, popularity, self.column)
        may_deepen = len(request.eligibility.arrays.ranges) and len(space) >= self.settings.embedding.exact_below
        # For an unknown user the most popular items are enough.
        names = list(space.partitions) if len(request.liked) or len(own) else []
        search = _Search(space, user.query, DEEPER if may_deepen else 1, names)
        request.channel_state[self.name] = EmbeddingState(supplied, space, view, search)
        new_items = new_heap(SEARCHED["cold"], -math.inf)[: 0 if "warm" in space.partitions else None]
        _gather(view, search.keys(search.first, 1), new_items, request.candidate_set.arrays)

    def offer(self, request: RequestContext, k: int) -> None:
        """Searches deeper while too few items are eligible, and at last scores the most popular eligible items."""
        candidate_set, eligibility = request.candidate_set, request.eligibility
        supplied, space, view, search = request.channel_state[self.name]
        for nearest in supplied.nearest(request.liked["slot"], k, eligibility) if supplied else ():
            candidate_set.offer(nearest, eligibility.arrays, self.bit)
        if space is None:
            return
        if "warm" in space.partitions:  # or else `gather` has scored them
            found = search.keys(search.others, 1)
            _add_new_items(view, found, new_heap(SEARCHED["cold"], -math.inf), candidate_set.arrays)
        first = 1 if k <= SEARCHED["warm"] else 2 + k // SEARCHED["warm"]
        signal, cold = (_CHANCE, k // COLD_SHARE) if request.ordered else (_NEARNESS, 0)

        def offer(least: int) -> bool:
            return _offer(
                view,
                signal,
                least,
                cold,
                new_heap(cold),
                new_heap(k),
                candidate_set.arrays,
                eligibility.arrays,
                self.bit,
            )

        for depth in (first, DEEPER * first):
            if depth > first and len(eligibility.pool()) <= MOST_SCORED:
                break
            if depth > 1:
                _widen(view, search.keys(space.partitions, depth), candidate_set.arrays)
            if offer(least=k):
                return
        _widen(view, view.catalogue.key[most_popular(view.popularity, eligibility, MOST_SCORED)], candidate_set.arrays)
        offer(least=0)

    def score(self, request: RequestContext, candidates: Candidates) -> None:
        supplied, _, view, _ = request.channel_state[self.name]
        if view is not None:
            _score(view, candidates)
        if supplied:
            candidates.signals[:, self.column + _SUPPLIED] = supplied.likeness(request.liked["slot"], candidates.slots)

    def matches(self, request: RequestContext) -> tuple[np.ndarray, np.ndarray]:
        """Returns the slots that the query tower finds for a gathered request's text, and the relevance of each."""
        _, space, view, _ = request.channel_state[self.name]
        if space is None:
            return np.zeros(0, np.int32), np.zeros(0)
        keys, relevance = learned_matches(space, request.text or "", view.user.query[0, :-1])
        slots = self.models.catalogue.slots.find(keys)
        return slots[slots != NOBODY], relevance[slots != NOBODY]


@inner_kernel
def _prefetch_item(view: EmbeddingView, slot: int) -> None:
    row = find(view.space.slots, view.catalogue.key[slot])
    prefetch(view.popularity.levels, slot)
    prefetch(view.space.clicks, row)
    for column in range(0, len(view.user.direction), 16):  # a cache line at a time
        prefetch(view.space.vectors[row], column)
    prefetch(view.space.vectors, row + 1)


@inner_kernel
def _fill_signals(view: EmbeddingView, slot: int, signals: np.ndarray) -> None:
    """The chance is above zero, so zero in the candidate set means that an item is not yet scored."""
    row = find(view.space.slots, view.catalogue.key[slot])
    user, vector = view.user, view.space.vectors[row]
    affinity = nearness = square = np.float32(0)
    for column in range(len(vector)):
        affinity += vector[column] * user.query[0, column]
        nearness += vector[column] * user.direction[column]
        square += vector[column] * vector[column]
    lift = math.exp(np.float32(min(max(affinity - user.totals[-1], -40.0), 20.0)))
    cosine = max(float(nearness), 0.0) / math.sqrt(square + 1e-12)
    signals[_CHANCE] = _share(click_prior(view.popularity, user.scales, slot) * lift, user.totals[_CHANCE])
    signals[_LONG_RUN_CHANCE] = _share(math.sqrt(view.space.clicks[row] + 0.3) * lift, user.totals[_LONG_RUN_CHANCE])
    signals[_NEARNESS] = cosine**3


@inner_kernel
def _share(odds: float, total: float) -> float:
    return odds / (odds + total) if total else odds


@inner_kernel
def _score_once(view: EmbeddingView, slot: int, candidate_set: CandidateArrays) -> None:
    row = touch(candidate_set, slot)
    if row != SPARE and candidate_set.signals[row, view.column] == 0:
        _fill_signals(view, slot, candidate_set.signals[row, view.column :])


@kernel
def _widen(view: EmbeddingView, keys: np.ndarray, candidate_set: CandidateArrays) -> None:
    for place, key in enumerate(keys):
        if place % 64 == 0:
            for coming in keys[place : place + 64]:
                prefetch_key(view.catalogue, coming)
                prefetch_key(view.space.slots, coming)
            for coming in keys[place : place + 64]:
                _prefetch_item(view, find(view.catalogue, coming))
        _score_once(view, find(view.catalogue, key), candidate_set)


@kernel
def _gather(view: EmbeddingView, keys: np.ndarray, new_items: np.ndarray, candidate_set: CandidateArrays) -> None:
    """The softmax is over the index's results and the leaders. A young site has few, so it adds a heap of new items."""
    space, signals = view.space, candidate_set.signals[:, view.column :]
    best = keys[0] if len(keys) else view.catalogue.key[view.popularity.leaders[SCALES - 1, 0]]
    view.user.totals[-1] = dot(space.vectors[find(space.slots, best)], view.user.query[0])  # so that no lift overflows
    _widen(view, keys, candidate_set)
    if len(new_items):
        _add_new_items(view, keys[:0], new_items, candidate_set)
    for scale in range(SCALES):
        for slot in view.popularity.leaders[scale, :LEADERS]:
            if candidate_set.row_of[slot] == SPARE:
                _prefetch_item(view, slot)
        for rank in range(LEADERS):
            _score_once(view, view.popularity.leaders[scale, rank], candidate_set)
    for signal in (_CHANCE, _LONG_RUN_CHANCE):
        total = 0.0
        for row in range(1, candidate_set.size[0]):
            total += signals[row, signal]
        view.user.totals[signal] = total = total or 1.0
        for row in range(1, candidate_set.size[0]):
            signals[row, signal] /= total


@kernel
def _add_new_items(view: EmbeddingView, keys: np.ndarray, heap: np.ndarray, candidate_set: CandidateArrays) -> None:
    """Scores these items, and the best of those that were embedded after the index was built."""
    space = view.space
    _widen(view, keys, candidate_set)
    for turn in range(min(space.late_count[0], MAX_LATE)):
        affinity = dot(space.vectors[space.late[turn]], view.user.query[0])
        if affinity > heap[0]["score"]:
            push(heap, affinity, space.late[turn])
    for place in range(len(heap)):
        if heap[place]["id"] != EMPTY:
            _score_once(view, find(view.catalogue, space.slots.key[heap[place]["id"]]), candidate_set)


@kernel
def _offer(
    view: EmbeddingView,
    signal: int,
    least: int,
    cold: int,
    coldest: np.ndarray,
    best: np.ndarray,
    candidate_set: CandidateArrays,
    eligibility: EligibilityArrays,
    bit: int,
) -> bool:
    """Offers up to `cold` items with no feedback, then the best others. Offers nothing unless there are `least`."""
    allowed = 0
    for row in range(1, candidate_set.size[0]):
        prefetch_item(eligibility, candidate_set.slots[min(row + 16, candidate_set.size[0] - 1)])
        slot, score = candidate_set.slots[row], candidate_set.signals[row, view.column + signal]
        if candidate_set.signals[row, view.column] > 0 and allows(eligibility, slot):
            allowed += 1
            if cold and view.popularity.levels[slot, -1] == COLD and score > coldest[0]["score"]:
                push(coldest, score, row)
    if allowed < least:
        return False
    for place in range(len(coldest)):
        if coldest[place]["id"] != EMPTY:
            push(best, math.inf, coldest[place]["id"])
            candidate_set.offers[coldest[place]["id"]] |= bit
    for row in range(1, candidate_set.size[0]):
        score = candidate_set.signals[row, view.column + signal]
        if (
            score > best[0]["score"]
            and not candidate_set.offers[row] & bit
            and allows(eligibility, candidate_set.slots[row])
        ):
            push(best, score, row)
    for place in range(len(best)):
        if best[place]["id"] != EMPTY:
            candidate_set.offers[best[place]["id"]] |= bit
    return True


@kernel
def _score(view: EmbeddingView, candidates: Candidates) -> None:
    for slot in candidates.slots:
        prefetch_key(view.space.slots, view.catalogue.key[slot])
    for index, slot in enumerate(candidates.slots):
        if candidates.signals[index, view.column + _CHANCE] == 0:
            _prefetch_item(view, slot)
    for index in range(len(candidates.slots)):
        signals = candidates.signals[index, view.column :]
        if signals[_CHANCE] == 0:
            _fill_signals(view, candidates.slots[index], signals)
