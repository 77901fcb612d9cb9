"""Checkpoints of the embedded runtime, which bring its store up to its position in the event log."""

import threading
import time
from contextlib import suppress

import msgspec

from freshrec.core.clock import EventClock
from freshrec.core.errors import Unavailable
from freshrec.core.ports import Commit
from freshrec.online_models.linear import label_join
from freshrec.streams.runtime.writer import Writer
from freshrec.streams.stores.replica import COMPACTION_BYTES
from freshrec.streams.stores.sqlite_log import SqliteLog
from freshrec.streams.stores.sqlite_store import SqliteStore


class Checkpointer:
    """Commits a writer's changes together with `position` and `clock`, which start as the store has them.

    `log` is None for a runtime in memory. `log_bytes` is the size to which the log is trimmed.
    """

    def __init__(
        self, writer: Writer, store: SqliteStore, log: SqliteLog | None, lock: threading.RLock, log_bytes: int
    ) -> None:
        self._writer, self._store, self._log, self._lock, self._log_bytes = writer, store, log, lock, log_bytes
        cursors = store.cursors()
        self.position = int(cursors.get("position", 0))  # the number of events that the writer reflects
        self.clock = EventClock(*msgspec.json.decode(cursors.get("clock", "[]")))
        self.uncommitted_bytes = 0
        self.committed_at = time.monotonic()
        self.pending: list[Commit] = []  # commits that the store has refused so far
        self._holds_deleted_users = False

    def checkpoint(self, evict: bool = False, last: bool = False) -> None:
        """Commits, compacts if that is due, and trims the log. On a full disk the commits stay in `pending`."""
        with suppress(Unavailable):
            self.commit()
            with self._lock:
                evicted = evict and self._writer.evict_users()
            if evicted:
                self.commit()
            if self._log:
                self._compact_if_due(last)
                self._log.trim(self._log_bytes, self.position)

    def commit(self) -> None:
        clock = msgspec.json.encode([self.clock.now, self.clock.latest]).decode()
        with self._lock:
            commit = self._writer.fill(Commit(cursors={"position": str(self.position), "clock": clock}))
        if not self._log:
            commit.changes, commit.rows[label_join.TABLE] = None, {}  # nothing will ever load them
        self.pending.append(commit)
        self.committed_at, self.uncommitted_bytes = time.monotonic(), 0
        self.write_pending()

    def write_pending(self) -> None:
        while self.pending:
            self._writer.write(self.pending[0])
            self.pending.pop(0)

    def erase_deleted_users(self) -> None:
        """Erases deleted users' rows and events. Their hashed keys leave the changelog at the next checkpoint."""
        if self._log and self._log.has_erasures():
            with suppress(Unavailable):
                self.commit()
                self._holds_deleted_users = True
                self._store.database.scrub()
                self._log.erase_deleted_users()

    def _compact_if_due(self, last: bool) -> None:
        replica = self._writer.replica
        # A start applies the changelog at a tenth of the speed at which a snapshot is written.
        is_due = replica.compaction_is_due(share=0.5) or (
            last and replica.compaction_is_due(COMPACTION_BYTES // 8, share=0.1)
        )
        if (is_due or self._holds_deleted_users) and not replica.is_stale:
            self._store.compact(*replica.take_snapshot())
            self._store.database.scrub()
            self._holds_deleted_users = False
