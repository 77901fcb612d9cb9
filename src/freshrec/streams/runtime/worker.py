"""A worker: Faust consumes, a `ShardWriter` commits, and this file keeps both going through faults."""

import logging
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

from freshrec.core.errors import StateError, Unavailable
from freshrec.core.ports import Position, RecordMapper
from freshrec.core.settings import Settings
from freshrec.online_models.changes import TextEmbedded
from freshrec.streams.kafka import event_loop
from freshrec.streams.kafka.admin import Partition
from freshrec.streams.kafka.catalogue_topic import CatalogueTopic
from freshrec.streams.kafka.connection import AccessDenied
from freshrec.streams.kafka.deployment import DEPLOYMENT, replace_deployment_id, worker_group
from freshrec.streams.kafka.faust_app import make_batch_app, run_app
from freshrec.streams.kafka.log import KafkaLog
from freshrec.streams.kafka.offsets import Fetched
from freshrec.streams.kafka.records import RecordReader
from freshrec.streams.kafka.topics import measure_lag, offset_cursor, register_topics
from freshrec.streams.runtime.follower import RETRY_SECONDS, Reloader
from freshrec.streams.runtime.model_manager import ModelManager
from freshrec.streams.runtime.protocol import Health
from freshrec.streams.runtime.shard_writer import ShardWriter
from freshrec.streams.runtime.text_manager import TextOutput
from freshrec.streams.stores.redis_store import RedisStore
from freshrec.streams.stores.replica import COMPACTION_BYTES, Drift

FULL = 0.9  # of Redis's `maxmemory`
MAX_INBOX = 500  # messages that may wait for a shard before the others stop reading Kafka
READY_SECONDS = 5  # a worker is caught up when it has everything that Kafka held this long ago
SEND_TIMEOUT_MS = 60_000  # long enough to wait out a producer quota, which is cheaper than a reload
log = logging.getLogger(__name__)


class Worker:
    """`mappers` has one mapper for each topic that a source names."""

    def __init__(self, settings: Settings, mappers: Mapping[str, RecordMapper], stop: threading.Event) -> None:
        self.settings, self._stop = settings, stop
        self._reader = RecordReader(settings, mappers)
        self.store, self._log = RedisStore(settings.redis), KafkaLog(settings.kafka, SEND_TIMEOUT_MS)
        self._catalogue = CatalogueTopic(self._log)
        self._stall_seconds = 3 * settings.kafka.session_timeout_ms / 1000
        self._deployment = ""  # the id of the deployment that the latest models belong to
        self._topics = self._reader.topics
        self._lock = threading.RLock()
        self._reloader = Reloader(self._load, stop, writes=True)
        self._assigned: Collection[Partition] | None = None
        self._background = ThreadPoolExecutor(1)
        self._fatal: Exception | None = None
        self._pause: str | None = None
        self._denied: str | None = None
        self._lag: int | None = None
        self._stored: dict[Partition, int] = {}
        self._maintain_at = self._caught_up_at = 0.0
        self._progress_at = self._group_trailed_at = time.monotonic()

    def run(self) -> None:
        """Runs until `stop` is set. Raises `StateError` for a fault that needs an operator, and waits out others."""
        with ExitStack() as stack:
            for part in (self.store, self._log):
                stack.enter_context(closing(part))
            self._neural = stack.enter_context(
                closing(ModelManager(self.settings, self.store, self._lock, "elsewhere"))
            )
            if self._neural.text:
                self._neural.text.output = TextOutput(self._take_text, self._embeds_text)
            stack.enter_context(self._background)
            threading.Thread(target=self._watch, name="watch", daemon=True).start()
            while not self._should_end():
                if self._loaded() and not self._denied:
                    deployment = self._deployment
                    self._progress_at, self._assigned = time.monotonic(), None
                    crash = event_loop.run(self._consume(deployment))
                    if not self._should_leave(deployment):
                        log.warning("the consumer restarts", extra={"cause": repr(crash) if crash else "it stalled"})
                self._stop.wait(RETRY_SECONDS)
            if self._fatal:
                raise self._fatal

    def health(self) -> Health:
        problem = self._denied or self._reloader.problem or self._pause
        problem = problem or next(iter(self._paused_topics().values()), None)
        caught_up = time.monotonic() - self._caught_up_at < READY_SECONDS
        return Health(ready=self._shards is not None and problem is None and caught_up, problem=problem, lag=self._lag)

    def offsets(self, assigned: Collection[Partition], interrupted: Collection[Partition]) -> Mapping[Partition, int]:
        with self._recovering():
            if shards := self._loaded():
                if assigned != self._assigned:
                    shards.assign(assigned)
                    self._assigned, self._progress_at = assigned, time.monotonic()
                    log.info("assigned", extra={"shards": shards.shards})
                shards.offsets.verify_again(interrupted)
                return {} if self._pause else shards.positions()
        return {}

    def process(self, fetched: Mapping[Partition, Fetched]) -> None:
        with self._recovering():
            if self._shards and self._assigned is not None:
                self._shards.process(fetched)
                self._progress_at = time.monotonic()

    def between_batches(self) -> None:
        with self._recovering():
            if self._shards and self._assigned is not None:
                if (is_due := time.monotonic() > self._maintain_at) or not self._shards.is_alone:
                    self._shards.catch_up()
                if is_due:
                    self._shards.is_alone = bool(self._stored) and self._stored.keys() <= set(self._assigned)
                    self._maintain(self._shards)

    @property
    def _shards(self) -> ShardWriter | None:
        return self._reloader.state

    async def _consume(self, deployment: str) -> BaseException | None:
        app = make_batch_app(worker_group(self.settings, deployment), self.settings.kafka, self._topics, self)
        return await run_app(
            app, lambda: self._should_leave(deployment) or time.monotonic() > self._progress_at + self._stall_seconds
        )

    def _should_leave(self, deployment: str) -> bool:
        return self._should_end() or self._deployment != deployment or self._denied is not None

    def _paused_topics(self) -> Mapping[str, str]:
        return shards.paused.causes if (shards := self._shards) else {}

    def _should_end(self) -> bool:
        return self._stop.is_set() or self._fatal is not None

    def _loaded(self) -> ShardWriter | None:
        if self._reloader.is_load_due and not self._should_end():
            with self._recovering():
                self._maintain(self._reloader.load())
                self._progress_at = time.monotonic()
        return self._shards

    def _load(self) -> ShardWriter:
        self.store.size()
        register_topics(self.settings, self.store, self._log)
        measure_lag(self.store.cursors(), self._log, self._topics)
        shards = ShardWriter(self.settings, self.store, self._log, self._catalogue, self._reader)
        if self._deployment not in ("", shards.deployment):
            log.warning("the store was emptied, replaced or copied, so this worker changes its consumer group")
        self._deployment, self._assigned = shards.deployment, None
        self._neural.attach(shards.writer.replica.models)
        return shards

    @contextmanager
    def _recovering(self) -> Iterator[None]:
        """Holds the lock. An exception that a reload cannot mend ends the worker."""
        with self._lock:  # until failed state is dropped, or the thread that embeds text could commit it
            try:
                with self._reloader.recovering():
                    yield
            except Exception as error:
                self._reloader.state, self._fatal = None, error

    def _embeds_text(self) -> bool:
        """The owner of shard 0 embeds for the whole site."""
        shards = self._shards
        return shards is not None and self._assigned is not None and 0 in shards.shards and not self._pause

    def _take_text(self, change: TextEmbedded) -> None:
        with self._recovering():
            if self._shards and self._embeds_text():
                return self._shards.take_text(change)
        raise Unavailable("this worker has lost shard 0, or is reloading")

    def _maintain(self, shards: ShardWriter) -> None:
        """Checks the deployment, applies back pressure, evicts users, and compacts the changelog when that is due."""
        if self.store.cursors().get(DEPLOYMENT) != shards.deployment:
            raise Drift
        used, limit = self.store.size()
        backlog = max(self.store.inbox_lengths(range(self._log.shards or 0)), default=0)
        pause = "Redis is nearly full" if limit and used > FULL * limit else None
        pause = pause or ("another worker is far behind" if backlog > MAX_INBOX else None)
        if pause and pause != self._pause:
            log.warning("paused", extra={"cause": pause})
        self._pause, self._maintain_at = pause, time.monotonic() + 0.25
        if limit is None or used < limit:
            shards.evict_users()
        replica = shards.writer.replica
        if 0 in shards.shards and replica.compaction_is_due(
            min(COMPACTION_BYTES, (limit or 8 * COMPACTION_BYTES) // 8)
        ):
            self._background.submit(self._compact, *replica.take_snapshot())

    def _compact(self, position: Position, snapshot: bytes) -> None:
        try:
            self.store.compact(position, snapshot)
        except Unavailable as error:
            log.warning("the snapshot was not stored", extra={"cause": str(error)})

    def _watch(self) -> None:
        """Measures lag. A consumer that has nothing to read, or may not read, has not stalled."""
        earlier: dict[Partition, int] = {}
        while not self._should_end():
            try:
                reported = self._group_offsets()  # before the cursors, which are then never behind these
                cursors = self.store.cursors()
                lags = measure_lag(cursors, self._log, self._topics)
                stored = {each: int(cursors.get(offset_cursor(each), 0)) for each in lags}
                own = lags.keys() if self._assigned is None else self._assigned
                self._lag = sum(lags.get(each, 0) for each in own)
                if not self._lag or (earlier and all(stored.get(each, 0) >= earlier.get(each, 0) for each in own)):
                    self._caught_up_at = time.monotonic()
                paused = self._paused_topics()
                if (
                    not any(lags.get(each) for each in own if each[0] not in paused)
                    or self._pause
                    or self._shards is None
                    or (self._assigned is None and stored != self._stored)
                ):
                    self._progress_at = time.monotonic()
                earlier, self._stored = {each: stored[each] + lag for each, lag in lags.items()}, stored
                self._leave_shared_group(any(at > stored.get(each, at) for each, at in reported.items()))
                self._denied = None
            except Unavailable as error:
                if isinstance(error, AccessDenied) and str(error) != self._denied:
                    log.error("%s", error)
                    self._denied = str(error)
                self._group_trailed_at = time.monotonic()
                self._lag, self._progress_at = None, time.monotonic()
            except StateError as error:
                self._fatal = error
            self._stop.wait(1)

    def _group_offsets(self) -> dict[Partition, int]:
        """Raises `AccessDenied` if the consumer lacks an ACL."""
        if not self._deployment:
            return {}
        self._log.check_access("Read", self._topics)
        return self._log.group_offsets(worker_group(self.settings, self._deployment))

    def _leave_shared_group(self, is_ahead: bool) -> None:
        """A group that stays ahead of the store includes workers of a copy of the store, with the same id."""
        if not is_ahead or self._pause or self._assigned is None or self._shards is None:
            self._group_trailed_at = time.monotonic()
        elif time.monotonic() > self._group_trailed_at + self._stall_seconds:
            replace_deployment_id(self.store, self._deployment)
            self._group_trailed_at = time.monotonic()
