"""The deep ranking networks. The log-odds of each are the sum of its parts, over field vectors v that join into x.

    fm           linear + pairs             Rendle (2010)
    wide_deep    wide + layers              Cheng et al. (2016)
    deepfm       linear + pairs + layers    Guo et al. (2017)
    dcn          cross + layers             Wang et al. (2017)

    wide      FTRL's log-odds
    linear    w · x
    pairs     w · sum over i < j of v(i) * v(j), the bi-interaction of NFM (He and Chua 2017)
    layers    w · MLP(x)
    cross     w · x(L), where x(l + 1) = x * (w(l) · x(l)) + b(l) + x(l)

Attention pooling of the history is from DIN (Zhou et al. 2018). The code runs on arrays and on tensors alike.
"""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from freshrec.core.settings.deep import DeepSettings
from freshrec.online_models.neural.attention import Array, attend, new_attention, relu
from freshrec.online_models.neural.bags import Bags, padded
from freshrec.online_models.neural.inputs import FAMILIES, Inputs
from freshrec.online_models.neural.table import Table
from freshrec.online_models.neural.weights import Weights

PARTS = {
    "fm": {"linear", "pairs"},
    "wide_deep": {"wide", "layers"},
    "deepfm": {"linear", "pairs", "layers"},
    "dcn": {"cross", "layers"},
}
FIELDS = FAMILIES + 2  # with the candidate and the pooled history
ATTENTION_UNITS = 16
_FIRST_PAIR_WEIGHT = 0.1
_FAR_BELOW = -1e4

Dense = Mapping[str, Array]


class Embedded(NamedTuple):
    families: Array  # [example, family, width]
    candidates: Array  # [example, width]
    history: Array  # [list, place, width], zero where there is no item
    mask: Array  # [list, place]
    lists: Array  # the list of each example
    wide: Array  # FTRL's log-odds


def new_weights(settings: DeepSettings, seed: int) -> Weights:
    """Only the chosen parts have weights."""
    parts, random, width = PARTS[settings.model], np.random.default_rng(seed), settings.dimensions
    flat = FIELDS * width
    dense: dict[str, np.ndarray] = {}
    if settings.pooling == "attention":
        dense |= new_attention(width, ATTENTION_UNITS, random)
    if "linear" in parts:
        dense["linear"] = random.normal(0, flat**-0.5, flat)
    if "pairs" in parts:
        dense["pairs_output"] = np.full(width, _FIRST_PAIR_WEIGHT)
    if "cross" in parts:
        dense["cross"] = random.normal(0, flat**-0.5, (settings.cross_layers, flat))
        dense["cross_bias"] = np.zeros((settings.cross_layers, flat))
        dense["cross_output"] = random.normal(0, flat**-0.5, flat)
    if "layers" in parts:
        for layer, (inputs, outputs) in enumerate(pairwise([flat, *settings.hidden])):
            dense[f"layer{layer}"] = random.normal(0, (2 / inputs) ** 0.5, (inputs, outputs))
            dense[f"bias{layer}"] = np.zeros(outputs)
        dense["layers_output"] = random.normal(0, flat**-0.5, settings.hidden[-1])
    return Weights(Table(width, settings.features), {name: each.astype(np.float32) for name, each in dense.items()})


def embedded(inputs: Inputs, embed: Callable[[Bags], Array], convert: Callable[[np.ndarray], Array]) -> Embedded:
    """An item has one vector, as a candidate and in a history."""
    mask, count = (inputs.history != 0).astype(np.float32), len(inputs.examples)
    families = embed(inputs.families).reshape(count, FAMILIES, -1)
    candidates = embed(padded(inputs.examples["item"][:, None], np.ones((count, 1))))
    history = embed(padded(inputs.history.reshape(-1, 1), mask.reshape(-1, 1))).reshape(*mask.shape, -1)
    wide = inputs.examples["wide"].copy()
    return Embedded(families, candidates, history, convert(mask), convert(inputs.lists), convert(wide))


def logits(dense: Dense, settings: DeepSettings, vectors: Embedded) -> Array:
    """The log-odds of a click on each example."""
    interest = pooled(dense, settings.pooling, vectors)
    fields = _joined([vectors.families, vectors.candidates[:, None], interest[:, None]])
    parts, flat, terms = PARTS[settings.model], fields.reshape(len(fields), -1), []
    if "wide" in parts:
        terms.append(vectors.wide)
    if "linear" in parts:
        terms.append(flat @ dense["linear"])
    if "pairs" in parts:
        terms.append(bi_interaction(fields) @ dense["pairs_output"])
    if "cross" in parts:
        terms.append(crossed(flat, dense["cross"], dense["cross_bias"]) @ dense["cross_output"])
    if "layers" in parts:
        for layer in range(len(settings.hidden)):
            flat = relu(flat @ dense[f"layer{layer}"] + dense[f"bias{layer}"])
        terms.append(flat @ dense["layers_output"])
    return sum(terms)


def pooled(dense: Dense, pooling: str, vectors: Embedded) -> Array:
    """The history as one vector for each example. An empty history gives zeros."""
    _, candidates, history, mask, lists, _ = vectors
    sizes = mask.sum(1)[:, None].clip(min=1)
    if pooling == "attention":
        return attend(dense, candidates[:, None], history[lists], (mask / sizes)[lists])[:, 0]
    if pooling == "max":
        return (_largest(history + _FAR_BELOW * (1 - mask[:, :, None])) * mask[:, :1])[lists]
    if pooling == "bi_interaction":  # the mean stands for NFM's linear term, without which one item would count nothing
        return ((history.sum(1) + bi_interaction(history)) / sizes)[lists]
    return (history.sum(1) / sizes)[lists]


def bi_interaction(vectors: Array) -> Array:
    """The sum of the element-wise products of all pairs along the second axis, in linear time."""
    total = vectors.sum(1)
    return (total * total - (vectors * vectors).sum(1)) / 2


def crossed(first: Array, weights: Array, biases: Array) -> Array:
    """Each layer raises the degree of the polynomial by one."""
    result = first
    for weight, bias in zip(weights, biases, strict=True):
        result = first * (result @ weight)[:, None] + bias + result
    return result


def _largest(vectors: Array) -> Array:
    return vectors.max(1) if isinstance(vectors, np.ndarray) else vectors.amax(1)


def _joined(parts: list[Array]) -> Array:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts, 1)
    import torch

    return torch.cat(parts, 1)
