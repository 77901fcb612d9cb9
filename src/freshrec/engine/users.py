"""The state that each user owns: how it is packed in the store, and its writer's cache.

A user has up to three rows. `recent` holds the tick of their last activity and the newest entries of their history;
`older` takes the rest a chunk at a time, so that a click rewrites little. `notes` holds everything else.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import filterfalse, islice
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from freshrec.core.events import Event, Fields
from freshrec.core.keys import key_of
from freshrec.core.ports import Rows
from freshrec.core.settings.models import Limits
from freshrec.online_models.structures.field_times import NEVER, Moment, Times, split
from freshrec.online_models.users.history import ENTRY
from freshrec.recall.request import UserState

TABLES = ("recent", "older", "notes")
CHUNK = 32 * ENTRY.itemsize
KEPT_IDS = 64  # of a user's events other than feedback
_TICK_BYTES = 6  # big-endian, so that the rows of the least recently active sort first
_CACHE_OVERHEAD = 200
_REWRITE = -1


class ShownList(msgspec.Struct, array_like=True, gc=False):
    key: int
    items: bytes  # their keys
    variant: str | None = None
    query: str | None = None
    time: float = NEVER


class Link(NamedTuple):
    """A merge, as one of its two users keeps it."""

    time: float
    user: str  # the other one


class Notes(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    lists: list[ShownList] = []  # the latest impressions, in time order
    fields: Fields = {}
    ids: list[int] = []  # of the latest events other than feedback
    variants: list[str] = []  # the labels of the variants that the user has been counted in
    times: Times = {}  # of the fields
    targets: list[Link] = []  # whom this id was merged into, in time order
    sources: list[Link] = []  # which ids were merged into it
    late_ids: bytes = b""  # of late feedback; see `history.leaves_early`
    new_until: float = NEVER  # for these two, see `engine.public`
    backdated_until: float = NEVER

    def absorb(self, other: "Notes") -> None:
        """Adds all that a merged id brings, but for its fields."""
        self.lists = sorted(self.lists + other.lists, key=lambda shown: shown.time)
        self.ids = (other.ids + self.ids)[-KEPT_IDS:]
        self.variants = [label for label in other.variants if label not in self.variants] + self.variants
        self.late_ids = other.late_ids + self.late_ids

    def user_state(self, key: int, history: np.ndarray) -> UserState:
        shown = np.frombuffer(b"".join([each.items for each in self.lists]), np.uint64)
        return UserState(key, history, self.fields, shown)


class StoredUser(msgspec.Struct, array_like=True, gc=False):
    history: bytes = b""
    notes: Notes | None = None

    @property
    def exists(self) -> bool:
        """False also for an id of which only a merge is left."""
        notes = self.notes
        return bool(self.history or (notes and (notes.lists or notes.fields or not notes.targets)))

    def split(self, moment: Moment, limit: int) -> tuple["StoredUser", "StoredUser"]:
        """What the user held at a moment, and what has come since. Links belong to the second."""
        entries = self.entries(limit)
        older = moment.overrides(entries["time"])
        before, after = StoredUser(entries[older].tobytes()), StoredUser(entries[~older].tobytes())
        if (notes := self.notes) is not None:
            (fields, times), (later_fields, later_times) = split(notes.fields, notes.times, moment)
            lists = [shown for shown in notes.lists if moment.overrides(shown.time)]
            later = [shown for shown in notes.lists if not moment.overrides(shown.time)]
            before.notes = Notes(lists, fields, notes.ids, notes.variants, times, late_ids=notes.late_ids)
            if after.history or later or later_times:
                after.notes = replace(notes, lists=later, fields=later_fields, times=later_times)
            elif notes.targets or notes.sources:
                after.notes = Notes(targets=notes.targets, sources=notes.sources)
        return before, after

    def user_state(self, user: str | None, limit: int) -> UserState:
        history, key = self.entries(limit).copy(), key_of(user) if user else 0
        return UserState(key, history, {}) if self.notes is None else self.notes.user_state(key, history)

    def entries(self, limit: int) -> np.ndarray:
        return np.frombuffer(self.history, ENTRY)[-limit:]


_encode, _decode_notes = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Notes).decode


def unpack(rows: list[list[bytes | None]], index: int = 0) -> StoredUser:
    """One of the users that were read from `TABLES`."""
    recent, older, notes = rows[0][index], rows[1][index], rows[2][index]
    return StoredUser((older or b"") + (recent or b"")[_TICK_BYTES:], _decode_notes(notes) if notes else None)


class Users:
    """`read` is given users whom the cache lacks, and returns those that are stored, with their rows of `TABLES`."""

    def __init__(self, limits: Limits, read: Callable[[list[str]], tuple[list[str], list[list[bytes | None]]]]) -> None:
        self.limit, self._read = limits.history, read
        self.histories: dict[str, bytes] = {}
        self.notes: dict[str, Notes] = {}
        self.changed: dict[str, int] = {}  # the length of each changed history as it is stored
        self._changed_notes: set[str] = set()
        self._limit = limits.history * ENTRY.itemsize
        self._budget = limits.user_cache_megabytes << 20
        self._bytes = 0

    def require(self, wanted: Iterable[str]) -> None:
        """Loads those that the cache lacks."""
        if not (users := list(filterfalse(self.histories.__contains__, dict.fromkeys(wanted)))):
            return
        known, rows = self._read(users)
        self.histories.update(dict.fromkeys(users, b""))
        self._bytes += _CACHE_OVERHEAD * len(users)
        for index, user in enumerate(known):
            state = unpack(rows, index)
            self.histories[user] = state.history
            self._bytes += len(state.history) + 4 * len(rows[2][index] or b"")
            if state.notes is not None:
                self.notes[user] = state.notes

    def forget(self) -> None:
        """Empties the cache, once all is stored: others may have written these users since."""
        self.histories, self.notes, self._bytes = {}, {}, 0

    def state(self, user: str) -> StoredUser:
        return StoredUser(self.histories[user], self.notes.get(user))

    def extend(self, users: Sequence[str], old: list[bytes], new: list[bytes]) -> None:
        """Each new history is the old one with entries added at its end."""
        self.histories.update(zip(users, new, strict=True))
        deque(map(self.changed.setdefault, users, map(len, old)), maxlen=0)  # a loop at the speed of C
        if max(map(len, new)) > (longest := self._limit + 8 * CHUNK):
            for user, history in zip(users, new, strict=True):
                if len(history) > longest:
                    self.rewrite(user, history)

    def rewrite(self, user: str, history: bytes) -> None:
        self.histories[user], self.changed[user] = history[-self._limit :], _REWRITE

    def edit_notes(self, user: str) -> Notes:
        self.changed.setdefault(user, len(self.histories[user]))
        self._changed_notes.add(user)
        return self.notes.setdefault(user, Notes())

    def has_had(self, event: Event) -> bool:
        """Whether the id of an event other than feedback came before. From now on it has."""
        if event.id is None:
            return False
        notes, key = self.edit_notes(event.owner), key_of(event.id)
        if key in notes.ids:
            return True
        notes.ids = [*notes.ids[1 - KEPT_IDS :], key]
        return False

    def replace(self, user: str, state: StoredUser) -> None:
        """An empty state deletes the user."""
        self.rewrite(user, state.history)
        self._changed_notes.add(user)
        self.notes.pop(user, None)
        if state.notes is not None:
            self.notes[user] = state.notes

    def take_rows(self, tick: int) -> Rows:
        recent: dict[str, bytes | None] = {}
        older: dict[str, bytes | None] = {}
        stamp, histories = tick.to_bytes(_TICK_BYTES), self.histories
        for user, stored in self.changed.items():
            history = histories[user]
            split = len(history) // CHUNK * CHUNK
            if stored < split:
                older[user] = history[:split] or None
            recent[user] = stamp + history[split:] if history or user in self.notes else None
        notes = {user: _encode(self.notes[user]) if user in self.notes else None for user in self._changed_notes}
        self._bytes += CHUNK // 8 * len(recent) + CHUNK * len(older) + 1000 * len(notes)
        self.changed, self._changed_notes = {}, set()
        return {"recent": recent, "older": older, "notes": notes}

    def shrink(self) -> None:
        """Once all is stored: past the budget, which is reckoned roughly, the users loaded longest ago leave."""
        if self._bytes > self._budget and not self.changed:
            self._bytes = self._measure()
            if self._bytes > self._budget * 3 // 4:
                for user in list(islice(self.histories, len(self.histories) // 2 + 1)):
                    del self.histories[user]
                    self.notes.pop(user, None)
                self._bytes = self._measure()

    def _measure(self) -> int:
        shown = sum(len(shown.items) + 100 for notes in self.notes.values() for shown in notes.lists)
        return (
            sum(map(len, self.histories.values())) + _CACHE_OVERHEAD * (len(self.histories) + len(self.notes)) + shown
        )
