"""The kernels of the `embedding` channel, which turn a user's vector and the items' into signals and offers."""

import math
from typing import NamedTuple

import numpy as np

from freshrec.online_models.counts.click_prior import SCALES, click_prior
from freshrec.online_models.counts.popularity import COLD, PopularityArrays
from freshrec.online_models.structures.heap import EMPTY, push, reset
from freshrec.online_models.structures.kernels import inner_kernel, kernel, prefetch
from freshrec.online_models.structures.slots import SlotArrays, find, prefetch_key
from freshrec.recall.candidates import SPARE, CandidateArrays, Candidates, touch
from freshrec.recall.eligibility import EligibilityArrays, allows, prefetch_item
from freshrec.recall.two_tower.space import MAX_LATE, SpaceArrays
from freshrec.recall.two_tower.towers import dot

LEADERS = 32  # of each half-life, scored beside an index's results: it knows only the popularity at its build
CHANCE, LONG_RUN_CHANCE, NEARNESS = range(3)


class UserQuery(NamedTuple):
    """What the items are scored against in one request."""

    query: np.ndarray  # the user's vector, then the weight of log popularity
    direction: np.ndarray  # the direction of their history
    scales: np.ndarray  # see `weigh_scales`
    totals: np.ndarray  # the denominator of each softmax, or zero until it is known; then the best item's affinity


class EmbeddingView(NamedTuple):
    user: UserQuery
    space: SpaceArrays
    catalogue: SlotArrays
    popularity: PopularityArrays
    column: int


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
        affinity += vector[column] * user.query[column]
        nearness += vector[column] * user.direction[column]
        square += vector[column] * vector[column]
    lift = math.exp(np.float32(min(max(affinity - user.totals[-1], -40.0), 20.0)))
    cosine = max(float(nearness), 0.0) / math.sqrt(square + 1e-12)
    signals[CHANCE] = _share(click_prior(view.popularity, user.scales, slot) * lift, user.totals[CHANCE])
    signals[LONG_RUN_CHANCE] = _share(math.sqrt(view.space.clicks[row] + 0.3) * lift, user.totals[LONG_RUN_CHANCE])
    signals[NEARNESS] = cosine**3


@inner_kernel
def _share(odds: float, total: float) -> float:
    return odds / (odds + total) if total else odds


@inner_kernel
def _score_once(view: EmbeddingView, slot: int, candidate_set: CandidateArrays) -> None:
    row = touch(candidate_set, slot)
    if row != SPARE and candidate_set.signals[row, view.column] == 0:
        _fill_signals(view, slot, candidate_set.signals[row, view.column :])


@kernel
def widen(view: EmbeddingView, keys: np.ndarray, candidate_set: CandidateArrays) -> None:
    for place, key in enumerate(keys):
        if place % 64 == 0:
            for coming in keys[place : place + 64]:
                prefetch_key(view.catalogue, coming)
                prefetch_key(view.space.slots, coming)
            for coming in keys[place : place + 64]:
                _prefetch_item(view, find(view.catalogue, coming))
        _score_once(view, find(view.catalogue, key), candidate_set)


@kernel
def gather(view: EmbeddingView, keys: np.ndarray, new_items: np.ndarray, candidate_set: CandidateArrays) -> None:
    """The softmax is over the index's results and the leaders. A young site has few, so it adds a heap of new items."""
    space, signals = view.space, candidate_set.signals[:, view.column :]
    view.user.totals.fill(0)
    best = keys[0] if len(keys) else view.catalogue.key[view.popularity.leaders[SCALES - 1, 0]]
    view.user.totals[-1] = dot(space.vectors[find(space.slots, best)], view.user.query)  # so that no lift overflows
    widen(view, keys, candidate_set)
    if len(new_items):
        add_new_items(view, keys[:0], new_items, candidate_set)
    for scale in range(SCALES):
        for slot in view.popularity.leaders[scale, :LEADERS]:
            if candidate_set.row_of[slot] == SPARE:
                _prefetch_item(view, slot)
        for rank in range(LEADERS):
            _score_once(view, view.popularity.leaders[scale, rank], candidate_set)
    for signal in (CHANCE, LONG_RUN_CHANCE):
        total = 0.0
        for row in range(1, candidate_set.size[0]):
            total += signals[row, signal]
        view.user.totals[signal] = total = total or 1.0
        for row in range(1, candidate_set.size[0]):
            signals[row, signal] /= total


@kernel
def add_new_items(view: EmbeddingView, keys: np.ndarray, heap: np.ndarray, candidate_set: CandidateArrays) -> None:
    """Scores these items, and the best of those that were embedded after the index was built."""
    space = view.space
    reset(heap, -math.inf)
    widen(view, keys, candidate_set)
    for turn in range(min(space.late_count[0], MAX_LATE)):
        affinity = dot(space.vectors[space.late[turn]], view.user.query)
        if affinity > heap[0]["score"]:
            push(heap, affinity, space.late[turn])
    for place in range(len(heap)):
        if heap[place]["id"] != EMPTY:
            _score_once(view, find(view.catalogue, space.slots.key[heap[place]["id"]]), candidate_set)


@kernel
def offer(
    view: EmbeddingView,
    signal: int,
    least: int,
    coldest: np.ndarray,
    best: np.ndarray,
    candidate_set: CandidateArrays,
    eligibility: EligibilityArrays,
    bit: int,
) -> bool:
    """Offers a heap of items with no feedback, then the best others. Offers nothing unless there are `least`."""
    allowed = 0
    reset(coldest, 0.0)
    reset(best, 0.0)
    for row in range(1, candidate_set.size[0]):
        prefetch_item(eligibility, candidate_set.slots[min(row + 16, candidate_set.size[0] - 1)])
        slot, score = candidate_set.slots[row], candidate_set.signals[row, view.column + signal]
        if candidate_set.signals[row, view.column] > 0 and allows(eligibility, slot):
            allowed += 1
            if len(coldest) and view.popularity.levels[slot, -1] == COLD and score > coldest[0]["score"]:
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
def score(view: EmbeddingView, candidates: Candidates) -> None:
    for slot in candidates.slots:
        prefetch_key(view.space.slots, view.catalogue.key[slot])
    for index, slot in enumerate(candidates.slots):
        if candidates.signals[index, view.column + CHANCE] == 0:
            _prefetch_item(view, slot)
    for index in range(len(candidates.slots)):
        signals = candidates.signals[index, view.column :]
        if signals[CHANCE] == 0:
            _fill_signals(view, candidates.slots[index], signals)
