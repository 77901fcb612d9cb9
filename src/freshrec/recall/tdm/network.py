"""The scorer of Tree-based Deep Match (Zhu et al. 2018). Training runs it on tensors, and serving on arrays.

    x          = node * (the history, pooled by attention to the node), for each time window
    preference = linear · x + output · relu(W x + V node + bias) + node · (the user's context and fields)

The preference is the log of how much likelier this user is than everyone to click next on an item under the node.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from freshrec.core.settings.tree import TreeSettings
from freshrec.online_models.neural.attention import Array, activations, new_attention, relu
from freshrec.online_models.neural.table import Table
from freshrec.online_models.neural.weights import Weights
from freshrec.online_models.structures.kernels import kernel
from freshrec.recall.two_tower.towers import SESSION_GAP

LAST, SESSION, PROFILE = range(3)
POOLS = 3
FADE = 0.75  # of an item's share in the session, with each later click


class Users(NamedTuple):
    history: Array  # [user, place, width], newest first
    shares: Array  # [user, window, place]
    own: Array  # [user, width]: the sum of their context's and fields' vectors


def new_tree_weights(settings: TreeSettings, seed: int) -> Weights:
    """Untrained, a node scores by its inner product with the history."""
    width, hidden, random = settings.dimensions, settings.hidden, np.random.default_rng(seed)
    dense = {
        "linear": np.ones(POOLS * width),
        "products": random.normal(0, width**-0.5, (POOLS * width, hidden)),
        "node": random.normal(0, width**-0.5, (width, hidden)),
        "bias": np.zeros(hidden),
        "output": np.zeros(hidden),
    } | new_attention(width, settings.attention, random)
    return Weights(Table(width, settings.features), {name: each.astype(np.float32) for name, each in dense.items()})


def windows(weights: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """The paper's time windows are three pools here: the last item, the session and the whole history."""
    shares = np.empty((len(weights), POOLS, weights.shape[1]), np.float32)
    share_history(np.ascontiguousarray(weights), np.ascontiguousarray(gaps), shares)
    return shares


@kernel
def share_history(weights: np.ndarray, gaps: np.ndarray, shares: np.ndarray) -> None:
    """Each item's share in each pool. All is by [user, place], newest first; a weight of zero marks no item."""
    for user in range(len(weights)):
        session = profile = 1e-9
        fade = 1.0
        for place in range(weights.shape[1]):
            weight = weights[user, place]
            shares[user, LAST, place] = place == 0 and weight > 0
            shares[user, SESSION, place] = weight * fade * (gaps[user, place] < SESSION_GAP)
            shares[user, PROFILE, place] = weight
            session, profile, fade = session + shares[user, SESSION, place], profile + weight, fade * FADE
        for place in range(weights.shape[1]):
            shares[user, SESSION, place] /= session
            shares[user, PROFILE, place] /= profile


def preferences(dense: Mapping[str, Array], users: Users, nodes: Array) -> Array:
    """From vectors by [user, node, width], a score by [user, node]."""
    size, count, width = nodes.shape
    attention = activations(dense, nodes, users.history)[:, :, None] * users.shares[:, None]
    pooled = (attention.reshape(size, count * POOLS, -1) @ users.history).reshape(size, count, POOLS, width)
    products = (pooled * nodes[:, :, None]).reshape(size, count, POOLS * width)
    hidden = relu(products @ dense["products"] + nodes @ dense["node"] + dense["bias"])
    return products @ dense["linear"] + hidden @ dense["output"] + (nodes @ users.own[:, :, None])[:, :, 0]
