"""For each feedback type, how often two items are in the same basket.

    together[i, j] = the baskets that hold both i and j
    mass[i]        = the baskets that hold i

Both decay at ItemCF's slow half-life. A type takes no memory until it has had feedback.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from freshrec.core.settings.models import ItemCFSettings
from freshrec.online_models.changes import BASKET_ENTRY, Feedback
from freshrec.online_models.model import BatchBaskets, FeedbackBatch, Model, Resolved
from freshrec.online_models.structures.arena import ArenaArrays
from freshrec.online_models.structures.decayed_rows import Counts, Decay, DecayedRows, add, room_needed, scales_at
from freshrec.online_models.structures.kernels import bulk_kernel
from freshrec.online_models.structures.slots import NOBODY, Slots, State
from freshrec.online_models.trust import NEW_USER

NEW_USER_WEIGHT = 0.1  # of a basket that a feedback key sends under an id that has only just appeared


class _Pairs(NamedTuple):
    """Each row's item with each item of its basket, and first with itself."""

    rows: np.ndarray
    partners: np.ndarray
    weights: np.ndarray


def baskets_of(feedback: Feedback, first: int, count: int, known: int) -> BatchBaskets:
    """The baskets of `count` rows of a change, from row `first` on."""
    entries = entries_of_rows(np.frombuffer(feedback.baskets, BASKET_ENTRY), first, first + count)
    return BatchBaskets(entries, np.frombuffer(feedback.trust or b"", np.uint8)[first:], known)


def entries_of_rows(entries: np.ndarray, start: int, stop: int) -> np.ndarray:
    """The basket entries of a range of rows, with `start` as their row 0."""
    rows = entries["row"]
    own = entries[bisect_left(rows, start) : bisect_left(rows, stop)].copy()
    own["row"] -= start
    return own


class Baskets(Model):
    stored_name = "baskets"

    def __init__(self, settings: ItemCFSettings, slots: Slots) -> None:
        self._settings, self._slots = settings, slots
        self.by_kind: dict[int, DecayedRows] = {}

    def learn(self, batch: FeedbackBatch) -> None:
        if batch.baskets is None:
            return
        feedback, (entries, trust, known) = batch.resolved, batch.baskets
        rows, partners = np.array(entries["row"]), self._slots.find(np.array(entries["item"]))
        # An evicted item that a later row brings back was unknown in this row's turn.
        is_known = (partners != NOBODY) & (partners <= np.maximum.accumulate(feedback.slots).clip(min=known - 1)[rows])
        pairs = _Pairs(rows, partners, np.where(trust[rows] == NEW_USER, NEW_USER_WEIGHT, 1.0))
        kinds = feedback.rows["kind"][rows]
        for kind in set(kinds.tolist()):
            counts, own = self._counts_of(kind), _Pairs(*(column[is_known & (kinds == kind)] for column in pairs))
            done, needed = _learn(counts.arrays, feedback, own, 0, batch.keys, counts.decay)
            while needed:
                counts.make_room(needed)
                done, needed = _learn(counts.arrays, feedback, own, done, batch.keys, counts.decay)

    def keep(self, stay: np.ndarray, capacity: int) -> None:
        for counts in self.by_kind.values():
            counts.keep(stay, capacity)

    def renumber(self, new_slot: np.ndarray) -> None:
        for counts in self.by_kind.values():
            counts.renumber(new_slot)

    def rewind(self, time: float, latest: float) -> None:
        for counts in self.by_kind.values():
            counts.clip_epochs(time)

    def dump(self, size: int) -> State:
        states = {kind: self.by_kind[kind].dump(size) for kind in sorted(self.by_kind)}
        return {f"{kind} {name}": array for kind, state in states.items() for name, array in state.items()}

    def load(self, state: State, capacity: int) -> None:
        for kind in {name.split()[0] for name in state}:
            self._counts_of(int(kind)).load({name: state[f"{kind} {name}"] for name in ("heads", "cells")}, capacity)

    def _counts_of(self, kind: int) -> DecayedRows:
        if kind not in self.by_kind:
            half_life = self._settings.slow_half_life
            self.by_kind[kind] = DecayedRows(half_life, half_life, self._settings.neighbours)
            self.by_kind[kind].keep(np.arange(1), self._slots.capacity)
        return self.by_kind[kind]


@bulk_kernel
def _learn(
    counts: ArenaArrays, feedback: Resolved, pairs: _Pairs, first: int, keys: np.ndarray, decay: Decay
) -> tuple[int, int]:
    """Returns the pair at which it stopped, and the room that this pair needs."""
    for index in range(first, len(pairs.rows)):
        row, partner, weight = pairs.rows[index], pairs.partners[index], pairs.weights[index]
        item, time = feedback.slots[row], feedback.rows[row]["time"]
        needed = room_needed(counts, item, 1, decay) + room_needed(counts, partner, 1, decay)
        if counts.used[0] + needed > len(counts.cells):
            return index, needed
        own = weight * scales_at(counts, item, time, decay)[1]
        if partner == item:
            counts.heads[item]["mass"] += own
        else:
            add(counts, item, partner, Counts(0.0, 0.0, own), keys, decay)
            other = weight * scales_at(counts, partner, time, decay)[1]
            add(counts, partner, item, Counts(0.0, 0.0, other), keys, decay)
    return len(pairs.rows), 0
