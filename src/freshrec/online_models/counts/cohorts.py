"""Popularity within cohorts: users in the same session phase, or with the same value of a context or user field.

    count[cohort, item] = sum of weight * 2 ** ((time - now) / half_life) over the cohort's feedback on the item

It is kept at two half-lives, five minutes and two days.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import msgspec
import numpy as np

from freshrec.core.events import Fields
from freshrec.core.keys import key_of
from freshrec.core.times import DAY, HOUR, MINUTE
from freshrec.online_models.catalogue.cells import as_text, values_of
from freshrec.online_models.model import FeedbackBatch, Model, Resolved
from freshrec.online_models.structures.arena import ArenaArrays
from freshrec.online_models.structures.decayed_rows import Counts, Decay, DecayedRows, add, room_needed, scales_at
from freshrec.online_models.structures.kernels import inner_kernel, kernel, mix
from freshrec.online_models.structures.slots import NOBODY, SlotArrays, Slots, State, admit

BUDGET = 4096
MAX_CONTEXT_COHORTS = 8

# A session phase is the time since a user's last feedback, in coarse steps because a click comes after its request.
FIRST_VISIT, BROWSING = 0, 1
_PAUSES = (30 * MINUTE, 6 * HOUR, 2 * DAY)
PHASES = len(_PAUSES) + 2
_encode = msgspec.msgpack.Encoder().encode


@inner_kernel
def phase_of(history: np.ndarray, now: float) -> int:
    if not len(history):
        return FIRST_VISIT
    phase = BROWSING
    for pause in _PAUSES:
        phase += now - history[-1]["time"] > pause
    return phase


@kernel
def phase_cohort(phase: int) -> np.uint64:
    return mix(phase, 1)


def context_cohorts(context: Fields, user_fields: Fields) -> Sequence[int]:
    """A key for each value of the context, then of the user's fields. Long lists, such as vectors, are no cohorts."""
    if not context and not user_fields:
        return ()
    packed = _encode((context, user_fields))
    return _cached_cohorts(packed) if len(packed) < 500 else _cohorts(context, user_fields)


def _cohorts(context: Fields, user_fields: Fields) -> Sequence[int]:
    keys = (
        key_of(f"{source}.{name}\0{as_text(value)}")
        for source, fields in (("context", context), ("user", user_fields))
        for name in sorted(fields)
        if len(values := values_of(fields[name])) <= MAX_CONTEXT_COHORTS and name != "embedding"
        for value in values
    )
    return tuple(islice(keys, MAX_CONTEXT_COHORTS))


@lru_cache(BUDGET)
def _cached_cohorts(packed: bytes) -> Sequence[int]:
    return _cohorts(*msgspec.msgpack.decode(packed))


class CohortArrays(NamedTuple):
    slots: SlotArrays
    rows: ArenaArrays
    decay: Decay


class Cohorts(Model):
    """For each cohort, a bounded row of the items that its users liked."""

    stored_name = "cohorts"

    def __init__(self) -> None:
        self.slots = Slots(BUDGET)
        self.rows = DecayedRows(5 * MINUTE, 2 * DAY, 512)
        self.rows.keep(np.arange(1), self.slots.capacity)

    @property
    def arrays(self) -> CohortArrays:
        return CohortArrays(self.slots.arrays, self.rows.arrays, self.rows.decay)

    def learn(self, batch: FeedbackBatch) -> None:
        done = 0
        while True:
            done, needed = _learn(self.arrays, batch.discounted, batch.cohorts, done, batch.keys)
            if done < 0:
                return
            if needed:
                self.rows.make_room(needed)
            else:
                self.rows.keep(self.slots.make_room(), self.slots.capacity)

    def renumber(self, new_slot: np.ndarray) -> None:
        self.rows.renumber(new_slot)

    def rewind(self, time: float, latest: float) -> None:
        self.rows.clip_epochs(time)

    def dump(self, size: int) -> State:
        return self.slots.dump() | self.rows.dump(len(self.slots))

    def load(self, state: State, capacity: int) -> None:
        self.slots.load(state)
        self.rows.load(state, self.slots.capacity)


@kernel
def _learn(
    state: CohortArrays, feedback: Resolved, cohorts: np.ndarray, first: int, keys: np.ndarray
) -> tuple[int, int]:
    """Returns the place in `cohorts` at which it stopped, or -1, and the cells that it needs, or 0 for a slot."""
    (slots, rows, decay), end = state, 0
    for index in range(len(feedback.rows)):
        row = feedback.rows[index]
        start, end = end, end + row["cohorts"]
        for place in range(max(start, first), end):
            cohort = admit(slots, cohorts[place])
            if cohort == NOBODY:
                return place, 0
            needed = room_needed(rows, cohort, 1, decay)
            if rows.used[0] + needed > len(rows.cells):
                return place, needed
            fast, slow = scales_at(rows, cohort, row["time"], decay)
            add(
                rows,
                cohort,
                feedback.slots[index],
                Counts(row["weight"] * fast, row["weight"] * slow, 0.0),
                keys,
                decay,
            )
    return -1, 0
