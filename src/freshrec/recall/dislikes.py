"""What a user's dislikes take from the log-odds of other items.

The penalty is not learned, and no learned stage sees a dislike, so no weights can make a dislike raise its neighbours.
An item's nearest neighbours, by ItemCF alone and as `similar` gives them, all get the whole penalty. So they keep
their order, and pass no other item.
"""

from typing import NamedTuple

import numpy as np

from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.arena import ArenaArrays
from freshrec.online_models.structures.kernels import kernel, rough_log2
from freshrec.online_models.structures.slots import NOBODY
from freshrec.recall.background import background
from freshrec.recall.channels.itemcf import similarities
from freshrec.recall.loaded_model import LoadedTowers

PENALTY = 2.0  # in log-odds, for each unit of a dislike's weight
OWN_PENALTY = 8.0  # for the disliked item itself, where a query lets it in
SOFT_LIMIT = 20.0  # past about this, a sum of penalties grows as its logarithm, so that scores stay above zero
# So many get the whole penalty, by ItemCF alone and as `similar` gives them, but at most a tenth of the catalogue.
NEIGHBOURS, SIMILAR = 20, 8
SHARPNESS = 10  # the power by which it falls off beyond them
SAME_TAGS = 0.1  # the least share of the penalty for an item that has the disliked item's tags
TAGS, TOWERS, SUPPLIED = 0.1, 0.05, 0.5  # about what each adds, in `similar`, to the likeness of a neighbour
NEAR_BEST = 0.6  # of the sample's best likeness: where an item has few neighbours, strangers do not make up the number


class Row(NamedTuple):
    """The items that came together with one, by falling likeness."""

    items: np.ndarray
    similarity: np.ndarray  # ItemCF's
    likeness: np.ndarray  # that plus the item's share of the row, as in `similar`


def dislike_penalties(models: SharedModels, dislikes: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Returns each slot's penalty, which is zero or more. `dislikes` is a request's."""
    if not len(dislikes) or not len(slots):
        return np.zeros(len(slots))
    sources, most = np.array(dislikes["slot"]), 1 + (len(models.catalogue) - 1) // 10
    rows = [_row(models, source) for source in sources.tolist()]
    targets = np.unique(np.concatenate([slots, *(row.items[:NEIGHBOURS] for row in rows)]))
    content = _content(models, sources, targets, min(SIMILAR, most))
    weights = np.array([TAGS, TOWERS, SUPPLIED])[:, None, None] * ~np.isnan(content)
    content = np.nan_to_num(content)
    shares = SAME_TAGS * content[0]
    for place, row in enumerate(rows):
        columns = targets.searchsorted(row.items).clip(max=len(targets) - 1)
        asked, own_weights = targets[columns] == row.items, weights[:, place]
        likeness = (own_weights * content[:, place]).sum(axis=0)
        likeness[columns[asked]] += row.likeness[asked]
        last = _last_of_best(likeness[columns[:NEIGHBOURS]], min(SIMILAR, most))
        closeness = likeness / np.maximum(own_weights.max(axis=0), last)
        by_itemcf = row.similarity[asked] / _last_of_best(row.similarity, min(NEIGHBOURS, most))
        closeness[columns[asked]] = np.maximum(closeness[columns[asked]], by_itemcf)
        shares[place] = np.maximum(shares[place], closeness.clip(max=1) ** SHARPNESS)
    total = (PENALTY * dislikes["weight"] @ shares)[targets.searchsorted(slots)] + OWN_PENALTY * np.isin(slots, sources)
    return SOFT_LIMIT * np.log1p(total / SOFT_LIMIT)


def _row(models: SharedModels, source: int) -> Row:
    cells = models.cooccurrence.row(source)
    cells = cells[(cells["item"] != NOBODY) & (cells["together"] > 0)]
    similarity = similarities(models, np.array([source]), cells["item"])[0]
    likeness = similarity + cells["together"] / cells["together"].sum()
    order = np.argsort(-likeness, kind="stable")
    return Row(cells["item"][order], similarity[order], likeness[order])


def _last_of_best(values: np.ndarray, count: int) -> float:
    """Returns the least of the best `count` values, but above zero so that it can divide."""
    return max(np.sort(values)[-count:][0] if len(values) else 0.0, 1e-30)


def _content(models: SharedModels, sources: np.ndarray, slots: np.ndarray, neighbours: int) -> np.ndarray:
    """[measure, source, slot], by tags, towers and supplied vectors: 1 for a neighbour, NaN where it cannot tell."""
    fields, size = models.fields, len(models.catalogue)
    targets = np.concatenate([slots, sample := background(size)])
    values = np.full((3, len(sources), len(targets)), np.nan)
    if fields.tags:
        values[0], rarities = 0, np.zeros(len(fields.tags), np.float32)
        _share_tags(fields.cells.arrays, fields.tag_sizes, size, rarities, sources, targets, values[0])
        values[0, ~values[0].any(axis=1)] = np.nan
    if served := models.attachments.get(LoadedTowers.name):
        keys = models.catalogue.slots.arrays.key
        first, second = (_directions(served.space.vectors_of(keys[each])) for each in (sources, targets))
        values[1], values[2] = first @ second.T, served.supplied.cosines(sources, targets)
    own, sampled = values[..., : len(slots)], values[..., len(slots) :]
    sampled[:, sources[:, None] == sample] = np.nan
    rank = max(len(sample) * neighbours // (size - 1), min(neighbours, 2))  # of the last neighbour, within the sample
    return np.stack([_against_sample(*measure, rank) for measure in zip(own, sampled, strict=True)]).clip(0, 1)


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
