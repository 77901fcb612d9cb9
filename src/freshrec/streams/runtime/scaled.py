"""A server's home when scaled out: it writes events to Kafka, follows Redis's stream, and reads users from Redis."""

import gc
import logging
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import Self

from freshrec.core.clock import stamp, wall_time
from freshrec.core.errors import FreshrecError, StateError, Unavailable
from freshrec.core.intake import Intake, Receipt
from freshrec.core.ports import Commit
from freshrec.core.settings import Settings
from freshrec.engine.users import TABLES, StoredUser, unpack
from freshrec.online_models.changes import AnyChange, Arrival, Counters, encode_changes
from freshrec.online_models.shared import SharedModels
from freshrec.ranking.scoring import Scorer
from freshrec.streams.kafka.log import KafkaLog
from freshrec.streams.kafka.records import RecordReader
from freshrec.streams.kafka.topics import measure_lag, register_topics
from freshrec.streams.runtime.model_manager import ModelManager
from freshrec.streams.runtime.protocol import Health, visible_items
from freshrec.streams.stores.redis_store import RedisStore
from freshrec.streams.stores.replica import Drift, Replica, check_restored

USER_TIMEOUT = 0.25  # a query waits this long for Redis; then all go without it until it is seen to be back
RETRY_SECONDS = 0.5
log = logging.getLogger(__name__)


class ScaledRuntime:
    """Starts, and goes on answering from what it has, whether or not Kafka and Redis can be reached."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.lock = settings, threading.RLock()
        self.store, self._quick_store = RedisStore(settings.redis), RedisStore(settings.redis, USER_TIMEOUT)
        self._log, self._topics = KafkaLog(settings.kafka), RecordReader(settings).topics
        self._neural = ModelManager(settings, self.store, self.lock, "elsewhere")
        self._scorer = Scorer(settings, SharedModels(settings))
        self._replica: Replica | None = None
        self._has_loaded = False
        self._redis_problem: str | None = None
        self._kafka_problem: str | None = None
        self._lag: int | None = None
        self._delay: float | None = None
        self._closed = threading.Event()
        try:
            self._load()
        except Unavailable as error:
            self._redis_problem = str(error)
        self._threads = [threading.Thread(target=task, daemon=True) for task in (self._follow, self._watch_kafka)]
        for thread in self._threads:
            thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def scorer(self) -> Scorer:
        return self._scorer

    def now(self) -> float:
        return wall_time()

    def stored_user(self, user: str) -> StoredUser:
        if self._redis_problem:
            raise Unavailable(self._redis_problem)
        try:
            return unpack(self._quick_store.read(TABLES, [user]))
        except FreshrecError as error:
            self._redis_problem = str(error)
            raise Unavailable(str(error)) from None

    def ingest(self, intake: Intake, source: str) -> Receipt:
        """Duplicates are found later, by a worker, so the receipt counts none."""
        now = wall_time()
        stamp(intake.events, now)
        rejections = intake.rejections(source, now)
        self._log.send_dead(rejections)
        self._log.append(intake.events)
        if rejections and not self._redis_problem:
            counts = Counters(
                [(("rejected", kind), count) for kind, count in Counter(r.kind for r in rejections).items()]
            )
            with suppress(FreshrecError):  # the dead-letter topic has them
                self._quick_store.commit(Commit(changes=encode_changes([counts]), rejections=rejections))
        return Receipt(len(intake.events), 0, intake.rejected)

    def visible_items(self) -> list[str]:
        if not self._has_loaded:
            raise Unavailable(self._redis_problem or "the models have not loaded")
        return visible_items(self)

    def health(self) -> Health:
        """It stays ready through an outage or a reload, which befall all servers at once: it can still answer."""
        reloading = "the models are being reloaded" if self._has_loaded and self._replica is None else None
        return Health(self._has_loaded, self._redis_problem or reloading or self._kafka_problem, self._lag, self._delay)

    def close(self) -> None:
        self._closed.set()
        for thread in self._threads:
            thread.join(timeout=2)
        for part in (self._neural, self._log, self.store, self._quick_store):
            part.close()

    def _load(self) -> None:
        """The old models answer until the new ones have caught up."""
        self.store.size()
        check_restored(self.store)
        replica = Replica(self.settings, self.store)
        replica.models.listeners.append(self._note_arrival)
        scorer = Scorer(self.settings, replica.models)
        self._neural.attach(replica.models)
        if self._scorer.models.word_index.is_built:
            replica.models.word_index.build()
        with self.lock:
            self._replica, self._scorer, self._has_loaded = replica, scorer, True
        gc.collect()  # the old models hold cycles

    def _note_arrival(self, change: AnyChange) -> None:
        if isinstance(change, Arrival):
            self._delay = max(time.time() - change.time, 0)

    def _follow(self) -> None:
        while not self._closed.is_set():
            try:
                if self._replica is None:
                    self._load()
                else:
                    self._replica.follow(self.lock, wait=0.01 if self._redis_problem else 0.5)
                self._redis_problem = None
            except Drift:
                log.warning("reloading: the stream no longer continues from this server's copy")
                self._replica = self._redis_problem = None  # Redis answers, so queries may read users meanwhile
            except FreshrecError as error:
                if str(error) != self._redis_problem and not self._closed.is_set():
                    log.log(logging.ERROR if isinstance(error, StateError) else logging.WARNING, "%s", error)
                self._redis_problem = str(error)
                self._closed.wait(RETRY_SECONDS)
            except Exception:  # or the server would go on answering from models that stand still
                log.exception("reloading: a change could not be applied")
                self._replica = None
                self._closed.wait(RETRY_SECONDS)

    def _watch_kafka(self) -> None:
        registered = False
        while not self._closed.is_set():
            try:
                if not registered:
                    registered = bool(register_topics(self.settings, self.store, self._log))
                self._lag = sum(measure_lag(self.store.cursors(), self._log, self._topics).values())
                self._kafka_problem = None
            except FreshrecError as error:
                self._lag, self._kafka_problem = None, str(error)
            self._closed.wait(1)
