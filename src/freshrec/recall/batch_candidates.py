"""The candidates of a batch of requests: what a channel offers to each, and the signals of each one's list."""

from typing import NamedTuple

import numpy as np

from freshrec.online_models.structures.kernels import counter, inner_kernel
from freshrec.recall.candidates import SPARE, CandidateArrays, Candidates, clear
from freshrec.recall.eligibility import EligibilityArrays, bar
from freshrec.recall.request_batch import Request

SLOT_BITS = 32


class CandidateLists(NamedTuple):
    candidates: Candidates
    ends: np.ndarray  # the list of request n lies from ends[n] to ends[n + 1]

    @classmethod
    def of(cls, slots: np.ndarray, ends: np.ndarray, signals: int) -> "CandidateLists":
        """With signals of zero."""
        blank = np.zeros((len(slots), signals), np.float32), np.zeros(len(slots), np.int32)
        return cls(Candidates(slots, *blank), ends)


class Offers(NamedTuple):
    """What one channel offers to the requests of a batch. No request is offered an item of its own history."""

    candidate_set: CandidateArrays
    eligibility: EligibilityArrays  # of any request, with the first of a stamp for each
    published_by: np.ndarray
    is_short: np.ndarray  # by request: too few items were eligible, so the channel's own `offer` must search on
    pairs: np.ndarray  # a request's number above `SLOT_BITS` bits of a slot
    size: np.ndarray

    def with_room(self, most: int) -> "Offers":
        """Empty, for a channel that offers each request so many items at most."""
        pairs = np.empty(most * len(self.is_short), np.int64)
        return self._replace(is_short=np.zeros_like(self.is_short), pairs=pairs, size=counter())


@inner_kernel
def candidates_at(lists: CandidateLists, number: int) -> Candidates:
    (slots, signals, offers), start, stop = lists.candidates, lists.ends[number], lists.ends[number + 1]
    return Candidates(slots[start:stop], signals[start:stop], offers[start:stop])


@inner_kernel
def move_signals(candidate_set: CandidateArrays, candidates: Candidates, column: int, count: int) -> None:
    """Gives the candidates the signals that a channel gathered, and clears the set for the next request."""
    for index in range(len(candidates.slots)):
        row = candidate_set.row_of[candidates.slots[index]]
        for signal in range(column, column + count if row != SPARE else column):
            candidates.signals[index, signal] = candidate_set.signals[row, signal]
    clear(candidate_set)


@inner_kernel
def eligibility_of(offers: Offers, request: Request, number: int) -> EligibilityArrays:
    """It holds until the next call."""
    common, stamp = offers.eligibility, offers.eligibility.stamp + number
    bar(common.barred, request.history.slots, stamp)
    return EligibilityArrays(
        common.items,
        common.barred,
        stamp,
        common.required,
        common.forbidden,
        request.now,
        offers.published_by[number],
        common.fields,
        common.ranges,
        common.pool,
        common.is_pool_exact,
    )


@inner_kernel
def move_offers(offers: Offers, number: int) -> None:
    """Takes what the candidate set was offered, and clears it for the next request."""
    candidate_set = offers.candidate_set
    for row in range(1, candidate_set.size[0]):
        if candidate_set.offers[row]:
            offers.pairs[offers.size[0]] = number << SLOT_BITS | candidate_set.slots[row]
            offers.size[0] += 1
    clear(candidate_set)
