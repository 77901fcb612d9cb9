"""The latest feedback, each with what was known of its user just before: what neural models learn from."""

from collections import deque
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

import numpy as np

from freshrec.core.keys import keys_of
from freshrec.online_models import changes
from freshrec.online_models.counts.cohorts import MAX_CONTEXT_COHORTS
from freshrec.online_models.structures.kernels import bulk_kernel
from freshrec.recall.two_tower.query_tower import query_cells

ERASED, LIKED, DISLIKED, SHOWN = range(4)
MAX_SEARCHES = 50_000


class Search(NamedTuple):
    """A click that a search drew."""

    user: int
    sample: bytes  # a copy of its row, so that rare searches outlast the ring
    cells: bytes  # the query's features


class Samples:
    """A ring. `record` only queues; `take` needs the same lock, and `absorb` none.

    The changelog carries a user's latest `window` items. The rest of a history comes from their previous sample.
    """

    def __init__(self, capacity: int, history: int, keeps_shown: bool, window: int = 10) -> None:
        own = [("user", "u8"), ("item", "u8"), ("time", "f8"), ("kind", "i4"), ("weight", "f4")]
        before = [("items", "u8", history), ("weights", "f4", history), ("gaps", "f4", history)]
        self._ring = np.zeros(capacity, np.dtype([*own, ("cohorts", "u8", 1 + MAX_CONTEXT_COHORTS), *before]))
        self.dtype, self._keeps_shown = self._ring.dtype, keeps_shown
        self._window = window
        self._latest = np.zeros(4 * capacity, np.int32)  # by a hash of the user: the row of their latest click
        self.searches: list[Search] = []  # oldest first
        self._searched: deque[changes.Searched] = deque(maxlen=MAX_SEARCHES)
        self._queue: deque[changes.Feedback | changes.ShownLists] = deque()
        self._queued = 0
        self._deleted: set[int] = set()
        self._written = 0
        self.clicks = 0  # all that were ever absorbed

    def __len__(self) -> int:
        return min(self._written, len(self._ring))

    def record(self, change: changes.AnyChange) -> None:
        if isinstance(change, changes.Feedback) or (self._keeps_shown and isinstance(change, changes.ShownLists)):
            self._queue.append(change)
            self._queued += len(change.items)
            while self._queued - len(self._queue[0].items) >= len(self._ring):
                self._queued -= len(self._queue.popleft().items)
        elif isinstance(change, changes.Searched):
            self._searched.append(change)
        elif isinstance(change, changes.UserDeletion):
            self._deleted.add(change.user)

    def take(self) -> tuple[list, set[int]]:
        taken = [*self._queue, *self._searched], self._deleted
        self._searched.clear()
        self._queue, self._queued, self._deleted = deque(), 0, set()
        return taken

    def absorb(self, queue: Iterable, deleted: set[int]) -> None:
        written = self._written
        for kind, run in groupby(queue, type):
            if kind is changes.Feedback:
                self._add_feedback(list(run))
            elif kind is changes.Searched:
                self._add_searches(run, self.span(max(len(self) - (self._written - written), 0), len(self)))
            else:
                for shown in run:
                    self._add_shown(shown)
        if deleted:
            kept = self._ring[: len(self)]
            kept[np.isin(kept["user"], np.array(list(deleted), np.uint64))] = 0
            self.searches = [search for search in self.searches if search.user not in deleted]

    def span(self, start: int, stop: int) -> np.ndarray:
        """Rows in order, where 0 is the oldest. Not to be changed: it may be a view."""
        first = (self._written - len(self) + start) % len(self._ring)
        rows = self._ring[first : first + stop - start]
        return rows if len(rows) == stop - start else np.concatenate([rows, self._ring[: stop - start - len(rows)]])

    def liked(self) -> tuple[np.ndarray, np.ndarray]:
        """The item and the weight of each sample of positive feedback, in no order."""
        rows = self._ring[: len(self)]
        is_liked = rows["kind"] == LIKED
        return rows["item"][is_liked], rows["weight"][is_liked]

    def _add_feedback(self, run: list[changes.Feedback]) -> None:
        rows = np.frombuffer(b"".join([each.rows for each in run]), changes.FEEDBACK_ROW)
        preceding = np.frombuffer(b"".join([each.preceding for each in run]), changes.PRECEDING)
        cohorts = np.frombuffer(b"".join([each.cohorts for each in run]), np.uint64)
        written = self._written
        self._written = _write(self._ring, self._written, rows, preceding, cohorts)
        first = max(written, self._written - len(self._ring))
        _extend_histories(self._ring, first, self._written, self._latest, self._window)
        self.clicks += int(np.count_nonzero(rows["weight"] > 0))

    def _add_searches(self, run: Iterable[changes.Searched], rows: np.ndarray) -> None:
        """A click whose row is not among the new `rows`, such as a repeat, goes without a history."""
        liked = np.flatnonzero(rows["kind"] == LIKED)
        pairs = zip(rows["user"][liked].tolist(), rows["item"][liked].tolist(), strict=True)
        row_of = dict(zip(pairs, liked.tolist(), strict=True))
        for each in run:
            row = row_of.get((each.user, each.item))
            sample = np.zeros(1, self.dtype) if row is None else rows[row : row + 1].copy()
            sample["user"], sample["item"] = each.user, each.item
            if len(cells := query_cells(each.query)):
                self.searches.append(Search(each.user, sample.tobytes(), cells.tobytes()))
        del self.searches[:-MAX_SEARCHES]

    def _add_shown(self, shown: changes.ShownLists) -> None:
        rows, lists = np.zeros(len(shown.items), self._ring.dtype), np.frombuffer(shown.lists, changes.SHOWN_LIST)
        rows["user"], rows["item"] = lists["user"].repeat(lists["size"]), keys_of(shown.items)
        rows["kind"], rows["weight"] = SHOWN, 1
        self._ring[(self._written + np.arange(len(rows))) % len(self._ring)] = rows
        self._written += len(rows)


@bulk_kernel
def _write(ring: np.ndarray, written: int, rows: np.ndarray, preceding: np.ndarray, cohorts: np.ndarray) -> int:
    before = cohort = 0
    for index in range(len(rows)):
        row, sample = rows[index], ring[written % len(ring)]
        if row["weight"] != 0:
            written += 1
            sample["user"], sample["item"], sample["weight"] = row["user"], row["item"], abs(row["weight"])
            sample["kind"], sample["time"] = LIKED if row["weight"] > 0 else DISLIKED, row["time"]
            for place in range(len(sample["cohorts"])):
                sample["cohorts"][place] = cohorts[cohort + place] if place < row["cohorts"] else np.uint64(0)
            for place in range(len(sample["items"])):
                sample["items"][place] = sample["weights"][place] = sample["gaps"][place] = 0
                if place < row["preceding"] and preceding[before + place]["gap"] >= 0:  # not what followed it
                    earlier = preceding[before + place]
                    sample["items"][place], sample["weights"][place] = earlier["item"], earlier["weight"]
                    sample["gaps"][place] = earlier["gap"]
        before, cohort = before + row["preceding"], cohort + row["cohorts"]
    return written


@bulk_kernel
def _extend_histories(ring: np.ndarray, start: int, stop: int, latest: np.ndarray, window: int) -> None:
    """A history shorter than the window is whole, or was cut on purpose, as for a click that is not trusted."""
    for written in range(start, stop):
        row = written % len(ring)
        sample = ring[row]
        if sample["kind"] != LIKED:
            continue
        cell = sample["user"] % np.uint64(len(latest))
        previous, items = ring[latest[cell]], sample["items"]
        is_known = previous["user"] == sample["user"] and latest[cell] != row
        if is_known and previous["time"] > sample["time"]:
            continue
        latest[cell] = row
        if not is_known or window >= len(items) or items[window - 1] == 0:
            continue
        count = window
        for place in range(len(items)):
            item = previous["items"][place]
            is_new = item != 0 and item != sample["item"] and count < len(items)
            for known in range(window):
                is_new &= items[known] != item
            if is_new:
                items[count], sample["weights"][count] = item, previous["weights"][place]
                sample["gaps"][count] = previous["gaps"][place] + sample["time"] - previous["time"]
                count += 1
