"""Remembers evicted items that were hidden, deleted, expiring or unpublished, so that they stay out if they return."""

import math

import numpy as np

from freshrec.core.clock import SKEW
from freshrec.online_models.catalogue.item_row import DATED, DELETED, HIDDEN
from freshrec.online_models.structures.field_times import NEVER

WITHDRAWN = np.dtype([("key", "u8"), ("flags", "i8"), ("expires", "f8"), ("published", "f8"), ("cleared", "f8")])


class WithdrawnItems:
    """A mark for each such item, sorted by key."""

    def __init__(self) -> None:
        self.marks = np.zeros(0, WITHDRAWN)

    def add(self, keys: np.ndarray, items: np.ndarray) -> None:
        """An item was under embargo if its `published` lies after its latest item event."""
        is_ahead = (items["flags"] & DATED != 0) & (items["published"] > items["updated"].clip(min=items["first_seen"]))
        embargo = np.where(is_ahead, items["published"], NEVER)
        marked = (items["flags"] & (HIDDEN | DELETED) != 0) | (items["expires"] < math.inf) | (embargo > NEVER)
        columns = [keys, items["flags"], items["expires"], embargo, np.maximum(items["updated"], items["cleared"])]
        if marked.any():
            gone = np.rec.fromarrays(columns, WITHDRAWN)[marked]
            self.marks = np.sort(np.concatenate([self.marks, gone]), order="key")

    def excludes(self, keys: np.ndarray, now: float) -> np.ndarray:
        """Which keys have a mark that keeps them out of lists at this time."""
        if not len(self.marks):
            return np.zeros(len(keys), np.bool_)
        found = self.marks[self._places(keys)]
        is_out = (found["flags"] & (HIDDEN | DELETED) != 0) | (found["expires"] <= now)
        return (found["key"] == keys) & (is_out | (found["published"] > now + SKEW))

    def restore(self, keys: np.ndarray, items: np.ndarray) -> None:
        """Moves the marks of returning items into their new catalogue rows."""
        if not len(self.marks):
            return
        places = self._places(keys)
        if (back := self.marks["key"][places] == keys).any():
            marks = self.marks[places[back]]
            has_embargo = marks["published"] > NEVER
            items["flags"][back] |= marks["flags"] & (HIDDEN | DELETED) | DATED * has_embargo
            items["expires"][back], items["cleared"][back] = marks["expires"], marks["cleared"]
            items["published"][back] = np.where(has_embargo, marks["published"], items["published"][back])
            self.marks = np.delete(self.marks, places[back])

    def _places(self, keys: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.marks["key"], keys).clip(max=len(self.marks) - 1)
