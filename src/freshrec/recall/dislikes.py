"""What a user's dislikes take from the log-odds of other items.

The penalty is not learned, and no learned stage sees a dislike, so no weights can make a dislike raise its neighbours.
An item's nearest neighbours, by any measure that `similar` uses, all get the whole penalty. So they keep their order,
and pass no other item.
"""

import numpy as np

from freshrec.online_models.arena import ArenaArrays
from freshrec.online_models.kernels import kernel, rough_log2
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.slots import NOBODY
from freshrec.recall.background import background
from freshrec.recall.itemcf import similarities
from freshrec.recall.served import ServedTowers

PENALTY = 2.0  # in log-odds, for each unit of a dislike's weight
OWN_PENALTY = 8.0  # for the disliked item itself, where a query lets it in
SOFT_LIMIT = 20.0  # past about this, a sum of penalties grows as its logarithm, so that scores stay above zero
NEIGHBOURS = 20  # that get the whole penalty, or a tenth of a small catalogue
SHARPNESS = 4  # the power by which it falls off beyond them
NEAR_BEST = 0.6  # of the sample's best likeness: where an item has few neighbours, strangers do not make up the number


def dislike_penalties(models: SharedModels, dislikes: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """For each slot, zero or more. `dislikes` is a visit's."""
    if not len(dislikes) or not len(slots):
        return np.zeros(len(slots))
    sources, items = np.array(dislikes["slot"]), len(models.catalogue) - 1
    neighbours, sample = min(NEIGHBOURS, 1 + items // 10), background(len(models.catalogue))
    closeness = _co_occurrence(models, sources, slots, neighbours)
    rank = max(len(sample) * neighbours // items, min(neighbours, 2))  # of the last neighbour, within the sample
    for values in _content_measures(models, sources, np.concatenate([slots, sample])):
        values[:, len(slots) :][sources[:, None] == sample] = np.nan
        np.fmax(closeness, _against_sample(values[:, : len(slots)], values[:, len(slots) :], rank), out=closeness)
    total = PENALTY * dislikes["weight"] @ closeness.clip(0, 1) ** SHARPNESS + OWN_PENALTY * np.isin(slots, sources)
    return SOFT_LIMIT * np.log1p(total / SOFT_LIMIT)


def _co_occurrence(models: SharedModels, sources: np.ndarray, targets: np.ndarray, neighbours: int) -> np.ndarray:
    """[source, target]: ItemCF's likeness over that of the source's last neighbour, alone and as `similar` adds it."""
    distinct, places = np.unique(targets, return_inverse=True)
    closeness = np.zeros((len(sources), len(distinct)))
    for row, source in enumerate(sources.tolist()):
        cells = models.pairs.row(source)
        cells = cells[(cells["item"] != NOBODY) & (cells["together"] > 0)]
        if count := min(neighbours, len(cells)):
            similarity = similarities(models, sources[row : row + 1], cells["item"])[0]
            measures = np.stack([similarity, similarity + cells["together"] / cells["together"].sum()])
            relative = (measures / (np.sort(measures)[:, -count, None] + 1e-30)).max(axis=0)
            columns = distinct.searchsorted(cells["item"]).clip(max=len(distinct) - 1)
            asked = distinct[columns] == cells["item"]
            closeness[row, columns[asked]] = relative[asked]
    return closeness[:, places]


def _content_measures(models: SharedModels, sources: np.ndarray, targets: np.ndarray) -> list[np.ndarray]:
    """Each by [source, target], with NaN where it cannot tell."""
    fields, measures = models.fields, []
    if fields.tags:
        measures.append(np.zeros((len(sources), len(targets))))
        rarities = np.zeros(len(fields.tags), np.float32)
        _share_tags(fields.cells.arrays, fields.tag_sizes, len(models.catalogue), rarities, sources, targets, *measures)
    if served := models.attachments.get(ServedTowers.name):
        keys = models.catalogue.slots.arrays.key
        first, second = (_directions(served.space.vectors_of(keys[slots])) for slots in (sources, targets))
        measures += [first @ second.T, served.supplied.cosines(sources, targets)]
    return measures


def _directions(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, np.nan)


def _against_sample(values: np.ndarray, sample: np.ndarray, rank: int) -> np.ndarray:
    """Rescales each row so that its sample's mean is 0, and its value of that rank is 1."""
    known = np.count_nonzero(~np.isnan(sample), axis=1)
    mean = np.nansum(sample, axis=1) / known.clip(min=1)
    ranks = np.ceil(rank * known / sample.shape[1]).astype(int).clip(1, sample.shape[1])
    falling = -np.sort(mean[:, None] - sample)
    high = np.fmax(falling[np.arange(len(sample)), ranks - 1], NEAR_BEST * falling[:, 0])
    return (values - mean[:, None]) / np.fmax(high, 1e-3)[:, None]


@kernel
def _share_tags(
    fields: ArenaArrays,
    tag_sizes: np.ndarray,
    items: int,
    rarities: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    shared: np.ndarray,
) -> None:
    """Sums the rarities of the tags that each pair shares. `rarities` is by tag, and zero before and after."""
    for row in range(len(sources)):
        own = fields.heads[sources[row]]
        own_cells = fields.cells[own["start"] : own["start"] + own["size"]]
        for place in range(len(own_cells)):
            tag = own_cells[place]["tag"]
            if tag >= 0:
                rarities[tag] = rough_log2(1 + items / tag_sizes[tag])
        for column in range(len(targets)):
            head = fields.heads[targets[column]]
            for place in range(head["start"], head["start"] + head["size"]):
                tag = fields.cells[place]["tag"]
                if tag >= 0:
                    shared[row, column] += rarities[tag]
        for place in range(len(own_cells)):
            tag = own_cells[place]["tag"]
            if tag >= 0:
                rarities[tag] = 0
