"""The kernels of the `embedding` channel, which turn a user's vector and the items' into signals and offers."""

import math
from typing import NamedTuple

import numpy as np

from freshrec.online_models.counts.click_prior import SCALES, click_prior, weigh_scales
from freshrec.online_models.counts.popularity import COLD, PopularityArrays
from freshrec.online_models.structures.heap import EMPTY, push, reset
from freshrec.online_models.structures.kernels import inner_kernel, kernel, prefetch
from freshrec.online_models.structures.slots import NOBODY, SlotArrays, find, prefetch_key
from freshrec.recall.candidates import SPARE, CandidateArrays, Candidates, touch
from freshrec.recall.eligibility import EligibilityArrays, allows, prefetch_item
from freshrec.recall.two_tower.space import SpaceArrays
from freshrec.recall.two_tower.towers import dot

LEADERS = 32  # of each half-life
CHANCE, LONG_RUN_CHANCE, NEARNESS = range(3)
# An item whose odds are in the denominators: its row in the space, its weight in each, and its affinity.
REFERENCE = np.dtype([("row", "i4"), ("priors", "f4", 2), ("affinity", "f4")])


class UserQuery(NamedTuple):
    """What the items are scored against in one request."""

    query: np.ndarray  # the user's vector, then the weight of log popularity
    direction: np.ndarray  # the direction of their history
    totals: np.ndarray  # the denominator of each chance, and then the affinity that has a lift of 1


class EmbeddingView(NamedTuple):
    user: UserQuery
    space: SpaceArrays
    catalogue: SlotArrays
    popularity: PopularityArrays
    scales: np.ndarray  # see `weigh_scales`
    references: np.ndarray  # the leaders, and then room for the liked items
    leaders: np.ndarray  # their number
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
    prior, long_run = _priors(view, slot, row)
    signals[CHANCE] = prior * lift / (prior * lift + user.totals[CHANCE])
    signals[LONG_RUN_CHANCE] = long_run * lift / (long_run * lift + user.totals[LONG_RUN_CHANCE])
    signals[NEARNESS] = cosine**3


@inner_kernel
def _priors(view: EmbeddingView, slot: int, row: int) -> tuple[float, float]:
    return click_prior(view.popularity, view.scales, slot), math.sqrt(view.space.clicks[row] + 0.3)


@inner_kernel
def _score_once(view: EmbeddingView, slot: int, candidate_set: CandidateArrays) -> None:
    row = touch(candidate_set, slot)
    if row != SPARE and candidate_set.signals[row, view.column] == 0:
        _fill_signals(view, slot, candidate_set.signals[row, view.column :])


@kernel
def widen(view: EmbeddingView, slots: np.ndarray, candidate_set: CandidateArrays) -> None:
    """Scores more items. Each step of a look-up is begun for many at once, so that their cache misses overlap."""
    for start in range(0, len(slots), 32):
        some = slots[start : start + 32]
        for slot in slots[start + 32 : start + 64]:
            prefetch(view.catalogue.key, slot)
            prefetch(candidate_set.row_of, slot)
        for slot in some:
            prefetch_key(view.space.slots, view.catalogue.key[slot])
        for slot in some:
            _prefetch_item(view, slot)
        for slot in some:
            _score_once(view, slot, candidate_set)


@inner_kernel
def _add_reference(view: EmbeddingView, slot: int, scales: int, count: int) -> int:
    """Unless the item leads at one of the first `scales` half-lives. Returns the new count."""
    for scale in range(scales):
        if 0 < view.popularity.ranks[slot, scale] <= LEADERS:
            return count
    reference = view.references[count]
    reference["row"] = find(view.space.slots, view.catalogue.key[slot])
    reference["priors"][CHANCE], reference["priors"][LONG_RUN_CHANCE] = _priors(view, slot, reference["row"])
    return count + (slot != NOBODY)


@kernel
def list_leaders(view: EmbeddingView, latest: float) -> None:
    """Fills in what all requests share: `scales`, and the leaders among the references."""
    weigh_scales(view.popularity, latest, view.catalogue.size[0], view.scales)
    count = 0
    for scale in range(SCALES):
        for slot in view.popularity.leaders[scale, :LEADERS]:
            _prefetch_item(view, slot)
        for slot in view.popularity.leaders[scale, :LEADERS]:
            count = _add_reference(view, slot, scale, count)
    view.leaders[0] = count


@kernel
def find_totals(view: EmbeddingView, liked: np.ndarray) -> None:
    """Sums the odds of the leaders and of the user's own items."""
    count, totals, best = view.leaders[0], view.user.totals, -math.inf
    for place in range(len(liked)):
        count = _add_reference(view, liked[place]["slot"], SCALES, count)
    for place in range(count):
        reference = view.references[place]
        reference["affinity"] = dot(view.space.vectors[reference["row"]], view.user.query)
        best = max(best, reference["affinity"])
    total = long_run = 0.0
    for place in range(count):
        reference = view.references[place]
        lift = math.exp(np.float32(reference["affinity"] - best))
        total += lift * reference["priors"][CHANCE]
        long_run += lift * reference["priors"][LONG_RUN_CHANCE]
    totals[CHANCE], totals[LONG_RUN_CHANCE], totals[-1] = (total, long_run, best) if count else (1.0, 1.0, 0.0)


@kernel
def gather(view: EmbeddingView, found: np.ndarray, newest: np.ndarray, candidate_set: CandidateArrays) -> None:
    """Scores what the indexes found, and what they cannot know: the leaders, and a heap of late items."""
    widen(view, found, candidate_set)
    for scale in range(SCALES):
        for slot in view.popularity.leaders[scale, :LEADERS]:
            _score_once(view, slot, candidate_set)
    for place in range(len(newest)):
        if newest[place]["id"] != EMPTY:
            _score_once(view, find(view.catalogue, view.space.slots.key[newest[place]["id"]]), candidate_set)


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
