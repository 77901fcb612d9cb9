"""Judges a deep ranker against FTRL, by what both predicted for the same lists before either learned from them."""

import math

import numpy as np

from freshrec.online_models import changes
from freshrec.online_models.changes import LabelledList, LateClick
from freshrec.online_models.linear.ftrl import sigmoid
from freshrec.online_models.linear.labelled_lists import examples_of
from freshrec.online_models.structures.kernels import kernel

FEWEST_LISTS = 100
LOSS, ORDER = range(2)  # a list's leads: the fall in its mean log loss, and the rise in its AUC


class OnlineComparison:
    """Keeps the deep ranker's leads on the latest `window` lists."""

    def __init__(self, window: int) -> None:
        self._leads, self._written = np.zeros((window, 2)), 0
        self._lists: dict[int, tuple[int, np.ndarray]] = {}  # the row and the examples of each, for late clicks

    @property
    def leads(self) -> np.ndarray:
        return self._leads[: self._written]

    @property
    def is_ahead(self) -> bool:
        """Whether the deep ranker's log loss is lower by two standard errors, and its order in lists is no worse."""
        return self._written >= FEWEST_LISTS and _is_ahead(self.leads)

    def record(self, change: changes.AnyChange) -> None:
        """Lists that no network scored, since none was trained yet, do not count."""
        if isinstance(change, LabelledList) and change.key not in self._lists and examples_of([change])["lift"].any():
            if len(self._lists) == len(self._leads):
                del self._lists[next(iter(self._lists))]
            row, examples = self._lists[change.key] = self._written % len(self._leads), examples_of([change])
            self._written += 1
            _compare(examples, self._leads[row])
        elif isinstance(change, LateClick) and change.key in self._lists:
            row, examples = self._lists[change.key]
            examples["label"][change.place] = True
            _compare(examples, self._leads[row])

    def dump(self) -> np.ndarray:
        """Returns the leads, oldest first."""
        return np.roll(self.leads, -(self._written % len(self._leads)), 0)

    def catch_up(self, leads: np.ndarray) -> None:
        """Takes another's record if it is longer, so that a process that starts need not wait for a verdict."""
        leads = leads[-len(self._leads) :]
        if len(leads) > self._written:
            self._leads[: len(leads)], self._written, self._lists = leads, len(leads), {}


@kernel
def _compare(examples: np.ndarray, leads: np.ndarray) -> None:
    loss = order = pairs = 0.0
    for one in examples:
        sign, deep = 1.0 if one["label"] else -1.0, one["wide"] + one["lift"]
        loss += math.log(sigmoid(sign * deep) / sigmoid(sign * one["wide"]))
        if one["label"]:
            for other in examples:
                if not other["label"]:
                    order += (
                        np.sign(deep - (other["wide"] + other["lift"])) - np.sign(one["wide"] - other["wide"])
                    ) / 2
                    pairs += 1
    leads[LOSS], leads[ORDER] = loss / len(examples), order / max(pairs, 1)


@kernel
def _is_ahead(leads: np.ndarray) -> bool:
    loss = squares = order = 0.0
    for row in range(len(leads)):
        loss, squares, order = loss + leads[row, LOSS], squares + leads[row, LOSS] ** 2, order + leads[row, ORDER]
    return loss > 2 * math.sqrt(max(squares - loss * loss / len(leads), 0.0)) and order >= 0
