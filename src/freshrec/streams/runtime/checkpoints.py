"""Checkpoints of the embedded runtime, which bring its store up to its position in the event log."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

import msgspec

from freshrec.core.clock import EventClock
from freshrec.core.errors import Unavailable
from freshrec.core.intake import Rejection
from freshrec.core.ports import Commit
from freshrec.core.settings import Settings
from freshrec.online_models.linear import label_join
from freshrec.streams.runtime.compactor import Compaction, Snapshot, write_snapshot
from freshrec.streams.runtime.writer import Writer
from freshrec.streams.stores import feed
from freshrec.streams.stores.feed import Feed, FeedEntry
from freshrec.streams.stores.replica import COMPACTION_BYTES
from freshrec.streams.stores.sqlite_log import SqliteLog
from freshrec.streams.stores.sqlite_store import SqliteStore
from freshrec.streams.stores.unwritten_rows import overlaid

SMALL_STORE_BYTES, SMALL_COMMIT_BYTES = 8 << 20, 1 << 20  # below both, a checkpoint takes milliseconds
STAGE_EVENTS = 1 << 13  # so many events' changes take some milliseconds to gather
EVICTED_AT_ONCE = 4096
_ERASED = "erased"  # a cursor: the changelog's number at the latest erasure


class Checkpointer:
    """Commits a writer's changes together with `position` and `clock`, which start as the store has them.

    `log` is None for a runtime in memory. If `in_background`, a thread writes any commit that is not small, one at a
    time, and a child process writes the snapshot. Only the thread that steps events may call the methods.
    """

    def __init__(
        self,
        settings: Settings,
        writer: Writer,
        stores: tuple[SqliteStore, SqliteStore],
        log: SqliteLog | None,
        lock: threading.RLock,
        in_background: bool,
    ) -> None:
        """`stores` are two connections: one to write on, and one to read on meanwhile."""
        self._settings, self._writer, (self._store, self._reader) = settings, writer, stores
        self._log, self._lock, self._in_background = log, lock, in_background and log is not None
        cursors = self._store.cursors()
        self.position = int(cursors.get("position", 0))  # the number of events that the writer reflects
        self.clock = EventClock(*msgspec.json.decode(cursors.get("clock", "[]")))
        self.uncommitted_bytes = 0
        self.committed_at = time.monotonic()
        self.feed: Feed | None = None
        self.is_refused = False  # the store refused the latest commit
        self._pending: list[Commit] = []  # commits that the store does not have yet
        self._staged_at = self.position
        self._erased_at = int(cursors.get(_ERASED, 0))
        self._surplus_users: list[str] = []
        self._thread = ThreadPoolExecutor(1, "freshrec checkpoint")
        self._job: Future[list[str]] | None = None
        self._compaction: Compaction | None = None
        self._store.delete_unused_snapshots()
        self._is_mapped = bool(self._store.snapshot_file()) or not writer.replica.snapshot_position.number
        writer.read_rows = self._read_rows

    def checkpoint(self, evict: bool = False, last: bool = False) -> None:
        """Commits, compacts if that is due, and trims the log. On a full disk the commits are kept for later."""
        is_large = self._in_background and not last and not self._is_small()
        self._seal()
        if evict:
            with self._lock:
                self._writer.engine.users.shrink()
        if is_large and not (self._compaction and self._compaction.has_failed):
            self._job = self._thread.submit(self._checkpoint_in_background, evict)
            return
        with suppress(Unavailable):
            self._write_pending()
            if evict and (surplus := self._writer.surplus_users()):
                self._surplus_users = surplus
                self.commit()
            if self._log:
                self._compact_here(last)
                self._trim_log(self.position)

    def commit(self, **cursors: str) -> None:
        self._seal(**cursors)
        self._write_pending()

    def stage(self) -> None:
        """Call between steps. Passes the changes on to any followers, and does a little of the next commit's work."""
        if self._job and self._job.done():
            self._finish_job()
        self._evict(EVICTED_AT_ONCE)
        if self.feed or (self._in_background and self.position >= self._staged_at + STAGE_EVENTS):
            self._stage(is_sealed=False)

    def retry(self) -> None:
        """Raises `Unavailable` if the store still refuses a commit."""
        if self.is_refused:
            self._finish_job()
            self._write_pending()

    def store_rejections(self, rejections: list[Rejection]) -> None:
        """They follow a checkpoint or a snapshot that is being stored, so that no write waits for that."""
        if self._store.database.is_busy and self._in_background:
            self._thread.submit(self._store.commit, Commit(rejections=rejections))
        else:
            self._store.commit(Commit(rejections=rejections))

    def erase_deleted_users(self) -> None:
        """Erases deleted users' rows and events. Their hashed keys leave the changelog at the next checkpoint."""
        if self._log and self._log.has_erasures():
            with suppress(Unavailable):
                self._finish_job()
                self._erased_at = self._writer.replica.position.number + len(self._pending) + 1
                self.commit(**{_ERASED: str(self._erased_at)})
                self._store.database.scrub()
                self._log.erase_deleted_users()

    def close(self) -> None:
        """Ends all work in the background. It writes no checkpoint."""
        self._thread.shutdown()
        if self._compaction:
            self._compaction.cancel()

    def _is_small(self) -> bool:
        is_idle = not (self._compaction and self._compaction.is_running)
        return is_idle and self.uncommitted_bytes < SMALL_COMMIT_BYTES and self._reader.size()[0] < SMALL_STORE_BYTES

    def _read_rows(self, tables: Sequence[str], keys: Sequence[str]) -> list[list[bytes | None]]:
        layers = [commit.rows for commit in self._pending.copy()]  # first, since a commit leaves once it is written
        return overlaid(self._reader.read(tables, keys), tables, keys, layers)

    def _stage(self, is_sealed: bool) -> None:
        rows, changes = self._writer.stage()
        self._staged_at = self.position
        if self.feed and (is_sealed or changes or any(rows.values())):
            self.feed.append(FeedEntry(rows, changes, is_sealed))

    def _seal(self, **cursors: str) -> None:
        """Makes a commit of all that has changed."""
        self._finish_job()
        self._evict(len(self._surplus_users))
        self._stage(is_sealed=True)
        cursors["position"] = str(self.position)
        cursors["clock"] = msgspec.json.encode([self.clock.now, self.clock.latest]).decode()
        if self.feed:
            cursors[feed.CURSOR] = self.feed.cursor()
        commit = self._writer.fill(Commit(cursors=cursors))
        if not self._log:
            commit.changes, commit.rows[label_join.TABLE] = None, {}  # nothing will ever load them
        self._pending.append(commit)
        self.committed_at, self.uncommitted_bytes = time.monotonic(), 0

    def _write_pending(self) -> None:
        while self._pending:
            try:
                self._writer.write(self._pending[0])
            except Unavailable:
                self.is_refused = True
                raise
            if (cursor := self._pending.pop(0).cursors.get(feed.CURSOR)) and self.feed:
                self.feed.note_written(cursor)
        self.is_refused = False

    def _finish_job(self) -> None:
        if self._job:
            wait([self._job])
            job, self._job = self._job, None
            self._surplus_users = job.result()

    def _evict(self, most: int) -> None:
        if self._surplus_users:
            with self._lock:
                self._writer.evict(self._surplus_users[-most:])
            del self._surplus_users[-most:]

    def _checkpoint_in_background(self, evict: bool) -> list[str]:
        """Returns the users to evict."""
        with suppress(Unavailable):
            position = int(self._pending[-1].cursors["position"])
            self._write_pending()
            if not (self._compaction and self._compaction.is_running) and self._compaction_is_due(1 / 8):
                with suppress(OSError):  # no process can be started now
                    self._writer.replica.begin_compaction()
                    self._compaction = Compaction(self._settings, self._store, self._adopt)
            self._trim_log(position)
            return self._writer.surplus_users() if evict else []
        return []

    def _compact_here(self, last: bool) -> None:
        """A start applies the changelog at a hundredth of the speed at which a snapshot is written."""
        replica, unfinished = self._writer.replica, self._compaction
        if unfinished:
            unfinished.cancel()
        self._compaction = None
        is_due = self._compaction_is_due(1 / 2) or (
            last and replica.compaction_is_due(COMPACTION_BYTES // 8, share=0.01)
        )
        if (is_due or (unfinished and unfinished.has_failed)) and not replica.is_stale:
            replica.begin_compaction()
            self._adopt(write_snapshot(replica, self._store))

    def _compaction_is_due(self, share: float) -> bool:
        replica = self._writer.replica
        is_owed = replica.snapshot_position.number < self._erased_at or not self._is_mapped
        return replica.compaction_is_due(share=share) or (is_owed and not replica.is_stale)

    def _adopt(self, snapshot: Snapshot) -> None:
        self._store.adopt_snapshot(snapshot.position, snapshot.file)
        self._store.database.scrub()
        self._writer.replica.end_compaction(snapshot.position, snapshot.size)
        self._is_mapped = True

    def _trim_log(self, stored: int) -> None:
        if self._log:
            self._log.trim(self._settings.limits.log_megabytes << 20, stored)
