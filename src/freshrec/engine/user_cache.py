"""The writer's cache of user state, which tracks the rows that the next commit must write."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import filterfalse, islice

import msgspec

from freshrec.core.anonymous import is_anonymous
from freshrec.core.events import Event
from freshrec.core.keys import key_of
from freshrec.core.ports import Rows
from freshrec.core.settings.models import Limits
from freshrec.engine.users import KEPT_IDS, TICK_BYTES, Notes, StoredUser, unpack
from freshrec.online_models.users.history import ENTRY

CHUNK = 32 * ENTRY.itemsize  # of a history, moved to the `older` row at once
_CACHE_OVERHEAD = 200
_REWRITE = -1
_encode = msgspec.msgpack.Encoder().encode


class Users:
    """The cached users. `read` is given missing ones, and returns those that are stored, with their table rows."""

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
        """Loads the users that the cache lacks."""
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
        if user not in self.notes:
            self.notes[user] = Notes()
        return self.notes[user]

    def has_had(self, event: Event) -> bool:
        """Records the id of an event other than feedback, and returns whether it came before."""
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
        stamp, histories = tick.to_bytes(TICK_BYTES), self.histories
        for user in [user for user in self.changed if is_anonymous(user)]:  # these live only in the cache
            del self.changed[user]
            self._changed_notes.discard(user)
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

    @property
    def is_full(self) -> bool:
        """Whether the estimated size is past the budget."""
        return self._bytes > self._budget

    def shrink(self) -> None:
        """Evicts the users loaded longest ago, if all is stored and the cache is full."""
        if self.is_full and not self.changed:
            self._bytes = self._measure()
            if self._bytes > self._budget * 3 // 4:
                for user in list(islice(self.histories, len(self.histories) // 2 + 1)):
                    del self.histories[user]
                    self.notes.pop(user, None)
                self._bytes = self._measure()

    def _measure(self) -> int:
        shown = sum(len(shown.items) + 100 for notes in self.notes.values() for shown in notes.lists)
        shown += sum(len(notes.earlier_lists) + len(notes.exposure) for notes in self.notes.values())
        return (
            sum(map(len, self.histories.values())) + _CACHE_OVERHEAD * (len(self.histories) + len(self.notes)) + shown
        )
