"""Reads and edits the packed examples of a `LabelledList`: one impression, with its labels."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from freshrec.online_models.changes import EXAMPLE, LabelledList, LateClick


def examples_of(labelled_lists: Sequence[LabelledList]) -> np.ndarray:
    return np.frombuffer(bytearray().join([labelled.examples for labelled in labelled_lists]), EXAMPLE)


def size_of(labelled: LabelledList) -> int:
    return len(labelled.examples) // EXAMPLE.itemsize


def with_clicks(labelled: LabelledList, places: np.ndarray | int) -> LabelledList:
    examples = examples_of([labelled])
    examples["label"][places] = True
    return replace(labelled, examples=examples.tobytes())


def erased(labelled: LabelledList) -> LabelledList:
    """A deleted user's list without their data. It keeps its size, so a replay does not depend on when it left."""
    return replace(labelled, user=0, history=b"", features=b"", families=b"")


def outcomes_of(labelled_lists: Sequence[LabelledList | LateClick]) -> tuple[list[float], list[bool]]:
    """The click rates that the deep ranker predicted, and the labels."""
    examples = examples_of([labelled for labelled in labelled_lists if isinstance(labelled, LabelledList)])
    logits = (examples["wide"] + examples["lift"]).clip(-35, 35)
    return (1 / (1 + np.exp(-logits))).tolist(), examples["label"].tolist()
