"""Two-tower retrieval (Covington et al. 2016; Yi et al. 2019), and for `similar` the vectors that a site supplies.

signal(j) = softmax over the retrieved items of (user vector · item vector(j) + log popularity(j))
"""

import math
from typing import NamedTuple

import numpy as np

from freshrec.core.settings import Settings
from freshrec.online_models.counts.click_prior import SCALES, click_prior, weigh_scales
from freshrec.online_models.counts.cohorts import context_cohorts, phase_cohort
from freshrec.online_models.counts.popularity import COLD, PopularityArrays
from freshrec.online_models.neural.bags import CELL, cells_of
from freshrec.online_models.neural.content import USER_VECTOR, vector_cells
from freshrec.online_models.neural.pooling import pool
from freshrec.online_models.neural.table import TableArrays, add_feature
from freshrec.online_models.structures.heap import EMPTY, new_heap, push
from freshrec.online_models.structures.kernels import kernel, prefetch
from freshrec.online_models.structures.slots import NOBODY, SlotArrays, find
from freshrec.recall.candidates import SPARE, CandidateArrays, Candidates, touch
from freshrec.recall.channel import Channel, Signal
from freshrec.recall.channels.trending import most_popular
from freshrec.recall.eligibility import EligibilityArrays, allows
from freshrec.recall.loaded_model import LoadedTowers
from freshrec.recall.request import RequestContext, history_length
from freshrec.recall.supplied_vectors import SuppliedVectors
from freshrec.recall.two_tower.query_tower import learned_matches
from freshrec.recall.two_tower.space import MAX_LATE, SLIGHT, Space, SpaceArrays
from freshrec.recall.two_tower.towers import OWN, POOLS, PROFILE, UserTower, dot, share_history, user_vector

SEARCHED = {"warm": 64, "cold": 16}  # results from each index, for a short list
LEADERS = 32  # of each half-life, scored beside them: the index knows only the popularity at its build
MOST_SCORED = 3000  # without the index, behind a narrow filter
COLD_SHARE = 5  # one offer in this many goes to an item with no feedback
SUPPLIED = Signal("near in supplied embedding", likeness=1)
_CHANCE, _NEARNESS, _SUPPLIED = range(3)
_NO_CELLS, _NO_KEYS = np.zeros(0, CELL), np.zeros(0, np.uint64)


class TowerPass(NamedTuple):
    """The inputs and outputs of the user tower for one request."""

    rows: np.ndarray  # [1, place], as are the next two
    weights: np.ndarray
    gaps: np.ndarray
    shares: np.ndarray
    inputs: np.ndarray
    query: np.ndarray  # [1, width + 1]: the user's vector, then the weight of log popularity
    direction: np.ndarray  # the direction of their history
    scales: np.ndarray  # see `weigh_scales`; one more holds the softmax's denominator


class EmbeddingView(NamedTuple):
    user: TowerPass
    space: SpaceArrays
    catalogue: SlotArrays
    popularity: PopularityArrays
    column: int


class EmbeddingState(NamedTuple):
    """What the channel keeps for one request."""

    supplied: SuppliedVectors | None = None  # set if the request starts from a set of items
    space: Space | None = None  # set, with `view`, if the towers have something to go on
    view: EmbeddingView | None = None


class Embedding(Channel):
    name = LoadedTowers.name

    @classmethod
    def signals(cls, settings: Settings) -> list[Signal]:
        signals = [Signal("towers", share=0.2), Signal("near in embedding", likeness=0.05, by_content=True), SUPPLIED]
        return signals if settings.embedding.enabled else []

    def gather(self, request: RequestContext) -> None:
        request.channel_state[self.name], models = EmbeddingState(), self.models
        if (served := models.attachments.get(self.name)) is None:
            return
        if served.changed:
            served.refresh()
        space, supplied = served.space, None if request.ordered else served.supplied
        if not len(space) or not (len(request.liked) or (served.number and request.ordered)):
            request.channel_state[self.name] = EmbeddingState(supplied)
            return
        user, own = _new_tower_pass(history_length(self.settings), space.width), _own_cells(request)
        view = EmbeddingView(user, space.arrays, models.catalogue.slots.arrays, models.popularity.arrays, self.column)
        request.channel_state[self.name] = EmbeddingState(supplied, space, view)
        _embed_user(view, space.weights.table.arrays, space.tower, request.liked, request.phase, own, models.latest)
        if not request.ordered:
            user.query[0, :-1], user.query[0, -1] = user.direction, SLIGHT
        # For an unknown user the most popular items are enough.
        found = _search(space, user.query, 1) if len(request.liked) or len(own) else _NO_KEYS
        _gather(view, found, new_heap(SEARCHED["cold"], -math.inf), request.candidate_set.arrays)

    def offer(self, request: RequestContext, k: int) -> None:
        """Searches deeper while too few items are eligible, and at last scores the most popular eligible items."""
        candidate_set, eligibility = request.candidate_set, request.eligibility
        supplied, space, view = request.channel_state[self.name]
        for nearest in supplied.nearest(request.liked["slot"], k, eligibility) if supplied else ():
            candidate_set.offer(nearest, eligibility.arrays, self.bit)
        if space is None:
            return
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

        for depth in (first, 8 * first):
            if depth > first and len(eligibility.pool()) <= MOST_SCORED:
                break
            if depth > 1:
                _widen(view, _search(space, view.user.query, depth), candidate_set.arrays)
            if offer(least=k):
                return
        _widen(view, view.catalogue.key[most_popular(view.popularity, eligibility, MOST_SCORED)], candidate_set.arrays)
        offer(least=0)

    def score(self, request: RequestContext, candidates: Candidates) -> None:
        supplied, _, view = request.channel_state[self.name]
        if view is not None:
            _score(view, candidates)
        if supplied:
            candidates.signals[:, self.column + _SUPPLIED] = supplied.likeness(request.liked["slot"], candidates.slots)

    def matches(self, request: RequestContext) -> tuple[np.ndarray, np.ndarray]:
        """Returns the slots that the query tower finds for a gathered request's text, and the relevance of each."""
        _, space, view = request.channel_state[self.name]
        if space is None:
            return np.zeros(0, np.int32), np.zeros(0)
        keys, relevance = learned_matches(space, request.text or "", view.user.query[0, :-1])
        slots = self.models.catalogue.slots.find(keys)
        return slots[slots != NOBODY], relevance[slots != NOBODY]


def _search(space: Space, query: np.ndarray, depth: int) -> np.ndarray:
    """Returns item keys. The -1 of an index that ran short names its last item, which does no harm."""
    found = [keys[index.search(query, depth * SEARCHED[name])[0]] for name, (index, keys) in space.partitions.items()]
    return found[0] if len(found) == 1 else np.concatenate([_NO_KEYS, *found])


def _new_tower_pass(history: int, width: int) -> TowerPass:
    shapes = [(1, history), (1, history), (1, POOLS, history), (1, POOLS + 1, width), (1, width + 1), (width,)]
    weights, gaps, shares, inputs, query, direction = (np.zeros(shape, np.float32) for shape in shapes)
    return TowerPass(
        np.zeros((1, history), np.int32), weights, gaps, shares, inputs, query, direction, np.zeros(SCALES + 2)
    )


def _own_cells(request: RequestContext) -> np.ndarray:
    fields = request.user_state.fields
    if not fields and not request.context:
        return _NO_CELLS
    cells = cells_of(np.array(context_cohorts(request.context, fields), np.uint64), 1)
    return np.concatenate([cells, vector_cells(fields["embedding"], USER_VECTOR)]) if "embedding" in fields else cells


@kernel
def _embed_user(
    view: EmbeddingView,
    table: TableArrays,
    tower: UserTower,
    liked: np.ndarray,
    phase: int,
    own: np.ndarray,
    latest: float,
) -> None:
    user, inputs = view.user, view.user.inputs
    for place in range(user.rows.shape[1]):
        user.weights[0, place] = 0
        user.rows[0, place] = NOBODY
        if place < len(liked):
            user.rows[0, place] = find(view.space.slots, view.catalogue.key[liked[place]["slot"]])
            user.weights[0, place], user.gaps[0, place] = liked[place]["weight"], liked[place]["age"]
    inputs.fill(0)
    share_history(user.weights, user.gaps, user.shares)
    pool(view.space.vectors, user.rows, user.shares, inputs)
    add_feature(table, phase_cohort(phase), np.float32(1), inputs[0, OWN])
    for place in range(len(own)):
        add_feature(table, own[place]["key"], own[place]["value"], inputs[0, OWN])
    user_vector(tower, inputs.reshape(-1), user.query[0, :-1])
    user.query[0, -1] = 1
    length = math.sqrt(dot(inputs[0, PROFILE], inputs[0, PROFILE])) + 1e-9
    for column in range(len(user.direction)):
        user.direction[column] = inputs[0, PROFILE, column] / length
    weigh_scales(view.popularity, latest, view.catalogue.size[0], user.scales)
    user.scales[-1] = 1


@kernel
def _prefetch_item(view: EmbeddingView, slot: int) -> None:
    row = find(view.space.slots, view.catalogue.key[slot])
    prefetch(view.popularity.levels, slot)
    prefetch(view.space.vectors, row)
    prefetch(view.space.vectors[row], len(view.user.direction) // 2)
    prefetch(view.space.vectors, row + 1)


@kernel
def _signals(view: EmbeddingView, slot: int) -> tuple[float, float]:
    """The chance is above zero, so zero in the candidate set means that an item is not yet scored."""
    user, vector = view.user, view.space.vectors[find(view.space.slots, view.catalogue.key[slot])]
    affinity = nearness = square = np.float32(0)
    for column in range(len(vector)):
        affinity += vector[column] * user.query[0, column]
        nearness += vector[column] * user.direction[column]
        square += vector[column] * vector[column]
    lift = math.exp(np.float32(min(max(float(affinity), -20.0), 20.0)))
    cosine = max(float(nearness), 0.0) / math.sqrt(square + 1e-12)
    return click_prior(view.popularity, user.scales, slot) * lift / user.scales[-1], cosine**3


@kernel
def _score_once(view: EmbeddingView, slot: int, candidate_set: CandidateArrays) -> float:
    """Returns the item's chance, or zero if it was scored before."""
    row = touch(candidate_set, slot)
    if row == SPARE or candidate_set.signals[row, view.column] > 0:
        return 0.0
    chance, candidate_set.signals[row, view.column + _NEARNESS] = _signals(view, slot)
    candidate_set.signals[row, view.column] = chance
    return chance


@kernel
def _widen(view: EmbeddingView, keys: np.ndarray, candidate_set: CandidateArrays) -> float:
    total = 0.0
    for place, key in enumerate(keys):
        if place % 64 == 0:
            for coming in keys[place : place + 64]:
                _prefetch_item(view, find(view.catalogue, coming))
        total += _score_once(view, find(view.catalogue, key), candidate_set)
    return total


@kernel
def _gather(view: EmbeddingView, keys: np.ndarray, heap: np.ndarray, candidate_set: CandidateArrays) -> None:
    """The softmax is over the index's results, the leaders, and the best of the items embedded since the build."""
    space, total = view.space, _widen(view, keys, candidate_set) + 1e-30
    for scale in range(SCALES):
        for rank in range(LEADERS):
            total += _score_once(view, view.popularity.leaders[scale, rank], candidate_set)
    for turn in range(min(space.late_count[0], MAX_LATE)):
        affinity = dot(space.vectors[space.late[turn]], view.user.query[0])
        if affinity > heap[0]["score"]:
            push(heap, affinity, space.late[turn])
    for place in range(len(heap)):
        if heap[place]["id"] != EMPTY:
            total += _score_once(view, find(view.catalogue, space.slots.key[heap[place]["id"]]), candidate_set)
    view.user.scales[-1] = total
    for row in range(1, candidate_set.size[0]):
        candidate_set.signals[row, view.column] /= total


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
        _prefetch_item(view, slot)
    for index in range(len(candidates.slots)):
        signals = candidates.signals[index, view.column :]
        if signals[_CHANCE] == 0:
            signals[_CHANCE], signals[_NEARNESS] = _signals(view, candidates.slots[index])
        signals[_CHANCE] = min(signals[_CHANCE], 1)
