"""The tree's loss on a batch: at each level, a softmax of the clicked leaf's ancestor against other nodes there."""

import numpy as np
import torch
from torch import Tensor

from freshrec.core.settings.tree import TreeSettings
from freshrec.recall.tdm.item_tree import ItemTree, first_level, node_bags
from freshrec.recall.tdm.network import Users, preferences, windows
from freshrec.training.loop import TrainingData
from freshrec.training.losses import sampled_softmax
from freshrec.training.tape import Tape
from freshrec.training.tower_loss import distinct, embed_cohorts, embed_items, gathered, weighted_sum


def batch_loss(
    tape: Tape,
    data: TrainingData,
    settings: TreeSettings,
    layout: tuple[ItemTree, np.ndarray],
    samples: np.ndarray,
    items: np.ndarray,
    learns: bool,
) -> Tensor:
    """`layout` has the leaf of each slot. `items` is slots by [example, item], the positive first."""
    (tree, leaf_of), (size, count), latest = layout, items.shape, slice(settings.history)
    history = data.catalogue.find(samples["items"][:, latest])
    vectors, rows, _ = embed_items(tape, data, np.concatenate([items.T.ravel(), history.ravel()]), size * learns)
    users = Users(
        gathered(tape, vectors, rows[items.size :].reshape(history.shape)),
        torch.from_numpy(windows(samples["weights"][:, latest], samples["gaps"][:, latest])),
        embed_cohorts(tape, samples),
    )
    nodes = gathered(tape, vectors, rows[: items.size].reshape(count, size).T)
    if heights := max(tree.width.bit_length() - first_level(settings.beam).bit_length(), 0):
        ancestors = leaf_of[items[:, : 1 + settings.inner_negatives]][:, None] >> np.arange(1, heights + 1)[:, None]
        inner, places = distinct(ancestors.ravel(), tree.width)
        own = tape.embed(node_bags(inner, np.ones(len(inner)))) + torch.from_numpy(tree.vectors[inner])
        nodes = torch.cat([nodes, gathered(tape, own, places.reshape(size, -1))], 1)
    scores = preferences(tape.dense, users, nodes)
    levels = scores[:, count:].reshape(size * heights, min(1 + settings.inner_negatives, count))
    above = sampled_softmax(levels[:, 0], levels[:, 1:]).reshape(size, heights).sum(1)
    return weighted_sum(sampled_softmax(scores[:, 0], scores[:, 1:count]) + above, samples)
