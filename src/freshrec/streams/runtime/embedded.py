"""The engine's embedded home: SQLite in a folder, or memory alone.

An event is acknowledged once it is in the synced log. The store trails the log, and catches up now and then
and on closing; after a crash, the events past its position are stepped again, to the same result.
"""

import threading
import time
from bisect import bisect_left
from contextlib import ExitStack, closing, suppress
from itertools import accumulate, chain
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from freshrec.core.clock import SKEW, ClockName, EventClock, stamp, wall_time
from freshrec.core.errors import InputError, StateError, Unavailable
from freshrec.core.events import ERASED, Event
from freshrec.core.intake import Intake, Receipt, sizes_of
from freshrec.core.keys import key_of
from freshrec.core.ports import Commit
from freshrec.core.settings import Settings
from freshrec.engine.users import StoredUser
from freshrec.online_models.linear import label_join
from freshrec.ranking.scoring import Scorer
from freshrec.streams.runtime.group_commit import GroupCommit
from freshrec.streams.runtime.lock_sharing import LockHolder
from freshrec.streams.runtime.model_manager import ModelManager, Training
from freshrec.streams.runtime.protocol import Health, visible_items
from freshrec.streams.runtime.writer import STEP_EVENTS, Writer
from freshrec.streams.stores.folder import LOG_FILE, STATE_FILE, lock_folder
from freshrec.streams.stores.replica import COMPACTION_BYTES, check_restored
from freshrec.streams.stores.sqlite_log import SqliteLog
from freshrec.streams.stores.sqlite_store import SqliteStore

CHECKPOINT_EVENTS = 1 << 18
CHECKPOINT_SECONDS = 30  # on the wall clock, where nothing needs to repeat; it keeps a recovery short
CHECKPOINT_BYTES = 32 << 20  # of events, so that no commit is larger than a few times this
BYTES_AN_ITEM = 100  # what each item of a basket or a list adds to that, for the pairs and examples that it makes


class _Delivery(NamedTuple):
    intake: Intake
    source: str
    mark: tuple[str, int] | None
    arrival: float


class EmbeddedRuntime:
    def __init__(self, settings: Settings, folder: str | Path | None = None, clock: ClockName = "wall") -> None:
        if clock not in ("wall", "events"):
            raise InputError(f'clock: must be "wall" or "events", not {clock!r}')
        self.settings, self.lock = settings, threading.RLock()
        self._follows_events = clock == "events"
        self._group: GroupCommit[_Delivery, Receipt] = GroupCommit()
        self._interval = max(min(CHECKPOINT_EVENTS, settings.limits.users // 8), 1)
        self._holder = LockHolder(self.lock)
        self._delay: float | None = None
        self._closed = False
        self._committed_at = time.monotonic()
        # Set while the log and memory may disagree, so that an exception in between leads to a recovery.
        self._interrupted = False
        self.log: SqliteLog | None = None
        with ExitStack() as opened:
            if folder is not None:
                opened.callback(lock_folder(Path(folder)).release)
                self.log = opened.enter_context(closing(SqliteLog(Path(folder, LOG_FILE))))
            self.store = opened.enter_context(
                closing(SqliteStore(None if folder is None else Path(folder, STATE_FILE)))
            )
            # Queries read on a connection of their own, so that they never wait for a checkpoint.
            self._reader = self.store
            if folder is not None:
                self._reader = opened.enter_context(closing(SqliteStore(Path(folder, STATE_FILE))))
            training: Training = "positions" if self._follows_events else "background"
            self._neural = opened.enter_context(closing(ModelManager(settings, self.store, self.lock, training)))
            self._stops = (self._interval, self._neural.interval) if self._follows_events else (self._interval,)
            self._recover()
            self._opened = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def scorer(self) -> Scorer:
        return self._writer.engine.scorer

    def now(self) -> float:
        return (self._clock.now or 0.0) if self._follows_events else wall_time()

    def stored_user(self, user: str) -> StoredUser:
        with self.lock:
            return self._writer.stored_user(user, self._reader)

    def ingest(self, intake: Intake, source: str, mark: tuple[str, int] | None = None) -> Receipt:
        """`mark` is a named number that is stored with the events, for an import to resume from."""
        return self._group.submit(_Delivery(intake, source, mark, time.perf_counter()), self._ingest)

    def mark(self, name: str) -> int:
        return self.log.mark(name) if self.log else 0

    def visible_items(self) -> list[str]:
        return visible_items(self)

    def health(self) -> Health:
        problem = "the store cannot be written" if self._pending else None
        return Health(ready=not self._closed, problem=problem, lag=0, delay=self._delay)

    def close(self) -> None:
        with self._group.turn, self._opened:
            if not self._closed and self.log and not self._interrupted:
                self._checkpoint(last=True)
            self._closed = True

    def _ingest(self, deliveries: list[_Delivery]) -> list[Receipt]:
        if self._closed:
            raise StateError("the recommender is closed")
        if self._interrupted and self.log:
            self._recover()
        self._write_pending()
        batches = [self._admit(delivery) for delivery in deliveries]
        marks = dict(delivery.mark for delivery in deliveries if delivery.mark)
        self._interrupted = True
        try:
            if self.log and (any(batches) or marks):
                self.log.append(list(chain.from_iterable(batches)), marks)
        except Unavailable:
            self._interrupted = False
            raise
        receipts = []
        for (intake, *_), events in zip(deliveries, batches, strict=True):
            duplicates = len(intake.events) - len(events) + self._step(events)
            rejected = intake.rejected_with(self._keep_failures())
            receipts.append(
                Receipt(len(intake.events) + len(intake.rejected) - len(rejected) - duplicates, duplicates, rejected)
            )
        if self._writer.engine.journal.is_torn and self.log:
            self._checkpoint()
            self._recover()
        self._interrupted = False
        self._erase_deleted_users()
        self._delay = time.perf_counter() - deliveries[0].arrival
        if not self._follows_events and time.monotonic() > self._committed_at + CHECKPOINT_SECONDS:
            self._checkpoint()
        return receipts

    def _admit(self, delivery: _Delivery) -> list[Event]:
        """Keeps the rejections, and returns the events that belong in the log."""
        events, now, engine = delivery.intake.events, wall_time(), self._writer.engine
        if rejections := delivery.intake.rejections(delivery.source, now):
            self.store.commit(Commit(rejections=rejections))
            with self.lock:
                self._writer.count_rejections(rejections)
        if not self._follows_events:
            stamp(events, now)
            engine.traffic.horizon = now + SKEW
        if (
            engine.models.deleted_users
        ):  # the log must not name a user who is gone, so this deletes what the merge would
            for merge in [event for event in events if event.type == "merge" and not event.undated]:
                if engine.identities.is_deleted(key_of(merge.user or ""), merge.time):
                    merge.type, merge.user, merge.merged_from = "delete_user", merge.merged_from, None
        gone = engine.outlived(events)
        return [event for event, is_gone in zip(events, gone, strict=True) if not is_gone] if gone else events

    def _keep_failures(self) -> list[tuple[Event, str]]:
        with self.lock:
            failures = self._writer.take_failures()
        if failures:
            with suppress(Unavailable):
                self.store.commit(Commit(rejections=[rejection for _, rejection in failures]))
        return [(event, rejection.reason) for event, rejection in failures]

    def _recover(self) -> None:
        with self.lock:
            check_restored(self.store)
            self._writer = Writer(self.settings, self.store, pause=self._holder.pause)
            self._writer.forget()
            self._neural.attach(self._writer.replica.models)
            cursors = self.store.cursors()
            self._position = int(cursors.get("position", 0))
            self._clock = EventClock(*msgspec.json.decode(cursors.get("clock", "[]")))
            self._pending: list[Commit] = []
            self._holds_deleted_users, self._uncommitted_bytes = False, 0
            if self.log:
                self._catch_up(self.log)
                self._keep_failures()
            self._interrupted = False
            self._erase_deleted_users()

    def _catch_up(self, log: SqliteLog) -> None:
        if 0 < self._position < log.start:
            raise StateError(f"the log begins at event {log.start}, after the state ends at {self._position}")
        self._position = max(self._position, log.start)
        log.begin_at(self._position)
        has_users = self._position > 0
        for events in log.replay(self._position):
            if not self._follows_events:
                stamp([event for event in events if event.time is None], wall_time())
            # After a restore, the log may tell of deletions that the state is too old to know.
            for place in [
                place for place, event in enumerate(events) if event.type == ERASED and event.id and has_users
            ]:
                if user := self._writer.user_with_key(int(events[place].id or 0)):
                    events[place] = replace(events[place], type="delete_user", user=user, id=None)
            self._step(events)

    def _step(self, events: list[Event]) -> int:
        sizes = zip(sizes_of(events), events, strict=True)
        ends = list(accumulate((size + BYTES_AN_ITEM * len(event.items or ()) for size, event in sizes), initial=0))
        duplicates = start = 0
        while start < len(events):
            settling = self._follows_events and not self._clock.settled
            room = 1 if settling else min(STEP_EVENTS, *(every - self._position % every for every in self._stops))
            full = bisect_left(ends, ends[start] + CHECKPOINT_BYTES - self._uncommitted_bytes, start + 1)
            part = events[start : min(start + room, full)]
            with self._holder:
                times = self._clock.follow(part) if self._follows_events else None
                duplicates += self._writer.step(part, times)
                if settling and self._clock.settled and (earlier := self._clock.settle()) is not None:
                    self._writer.engine.rewind(earlier)
                self._uncommitted_bytes += ends[start + len(part)] - ends[start]
                start += len(part)
                self._position += len(part)
                if self._position % self._neural.interval == 0:
                    self._neural.at_position(self._position)
                if start < len(events):
                    self._holder.pause()
            if (evict := self._position % self._interval == 0) or self._uncommitted_bytes >= CHECKPOINT_BYTES:
                self._checkpoint(evict)
        return duplicates

    def _checkpoint(self, evict: bool = False, last: bool = False) -> None:
        """If the disk is full the commits wait, and the next ingest is refused until they are written."""
        with suppress(Unavailable):
            self._commit()
            with self.lock:
                evicted = evict and self._writer.evict_users()
            if evicted:
                self._commit()
            replica = self._writer.replica
            # A start applies the tail at a tenth of the speed at which a snapshot is written.
            is_due = replica.compaction_is_due(share=0.5) or (
                last and replica.compaction_is_due(COMPACTION_BYTES // 8, share=0.1)
            )
            if self.log and (is_due or self._holds_deleted_users) and not replica.is_stale:
                self.store.compact(*replica.take_snapshot())
                self.store.database.scrub()
                self._holds_deleted_users = False
            if self.log:
                self.log.trim(self.settings.limits.log_megabytes << 20, self._position)

    def _commit(self) -> None:
        clock = msgspec.json.encode([self._clock.now, self._clock.latest]).decode()
        with self.lock:
            commit = self._writer.fill(Commit(cursors={"position": str(self._position), "clock": clock}))
        if not self.log:
            commit.changes, commit.rows[label_join.TABLE] = None, {}  # nothing will ever load them
        self._pending.append(commit)
        self._committed_at, self._uncommitted_bytes = time.monotonic(), 0
        self._write_pending()

    def _write_pending(self) -> None:
        while self._pending:
            self._writer.write(self._pending[0])
            self._pending.pop(0)

    def _erase_deleted_users(self) -> None:
        """Their rows and events go at once. Their hashed key leaves the stored stream with the next checkpoint."""
        if self.log and self.log.has_erasures():
            with suppress(Unavailable):
                self._commit()
                self._holds_deleted_users = True
                self.store.database.scrub()
                self.log.erase_deleted_users()
