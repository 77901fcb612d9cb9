"""Trending items, among all users and among the user's cohorts. This channel is also the fallback for short lists.

    popularity(j) = sum over j's feedback of weight * 2 ** (-age / half-life)
    signal(j)     = popularity(j) / (10 + the popularity of all items)

There is a signal for each half-life, and a fast and a slow one within the user's session phase and context.
"""

import math
from typing import NamedTuple

import numpy as np

from freshrec.core.settings import Settings
from freshrec.core.times import format_duration
from freshrec.online_models.counts.cohorts import CohortArrays, phase_cohort
from freshrec.online_models.counts.popularity import COLD, HALF_LIVES, LEADERS, PopularityArrays
from freshrec.online_models.structures.decayed_rows import cell_of, share_scales
from freshrec.online_models.structures.heap import NODE, push, reset
from freshrec.online_models.structures.kernels import bulk_kernel, inner_kernel, kernel
from freshrec.online_models.structures.slots import NOBODY, find
from freshrec.recall.batch_candidates import (
    CandidateLists,
    Offers,
    candidates_at,
    eligibility_of,
    move_offers,
)
from freshrec.recall.candidates import CandidateArrays, Candidates, mark, mark_all
from freshrec.recall.channel import Channel, Signal
from freshrec.recall.eligibility import EligibilityArrays, allows
from freshrec.recall.most_popular import most_popular
from freshrec.recall.request import RequestContext
from freshrec.recall.request_batch import BatchArrays, RequestBatch, request_at

PRIOR_CLICKS = 10.0  # added to every total, so that a short half-life says little on a quiet site
_PHASE, _CONTEXT, _POPULARITY = 0, 2, 4


class TrendingView(NamedTuple):
    popularity: PopularityArrays
    cohorts: CohortArrays
    keys: np.ndarray  # of the item in each slot
    latest: float


class Trending(Channel):
    name = "trending"
    takes_batches = True

    @classmethod
    def signals(cls, settings: Settings) -> list[Signal]:
        phase = [Signal(f"phase {pace}", share=0.01) for pace in ("fast", "slow")]
        context = [Signal(f"context {pace}", share=0.1) for pace in ("fast", "slow")]
        popularity = [Signal(f"heat {format_duration(life)}", share=0.02, likeness=1e-4) for life in HALF_LIVES]
        return phase + context + popularity

    def offer(self, request: RequestContext, k: int) -> None:
        candidate_set, eligibility, view = request.candidate_set, request.eligibility, self._view()
        if _offer(view, request.cohorts, np.empty(k, NODE), candidate_set.arrays, eligibility.arrays, self.bit) < k:
            candidate_set.offer(most_popular(view.popularity, eligibility, k), eligibility.arrays, self.bit)

    def score(self, request: RequestContext, candidates: Candidates) -> None:
        _score(self._view(), request.phase, request.cohorts, candidates, self.column)

    def offer_each(self, batch: RequestBatch, offers: Offers, k: int) -> Offers:
        offers = offers.with_room(k * (len(HALF_LIVES) + 1))
        _offer_each(self._view(), batch.arrays, np.empty(k, NODE), offers, self.bit)
        return offers

    def describe_each(self, batch: RequestBatch, lists: CandidateLists) -> None:
        _describe_each(self._view(), batch.arrays, lists, self.column)

    def _view(self) -> TrendingView:
        models = self.models
        keys = models.catalogue.slots.arrays.key
        return TrendingView(models.popularity.arrays, models.cohorts.arrays, keys, models.latest)


@kernel
def _offer(
    view: TrendingView,
    contexts: np.ndarray,
    heap: np.ndarray,
    candidate_set: CandidateArrays,
    eligibility: EligibilityArrays,
    bit: int,
) -> int:
    """Offers as many items from each source as the heap holds. Returns the most leaders that any half-life had."""
    reset(heap, 0.0)
    _offer_from_contexts(view.cohorts, contexts, view.latest, heap, candidate_set, eligibility, bit)
    return _offer_leaders(view.popularity, candidate_set, eligibility, len(heap), bit)


@kernel
def _score(view: TrendingView, phase: int, contexts: np.ndarray, candidates: Candidates, column: int) -> None:
    _score_cohorts(view.cohorts, phase, contexts, view.keys, view.latest, candidates, column)
    _score_popularity(view.popularity, view.latest, candidates, column + _POPULARITY)


@bulk_kernel
def _offer_each(view: TrendingView, batch: BatchArrays, heap: np.ndarray, offers: Offers, bit: int) -> None:
    for number in range(len(batch.requests)):
        request = request_at(batch, number)
        eligibility = eligibility_of(offers, request, number)
        offers.is_short[number] = _offer(view, request.cohorts, heap, offers.candidate_set, eligibility, bit) < len(
            heap
        )
        move_offers(offers, number)


@bulk_kernel
def _describe_each(view: TrendingView, batch: BatchArrays, lists: CandidateLists, column: int) -> None:
    for number in range(len(batch.requests)):
        request = request_at(batch, number)
        _score(view, request.phase, request.cohorts, candidates_at(lists, number), column)


@inner_kernel
def _offer_leaders(
    popularity: PopularityArrays, candidate_set: CandidateArrays, eligibility: EligibilityArrays, k: int, bit: int
) -> int:
    """Offers the first k allowed leaders of each half-life. Returns the most that any had."""
    most = 0
    for scale in range(len(HALF_LIVES)):
        count = rank = 0
        while count < k and rank < LEADERS and popularity.leaders[scale, rank] != NOBODY:
            if allows(eligibility, popularity.leaders[scale, rank]):
                mark(candidate_set, popularity.leaders[scale, rank], bit)
                count += 1
            rank += 1
        most = max(most, count)
    return most


@inner_kernel
def _offer_from_contexts(
    cohorts: CohortArrays,
    contexts: np.ndarray,
    latest: float,
    heap: np.ndarray,
    candidate_set: CandidateArrays,
    eligibility: EligibilityArrays,
    bit: int,
) -> None:
    rows = cohorts.rows
    for key in contexts:
        cohort = find(cohorts.slots, key)
        fast, slow = share_scales(rows, cohort, latest, cohorts.decay, PRIOR_CLICKS)
        for place in range(rows.heads[cohort]["start"], rows.heads[cohort]["start"] + rows.heads[cohort]["size"]):
            cell = rows.cells[place]
            score = cell["fast"] * fast + cell["slow"] * slow
            if score > heap[0]["score"] and allows(eligibility, cell["item"]):
                push(heap, score, cell["item"])
    mark_all(heap, candidate_set, bit)


@inner_kernel
def _score_popularity(popularity: PopularityArrays, latest: float, candidates: Candidates, column: int) -> None:
    for scale in range(len(HALF_LIVES)):
        now = latest / HALF_LIVES[scale]
        if popularity.totals[scale] > COLD:
            total = now + math.log2(2.0 ** (popularity.totals[scale] - now) + PRIOR_CLICKS)
            for index in range(len(candidates.slots)):
                exponent = popularity.levels[candidates.slots[index], scale] - total
                candidates.signals[index, column + scale] = 2.0**exponent if exponent > -60 else 0


@inner_kernel
def _score_cohorts(
    cohorts: CohortArrays,
    phase: int,
    contexts: np.ndarray,
    keys: np.ndarray,
    latest: float,
    candidates: Candidates,
    column: int,
) -> None:
    for number in range(-1, len(contexts)):
        cohort = find(cohorts.slots, phase_cohort(phase) if number < 0 else contexts[number])
        first, weight = (column + _PHASE, 1.0) if number < 0 else (column + _CONTEXT, 1 / len(contexts))
        fast, slow = share_scales(cohorts.rows, cohort, latest, cohorts.decay, PRIOR_CLICKS)
        for index in range(len(candidates.slots)):
            slot = candidates.slots[index]
            place = cell_of(cohorts.rows, cohort, slot, keys[slot])
            if place >= 0:
                candidates.signals[index, first] += weight * fast * cohorts.rows.cells[place]["fast"]
                candidates.signals[index, first + 1] += weight * slow * cohorts.rows.cells[place]["slow"]
