"""Joins impressions with their clicks for the ranker.

An impression's examples are made when it arrives, wait a little for their labels, and are then learned from. They stay
while there is room, so that a later click can correct its negative. Each list is also a row of the store, written in
the commit of its impression, so the join goes on after a restart and moves with its user's shard. That row takes
kilobytes, so later changes go in a small row beside it.

The wait is the online joiner of He et al., "Practical Lessons from Predicting Clicks on Ads at Facebook" (2014). With
p the predicted click rate, the log loss has the slope p - label in the logit. So an example that was learned as a
negative is corrected by one more step with the slope (p - 1) - p = -1.
"""

import math
import struct
from collections import OrderedDict
from collections.abc import Collection
from typing import TypeVar

import msgspec
import numpy as np

from freshrec.online_models.changes import LabelledList, LateClick
from freshrec.online_models.linear.ftrl import FEATURE, FTRL, Examples
from freshrec.online_models.linear.labelled_lists import with_clicks
from freshrec.online_models.structures.field_times import Moment
from freshrec.online_models.structures.ragged import ends_of, joined

TABLE = "examples"
BUDGET_BYTES = 64 << 20
EARLY_CLICKS = 10_000
DUE_ITEMS = 1024  # that are learned from in one call
_ITEM_OVERHEAD = 200
_UPDATE = "+"  # follows a list's name in the key of its `LabelUpdate`
_pack_name = struct.Struct(">3Q").pack

Shown = tuple[int, int, int]  # the keys of the user, the list and the item
T = TypeVar("T")


class Row(msgspec.Struct, array_like=True, tag=True, gc=False):
    user: int
    key: int  # of the list
    items: list[int]
    time: float  # of its event


class EarlyClick(Row):
    """An item's features just before a click that arrived ahead of its impression."""

    features: bytes
    number: int = 0  # rises from one row of either kind to the next
    name: str = ""  # its key in the store, which begins with its user's


class ListExamples(Row):
    """The examples of one impression, with their labels so far."""

    features: bytes
    sizes: bytes  # how many of those each item has
    offsets: bytes
    labels: list[bool]
    channels: list[str]
    labelled: LabelledList | None = None  # the same list in a deep ranker's form, without labels
    list_inputs: bytes = b""  # the list ranker's example
    due: float = 0.0
    learned: bool = False
    number: int = 0
    name: str = ""

    @property
    def size(self) -> int:
        overhead = _ITEM_OVERHEAD * (len(self.items) + 4)
        return (2 if self.labelled else 1) * len(self.features) + len(self.list_inputs) + overhead


class LabelUpdate(msgspec.Struct, array_like=True, tag=True, gc=False):
    """The fields of a `ListExamples` that have changed since it was stored."""

    name: str
    labels: list[bool]
    due: float
    learned: bool


AnyRow = EarlyClick | ListExamples
encode_row, decode_row = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(AnyRow | LabelUpdate).decode


def user_of(name: str) -> int:
    return int(name[:16], 16)


class LabelJoin:
    """Holds examples until their labels are due, then trains the model on them."""

    def __init__(self, model: FTRL, wait: float) -> None:
        self._model, self._wait = model, wait
        self.predictions: list[float] = []  # test-then-learn outcomes, for the owner to take
        self.labels: list[bool] = []
        self.labelled_lists: list[LabelledList | LateClick] = []  # likewise, for a deep ranker
        self.load([])

    def load(self, stored: Collection[AnyRow | LabelUpdate]) -> None:
        """Replaces the join's contents with stored rows."""
        self._waiting: OrderedDict[str, ListExamples] = OrderedDict()  # these three are by name, oldest first
        self._learned: OrderedDict[str, ListExamples] = OrderedDict()
        self._early: OrderedDict[str, EarlyClick] = OrderedDict()
        self._by_user: dict[int, dict[int, dict[str, AnyRow]]] = {}  # then by list and by name
        self._due: list[ListExamples] = []  # their wait is over, and `train` has yet to learn from them
        self._bytes = self._number = self._due_items = 0
        self._first_due = -math.inf  # no wait ends before this
        self._changed: dict[str, AnyRow | None] = {}  # added or dropped since the last `take_rows`
        self._updated: dict[str, ListExamples] = {}  # and labelled or learned since then
        updates = {each.name: each for each in stored if isinstance(each, LabelUpdate)}
        self._has_update = set(updates)  # in the store
        for row in sorted((each for each in stored if isinstance(each, Row)), key=lambda row: row.number):
            if isinstance(row, ListExamples) and (update := updates.get(row.name)):
                row.labels, row.due, row.learned = update.labels, update.due, update.learned
            self._hold(row)
            self._number = row.number
        self._changed = {}

    @property
    def latest(self) -> float:
        """The engine's time when the newest waiting list came."""
        return max((row.due - self._wait for row in self._waiting.values()), default=-math.inf)

    def show(self, row: ListExamples, now: float) -> None:
        row.due = now + self._wait
        self.add(row)

    def list_of(self, shown: Shown) -> ListExamples | None:
        return row if isinstance(row := self._find(shown), ListExamples) else None

    def note_early(self, shown: Shown, time: float, features: bytes) -> None:
        self.add(EarlyClick(shown[0], shown[1], [shown[2]], time, features))

    def take_early(self, shown: Shown) -> bytes | None:
        if not isinstance(row := self._find(shown), EarlyClick):
            return None
        self._drop(row)
        return row.features

    def add(self, row: AnyRow) -> None:
        self._number = row.number = self._number + 1
        row.name = _pack_name(row.user, row.key, row.items[0]).hex() + type(row).__name__[0]
        self._hold(row)
        if len(self._early) > EARLY_CLICKS:
            self._drop(_oldest(self._early))
        while self._bytes > BUDGET_BYTES:
            if not self._learned:
                self._end_wait(_oldest(self._waiting))
            self._drop(_oldest(self._learned))

    def click(self, shown: Shown) -> tuple[ListExamples, int] | None:
        """Returns the item's list and its place there, if its example is here and this is its first click."""
        row = self._find(shown)
        if not isinstance(row, ListExamples) or row.labels[place := row.items.index(shown[2])]:
            return None
        if row.learned:
            self.train()
            self._model.correct(_examples_of([row]), place)
            if row.labelled:
                self.labelled_lists.append(LateClick(row.labelled.key, place))
        row.labels[place], self._updated[row.name] = True, row
        return row, place

    def advance(self, now: float) -> None:
        """Ends the waits that are over. `train` then learns from those lists."""
        while now >= self._first_due and self._waiting:
            self._first_due = (row := _oldest(self._waiting)).due
            if row.due <= now:
                self._end_wait(row)

    def train(self) -> None:
        if rows := self._due:
            labels, self._due, self._due_items = [label for row in rows for label in row.labels], [], 0
            self.predictions += self._model.learn(_examples_of(rows), np.array(labels)).tolist()
            self.labels += labels

    def rewind(self, now: float) -> None:
        self._first_due = -math.inf
        for name, row in self._waiting.items():
            row.due, self._updated[name] = min(row.due, now + self._wait), row

    def remove(self, user: int, moment: Moment) -> list[AnyRow]:
        """Takes out a user's rows from before a moment, oldest first."""
        self.train()
        lists = self._by_user.get(user, {}).values()
        own = [row for rows in lists for row in rows.values() if moment.overrides(row.time)]
        for row in own:
            self._drop(row)
        return sorted(own, key=lambda row: row.number)

    def take_rows(self) -> dict[str, bytes | None]:
        """The rows that have changed since the last call."""
        changed, updated, self._changed, self._updated = self._changed, self._updated, {}, {}
        rows = {name: encode_row(row) if row else None for name, row in changed.items()}
        for name in self._has_update.intersection(changed):
            self._has_update.remove(name)
            rows[name + _UPDATE] = None
        for name, row in updated.items():
            if name not in changed:
                self._has_update.add(name)
                rows[name + _UPDATE] = encode_row(LabelUpdate(name, row.labels, row.due, row.learned))
        return rows

    def _find(self, shown: Shown) -> AnyRow | None:
        user, key, item = shown
        if (lists := self._by_user.get(user)) and (rows := lists.get(key)):
            for row in reversed(rows.values()):
                if item in row.items:
                    return row
        return None

    def _queue_of(self, row: AnyRow) -> OrderedDict:
        return self._early if isinstance(row, EarlyClick) else self._learned if row.learned else self._waiting

    def _hold(self, row: AnyRow) -> None:
        name = row.name
        if same := self._waiting.get(name) or self._learned.get(name) or self._early.get(name):
            self._drop(same)
        self._queue_of(row)[name] = self._changed[name] = row
        self._by_user.setdefault(row.user, {}).setdefault(row.key, {})[name] = row
        if isinstance(row, ListExamples):
            self._bytes, self._first_due = self._bytes + row.size, min(self._first_due, row.due)

    def _drop(self, row: AnyRow) -> None:
        lists = self._by_user[row.user]
        del self._queue_of(row)[row.name], lists[row.key][row.name]
        self._changed[row.name] = None
        self._bytes -= row.size if isinstance(row, ListExamples) else 0
        self._first_due = -math.inf
        if not lists[row.key]:
            del lists[row.key]
        if not lists:
            del self._by_user[row.user]

    def _end_wait(self, row: ListExamples) -> None:
        if row.labelled:
            self.labelled_lists.append(with_clicks(row.labelled, np.array(row.labels)))
        del self._waiting[row.name]
        row.learned = True
        self._learned[row.name] = self._updated[row.name] = row
        self._due.append(row)
        self._due_items += len(row.items)
        if self._due_items >= DUE_ITEMS:
            self.train()


def _examples_of(rows: list[ListExamples]) -> Examples:
    features, sizes = joined([row.features for row in rows], FEATURE), joined([row.sizes for row in rows], np.int64)
    offsets = joined([row.offsets for row in rows], np.float64)
    return Examples(features.values, ends_of(sizes.values.tolist()), offsets.values)


def _oldest(rows: OrderedDict[str, T]) -> T:
    return next(iter(rows.values()))
