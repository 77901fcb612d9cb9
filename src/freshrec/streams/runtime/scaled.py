"""A scaled-out server's runtime. It sends events to Kafka, and reads the changelog and the users from Redis."""

import logging
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import Self

from freshrec.core.clock import stamp, wall_time
from freshrec.core.errors import FreshrecError, Unavailable
from freshrec.core.intake import Intake, Receipt
from freshrec.core.ports import Commit
from freshrec.core.settings import Settings
from freshrec.engine.users import TABLES, StoredUser, unpack
from freshrec.online_models.changes import AnyChange, Arrival, Counted, Counters, Defined, encode_changes
from freshrec.online_models.shared import SharedModels
from freshrec.ranking.scoring import Scorer
from freshrec.streams.kafka.log import KafkaLog
from freshrec.streams.kafka.topics import input_topics, measure_lag, register_topics
from freshrec.streams.runtime.follower import RETRY_SECONDS, Follower
from freshrec.streams.runtime.model_manager import ModelManager
from freshrec.streams.runtime.protocol import Health, visible_items
from freshrec.streams.stores.redis_store import RedisStore
from freshrec.streams.stores.replica import Replica, check_restored
from freshrec.streams.stores.shared_memory import shared_words

USER_TIMEOUT = 0.25  # a query waits this long for Redis; then queries go without Redis until it is back
FOLLOW_SECONDS = 10.0  # how long a changed definition may take to come back through the changelog
log = logging.getLogger(__name__)


class ScaledRuntime:
    """The runtime starts, and answers from the models that it has, whether or not Kafka and Redis can be reached."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.lock = settings, threading.RLock()
        self.store, self._quick_store = RedisStore(settings.redis), RedisStore(settings.redis, USER_TIMEOUT)
        self._log, self._topics = KafkaLog(settings.kafka), input_topics(settings)
        self._neural = ModelManager(settings, self.store, self.lock, "elsewhere")
        self._scorer = Scorer(settings, SharedModels(settings))
        self._has_loaded = False
        self._revision: list[int] | memoryview = [0]  # of the definitions, as the main process last confirmed it
        self._kafka_problem: str | None = None
        self._lag: int | None = None
        self._delay: float | None = None
        self._closed = threading.Event()
        self._follower = Follower(self._load, self.lock, self._closed)
        try:
            self._follower.load()
        except Unavailable as error:
            self._follower.problem = str(error)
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
        return self.stored_users([user])[0]

    def stored_users(self, users: list[str]) -> list[StoredUser]:
        if self._follower.problem:
            raise Unavailable(self._follower.problem)
        try:
            rows = self._quick_store.read(TABLES, users)
        except FreshrecError as error:
            self._follower.problem = str(error)
            raise Unavailable(str(error)) from None
        return [unpack(rows, place) for place in range(len(users))]

    def cached_histories(self) -> dict[str, bytes]:
        return {}

    def ingest(self, intake: Intake, source: str) -> Receipt:
        """Duplicates are found later, by a worker, so the receipt counts none."""
        now = wall_time()
        stamp(intake.events, now)
        rejections = intake.rejections(source, now)
        self._log.send_dead(rejections)
        self._log.append(intake.events)
        if rejections and not self._follower.problem:
            counts = Counters(
                [(("rejected", kind), count) for kind, count in Counter(r.kind for r in rejections).items()]
            )
            with suppress(FreshrecError):  # the dead-letter topic has them
                self._quick_store.commit(Commit(changes=encode_changes([counts]), rejections=rejections))
        return Receipt(len(intake.events), 0, intake.rejected)

    def wait_for_definitions(self) -> None:
        self._wait_for_revision(int(self.store.cursors().get("definitions") or 0))

    def define(self, change: Defined, revision: int) -> None:
        """The change goes straight to the changelog, so it waits for no worker and stays in this deployment."""
        cursor, following = {"definitions": str(revision or "")}, {"definitions": str(revision + 1)}
        self.store.commit(Commit(expected=cursor, cursors=following, changes=encode_changes([change])))
        self._wait_for_revision(revision + 1)

    def can_record(self) -> bool:
        return self._has_loaded and not (self._follower.problem or self._closed.is_set())

    def record(self, change: Counted) -> None:
        self._quick_store.commit(Commit(changes=encode_changes([change])))

    def _wait_for_revision(self, revision: int) -> None:
        deadline = time.monotonic() + FOLLOW_SECONDS
        while self._scorer.models.definitions.revision < revision:
            if time.monotonic() > deadline:
                raise Unavailable("this server is behind the changelog, so it cannot confirm the change; read it back")
            time.sleep(0.002)
        self._share_revision()

    def lead(self, memory: int) -> None:
        self._revision = shared_words(memory, 1)

    def _share_revision(self) -> None:
        self._revision[0] = self._scorer.models.definitions.revision

    def visible_items(self) -> list[str]:
        if not self._has_loaded:
            raise Unavailable(self._follower.problem or "the models have not loaded")
        return visible_items(self)

    def health(self) -> Health:
        """A server stays ready through an outage or a reload, because those hit all servers at once."""
        reloading = "the models are being reloaded" if self._has_loaded and self._replica is None else None
        problem = self._follower.problem or reloading or self._kafka_problem
        return Health(self._has_loaded, problem, self._lag, self._delay)

    def close(self) -> None:
        self._closed.set()
        for thread in self._threads:
            thread.join(timeout=2)
        for part in (self._neural, self._log, self.store, self._quick_store):
            part.close()

    @property
    def _replica(self) -> Replica | None:
        """The replica that is being followed. Setting it to None starts a reload."""
        return self._follower.state

    @_replica.setter
    def _replica(self, replica: Replica | None) -> None:
        self._follower.state = replica

    def _load(self) -> Replica:
        """The old models answer until the new ones have caught up."""
        self.store.size()
        check_restored(self.store)
        replica = Replica(self.settings, self.store)
        replica.models.listeners.append(self._note_arrival)
        scorer = Scorer(self.settings, replica.models)
        self._neural.attach(replica.models)
        with self.lock:
            self._scorer, self._has_loaded = scorer, True
        self._share_revision()
        return replica

    def _note_arrival(self, change: AnyChange) -> None:
        if isinstance(change, Arrival):
            self._delay = max(time.time() - change.time, 0)

    def _follow(self) -> None:
        """A server outlasts every error of its follower, because it can still answer from the models that it has."""
        while not self._closed.is_set():
            try:
                self._follower.run()
            except FreshrecError as error:
                self._follower.back_off(error)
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


class ScaledFollower(ScaledRuntime):
    """A further process of a scaled-out server. It follows Redis itself, and leaves Kafka to the main process."""

    def __init__(self, settings: Settings, memory: int) -> None:
        self._confirmed = shared_words(memory)
        super().__init__(settings)

    def catch_up(self) -> bool:
        """Events are acknowledged before any server has them, but a stored scenario is in force once confirmed."""
        return self._has_loaded and self._scorer.models.definitions.revision >= self._confirmed[0]

    def take_recorded(self) -> list[Counted]:
        return []

    def _watch_kafka(self) -> None:
        pass
