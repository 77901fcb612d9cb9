"""The runtime of a follower beside the embedded writer: it maps the store's snapshot, and applies the writer's feed."""

import gc
import logging
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Self

from freshrec.core.clock import wall_time
from freshrec.core.errors import StateError, Unavailable
from freshrec.core.intake import Intake, Receipt
from freshrec.core.ports import Rows
from freshrec.core.settings import Settings
from freshrec.engine.users import TABLES, StoredUser, unpack
from freshrec.online_models.changes import Counted, Defined
from freshrec.ranking.scoring import Scorer
from freshrec.streams.runtime.model_manager import ModelManager
from freshrec.streams.runtime.periodic_task import PeriodicTask
from freshrec.streams.runtime.protocol import Health
from freshrec.streams.stores.feed import CURSOR, Feed
from freshrec.streams.stores.folder import STATE_FILE
from freshrec.streams.stores.replica import COMPACTION_BYTES, Drift, Replica
from freshrec.streams.stores.sqlite_store import SqliteStore
from freshrec.streams.stores.unwritten_rows import add_rows, overlaid

POLL_SECONDS = 0.02
RETRY_SECONDS = 0.25
MAX_LAG_BYTES = 1 << 19  # of the feed, that a query may wait for; the writer answers one that would wait for more
_GAP_SECONDS = 0.0001  # the lock is not fair, so a waiting query needs a gap
_WRITER_ONLY = "only the writer takes changes"

log = logging.getLogger(__name__)


class _Copy:
    """The shared models as of an offset in the feed, and the users' rows that the store may lack by then."""

    def __init__(self, settings: Settings, store: SqliteStore, feed: Feed) -> None:
        self._feed, self.snapshot_file = feed, store.snapshot_file()
        feed.offset_of(store.cursors().get(CURSOR, ""))  # so that no load is in vain
        replica = Replica(settings, store)
        with store.database.transaction():
            self.offset = self.loaded_at = feed.offset_of(store.cursors()[CURSOR])
            replica.advance_to(store.head())
        self.models = replica.models
        self.is_stale = False  # the feed no longer goes on from here
        self._sealed_rows: deque[tuple[int, Rows]] = deque()  # of each commit, after the offset at which it ends
        self._rows: Rows = {}

    def is_before(self, offset: int) -> bool:
        return self.offset < offset and not self.is_stale

    def apply_next(self) -> None:
        try:
            entry, offset = self._feed.read(self.offset)
            for change in entry.changes:
                self.models.apply(change)
        except Exception as error:
            self.is_stale = True
            if not isinstance(error, Drift):
                log.exception("reloading: a change could not be applied")
            return
        add_rows(self._rows, entry.rows)
        if entry.is_sealed:
            self._sealed_rows.append((offset, self._rows))
            self._rows = {}
        self.offset = offset

    def unwritten_rows(self) -> list[Rows]:
        """Call before reading the store."""
        while self._sealed_rows and self._sealed_rows[0][0] <= self._feed.written:
            self._sealed_rows.popleft()
        return [*(rows for _, rows in self._sealed_rows), self._rows]


class EmbeddedFollower:
    """It only answers queries. Call `catch_up` before each, so that it reflects every acknowledged event."""

    def __init__(self, settings: Settings, memory: int, trains: bool = False) -> None:
        """`memory` is the file that the writer's `lead` was given. One that `trains` answers nothing."""
        self.settings, self.lock, self._feed = settings, threading.RLock(), Feed(memory)
        path = Path(settings.data or "", STATE_FILE)
        self.store = SqliteStore(path, preloads=not trains)
        self._reader = SqliteStore(path)  # so that no query waits while the models load
        self._trains = trains
        self._neural = ModelManager(settings, self.store, self.lock, "dedicated" if trains else "elsewhere")
        self._recorded: deque[Counted] = deque()
        self._stop = threading.Event()
        while not self._load():
            time.sleep(RETRY_SECONDS)
        self._tasks = [PeriodicTask(self._follow, POLL_SECONDS, self._stop)]
        self._tasks.append(PeriodicTask(self._reload_if_due, RETRY_SECONDS, self._stop))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def scorer(self) -> Scorer:
        return self._scorer

    def catch_up(self) -> bool:
        """Applies all that has been acknowledged, or returns False if that would take long."""
        copy, goal = self._copy, max(self._feed.acknowledged, self._feed.sealed)
        return goal - copy.offset <= MAX_LAG_BYTES and self._advance(copy, goal)

    def now(self) -> float:
        return wall_time()

    def stored_user(self, user: str) -> StoredUser:
        return self.stored_users([user])[0]

    def stored_users(self, users: list[str]) -> list[StoredUser]:
        """A user's rows belong together, so the feed must have been applied as far as the store may reach."""
        with self.lock:
            while self._advance(self._copy, sealed := self._feed.sealed):
                layers = self._copy.unwritten_rows()
                stored = self._reader.read(TABLES, users)
                if self._feed.sealed == sealed:
                    rows = overlaid(stored, TABLES, users, layers)
                    return [unpack(rows, place) for place in range(len(users))]
        raise Unavailable("this process is reloading")

    def cached_histories(self) -> dict[str, bytes]:
        raise StateError("only the writer knows which users the store lacks")

    def ingest(self, intake: Intake, source: str) -> Receipt:
        raise StateError(_WRITER_ONLY)

    def wait_for_definitions(self) -> None:
        """It checks no change, since it takes none."""

    def define(self, change: Defined, revision: int) -> None:
        raise StateError(_WRITER_ONLY)

    def can_record(self) -> bool:
        return True

    def record(self, change: Counted) -> None:
        self._recorded.append(change)

    def take_recorded(self) -> list[Counted]:
        """Returns what `record` was given, for the writer."""
        return [self._recorded.popleft() for _ in range(len(self._recorded))]

    def health(self) -> Health:
        return Health(ready=True)

    def close(self) -> None:
        self._stop.set()
        for task in self._tasks:
            task.join()
        for part in (self._neural, self.store, self._reader):
            part.close()

    def _advance(self, copy: _Copy, goal: int, gap: float = 0) -> bool:
        while copy.is_before(goal):
            with self.lock:
                if copy.is_before(goal):
                    copy.apply_next()
            if gap and copy.is_before(goal):
                time.sleep(gap)
        return not copy.is_stale

    def _follow(self) -> None:
        self._advance(self._copy, self._feed.end, _GAP_SECONDS)
        with self.lock:
            self._copy.unwritten_rows()

    def _reload_if_due(self) -> None:
        """Each change makes a page private, so a follower that has applied many maps the next snapshot.

        A trainer does not, since it would lose its samples and the step that it is taking.
        """
        copy = self._copy
        has_diverged = not self._trains and copy.offset - copy.loaded_at > COMPACTION_BYTES // 2
        if copy.is_stale or (has_diverged and copy.snapshot_file != self.store.snapshot_file()):
            del copy
            self._load()
            gc.collect()  # the old models hold cycles

    def _load(self) -> bool:
        """The old models answer until the new ones have caught up. A trainer takes samples from the whole feed."""
        with suppress(Drift, Unavailable):
            copy = _Copy(self.settings, self.store, self._feed)
            if self._trains or self._advance(copy, self._feed.end, _GAP_SECONDS):
                self._neural.attach(copy.models)
                scorer = None if self._trains else Scorer(self.settings, copy.models)  # a trainer needs no plug-ins
                self._advance(copy, self._feed.end, _GAP_SECONDS)
                with self.lock:
                    self._advance(copy, self._feed.acknowledged)
                    _old, self._copy = getattr(self, "_copy", None), copy  # it is freed once the lock is released
                    if scorer:
                        self._scorer: Scorer = scorer
                return True
        return False
