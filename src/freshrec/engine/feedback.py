"""A run of feedback events, written into their users' histories and described for the shared models."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain, compress

import numpy as np

from freshrec.core.events import Event
from freshrec.core.keys import key_of, keys_of
from freshrec.engine.attribution import Attribution
from freshrec.engine.public import trust_levels
from freshrec.engine.user_cache import Users
from freshrec.online_models.changes import FEEDBACK_ROW, PRECEDING, Feedback
from freshrec.online_models.counts.baskets import entries_of_rows
from freshrec.online_models.counts.cohorts import context_cohorts
from freshrec.online_models.feedback_types import FeedbackTypes
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.ragged import Ragged
from freshrec.online_models.users import recording
from freshrec.online_models.users.baskets import BasketRules, basket_entries
from freshrec.online_models.users.history import ENTRY, NO_ID, UserHistories
from freshrec.online_models.users.recording import INCOMING, MOMENT, Recorded, Rules


class FeedbackRun:
    """Consecutive feedback, with a row for each item of each new event. Only `store` changes the users' histories.

    It also has the histories of `other_users`, who were shown lists meanwhile.
    """

    def __init__(
        self,
        events: list[Event],
        times: Sequence[float],
        other_users: list[str],
        users: Users,
        models: SharedModels,
        rules: Rules,
        baskets: BasketRules,
    ) -> None:
        self._users, self._limit = users, rules.limit
        self._numbers: dict[str, int] = {}  # of the run's users
        user_numbers = [self._numbers.setdefault(event.user or "", len(self._numbers)) for event in events]
        self._writers = len(self._numbers)  # the users who gave feedback come first
        for user in other_users:
            self._numbers.setdefault(user, len(self._numbers))
        self._names = list(self._numbers)
        self._user_keys = keys_of(self._names)
        incoming = self._describe(events, times, user_numbers, models.kinds)
        context = self._cohorts(events, user_numbers, incoming)
        events, items, incoming = _one_item_each(events, incoming)
        incoming["entry"]["item"] = keys_of(items)

        self._old = list(map(users.histories.__getitem__, self._names))
        self._histories = recording.spread(self._old, np.bincount(incoming["person"], minlength=len(self._old)))
        size = len(events)
        rows, preceding = np.empty(size, FEEDBACK_ROW), np.empty(2 * size * rules.window, PRECEDING)
        self._recorded = Recorded(rows, preceding, np.empty(size + incoming["cohorts"].sum(), np.uint64))
        count = recording.record(self._histories, incoming, context, rules, self._recorded)

        self.duplicates, self._given = 0, incoming
        if count < size:
            taken = incoming["taken"]
            self.duplicates = int((~taken & (incoming["siblings"] == 0)).sum())
            events, items, incoming = list(compress(events, taken)), list(compress(items, taken)), incoming[taken]
        self.events, self.rows = events, rows[:count]
        self._items, self._incoming = items, incoming
        self.attribution = Attribution(models, events, items, self.rows, incoming, self._histories, rules.limit)
        self._baskets = basket_entries(self._histories, incoming, events, baskets, rules.limit)
        self._ends = np.zeros((2, count + 1), np.int64)
        self._ends[:, 1:] = self.rows["preceding"], self.rows["cohorts"]
        self._ends.cumsum(axis=1, out=self._ends)

    @property
    def has_baskets(self) -> bool:
        return bool(self._incoming["siblings"].any())

    def first_rows(self) -> list[int]:
        """For each event that the run was given, and then for its end, the number of rows before it."""
        rows = np.append(0, np.cumsum(self._given["taken"]))
        return rows[np.append(self._given["siblings"] == 0, True)].tolist()

    def change(self, start: int, stop: int) -> Feedback:
        (_, preceding, cohorts), ends = self._recorded, self._ends
        return Feedback(
            self._items[start:stop],
            self.rows[start:stop].tobytes(),
            preceding[ends[0, start] : ends[0, stop]].tobytes(),
            cohorts[ends[1, start] : ends[1, stop]].tobytes(),
            self._incoming["trust"][start:stop].tobytes(),
            self.attribution.conversions(start, stop),
            baskets=entries_of_rows(self._baskets, start, stop).tobytes() if len(self._baskets) else b"",
        )

    @cached_property
    def plain_rows(self) -> list[tuple[int, int, float, float]]:
        """Each row's user, item, weight and value."""
        columns = self.rows["user"], self.rows["item"], self.rows["weight"], self.attribution.values
        return list(zip(*(column.tolist() for column in columns), strict=True))

    def histories_before(self, rows: list[int]) -> UserHistories:
        """Each row's user as they were when it happened."""
        incoming, moments = self._incoming[rows], np.zeros(len(rows), MOMENT)
        moments["person"], moments["row"], moments["time"] = incoming["person"], rows, incoming["entry"]["time"]
        return self._histories_at(moments)

    def histories_before_lists(
        self, lists: list[tuple[str, int, float, int]], keys: Ragged
    ) -> tuple[UserHistories, np.ndarray]:
        """Takes each impression's user and the rest of its `MOMENT`. Also returns which items were clicked before."""
        moments = np.array([(self._numbers[user], row, time, mark) for user, row, time, mark in lists], MOMENT)
        is_clicked = np.zeros(len(keys.values), np.bool_)
        recording.find_early(self._histories, moments, keys, self._limit, is_clicked)
        return self._histories_at(moments), is_clicked

    def mark(self, rows: list[int], marks: list[int]) -> list[bool]:
        """Notes the list that drew each row. Returns whether each is the first feedback on its item from that list."""
        is_first = np.empty(len(rows), np.bool_)
        recording.put_marks(self._histories, self._incoming, np.array(rows), np.array(marks), self._limit, is_first)
        return is_first.tolist()

    def store(self, rejected: Sequence[int]) -> None:
        """Caches the new histories, without the `rejected` rows."""
        histories, size, own = self._histories, ENTRY.itemsize, slice(self._writers)
        packed = histories.entries.tobytes()
        spans = zip((histories.starts[own] * size).tolist(), (histories.ends[own] * size).tolist(), strict=True)
        self._users.extend(self._names[own], self._old[own], [packed[start:end] for start, end in spans])
        for number in {*histories.reordered.nonzero()[0].tolist(), *self._incoming["person"][list(rejected)].tolist()}:
            own = slice(histories.starts[number], histories.ends[number])
            entries = (
                histories.entries[own][~np.isin(histories.rows[own], rejected)] if rejected else histories.entries[own]
            )
            self._users.rewrite(self._names[number], entries.tobytes())
        for new in self._incoming[recording.leaves_early(self._incoming, self._limit)]:
            notes = self._users.edit_notes(self._names[new["person"]])
            notes.late_ids = (notes.late_ids + new["entry"]["id"].tobytes())[-8 * self._limit :]

    def _histories_at(self, moments: np.ndarray) -> UserHistories:
        users, times = self._user_keys[moments["person"]], moments["time"].copy()
        return UserHistories(users, times, *recording.before(self._histories, moments, self._limit))

    def _describe(
        self, events: list[Event], times: Sequence[float], user_numbers: list[int], kinds: FeedbackTypes
    ) -> np.ndarray:
        """A row for each event, as yet without its item."""
        incoming, notes = np.zeros(len(events), INCOMING), self._users.notes
        entries = incoming["entry"]
        incoming["person"], incoming["model_time"] = user_numbers, times
        incoming["user"] = self._user_keys[incoming["person"]]
        entries["time"], entries["kind"] = [event.time for event in events], [kinds.code[each.type] for each in events]
        if any(ids := [event.id for event in events]):
            entries["id"] = np.array([key_of(each) if each else NO_ID for each in ids], np.uint64)
            for number, user in enumerate(self._names) if notes else ():
                if user in notes and (late_ids := notes[user].late_ids):
                    own = (incoming["person"] == number).nonzero()[0]
                    incoming["known"][own] = np.isin(entries["id"][own], np.frombuffer(late_ids, np.uint64))
        if any(event.public_arrival is not None for event in events):
            incoming["trust"], incoming["doubted_until"] = zip(*trust_levels(events, self._users), strict=True)
        return incoming

    def _cohorts(self, events: list[Event], user_numbers: list[int], incoming: np.ndarray) -> np.ndarray:
        """The cohorts of all the events' contexts and users. Each row is told where its own lie."""
        notes = self._users.notes
        if not notes and not any(event.context for event in events):
            return np.zeros(0, np.uint64)
        fields = [notes[user].fields if user in notes else {} for user in self._names]
        cohorts = [
            context_cohorts(event.context or {}, fields[n]) for event, n in zip(events, user_numbers, strict=True)
        ]
        incoming["cohorts"] = list(map(len, cohorts))
        incoming["cohorts_end"] = incoming["cohorts"].cumsum()
        return np.array(list(chain.from_iterable(cohorts)), np.uint64)


def _one_item_each(events: list[Event], incoming: np.ndarray) -> tuple[list[Event], list[str], np.ndarray]:
    """A basket becomes a row for each item, sorted so that the order given makes no difference."""
    items = [event.item for event in events]
    if all(items):
        return events, items, incoming  # type: ignore[return-value]
    baskets = [sorted(set(event.named_items), key=key_of) for event in events]
    sizes = np.array(list(map(len, baskets)))
    incoming = incoming.repeat(sizes)
    incoming["siblings"] = np.arange(len(incoming)) - (sizes.cumsum() - sizes).repeat(sizes)
    repeated = [event for event, basket in zip(events, baskets, strict=True) for _ in basket]
    return repeated, list(chain.from_iterable(baskets)), incoming
