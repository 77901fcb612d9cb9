"""Trending items, among all users and among the user's cohorts. This channel is also the fallback for short lists.

    popularity(j) = sum over j's feedback of weight * 2 ** (-age / half-life)
    signal(j)     = popularity(j) / (10 + the popularity of all items)

There is a signal for each half-life, and a fast and a slow one within the user's session phase and context.
"""

import math

import numpy as np

from freshrec.core.settings import Settings
from freshrec.core.times import format_duration
from freshrec.online_models.counts.cohorts import CohortArrays, context_cohorts, phase_cohort
from freshrec.online_models.counts.popularity import COLD, HALF_LIVES, LEADERS, PopularityArrays
from freshrec.online_models.structures.decayed_rows import cell_of, share_scales
from freshrec.online_models.structures.heap import new_heap, push
from freshrec.online_models.structures.kernels import kernel
from freshrec.online_models.structures.slots import NOBODY, find
from freshrec.recall.candidates import CandidateArrays, Candidates, mark, mark_all
from freshrec.recall.channel import Channel, Signal
from freshrec.recall.eligibility import EligibilityArrays, allows
from freshrec.recall.most_popular import most_popular
from freshrec.recall.request import RequestContext

PRIOR_CLICKS = 10.0  # added to every total, so that a short half-life says little on a quiet site
_PHASE, _CONTEXT, _POPULARITY = 0, 2, 4


class Trending(Channel):
    name = "trending"

    @classmethod
    def signals(cls, settings: Settings) -> list[Signal]:
        phase = [Signal(f"phase {pace}", share=0.01) for pace in ("fast", "slow")]
        context = [Signal(f"context {pace}", share=0.1) for pace in ("fast", "slow")]
        popularity = [Signal(f"heat {format_duration(life)}", share=0.02, likeness=1e-4) for life in HALF_LIVES]
        return phase + context + popularity

    def gather(self, request: RequestContext) -> None:
        cohorts = context_cohorts(request.context, request.user_state.fields)
        request.channel_state[self.name] = np.array(cohorts, np.uint64)

    def offer(self, request: RequestContext, k: int) -> None:
        candidate_set, eligibility = request.candidate_set, request.eligibility
        popularity, contexts = self.models.popularity.arrays, request.channel_state[self.name]
        if len(contexts):
            cohorts, heap = self.models.cohorts.arrays, new_heap(k)
            _offer_from_contexts(
                cohorts, contexts, self.models.latest, heap, candidate_set.arrays, eligibility.arrays, self.bit
            )
        if _offer_leaders(popularity, candidate_set.arrays, eligibility.arrays, k, self.bit) < k:
            candidate_set.offer(most_popular(popularity, eligibility, k), eligibility.arrays, self.bit)

    def score(self, request: RequestContext, candidates: Candidates) -> None:
        models, contexts = self.models, request.channel_state[self.name]
        keys, latest = models.catalogue.slots.arrays.key, models.latest
        _score_cohorts(models.cohorts.arrays, request.phase, contexts, keys, latest, candidates, self.column)
        _score_popularity(models.popularity.arrays, latest, candidates, self.column + _POPULARITY)


@kernel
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


@kernel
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


@kernel
def _score_popularity(popularity: PopularityArrays, latest: float, candidates: Candidates, column: int) -> None:
    for scale in range(len(HALF_LIVES)):
        now = latest / HALF_LIVES[scale]
        if popularity.totals[scale] > COLD:
            total = now + math.log2(2.0 ** (popularity.totals[scale] - now) + PRIOR_CLICKS)
            for index in range(len(candidates.slots)):
                exponent = popularity.levels[candidates.slots[index], scale] - total
                candidates.signals[index, column + scale] = 2.0**exponent if exponent > -60 else 0


@kernel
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
