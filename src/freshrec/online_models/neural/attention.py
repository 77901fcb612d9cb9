"""DIN's local activation unit (Zhou et al. 2018): a history, pooled anew for each candidate.

For a candidate c and the history's items h:

    a(c, h) = 1 + output . relu(c W_candidate + h W_item + (c * h) W_product + bias)
    pooled(c) = sum of a(c, h) * h

It uses only what NumPy arrays and torch tensors have in common, so training and serving run the same code.

>>> dense = new_attention(4, 8, np.random.default_rng(0))
>>> attend(dense, np.ones((1, 3, 4)), np.ones((1, 5, 4)), np.ones((1, 5))).shape
(1, 3, 4)
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from freshrec.online_models.structures.slots import State

Array: TypeAlias = Any  # all NumPy arrays, or all torch tensors


def relu(values: Array) -> Array:
    return values.clip(min=0) if isinstance(values, np.ndarray) else values.relu()


def new_attention(width: int, hidden: int, random: np.random.Generator) -> State:
    """Entries for a model's dense weights. Untrained, every item has a weight of one."""
    dense = {name: random.normal(0, width**-0.5, (width, hidden)) for name in ("candidate", "item", "product")}
    dense |= {"bias": np.zeros(hidden), "output": np.zeros(hidden)}
    return {f"attention_{name}": array.astype(np.float32) for name, array in dense.items()}


def activations(dense: Mapping[str, Array], candidates: Array, history: Array) -> Array:
    """The weight of each item for each candidate, by [list, candidate, place]."""
    hidden = (candidates[:, :, None] * history[:, None]) @ dense["attention_product"]
    hidden = hidden + (candidates @ dense["attention_candidate"] + dense["attention_bias"])[:, :, None]
    hidden = hidden + (history @ dense["attention_item"])[:, None]
    return 1 + relu(hidden) @ dense["attention_output"]


def attend(dense: Mapping[str, Array], candidates: Array, history: Array, mask: Array) -> Array:
    """From [list, candidate, width] and [list, place, width], a weighted sum by [list, candidate, width].

    `mask` is floats by [list, place]: zero where there is no item, and else a factor on the item's weight.
    As in the paper there is no softmax, so the length of the sum says how strong the interest is.
    """
    return (activations(dense, candidates, history) * mask[:, None]) @ history
