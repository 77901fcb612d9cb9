"""The ranker's labelled lists: how they are remembered, and how they enter a network."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from freshrec.online_models import changes
from freshrec.online_models.changes import EXAMPLE, LabelledList, LateClick
from freshrec.online_models.linear.ftrl import FEATURE
from freshrec.online_models.neural.bags import Bags, cells_of

FAMILIES = 10  # each of FTRL's families of features is a field; the last takes all later ones too: recall signals


class Inputs(NamedTuple):
    examples: np.ndarray
    lists: np.ndarray  # the list of each example
    families: Bags  # a bag for each example and family
    history: np.ndarray  # keys by [list, place]; zero where there is none


def examples_of(labelled_lists: Sequence[LabelledList]) -> np.ndarray:
    return np.frombuffer(bytearray().join([labelled.examples for labelled in labelled_lists]), EXAMPLE)


def size_of(labelled: LabelledList) -> int:
    return len(labelled.examples) // EXAMPLE.itemsize


def with_clicks(labelled: LabelledList, places: np.ndarray | int) -> LabelledList:
    examples = examples_of([labelled])
    examples["label"][places] = True
    return replace(labelled, examples=examples.tobytes())


def erased(labelled: LabelledList) -> LabelledList:
    """Of a deleted user. It keeps its size, so that a replay does not depend on whether it had left the label join."""
    return replace(labelled, user=0, history=b"", features=b"", families=b"")


def outcomes_of(labelled_lists: Sequence[LabelledList | LateClick]) -> tuple[list[float], list[bool]]:
    """The click rates that the deep ranker predicted, and the labels."""
    examples = examples_of([labelled for labelled in labelled_lists if isinstance(labelled, LabelledList)])
    logits = (examples["wide"] + examples["lift"]).clip(-35, 35)
    return (1 / (1 + np.exp(-logits))).tolist(), examples["label"].tolist()


def inputs_of(labelled_lists: Sequence[LabelledList]) -> Inputs:
    """A bag is divided by the root of its size, so that a family of many features drowns no other."""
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


class ReplayBuffer:
    """The latest lists, up to `capacity` examples."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._size = capacity, 0
        self._lists: OrderedDict[int, LabelledList] = OrderedDict()
        self.recorded = 0  # all examples that ever came

    def record(self, change: changes.AnyChange) -> None:
        match change:
            case LabelledList(key) if key not in self._lists:
                self._lists[key] = change
                self._size += size_of(change)
                self.recorded += size_of(change)
                while self._size > self._capacity:
                    self._size -= size_of(self._lists.popitem(last=False)[1])
            case LateClick(key, place) if key in self._lists:
                self._lists[key] = with_clicks(self._lists[key], place)
            case changes.UserDeletion(user):
                for labelled in [each for each in self._lists.values() if each.user == user]:
                    self._lists[labelled.key] = erased(labelled)

    def copy(self) -> list[LabelledList]:
        """Oldest first. It needs the same lock as `record`."""
        return [labelled for labelled in self._lists.values() if labelled.features]
