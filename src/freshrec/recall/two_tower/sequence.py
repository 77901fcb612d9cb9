"""The user tower: a sequence model that reads a user's latest items and predicts the next one.

It is Fossil's pairing of the last item with a weighted history (He and McAuley 2016), under the tied item vectors,
feed-forward block and dropout of SASRec (Kang and McAuley 2018). For items v[0], v[1], ..., newest first:

    gate[i] = weight[i] * exp(gates[weight bucket, gap bucket]) / (i + 1) ** DECAY
    x = concatenate(normalized(v[0]) + context, normalized(sum of gate[i] * v[i]) + context)
    user = SCALE * (x @ linear + relu(x @ hidden + bias) @ output)

The decay is fixed: once the item vectors have memorised the training histories, a learned one grows too flat.
`encode` uses only what NumPy arrays and torch tensors have in common, so training and serving run the same code.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np

from freshrec.core.settings.neural import EmbeddingSettings
from freshrec.core.times import DAY, HOUR, MINUTE
from freshrec.online_models.neural.attention import Array, relu
from freshrec.online_models.neural.table import Table
from freshrec.online_models.neural.weights import Weights
from freshrec.online_models.structures.kernels import kernel
from freshrec.online_models.structures.slots import State

LAST, HISTORY = range(2)
POOLS = 2
DECAY = 0.8
SCALE = 7.0
CONTEXT_SCALE = 0.25  # an untrained feature's random vector must not drown the history
# Gaps are coarse, because a click's time is later than that of the request that led to it.
GAPS = (30 * MINUTE, 6 * HOUR, 2 * DAY, 14 * DAY)
WEIGHTS = (0.75, 1.5, 2.5, 3.5, 4.5, 7.0)  # feedback types are told apart by their weights
GATES = (len(GAPS) + 1) * (len(WEIGHTS) + 1)


def new_layers(width: int, hidden: int, seed: int) -> State:
    """Untrained, a user's vector is near those of their latest items."""
    layers = {
        "gates": np.zeros(POOLS * GATES),
        "linear": np.kron([[0.3], [1]], np.eye(width)),
        "hidden": np.random.default_rng(seed).normal(0, (POOLS * width) ** -0.5, (POOLS * width, hidden)),
        "bias": np.zeros(hidden),
        "output": np.zeros((hidden, width)),
    }
    return {name: each.astype(np.float32) for name, each in layers.items()}


def new_weights(settings: EmbeddingSettings, seed: int) -> Weights:
    return Weights(
        Table(settings.dimensions, settings.features), new_layers(settings.dimensions, settings.hidden, seed)
    )


def normalized(vectors: Array, damping: float) -> Array:
    """A vector whose squared length is well above `damping` gets unit length, and a shorter one stays short."""
    return vectors * ((vectors * vectors).sum(-1) + damping)[..., None] ** -0.5


@kernel
def describe_history(weights: np.ndarray, gaps: np.ndarray, shares: np.ndarray, gates: np.ndarray) -> None:
    """From weights and gaps by [user, place], fills each item's fixed share and its gate by [user, pool, place].

    Places are newest first, and a weight of zero marks no item.
    """
    for place in range(weights.shape[1]):
        decay = (place + 1) ** -DECAY
        for user in range(len(weights)):
            weight, gate = weights[user, place], 0
            for bound in WEIGHTS:
                gate += (len(GAPS) + 1) * (weight > bound)
            for bound in GAPS:
                gate += gaps[user, place] > bound
            shares[user, LAST, place], gates[user, LAST, place] = place == 0 and weight > 0, gate
            shares[user, HISTORY, place], gates[user, HISTORY, place] = weight * decay, GATES + gate


def encode(
    layers: Mapping[str, Array],
    pool: Callable[[Array], Array],
    shares: Array,
    gates: Array,
    context: Array,
    length: float,
    dropout: Callable[[Array], Array] = lambda values: values,
) -> Array:
    """The users' vectors, by [user, width].

    `pool` gives the sums of the histories' vectors by [user, pool, width], from a factor for each of `shares`.
    `context` is the sum of each user's own features. `length` is what the result is scaled to, or 0.
    """
    pooled = normalized(pool(shares * math.e ** layers["gates"][gates]), 0.03)
    # With an axis of one, NumPy multiplies a user at a time. For a whole batch it would start threads, which spin.
    inputs = (dropout(pooled) + CONTEXT_SCALE * context[:, None]).reshape(len(context), 1, -1)
    hidden = dropout(relu(inputs @ layers["hidden"] + layers["bias"]))
    users = dropout(inputs @ layers["linear"] + hidden @ layers["output"]).reshape(len(context), -1)
    return length * normalized(users, 1e-12) if length else SCALE * users
