"""Item co-occurrence, counted incrementally for ItemCF (Sarwar et al. 2001).

Feedback on item j, of weight w_j, pairs with each item i that the user liked d steps before it, of weight w_i:

    together[i, j] += min(w_i, w_j) / sqrt(d), and likewise together[j, i]
    follows[i, j]  += w_j / d
    mass[j]        += w_j

All counts decay, `follows` at both a fast and a slow half-life. Items of one basket are one step apart, and each
follows the other by half. The cosine similarity is together[i, j] / sqrt(mass[i] * mass[j]). With IUF, the inverse
user frequency of Breese, Heckerman and Kadie (1998), what is added to `together` and `mass` is divided by
log2(2 + the length of the user's history). `follows` is the sequential rules of Ludewig and Jannach (2018).
"""

import math
from typing import NamedTuple

import numpy as np

from freshrec.core.settings.models import ItemCFSettings
from freshrec.online_models.model import FeedbackBatch, Model, Resolved
from freshrec.online_models.structures.arena import ArenaArrays
from freshrec.online_models.structures.decayed_rows import (
    Counts,
    Decay,
    DecayedRows,
    add,
    prefetch_cell,
    room_needed,
    scales_at,
)
from freshrec.online_models.structures.kernels import bulk_kernel, inner_kernel
from freshrec.online_models.structures.slots import NOBODY


class PairRules(NamedTuple):
    decay: Decay
    damp: bool  # whether IUF applies
    by_time: bool  # a pair is as old as its earlier event; format 1 dated it by the later arrival


class Cooccurrence(DecayedRows, Model):
    """For each item, a bounded row of the items that co-occur with it."""

    stored_name = "pairs"

    def __init__(self, settings: ItemCFSettings, capacity: int) -> None:
        super().__init__(settings.fast_half_life, settings.slow_half_life, settings.neighbours)
        self.keep(np.arange(1), capacity)
        self.similarity = settings.similarity

    def learn(self, batch: FeedbackBatch) -> None:
        feedback, keys = batch.resolved, batch.keys
        rules = PairRules(self.decay, self.similarity == "iuf", batch.by_time)
        done, needed = _learn(self.arrays, feedback, 0, keys, rules)
        while needed:
            self.make_room(needed)
            done, needed = _learn(self.arrays, feedback, done, keys, rules)

    def rewind(self, time: float, latest: float) -> None:
        self.clip_epochs(time)


@bulk_kernel
def _learn(rows: ArenaArrays, feedback: Resolved, first: int, keys: np.ndarray, rules: PairRules) -> tuple[int, int]:
    """Returns the row at which it stopped, and the room that this row needs."""
    (decay, damp, by_time), end = rules, 0
    for index in range(len(feedback.rows)):
        row, item = feedback.rows[index], feedback.slots[index]
        start, end = end, end + row["preceding"]
        if index < first or row["weight"] <= 0:
            continue
        for other in feedback.preceding_slots[start:end]:
            prefetch_cell(rows, other, keys[item])
            prefetch_cell(rows, item, keys[other])
        needed = room_needed(rows, item, end - start, decay)
        if rows.used[0] + 2 * decay.limit * (end - start + 1) > len(rows.cells):
            for place in range(start, end):
                needed += room_needed(rows, feedback.preceding_slots[place], 1, decay)
            if rows.used[0] + needed > len(rows.cells):
                return index, needed
        weight = row["weight"] / math.log2(2 + row["history"]) if damp else row["weight"]
        own_fast, own_slow = scales_at(rows, item, row["time"], decay)
        rows.heads[item]["mass"] += weight * own_slow
        later = 0  # how many of the items so far came after the row, which arrived late
        for place in range(start, end):
            other, earlier = feedback.preceding_slots[place], feedback.preceding[place]
            steps, siblings, age = place - start, int(row["siblings"]), max(earlier["gap"], 0.0) * by_time
            if by_time and earlier["gap"] < 0:
                steps, siblings, later = later, 0, later + 1
            if other == NOBODY:
                continue
            forward, backward = _direction(steps, siblings, earlier["gap"])
            recent, kept = 2.0 ** (-abs(earlier["gap"]) * decay.fast_rate), 2.0 ** (-age * decay.slow_rate)
            together = (
                weight * min(1, earlier["weight"] / row["weight"]) / math.sqrt(1 + max(0, steps + 1 - max(1, siblings)))
            )
            follows, precedes = forward * row["weight"], backward * earlier["weight"]
            fast, slow = scales_at(rows, other, row["time"] - age, decay)
            fast *= 1.0 if age else recent
            add(rows, other, item, Counts(follows * fast, follows * slow, together * slow), keys, decay)
            if by_time:  # the earlier event may have added nothing itself, and a cosine must not divide by that
                rows.heads[other]["mass"] = max(rows.heads[other]["mass"], together * slow)
            counts = Counts(precedes * recent * own_fast, precedes * kept * own_slow, together * kept * own_slow)
            add(rows, item, other, counts, keys, decay)
    return len(feedback.rows), 0


@inner_kernel
def _direction(steps_back: int, siblings: int, gap: float) -> tuple[float, float]:
    """How much of a pair counts as "the item followed", and how much as "it came first"."""
    if steps_back < siblings:
        return 0.5, 0.5  # a basket has no order
    closeness = 1 / (1 + steps_back - siblings)
    return (closeness, 0.0) if gap >= 0 else (0.0, closeness)
