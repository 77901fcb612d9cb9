"""Joins impressions with their clicks for the ranker.

An impression's examples are made when it arrives, wait a little for their labels, and are then learned from. They stay
while there is room, so that a later click can correct its negative. Each list is also a row of the store, written in
the commit of the events that changed it, so the join goes on after a restart and moves with its user's shard.

The wait is the online joiner of He et al., "Practical Lessons from Predicting Clicks on Ads at Facebook" (2014). With
p the predicted click rate, the log loss has the slope p - label in the logit. So an example that was learned as a
negative is corrected by one more step with the slope (p - 1) - p = -1.
"""

import math
from collections import OrderedDict
from collections.abc import Iterable
from typing import TypeVar

import msgspec
import numpy as np

from freshrec.online_models.changes import LabelledList, LateClick
from freshrec.online_models.linear.ftrl import FEATURE, FTRL, Examples
from freshrec.online_models.linear.labelled_lists import with_clicks
from freshrec.online_models.structures.field_times import Moment

TABLE = "examples"
BUDGET_BYTES = 64 << 20
EARLY_CLICKS = 10_000
_ITEM_OVERHEAD = 200

Shown = tuple[int, int, int]  # the keys of the user, the list and the item
T = TypeVar("T")


class Row(msgspec.Struct, array_like=True, tag=True, gc=False):
    user: int
    key: int  # of the list
    items: list[int]
    time: float  # of its event
    number: int  # rises from one row to the next

    @property
    def name(self) -> str:
        """Its key in the store, which begins with its user's."""
        return f"{self.user:016x}{self.key:016x}{self.items[0]:016x}{type(self).__name__[0]}"


class EarlyClick(Row):
    """An item's features just before a click that arrived ahead of its impression."""

    features: bytes


class ListExamples(Row):
    """The examples of one impression, with their labels so far."""

    features: bytes
    ends: bytes
    offsets: bytes
    labels: list[bool]
    channels: list[str]
    due: float
    labelled: LabelledList | None  # the same list in a deep ranker's form, without labels
    learned: bool = False
    list_inputs: bytes = b""  # the list ranker's example

    @property
    def examples(self) -> Examples:
        parts = (self.features, FEATURE), (self.ends, np.int64), (self.offsets, np.float64)
        return Examples(*(np.frombuffer(bytearray(packed), layout) for packed, layout in parts))

    @property
    def size(self) -> int:
        overhead = _ITEM_OVERHEAD * (len(self.items) + 4)
        return (2 if self.labelled else 1) * len(self.features) + len(self.list_inputs) + overhead


AnyRow = EarlyClick | ListExamples
encode_row, decode_row = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(AnyRow).decode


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

    def load(self, rows: Iterable[AnyRow]) -> None:
        """Replaces the join's contents with stored rows."""
        self._waiting: OrderedDict[str, ListExamples] = OrderedDict()  # these three are by name, oldest first
        self._learned: OrderedDict[str, ListExamples] = OrderedDict()
        self._early: OrderedDict[str, EarlyClick] = OrderedDict()
        self._by_user: dict[int, dict[tuple[int, int], AnyRow]] = {}  # then by list and item
        self._bytes = self._number = 0
        self._changed: dict[str, AnyRow | None] = {}
        for row in sorted(rows, key=lambda row: row.number):
            self._hold(row)
            self._number = row.number
        self._changed = {}

    @property
    def latest(self) -> float:
        """The engine's time when the newest waiting list came."""
        return max((row.due - self._wait for row in self._waiting.values()), default=-math.inf)

    def show(
        self,
        shown: list[Shown],
        examples: Examples,
        labels: np.ndarray,
        channels: list[str],
        time: float,
        now: float,
        labelled: LabelledList | None = None,
        list_inputs: bytes = b"",
    ) -> None:
        (user, key, _), items = shown[0], [item for _, _, item in shown]
        packed = examples.features[: examples.ends[-1]].tobytes(), examples.ends.tobytes(), examples.offsets.tobytes()
        row = ListExamples(user, key, items, time, 0, *packed, labels.tolist(), channels, now + self._wait, labelled)
        row.list_inputs = list_inputs
        self.add(row)

    def list_of(self, shown: Shown) -> ListExamples | None:
        return row if isinstance(row := self._find(shown), ListExamples) else None

    def note_early(self, shown: Shown, time: float, features: bytes) -> None:
        self.add(EarlyClick(shown[0], shown[1], [shown[2]], time, 0, features))

    def take_early(self, shown: Shown) -> bytes | None:
        if not isinstance(row := self._find(shown), EarlyClick):
            return None
        self._drop(row)
        return row.features

    def add(self, row: AnyRow) -> None:
        self._number = row.number = self._number + 1
        self._hold(row)
        if len(self._early) > EARLY_CLICKS:
            self._drop(_oldest(self._early))
        while self._bytes > BUDGET_BYTES:
            if not self._learned:
                self._learn(_oldest(self._waiting))
            self._drop(_oldest(self._learned))

    def click(self, shown: Shown) -> str | None:
        """Returns the channel behind the item, if its example is here and this is its first click."""
        row = self._find(shown)
        if not isinstance(row, ListExamples) or row.labels[place := row.items.index(shown[2])]:
            return None
        row.labels[place], self._changed[row.name] = True, row
        if row.learned:
            self._model.correct(row.examples, place)
            if row.labelled:
                self.labelled_lists.append(LateClick(row.labelled.key, place))
        return row.channels[place]

    def advance(self, now: float) -> None:
        while self._waiting and (row := _oldest(self._waiting)).due <= now:
            self._learn(row)

    def rewind(self, now: float) -> None:
        for name, row in self._waiting.items():
            row.due, self._changed[name] = min(row.due, now + self._wait), row

    def remove(self, user: int, moment: Moment) -> list[AnyRow]:
        """Takes out a user's rows from before a moment, oldest first."""
        own = {row.number: row for row in self._by_user.get(user, {}).values() if moment.overrides(row.time)}
        for row in own.values():
            self._drop(row)
        return [own[number] for number in sorted(own)]

    def take_rows(self) -> dict[str, bytes | None]:
        """The rows that have changed since the last call."""
        changed, self._changed = self._changed, {}
        return {name: encode_row(row) if row else None for name, row in changed.items()}

    def _find(self, shown: Shown) -> AnyRow | None:
        return self._by_user.get(shown[0], {}).get(shown[1:])

    def _queue_of(self, row: AnyRow) -> OrderedDict:
        return self._early if isinstance(row, EarlyClick) else self._learned if row.learned else self._waiting

    def _hold(self, row: AnyRow) -> None:
        name = row.name
        if same := self._waiting.get(name) or self._learned.get(name) or self._early.get(name):
            self._drop(same)
        self._queue_of(row)[name] = self._changed[name] = row
        self._by_user.setdefault(row.user, {}).update({(row.key, item): row for item in row.items})
        self._bytes += row.size if isinstance(row, ListExamples) else 0

    def _drop(self, row: AnyRow) -> None:
        del self._queue_of(row)[row.name]
        self._changed[row.name] = None
        self._bytes -= row.size if isinstance(row, ListExamples) else 0
        own = self._by_user.get(row.user, {})
        for place in [(row.key, item) for item in row.items if own.get((row.key, item)) is row]:
            del own[place]
        if not own:
            self._by_user.pop(row.user, None)

    def _learn(self, row: ListExamples) -> None:
        name, labels = row.name, np.array(row.labels)
        self.predictions += self._model.learn(row.examples, labels).tolist()
        self.labels += row.labels
        if row.labelled:
            self.labelled_lists.append(with_clicks(row.labelled, labels))
        del self._waiting[name]
        row.learned = True
        self._learned[name] = self._changed[name] = row


def _oldest(rows: OrderedDict[str, T]) -> T:
    return next(iter(rows.values()))
