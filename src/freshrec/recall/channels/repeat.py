"""Repeat consumption (Anderson et al. 2014): the user's own items, by frequency and recency.

    signal(j) = sum over the feedback on j of weight / (1 + age / 90 days), as a share of that sum over all items

The age is counted from the user's latest feedback.
"""

from freshrec.core.settings import Settings
from freshrec.core.times import DAY
from freshrec.online_models.structures.kernels import kernel
from freshrec.online_models.users.profile import ResolvedHistory
from freshrec.recall.batch_candidates import (
    CandidateLists,
    candidates_at,
    move_signals,
)
from freshrec.recall.candidates import CandidateArrays, touch
from freshrec.recall.channel import Channel, Signal
from freshrec.recall.request import RequestContext
from freshrec.recall.request_batch import BatchArrays, RequestBatch, request_at

HALF_LIFE = 90 * DAY


class Repeat(Channel):
    """All items of this channel are seen, so it offers only those that a query's `seen` lets back in."""

    name = "repeat"
    by_default = False
    is_padded = False
    takes_batches = True

    @classmethod
    def signals(cls, settings: Settings) -> list[Signal]:
        return [Signal("taken before", share=0.3)]

    def gather(self, request: RequestContext) -> None:
        if len(request.taken.slots):
            _gather(request.taken, request.candidate_set.arrays, self.column)

    def describe_each(self, batch: RequestBatch, lists: CandidateLists) -> None:
        _describe_each(batch.arrays, lists, batch.scratch.candidate_set.arrays, self.column)


@kernel
def _gather(history: ResolvedHistory, candidate_set: CandidateArrays, column: int) -> None:
    total, newest = 0.0, history.ages[-1]
    for place in range(len(history.slots)):
        total += history.weights[place] / (1 + abs(history.ages[place] - newest) / HALF_LIFE)
    for place in range(len(history.slots)):
        weight = history.weights[place]
        if weight > 0:
            share = weight / (1 + abs(history.ages[place] - newest) / HALF_LIFE) / total
            candidate_set.signals[touch(candidate_set, history.slots[place]), column] += share


@kernel
def _describe_each(batch: BatchArrays, lists: CandidateLists, candidate_set: CandidateArrays, column: int) -> None:
    for number in range(len(batch.requests)):
        taken, candidates = request_at(batch, number).taken, candidates_at(lists, number)
        if len(taken.slots) and len(candidates.slots):
            _gather(taken, candidate_set, column)
            move_signals(candidate_set, candidates, column, 1)
