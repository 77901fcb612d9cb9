"""A Faust agent that answers queries from the request topic on the reply topic.

A request must get one reply, and always from the same store. So where servers of several deployments have one request
topic, only those of the oldest store that is serving join its consumer group.
"""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator
from contextlib import closing
from typing import Any, Self, get_args

import msgspec

from freshrec.core.errors import FreshrecError, InputError, unknown
from freshrec.core.intake import Unreadable, read_json
from freshrec.core.queries import Kind, check_query
from freshrec.core.settings import Settings
from freshrec.serving.answers import Answers
from freshrec.streams.kafka import event_loop
from freshrec.streams.kafka.admin import KafkaAdmin
from freshrec.streams.kafka.connection import MAX_MESSAGE_BYTES, AccessDenied
from freshrec.streams.kafka.deployment import deployment_id
from freshrec.streams.kafka.faust_app import make_app, run_app
from freshrec.streams.stores.redis_store import RedisStore

STALE_SECONDS = 60  # nobody still waits for the answer to an older request
_CLIENT = "freshrec-deployment-"  # begins a client id, and the id of the store follows
log = logging.getLogger(__name__)


def reply_to(answers: Answers, request: object) -> bytes:
    """Answers one request, which holds the arguments of a query, its `kind`, and an `id` that the reply repeats."""
    options = dict(request) if isinstance(request, dict) else {}
    identity, kind = options.pop("id", None), options.pop("kind", "recommend")
    identity = (
        identity if isinstance(identity, int | float) or (isinstance(identity, str) and len(identity) <= 256) else None
    )
    try:
        if not isinstance(request, dict):
            raise InputError(request.reason if isinstance(request, Unreadable) else "a request must be an object")
        if kind not in get_args(Kind):
            raise InputError(f"kind: {unknown('kind', kind, get_args(Kind))}")
        reply = msgspec.json.encode({"id": identity} | msgspec.to_builtins(answers.answer(check_query(kind, options))))
        if len(reply) > MAX_MESSAGE_BYTES // 2:
            raise InputError("the reply is too large for a message; ask for fewer items or fields")
    except InputError as error:
        return msgspec.json.encode({"id": identity, "error": str(error)})
    return reply


class ServingAgent:
    """Answers requests in a thread while the context lasts. Servers share the requests as one consumer group."""

    def __init__(self, settings: Settings, answers: Answers) -> None:
        self._kafka, self._redis, self._answers = settings.kafka, settings.redis, answers
        self._group = f"{self._kafka.requests.removesuffix('.requests')}.servers"
        self._client = ""  # the id to join the group with; none while this server must stay out
        self._problem: str | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="serving agent", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join(timeout=5)

    def _run(self) -> None:
        with closing(KafkaAdmin(self._kafka)) as admin, closing(RedisStore(self._redis)) as store:
            while not self._stop.is_set():
                self._check(admin, store)
                may_serve = self._client and self._answers.runtime.health().ready
                if may_serve and (crash := event_loop.run(self._serve(admin, store))):
                    log.warning("the serving agent restarts", extra={"cause": repr(crash)})
                self._stop.wait(1)

    def _check(self, admin: KafkaAdmin, store: RedisStore) -> None:
        """Decides whether this server answers requests, and logs why not."""
        problem = None
        try:
            if not self._client:
                admin.create_topics()
            admin.check_access("Read", [self._kafka.requests])
            admin.check_access("Write", [self._kafka.replies])
            own = _CLIENT + deployment_id(store)
            if any(_CLIENT < client < own for client in admin.group_clients(self._group)):
                problem = (
                    f"servers of another Redis store answer {self._kafka.requests}; "
                    "set kafka.request_topic and kafka.reply_topic to give this deployment its own"
                )
        except AccessDenied as error:
            problem = str(error)
        except FreshrecError:  # the server's health reports that Kafka or Redis is down
            return
        if problem and problem != self._problem:
            log.warning("the serving agent waits", extra={"cause": problem})
        self._client, self._problem = "" if problem else own, problem

    async def _serve(self, admin: KafkaAdmin, store: RedisStore) -> BaseException | None:
        client = self._client
        app = make_app(
            self._kafka,
            self._group,
            broker_client_id=client,
            consumer_auto_offset_reset="earliest",
            stream_wait_empty=False,
        )
        replies = app.topic(self._kafka.replies)

        @app.task
        async def keep_checking() -> None:
            while not app.should_stop:
                await asyncio.to_thread(self._check, admin, store)
                await asyncio.sleep(1)

        @app.agent(app.topic(self._kafka.requests))
        async def answer(stream: Any) -> AsyncIterator[None]:
            async for event in stream.events():
                message = event.message
                if message.value and time.time() - message.timestamp < STALE_SECONDS:
                    for request in read_json(message.value):
                        await replies.send(
                            key=message.key, value=reply_to(self._answers, request), headers=message.headers
                        )
                yield

        return await run_app(app, lambda: self._stop.is_set() or self._client != client)
