"""Scores a batch of training examples at once, with the kernels that the scorer uses for one request."""

from typing import NamedTuple

import numpy as np

from freshrec.online_models.catalogue.list_fields import ListFields
from freshrec.online_models.structures.ragged import sizes_of
from freshrec.online_models.structures.slots import NOBODY
from freshrec.ranking.features import FeatureMatrix
from freshrec.ranking.ranker import RankedItems
from freshrec.ranking.scoring import DEPTH, Scorer
from freshrec.ranking.user_features import BlendInputs, one_list, user_features_of_each
from freshrec.recall.batch_candidates import SLOT_BITS, CandidateLists
from freshrec.recall.exposure_records import Exposures, ShownItems
from freshrec.recall.request_batch import RequestBatch

NO_CHANNEL = "none"


class ScoredLists(NamedTuple):
    """Shown lists, as the ranker scores them at the positions that they had."""

    items: RankedItems
    ends: np.ndarray
    matrix: FeatureMatrix
    logits: np.ndarray
    channels: list[str]  # for each item, the one with the largest part of its mixture


def learn_blend(scorer: Scorer, batch: RequestBatch, clicked: np.ndarray) -> None:
    """Trains the blend on each request whose clicked slot recall offers. The models must not know these clicks yet."""
    numbers = np.arange(len(batch) + 1) << SLOT_BITS
    offered, clicks = scorer.recall.offer_each(batch, DEPTH), numbers[:-1] | clicked
    owners, is_found = offered >> SLOT_BITS, np.zeros(len(batch), np.bool_)
    is_found[owners[offered == clicks[owners]]] = True
    if not (is_found := is_found & (clicked != NOBODY)).any():
        return
    offered = np.sort(offered[is_found[owners]])
    offered = offered[np.append(True, offered[1:] != offered[:-1])]
    lists = scorer.recall.describe_each(batch, offered.astype(np.int32), offered.searchsorted(numbers))
    (users, ends, signals, items), places = blend_inputs(scorer, batch, lists), offered.searchsorted(clicks).tolist()
    for number in (sizes_of(ends) > 1).nonzero()[0].tolist():
        start, stop = ends[number : number + 2].tolist()
        inputs = one_list(users[number : number + 1], signals[start:stop], items[start:stop])
        scorer.blend.learn(inputs, places[number] - start)
        batch.pause()


def blend_inputs(scorer: Scorer, batch: RequestBatch, lists: CandidateLists) -> BlendInputs:
    users = user_features_of_each(batch, scorer.models.catalogue)
    return BlendInputs(users, lists.ends, lists.candidates.signals, scorer.item_features(lists.candidates))


def score_lists(
    scorer: Scorer,
    batch: RequestBatch,
    shown: ShownItems,
    exposures: Exposures,
    list_fields: ListFields | None = None,
    saved: dict[int, bytes] | None = None,
) -> ScoredLists:
    """`saved` has, by an item's place, what `saved_features` gave for it. That replaces its features of now."""
    lists = scorer.recall.describe_each(batch, shown.slots, shown.ends)
    inputs = blend_inputs(scorer, batch, lists)
    for place, packed in (saved or {}).items():
        signals = inputs.signals[place]
        signals[:] = np.frombuffer(packed, signals.dtype, len(signals))
        inputs.items[place] = np.frombuffer(packed, inputs.items.dtype, 1, signals.nbytes)[0]
    blended = scorer.blend.run(inputs)
    batch.pause()
    items = RankedItems(lists.candidates, shown.keys, inputs.items, blended.logits, shown.positions)
    matrix = scorer.ranker.matrix_of_each(
        batch, items, shown.ends, exposures, list_fields.arrays if list_fields else None
    )
    parts = np.zeros((len(shown.keys), 1 + len(scorer.recall.owners)))
    parts[:, 1:] = inputs.signals * blended.shares.repeat(sizes_of(shown.ends), axis=0)
    channels = list(map([NO_CHANNEL, *scorer.recall.owners].__getitem__, parts.argmax(axis=1).tolist()))
    return ScoredLists(items, shown.ends, matrix, scorer.ranker.model.logits(matrix.examples), channels)


def saved_features(scorer: Scorer, batch: RequestBatch, slots: np.ndarray) -> list[bytes]:
    """The signals and the item features of one item for each request."""
    candidates = scorer.recall.describe_each(batch, slots, np.arange(len(slots) + 1)).candidates
    features = zip(candidates.signals, scorer.item_features(candidates), strict=True)
    return [signals.tobytes() + item.tobytes() for signals, item in features]
