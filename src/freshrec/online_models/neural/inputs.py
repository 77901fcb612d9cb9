"""Turns labelled lists into the input arrays of a deep ranker."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from freshrec.online_models.changes import LabelledList
from freshrec.online_models.linear.ftrl import FEATURE
from freshrec.online_models.linear.labelled_lists import examples_of, size_of
from freshrec.online_models.neural.bags import Bags, cells_of

FAMILIES = 10  # each of FTRL's families of features is a field; the last takes all later ones too: recall signals


class Inputs(NamedTuple):
    """A batch of examples, with their features and their users' histories."""

    examples: np.ndarray
    lists: np.ndarray  # the list of each example
    families: Bags  # a bag for each example and family
    history: np.ndarray  # keys by [list, place]; zero where there is none


def inputs_of(labelled_lists: Sequence[LabelledList]) -> Inputs:
    """Each bag is divided by the root of its size, so that a family of many features does not outweigh the others."""
    examples = examples_of(labelled_lists)
    features = np.frombuffer(b"".join([labelled.features for labelled in labelled_lists]), FEATURE)
    families = np.frombuffer(b"".join([labelled.families for labelled in labelled_lists]), np.uint8)
    bags = np.repeat(np.arange(len(examples)) * FAMILIES, examples["features"]) + np.minimum(families, FAMILIES - 1)
    sizes, order = np.bincount(bags, minlength=len(examples) * FAMILIES), bags.argsort(kind="stable")
    values = features["value"][order] * np.repeat(np.maximum(sizes, 1) ** -0.5, sizes)
    history = np.zeros(
        (len(labelled_lists), max(1, *(len(labelled.history) // 8 for labelled in labelled_lists))), np.uint64
    )
    for row, labelled in zip(history, labelled_lists, strict=True):
        row[: len(labelled.history) // 8] = np.frombuffer(labelled.history, np.uint64)
    lists = np.repeat(np.arange(len(labelled_lists)), [size_of(labelled) for labelled in labelled_lists])
    return Inputs(
        examples, lists, Bags(cells_of(features["hash"][order], values), np.append(0, sizes.cumsum())), history
    )
