"""The service behind the HTTP routes: the loaded runtime, and the threads that keep slow work off the event loop."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from freshrec.core.errors import Unavailable
from freshrec.core.events import BUILT_IN_TYPES, Event
from freshrec.core.intake import Receipt, check_events, read_json
from freshrec.core.queries import Kind, Query, Result, check_query
from freshrec.core.settings import Settings
from freshrec.engine.activity import clock_counts
from freshrec.engine.users import StoredUser
from freshrec.serving.answers import Answers
from freshrec.serving.http.access import Access, Caller, Refusal
from freshrec.serving.http.limits import HELD_BYTES, MAX_EVENTS, MAX_LINES, Budget
from freshrec.serving.http.look_ahead import LookAhead
from freshrec.serving.http.page_policy import PagePolicy
from freshrec.serving.lists.context import Page
from freshrec.serving.monitoring.metrics import ServerMetrics
from freshrec.serving.monitoring.plugins import plugin_statuses
from freshrec.serving.monitoring.recorder import Recorder
from freshrec.serving.monitoring.status import StatusReader
from freshrec.streams.runtime.protocol import Health
from freshrec.streams.stores.shared_memory import shared_words

T = TypeVar("T")
ADMIN_TYPES = BUILT_IN_TYPES - {"impression"}
LOADING = "the server is still loading"
LOCK_TIMEOUT = 0.01  # seconds that the event loop may wait for the runtime's lock
USER_TIMEOUT = 2.0  # seconds that a query may wait for a thread to read its user from Redis, and for the read
WRITING_THREADS, READING_THREADS, USER_THREADS = 32, 4, 16


class Service:
    """Runs the queries, writes and look-ups of one server, within its limits on requests in flight."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.access = settings, Access(settings.server)
        self.metrics = ServerMetrics(plugin["name"] for plugin in plugin_statuses(settings))
        self.flush_others: Callable[[], None] = lambda: None  # has this server's other processes `flush_history`
        self.bodies = Budget("bytes of requests", HELD_BYTES)
        self.status_reader: StatusReader | None = None
        self.notice: str | None = None  # a short text for the dashboard's header
        self.shop: str | None = None  # the path of the demo's example shop, which the dashboard links to
        self._answers: Answers | None = None
        self._recorder: Recorder | None = None
        self._page_policy = PagePolicy(settings)
        self._feedback_types = frozenset(settings.weights)
        self._writes = Budget("writes", settings.server.writes_in_flight)
        self._queries = Budget("queries", settings.server.queries_in_flight)
        self._reads = Budget("look-ups", settings.server.queries_in_flight)  # so that metrics outlast an overload
        self._writers = ThreadPoolExecutor(WRITING_THREADS, "http-write")
        self._readers = ThreadPoolExecutor(READING_THREADS, "http-read")
        self._user_readers = ThreadPoolExecutor(USER_THREADS, "http-user")
        self._has_remote_users = bool(settings.redis.url)
        self._look_ahead = LookAhead()
        self._stalled = False  # the lock was held too long, and no reader has had it since

    def open(self, answers: Answers) -> None:
        answers.observer, self._recorder = self._observe, Recorder(answers.runtime)
        self.status_reader, self._answers = StatusReader(answers.runtime), answers

    def close(self) -> None:
        for threads in (self._writers, self._readers, self._user_readers):
            threads.shutdown()
        if self._recorder:
            self._recorder.close()

    def share_budgets(self, memory: int, place: int, processes: int = 0) -> None:
        """Makes the limits on queries and bodies hold for all processes together. The first gives their number."""
        words = shared_words(memory, 2 * processes)
        self._queries.share(words[::2], place)
        self.bodies.share(words[1::2], place)

    def release_budgets(self, place: int) -> None:
        """Gives back what a process held when it ended."""
        self._queries.release(place)
        self.bodies.release(place)

    def overview(self) -> dict[str, Any]:
        """Returns the body of /v1/status."""
        if self.status_reader is None:
            raise Unavailable(LOADING)
        overview, served = self.status_reader.overview(), self.metrics.summary()
        failures, added = served.pop("plugin_failures"), served.pop("follower_memory_bytes")
        for plugin in overview["plugins"]:
            plugin["failures"] = failures.get(plugin["name"], 0)
        if memory := overview["usage"].get("memory_bytes"):
            memory["used"] += added
        return overview | {"served": served, "notice": self.notice, "shop": self.shop}

    def flush_history(self) -> None:
        self.flush_others()
        if self._recorder:
            self._recorder.sample_lag()
            self._recorder.flush()

    def _observe(self, query: Query, page: Page) -> None:
        self.metrics.observe(query, page)
        if self._recorder:
            self._recorder.add({"queries": 1})

    @property
    def answers(self) -> Answers:
        if self._answers is None:
            raise Unavailable(LOADING)
        return self._answers

    def health(self) -> Health:
        return self._answers.runtime.health() if self._answers else Health(ready=False)

    def require_ready(self) -> None:
        """Raises `Unavailable` until the models are loaded, so that an empty answer is never due to loading."""
        if not (health := self.health()).ready:
            raise Unavailable(health.problem or LOADING)

    async def ask(self, kind: Kind, options: dict[str, Any], caller: Caller) -> Result:
        """Checks a query and answers it, within the limits on pages if the caller is one."""
        started = time.perf_counter()
        if "read" in caller.rights:
            result = await self.answer(check_query(kind, options))
        else:
            result = await self.answer(self._page_policy.check_query(kind, options, caller.user))
            self._page_policy.redact(result)
        if self._recorder:
            self._recorder.add_latency(time.perf_counter() - started)
        return result

    async def answer(self, query: Query) -> Result:
        """Answers on the event loop, as a thread costs as much as a query, unless the models stay locked too long."""
        answers = self.answers
        with self._queries:
            ticket = self._look_ahead.enter(query) if not self._has_remote_users else -1
            try:
                await asyncio.sleep(0)  # lets the requests behind this one be counted, and refused if they are too many
                result = await self._answer(answers, query, ticket)
                if self._look_ahead.is_in_short_queue(ticket):
                    await asyncio.sleep(0)  # responses that go out together wake the network's thread only once
                return result
            finally:
                self._look_ahead.leave(ticket)

    async def _answer(self, answers: Answers, query: Query, ticket: int) -> Result:
        if answers.needs_embedding(query):
            await asyncio.wrap_future(self._readers.submit(answers.embed, query))
        if query.user and self._has_remote_users:
            answer = partial(answers.answer_with, query, await self._read_user(query))
        else:
            answer = partial(answers.answer, query)
        if not self._stalled and answers.runtime.lock.acquire(timeout=LOCK_TIMEOUT):
            try:
                prepared = self._look_ahead.prepared(ticket, answers)
                return answers.answer_prepared(query, prepared) if prepared else answer()
            finally:
                answers.runtime.lock.release()
        self._look_ahead.leave(ticket)
        self._stalled = True
        try:
            return await asyncio.wrap_future(self._readers.submit(answer))
        finally:
            self._stalled = False

    async def _read_user(self, query: Query) -> StoredUser | None:
        """Reads the user's state. Returns None if Redis is down, or so slow that the reads pile up."""
        reading = asyncio.wrap_future(self._user_readers.submit(self.answers.read_user, query))
        with suppress(TimeoutError):
            return await asyncio.wait_for(reading, USER_TIMEOUT)
        return None

    async def read(self, work: Callable[..., T], *arguments: Any) -> T:
        """Runs a look-up or a report in a thread, since it may take milliseconds or wait for the store."""
        with self._reads:
            return await asyncio.wrap_future(self._readers.submit(work, *arguments))

    async def ingest(self, body: bytes, caller: Caller) -> Receipt:
        with self._writes:
            return await asyncio.wrap_future(self._writers.submit(self._ingest, body, caller))

    def _ingest(self, body: bytes, caller: Caller) -> Receipt:
        runtime = self.answers.runtime
        if max(body.count(b"\n"), body.count(b"\r")) > MAX_LINES or len(raws := read_json(body)) > MAX_EVENTS:
            raise Refusal(413, f"body: has more than {MAX_EVENTS} events or {MAX_LINES} lines")
        if caller.user:
            # The server dates a token's events: an early date could reach a user whom this id was merged into.
            raws = [{"user": caller.user} | raw | {"time": None} if isinstance(raw, dict) else raw for raw in raws]
        intake = check_events(raws, self._feedback_types)
        if "admin" not in caller.rights:
            _admit_public(intake.events, caller.user, runtime.now())
        counts = clock_counts(intake.events, runtime.now())
        receipt = runtime.ingest(intake, "http")
        if self._recorder:
            # A worker counts what reaches Kafka, but by then a time in the future has been put right.
            own = {"ahead": counts["ahead"]} if runtime.settings.kafka.servers else counts
            self._recorder.add(own | {"rejected": len(receipt.rejected)})
        return receipt


def _admit_public(events: list[Event], user: str | None, arrival: float) -> None:
    """Marks the events of a feedback key, or of a token for `user`, as untrusted. Refuses all if one is barred."""
    if barred := ADMIN_TYPES.intersection(event.type for event in events):
        raise Refusal(403, f"type: {min(barred)} needs an admin key, so none of these events was taken")
    if user and any(event.user != user for event in events):
        raise Refusal(403, "user: a token writes only as its own user, so none of these events was taken")
    for event in events:
        event.public_arrival = arrival
