"""The requests of many training examples, as columns, so that a channel can take them all in one kernel."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from freshrec.core.events import Event, Fields
from freshrec.online_models.changes import PRECEDING
from freshrec.online_models.counts.cohorts import context_cohorts
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.kernels import inner_kernel, kernel
from freshrec.online_models.structures.ragged import Ragged, ragged
from freshrec.online_models.structures.slots import SlotArrays
from freshrec.online_models.users.history import UserHistories
from freshrec.online_models.users.profile import ResolvedHistory
from freshrec.recall.request import RECENT, RECENT_ITEMS, UserState, read_latest, resolve_history, without_dislikes
from freshrec.recall.scratch import Scratch, ScratchPool

_REQUEST = np.dtype([("taken", "i8"), ("liked", "i8"), ("phase", "i8")])  # the first two are lengths


class BatchArrays(NamedTuple):
    histories: UserHistories
    requests: np.ndarray  # of _REQUEST
    history: ResolvedHistory  # these two lie as the entries of `histories` do
    taken: ResolvedHistory
    liked: np.ndarray  # [request, place], padded with zeros
    cohorts: Ragged


class Request(NamedTuple):
    """One of a batch, as a kernel sees it. The fields are those of a `RequestContext`."""

    user: np.uint64
    now: float
    phase: int
    ordered: bool
    history: ResolvedHistory
    taken: ResolvedHistory
    liked: np.ndarray
    cohorts: np.ndarray


class RequestBatch:
    """It holds borrowed scratch until its `with` block ends. Whoever works on it calls `pause` between steps."""

    def __init__(
        self,
        models: SharedModels,
        histories: UserHistories,
        events: list[Event],
        user_fields: list[Fields],
        pool: ScratchPool,
        pause: Callable[[], None],
    ) -> None:
        self.histories, self.events, self.user_fields, self.pause = histories, events, user_fields, pause
        self.contexts = [event.context or {} for event in events]
        self.channel_state: dict[str, Any] = {}
        size, entries = len(events), len(histories.entries)
        history = ResolvedHistory(np.empty(entries, np.int32), *np.empty((2, entries), np.float32))
        cohorts = ragged(list(map(context_cohorts, self.contexts, user_fields)), np.uint64)
        liked, has_dislike = np.zeros((size, RECENT_ITEMS), RECENT), np.empty(size, np.bool_)
        self.arrays = BatchArrays(histories, np.empty(size, _REQUEST), history, history, liked, cohorts)
        slots, weights, latest = models.catalogue.slots.arrays, models.kinds.weight, np.empty(RECENT_ITEMS, PRECEDING)
        if _resolve_each(self.arrays, slots, weights, latest, has_dislike):
            self._drop_dislikes(has_dislike.nonzero()[0], slots, weights, latest)
        self._pool = pool
        self.scratch: Scratch = pool.borrow()
        self.scratch.candidate_set.clear(models.catalogue.slots.capacity)
        self.scratch.profile.reserve(models.fields)

    def __len__(self) -> int:
        return len(self.events)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.give_back(self.scratch)
        del self.scratch

    def liked(self, number: int) -> np.ndarray:
        return self.arrays.liked[number, : self.arrays.requests[number]["liked"]]

    def user_state(self, number: int) -> UserState:
        history = self.histories.entries[slice(*self.histories.spans[number])]
        return UserState(int(self.histories.users[number]), history, self.user_fields[number])

    def _drop_dislikes(self, numbers: np.ndarray, slots: SlotArrays, weights: np.ndarray, latest: np.ndarray) -> None:
        arrays, taken = self.arrays, ResolvedHistory(*map(np.copy, self.arrays.history))
        for number in numbers.tolist():
            (start, stop), request, liked = self.histories.spans[number], arrays.requests[number], arrays.liked[number]
            entries, now = self.histories.entries[start:stop], float(self.histories.times[number])
            kept = without_dislikes(entries["item"], taken.weights[start:stop])[0]
            request["taken"] = np.count_nonzero(kept)
            for array in taken:
                array[start : start + request["taken"]] = array[start:stop][kept]
            request["liked"], request["phase"] = read_latest(entries[kept], slots, weights, now, latest, liked)
        self.arrays = arrays._replace(taken=taken)


@inner_kernel
def _part(history: ResolvedHistory, start: int, stop: int) -> ResolvedHistory:
    return ResolvedHistory(history.slots[start:stop], history.weights[start:stop], history.ages[start:stop])


@inner_kernel
def request_at(batch: BatchArrays, number: int) -> Request:
    histories, own, cohorts = batch.histories, batch.requests[number], batch.cohorts
    start, stop = histories.spans[number, 0], histories.spans[number, 1]
    return Request(
        histories.users[number],
        histories.times[number],
        own["phase"],
        number >= 0,  # always true; Numba would compile a kernel again for a constant
        _part(batch.history, start, stop),
        _part(batch.taken, start, start + own["taken"]),
        batch.liked[number, : own["liked"]],
        cohorts.values[cohorts.ends[number] : cohorts.ends[number + 1]],
    )


@kernel
def _resolve_each(
    batch: BatchArrays, slots: SlotArrays, weights: np.ndarray, latest: np.ndarray, has_dislike: np.ndarray
) -> bool:
    """Leaves the liked items of a history with a dislike to the caller, and returns whether there is one."""
    histories, any_dislike = batch.histories, False
    for number in range(len(batch.requests)):
        own, start, stop = batch.requests[number], histories.spans[number, 0], histories.spans[number, 1]
        entries, now = histories.entries[start:stop], histories.times[number]
        has_dislike[number] = resolve_history(entries, slots, weights, now, _part(batch.history, start, stop))
        any_dislike |= has_dislike[number]
        if not has_dislike[number]:
            own["taken"] = stop - start
            own["liked"], own["phase"] = read_latest(entries, slots, weights, now, latest, batch.liked[number])
    return any_dislike
