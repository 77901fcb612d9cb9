"""The embedded runtime, which keeps its event log and its store on SQLite in a folder, or its store in memory.

An event is acknowledged once it is in the synced log. The store trails the log, and catches up at each checkpoint
and on closing; after a crash, the events past its position are stepped again, in the log's batches.
"""

import logging
import os
import threading
import time
from bisect import bisect_left
from contextlib import ExitStack, closing, suppress
from itertools import accumulate, chain
from pathlib import Path
from typing import NamedTuple, Self

from msgspec.structs import asdict, replace

from freshrec.core.clock import SKEW, ClockName, stamp, wall_time
from freshrec.core.definitions import DEFINITION
from freshrec.core.errors import InputError, StateError, Unavailable
from freshrec.core.events import ERASED, Event
from freshrec.core.intake import Intake, Receipt, sizes_of
from freshrec.core.keys import key_of
from freshrec.core.settings import Settings
from freshrec.engine.users import StoredUser
from freshrec.online_models.changes import Counted, Defined, TextEmbedded
from freshrec.ranking.scoring import Scorer
from freshrec.streams.runtime import trainer_process
from freshrec.streams.runtime.checkpoints import Checkpointer
from freshrec.streams.runtime.group_commit import GroupCommit
from freshrec.streams.runtime.lock_sharing import LockHolder, WatchedLock
from freshrec.streams.runtime.model_manager import TICK, ModelManager, Training
from freshrec.streams.runtime.periodic_task import PeriodicTask
from freshrec.streams.runtime.protocol import Health, visible_items
from freshrec.streams.runtime.text_manager import TextOutput
from freshrec.streams.runtime.trainer_process import TrainerProcess, is_worth_a_process
from freshrec.streams.runtime.writer import STEP_EVENTS, Writer
from freshrec.streams.stores.feed import Feed
from freshrec.streams.stores.folder import LOG_FILE, STATE_FILE, lock_folder
from freshrec.streams.stores.replica import check_restored
from freshrec.streams.stores.sqlite_log import SqliteLog
from freshrec.streams.stores.sqlite_store import SqliteStore

CHECKPOINT_EVENTS = 1 << 18
CHECKPOINT_SECONDS = 30  # on the wall clock, where nothing needs to repeat; it keeps a recovery short
CHECKPOINT_BYTES = 32 << 20  # of events, so that no commit is larger than a few times this
FEED_EVENTS = 1024  # in one entry of the feed, which a follower applies with its lock held
BYTES_PER_ITEM = 100  # what each item of a basket or a list adds to that, for its co-occurrences and examples

logger = logging.getLogger(__name__)


class _Request(NamedTuple):
    intake: Intake
    source: str
    mark: tuple[str, int] | None
    arrival: float


class EmbeddedRuntime:
    def __init__(
        self,
        settings: Settings,
        folder: str | Path | None = None,
        clock: ClockName = "wall",
        trainer: str | None = trainer_process.__name__,
        preloads: bool = False,
    ) -> None:
        """`trainer` is the program of the process that trains a folder's models. With None, a thread does."""
        if clock not in ("wall", "events"):
            raise InputError(f'clock: must be "wall" or "events", not {clock!r}')
        self.settings, lock = settings, WatchedLock()
        self.lock: threading.RLock = lock
        self._follows_events = clock == "events"
        self._group: GroupCommit[_Request, Receipt] = GroupCommit()
        self._interval = max(min(CHECKPOINT_EVENTS, settings.limits.users // 8), 1)
        self._holder = LockHolder(lock)
        self._delay: float | None = None
        self._closed = False
        # Set while the log and memory may disagree, so that an exception in between leads to a recovery.
        self._interrupted = False
        self.log: SqliteLog | None = None
        self._feed: Feed | None = None
        self._checkpointer: Checkpointer
        self.trainer: TrainerProcess | None = None
        with ExitStack() as opened:
            if folder is not None:
                opened.callback(lock_folder(Path(folder)).release)
                self.log = opened.enter_context(closing(SqliteLog(Path(folder, LOG_FILE))))
            self.store = opened.enter_context(
                closing(SqliteStore(None if folder is None else Path(folder, STATE_FILE), preloads))
            )
            # Users are read on a connection of their own, so that nothing waits for a checkpoint.
            self._reader = self.store
            if folder is not None:
                self._reader = opened.enter_context(closing(SqliteStore(Path(folder, STATE_FILE))))
            training: Training = "positions" if self._follows_events else "background"
            if training == "background" and folder is not None and trainer and is_worth_a_process(settings):
                self.trainer = TrainerProcess(replace(settings, data=str(Path(folder).resolve())), trainer)
                training = "elsewhere"
            self._neural = opened.enter_context(closing(ModelManager(settings, self.store, self.lock, training)))
            self._stops = (self._interval, self._neural.interval) if self._follows_events else (self._interval,)
            self._recover()
            if text := self._neural.text:
                text.output = TextOutput(self.record, save=self._save_text)
                if self._follows_events:
                    text.replay(self._writer, [], [])
            self._opened = opened.pop_all()
        self._trainer_task = self.trainer and PeriodicTask(self._keep_trainer, TICK, threading.Event())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def scorer(self) -> Scorer:
        return self._writer.engine.scorer

    def now(self) -> float:
        return (self._checkpointer.clock.now or 0.0) if self._follows_events else wall_time()

    def stored_user(self, user: str) -> StoredUser:
        return self.stored_users([user])[0]

    def stored_users(self, users: list[str]) -> list[StoredUser]:
        with self.lock:
            return self._writer.stored_users(users)

    def cached_histories(self) -> dict[str, bytes]:
        with self.lock:
            return dict(self._writer.engine.users.histories)

    def ingest(self, intake: Intake, source: str, mark: tuple[str, int] | None = None) -> Receipt:
        """`mark` is a named number that is stored with the events, for an import to resume from."""
        return self._group.submit(_Request(intake, source, mark, time.perf_counter()), self._ingest)

    def wait_for_definitions(self) -> None:
        """No other process stores any."""

    def define(self, change: Defined, revision: int) -> None:
        """The change goes through the event log, so a rebuild keeps it. No other process writes here."""
        self.ingest(Intake([Event(DEFINITION, fields=asdict(change))]), "definition")

    def can_record(self) -> bool:
        return not self._closed

    def record(self, change: Counted | TextEmbedded) -> None:
        """These changes are not in the event log, so a crash loses those since the last checkpoint."""
        with self._group.turn:
            if not (self._closed or self._interrupted):
                with self.lock:
                    self._writer.engine.journal.apply(change)
                self._checkpointer.stage()
                self._checkpoint_if_due()

    def lead(self, memory: int) -> None:
        """From now on, each change is passed on to followers. It needs a folder."""
        with self._group.turn:
            self._lead(memory)

    def mark(self, name: str) -> int:
        return self.log.mark(name) if self.log else 0

    def visible_items(self) -> list[str]:
        return visible_items(self)

    def health(self) -> Health:
        problem = "the store cannot be written" if self._checkpointer.is_refused else None
        return Health(ready=not self._closed, problem=problem, lag=0, delay=self._delay)

    def close(self) -> None:
        if self._trainer_task:
            self._trainer_task.stop.set()
            self._trainer_task.join()
        if self.trainer:
            self.trainer.stop()
        if self._neural.text:
            self._neural.text.close()
        with self._group.turn, self._opened:
            with closing(self._checkpointer):
                if not self._closed and self.log and not self._interrupted:
                    self._checkpointer.checkpoint(last=True)
            self._closed = True

    def _lead(self, memory: int) -> None:
        self._feed = Feed(memory)
        self._resume_feed()

    def _feed_trainer(self, coming: int = 0) -> None:
        """Begins the feed once there is work for the trainer, which takes its samples from it."""
        if self.trainer and not self._feed and self.trainer.has_work(self._writer.engine.models, coming):
            self._opened.callback(os.close, memory := os.memfd_create("freshrec changes"))
            self._lead(memory)

    def _keep_trainer(self) -> None:
        if self.trainer and self.trainer.cannot_run:
            self._train_in_a_thread()
        elif self.trainer and self.trainer.has_work(self._writer.engine.models):
            if not self._feed:
                with self._group.turn:
                    if not self._interrupted:
                        self._feed_trainer()
            if self._feed:
                self.trainer.keep_running(self._feed.file)

    def _train_in_a_thread(self) -> None:
        logger.warning("the trainer's process keeps failing, so a thread trains from now on")
        with self._group.turn:
            self._neural.train_in_background()
            self.trainer, self._interrupted = None, True
            self._recover()

    def _resume_feed(self) -> None:
        if self._feed:
            self._checkpointer.feed = self._feed
            with suppress(Unavailable):
                self._checkpointer.commit()

    def _ingest(self, requests: list[_Request]) -> list[Receipt]:
        if self._closed:
            raise StateError("the recommender is closed")
        if self._interrupted and self.log:
            self._recover()
        self._checkpointer.retry()
        self._feed_trainer(sum(len(request.intake.events) for request in requests))
        batches = [self._admit(request) for request in requests]
        marks = dict(request.mark for request in requests if request.mark)
        self._interrupted = True
        try:
            if self.log and (any(batches) or marks):
                self.log.append(list(chain.from_iterable(batches)), marks)
        except Unavailable:
            self._interrupted = False
            raise
        receipts = []
        for (intake, *_), events in zip(requests, batches, strict=True):
            duplicates = len(intake.events) - len(events) + self._step(events)
            rejected = intake.rejected_with(self._store_failures())
            receipts.append(
                Receipt(len(intake.events) + len(intake.rejected) - len(rejected) - duplicates, duplicates, rejected)
            )
        if self._writer.engine.journal.is_torn and self.log:
            self._checkpointer.checkpoint()
            self._recover()
        self._checkpointer.stage()
        if self._feed:
            self._feed.acknowledge()
        self._interrupted = False
        self._checkpointer.erase_deleted_users()
        self._delay = time.perf_counter() - requests[0].arrival
        self._checkpoint_if_due()
        return receipts

    def _checkpoint_if_due(self) -> None:
        if not self._follows_events and time.monotonic() > self._checkpointer.committed_at + CHECKPOINT_SECONDS:
            self._checkpointer.checkpoint()

    def _save_text(self) -> None:
        with self._group.turn:
            if not self._interrupted:
                self._checkpointer.checkpoint()

    def _admit(self, request: _Request) -> list[Event]:
        """Stores the rejections, and returns the events that belong in the log."""
        events, now, engine = request.intake.events, wall_time(), self._writer.engine
        if rejections := request.intake.rejections(request.source, now):
            self._checkpointer.store_rejections(rejections)
            with self.lock:
                self._writer.count_rejections(rejections)
        if not self._follows_events:
            stamp(events, now)
            engine.traffic.horizon = now + SKEW
        # The log must not name a deleted user, so a merge into one becomes a deletion of the merged id.
        if engine.models.deleted_users:
            for merge in [event for event in events if event.type == "merge" and not event.undated]:
                if engine.identities.is_deleted(key_of(merge.user or ""), merge.time):
                    merge.type, merge.user, merge.merged_from = "delete_user", merge.merged_from, None
        gone = engine.outlived(events)
        return [event for event, is_gone in zip(events, gone, strict=True) if not is_gone] if gone else events

    def _store_failures(self) -> list[tuple[Event, str]]:
        if not self._writer.engine.failures:
            return []
        with self.lock:
            failures = self._writer.take_failures()
        with suppress(Unavailable):
            self._checkpointer.store_rejections([rejection for _, rejection in failures])
        return [(event, rejection.reason) for event, rejection in failures]

    def _recover(self) -> None:
        """Loads the latest checkpoint, and steps the events that the log holds past it."""
        if self._interrupted:
            self._checkpointer.close()
        if self._feed:
            self._feed.restart()
        with self.lock:
            check_restored(self.store)
            self._writer = Writer(self.settings, self.store, pause=self._holder.pause)
            self._writer.reload_user_state()
            self._neural.attach(self._writer.replica.models)
            stores, is_live = (self.store, self._reader), not self._follows_events
            self._checkpointer = Checkpointer(self.settings, self._writer, stores, self.log, self.lock, is_live)
            if self.log:
                with ExitStack() as on_error:
                    on_error.callback(self._checkpointer.close)
                    self._catch_up(self.log)
                    on_error.pop_all()
                self._store_failures()
            self._resume_feed()
            self._interrupted = False
            self._checkpointer.erase_deleted_users()

    def _catch_up(self, log: SqliteLog) -> None:
        checkpointer = self._checkpointer
        if 0 < checkpointer.position < log.start:
            raise StateError(f"the log begins at event {log.start}, after the state ends at {checkpointer.position}")
        checkpointer.position = max(checkpointer.position, log.start)
        log.begin_at(checkpointer.position)
        has_users = checkpointer.position > 0
        for events in log.replay(checkpointer.position):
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
        """Steps the events in parts that end where training or a checkpoint is due. Returns the duplicates."""
        checkpointer = self._checkpointer
        sizes = zip(sizes_of(events), events, strict=True)
        ends = list(accumulate((size + BYTES_PER_ITEM * len(event.items or ()) for size, event in sizes), initial=0))
        duplicates = start = 0
        while start < len(events):
            settling = self._follows_events and not checkpointer.clock.settled
            until_stops = (every - checkpointer.position % every for every in self._stops)
            room = 1 if settling else min(FEED_EVENTS if self._feed else STEP_EVENTS, *until_stops)
            full = bisect_left(ends, ends[start] + CHECKPOINT_BYTES - checkpointer.uncommitted_bytes, start + 1)
            part = events[start : min(start + room, full)]
            with self._holder:
                times = checkpointer.clock.follow(part) if self._follows_events else None
                if times and self._neural.text:
                    duplicates += self._neural.text.replay(self._writer, part, times)
                else:
                    duplicates += self._writer.step(part, times)
                if settling and checkpointer.clock.settled and (earlier := checkpointer.clock.settle()) is not None:
                    self._writer.engine.rewind(earlier)
                checkpointer.uncommitted_bytes += ends[start + len(part)] - ends[start]
                start += len(part)
                checkpointer.position += len(part)
                if checkpointer.position % self._neural.interval == 0:
                    self._neural.at_position(checkpointer.position)
                if start < len(events):
                    self._holder.pause()
            evict = checkpointer.position % self._interval == 0
            if evict or checkpointer.uncommitted_bytes >= CHECKPOINT_BYTES:
                checkpointer.checkpoint(evict)
            elif start < len(events):
                checkpointer.stage()
        return duplicates
