"""ItemCF (Sarwar et al. 2001; Deshpande and Karypis 2004): items that co-occur with, or follow, the user's latest.

    signal(j) = sum over the liked items i of w(i) * s(i, j)

The weights w fall with the distance from the latest item, and add up to 1. Each signal has its own s:

    follows      next(i, j) / (sum over k of next(i, k) + 1), at a fast and a slow decay (Ludewig and Jannach 2018)
    together     together(i, j) / (sum over k of together(i, k) + 1)
    similar      together(i, j) / sqrt(count(i) * count(j)), or together(i, j) / count(i) if `conditional`
    agreement    p / (p + 0.01), where p is the s of `together`
"""

import math
from typing import NamedTuple

import numpy as np

from freshrec.core.settings import Settings
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.arena import ArenaArrays
from freshrec.online_models.structures.decayed_rows import Decay, cell_of, share_scales
from freshrec.online_models.structures.heap import NODE
from freshrec.online_models.structures.kernels import bulk_kernel, inner_kernel, kernel, prefetch
from freshrec.recall.batch_candidates import (
    CandidateLists,
    Offers,
    candidates_at,
    eligibility_of,
    move_offers,
    move_signals,
)
from freshrec.recall.candidates import SPARE, CandidateArrays, offer_best, touch
from freshrec.recall.channel import Channel, Signal
from freshrec.recall.request import RequestContext
from freshrec.recall.request_batch import BatchArrays, RequestBatch, request_at

PRIOR_PAIRS = 1.0  # added to a row's total, so that one stray pair is not a certainty
FOLLOWED_ITEMS = 5
ENOUGH = 200  # items with evidence
NEGLIGIBLE = 1e-3  # of the chance of the next click: an item that gets less from a source is not taken up
_OLDEST = 30.0  # half-lives
FAINT_SHARE = 0.01  # a history item half agrees with an item that has this share of its row
_LAST_FAST, _LAST_SLOW, _NEXT_FAST, _NEXT_SLOW, _WITH_LAST, _TOGETHER, _NEAR_SIMILAR, _SIMILAR, _AGREEMENT = range(9)


class CooccurrenceView(NamedTuple):
    rows: ArenaArrays
    decay: Decay
    latest: float
    cosine: bool


class ItemCF(Channel):
    name = "itemcf"
    takes_batches = True

    @classmethod
    def signals(cls, settings: Settings) -> list[Signal]:
        return [
            Signal("follows last, fast", share=0.05),
            Signal("follows last, slow", share=0.05),
            Signal("follows recent, fast", share=0.1),
            Signal("follows recent, slow", share=0.2),
            Signal("together with last", share=0.05),
            Signal("together", share=0.2, likeness=1),
            Signal("similar to recent", share=0.03),
            Signal("similar", share=0.02, likeness=1),
            Signal("agreement", lift=3),
        ]

    def gather(self, request: RequestContext) -> None:
        if len(request.liked):
            _gather(_view(self.models), request.liked, request.ordered, request.candidate_set.arrays, self.column)

    def offer_each(self, batch: RequestBatch, offers: Offers, k: int) -> Offers:
        offers = offers.with_room(k)
        _offer_each(_view(self.models), batch.arrays, self._shares, np.empty(k, NODE), offers, self.column, self.bit)
        return offers

    def describe_each(self, batch: RequestBatch, lists: CandidateLists) -> None:
        _describe_each(_view(self.models), batch.arrays, lists, batch.scratch.candidate_set.arrays, self.column)


def similarities(models: SharedModels, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Returns ItemCF's similarities as [source, target], by the configured measure."""
    found = np.zeros((len(sources), len(targets)))
    keys = models.catalogue.slots.arrays.key
    _similarities(_view(models), keys, np.array(sources, np.int32), np.array(targets, np.int32), found)
    return found


def _view(models: SharedModels) -> CooccurrenceView:
    return CooccurrenceView(
        models.cooccurrence.arrays,
        models.cooccurrence.decay,
        models.latest,
        models.cooccurrence.similarity != "conditional",
    )


@inner_kernel
def _slow_scale(view: CooccurrenceView, slot: int) -> float:
    """What a row's slow counts are worth now. The floor keeps a row in use however old it is."""
    return 2.0 ** max((view.rows.heads[slot]["epoch"] - view.latest) * view.decay.slow_rate, -_OLDEST)


@inner_kernel
def _source_scale(view: CooccurrenceView, slot: int, epoch: float) -> float:
    """A similarity is a cell's `together`, times this of its row, times `_target_scale` of its item.

    The `epoch` cancels out. One near the row's own keeps both factors in range.
    """
    head = view.rows.heads[slot]
    if head["mass"] <= 0:
        return 0.0
    return (
        math.sqrt(2.0 ** ((head["epoch"] - epoch) * view.decay.slow_rate) / head["mass"])
        if view.cosine
        else 1 / head["mass"]
    )


@inner_kernel
def _target_scale(view: CooccurrenceView, slot: int, epoch: float) -> float:
    head = view.rows.heads[slot]
    if not view.cosine or head["mass"] <= 0:
        return 1.0
    return math.sqrt(2.0 ** min((epoch - head["epoch"]) * view.decay.slow_rate, 4 * _OLDEST) / head["mass"])


@kernel
def _similarities(
    view: CooccurrenceView, keys: np.ndarray, sources: np.ndarray, targets: np.ndarray, found: np.ndarray
) -> None:
    for row in range(len(sources)):
        epoch = view.rows.heads[sources[row]]["epoch"]
        for column in range(len(targets)):
            place = cell_of(view.rows, sources[row], targets[column], keys[targets[column]])
            if place >= 0:
                scale = _source_scale(view, sources[row], epoch) * _target_scale(view, targets[column], epoch)
                found[row, column] = view.rows.cells[place]["together"] * scale


@kernel
def _gather(
    view: CooccurrenceView, liked: np.ndarray, ordered: bool, candidate_set: CandidateArrays, column: int
) -> None:
    own, places = candidate_set.signals[:, column:], candidate_set.places
    near_total = far_total = strongest = 0.0
    epoch = -math.inf
    for back in range(len(liked)):
        epoch = max(epoch, view.rows.heads[liked[back]["slot"]]["epoch"])
        distance = 1 + back * ordered
        far_total += liked[back]["weight"] / math.sqrt(distance)
        if distance <= FOLLOWED_ITEMS:
            near_total += liked[back]["weight"] / distance
            strongest = max(strongest, liked[back]["weight"])
    for back in range(len(liked)):
        # A thin catalogue has few candidates, and should lose none.
        negligible = NEGLIGIBLE if candidate_set.size[0] > ENOUGH else 1e-12
        source, weight, distance = liked[back]["slot"], liked[back]["weight"], 1 + back * ordered
        last = weight / strongest if back == 0 and ordered else 0.0
        near = weight / distance / near_total if distance <= FOLLOWED_ITEMS else 0.0
        far = weight / math.sqrt(distance) / far_total
        head, scale = view.rows.heads[source], _slow_scale(view, source)
        fast, slow = share_scales(view.rows, source, view.latest, view.decay, PRIOR_PAIRS)
        together, similar = scale / (head["together"] * scale + PRIOR_PAIRS), _source_scale(view, source, epoch)
        faint, reach = FAINT_SHARE / together, max(last, near, far) * together
        cells = view.rows.cells[head["start"] : head["start"] + head["size"]]
        following = view.rows.heads[liked[min(back + 1, len(liked) - 1)]["slot"]]
        for start in range(0, len(cells), len(places)):
            # Which cells count cannot be predicted, so they are first listed with no branch.
            kept = 0
            for place in range(np.uint64(start), np.uint64(min(start + len(places), len(cells)))):
                prefetch(view.rows.cells, following["start"] + np.int64(place))
                cell, places[np.uint64(kept)] = cells[place], place
                is_known = candidate_set.row_of[np.uint32(cell["item"])] != SPARE
                kept += is_known | (cell["together"] * reach + near * fast * cell["fast"] >= negligible)
            for place in places[:kept]:
                cell = cells[place]
                count, signals = cell["together"], own[np.uint32(touch(candidate_set, cell["item"]))]
                signals[_TOGETHER] += np.float32(far * together * count)
                signals[_SIMILAR] += np.float32(far * similar * count)
                signals[_AGREEMENT] += np.float32(far * count / (count + faint))
                if near > 0:
                    signals[_NEXT_FAST] += np.float32(near * fast * cell["fast"])
                    signals[_NEXT_SLOW] += np.float32(near * slow * cell["slow"])
                    signals[_NEAR_SIMILAR] += np.float32(near * similar * count)
                if last > 0:
                    signals[_LAST_FAST] += last * fast * cell["fast"]
                    signals[_LAST_SLOW] += last * slow * cell["slow"]
                    signals[_WITH_LAST] += last * together * count
    for row in range(1, candidate_set.size[0]):
        prefetch(view.rows.heads, candidate_set.slots[min(row + 16, candidate_set.size[0] - 1)])
        target = _target_scale(view, candidate_set.slots[row], epoch)
        own[row, _SIMILAR] *= target
        own[row, _NEAR_SIMILAR] *= target


@bulk_kernel
def _offer_each(
    view: CooccurrenceView,
    batch: BatchArrays,
    shares: np.ndarray,
    heap: np.ndarray,
    offers: Offers,
    column: int,
    bit: int,
) -> None:
    for number in range(len(batch.requests)):
        request = request_at(batch, number)
        if len(request.liked):
            _gather(view, request.liked, request.ordered, offers.candidate_set, column)
            offer_best(offers.candidate_set, shares, column, heap, eligibility_of(offers, request, number), bit)
            move_offers(offers, number)


@bulk_kernel
def _describe_each(
    view: CooccurrenceView, batch: BatchArrays, lists: CandidateLists, candidate_set: CandidateArrays, column: int
) -> None:
    for number in range(len(batch.requests)):
        request, candidates = request_at(batch, number), candidates_at(lists, number)
        if len(request.liked) and len(candidates.slots):
            _gather(view, request.liked, request.ordered, candidate_set, column)
            move_signals(candidate_set, candidates, column, _AGREEMENT + 1)
