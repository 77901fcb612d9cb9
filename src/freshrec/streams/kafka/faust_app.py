"""Faust apps that run inside our own event loop, with our settings for Kafka."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

import faust
import mode

from freshrec.core.settings.cluster import KafkaSettings
from freshrec.streams.kafka.connection import MAX_MESSAGE_BYTES, tls_context
from freshrec.streams.kafka.faust_batches import App, BatchApp, BatchHandler

STOP_SECONDS = 10
log = logging.getLogger(__name__)


def make_app(settings: KafkaSettings, group: str, kind: type[App] = App, **options: Any) -> faust.App:
    context = tls_context(settings)
    credentials: Any = faust.SSLCredentials(context) if context else None
    if settings.username:  # the TLS context must go inside, or the connection is plaintext
        login = {"username": settings.username, "password": settings.password, "mechanism": settings.sasl}
        credentials = faust.SASLCredentials(**login, ssl_context=context)
    return kind(
        group,
        loop=asyncio.get_running_loop(),
        broker=[f"kafka://{server.strip()}" for server in (settings.servers or "").split(",")],
        broker_credentials=credentials,
        broker_session_timeout=settings.session_timeout_ms / 1000,
        broker_heartbeat_interval=min(settings.session_timeout_ms / 4000, 1),
        broker_request_timeout=max(30, 2 * settings.session_timeout_ms / 1000),
        consumer_metadata_max_age_ms=5000,  # how soon added partitions are noticed
        producer_max_request_size=MAX_MESSAGE_BYTES,
        agent_supervisor=mode.CrashingSupervisor,  # the default restarts the agent and skips what it had taken
        table_standby_replicas=0,
        stream_recovery_delay=0,
        key_serializer="raw",
        value_serializer="raw",
        web_enabled=False,
        topic_disable_leader=True,
        topic_allow_declare=False,
        **options,
    )


def make_batch_app(group: str, settings: KafkaSettings, topics: Sequence[str], handler: BatchHandler) -> faust.App:
    """An app whose one agent passes each fetch of the topics to `handler`."""
    app = make_app(
        settings,
        group,
        BatchApp,
        consumer_auto_offset_reset="none",
        broker_max_poll_records=None,
        stream_wait_empty=False,
    )
    consumer: Any = app.consumer
    consumer.handler = handler

    @app.agent(app.topic(*topics, acks=False))
    async def learn(stream: Any) -> AsyncIterator[None]:
        async for event in stream.noack().events():
            handler.process(event.message.value)
            consumer.agent_is_idle.set()
            yield

    @app.task
    async def between_batches() -> None:
        while not app.should_stop:
            handler.between_batches()
            await asyncio.sleep(0.004)

    return app


async def run_app(app: faust.App, should_stop: Callable[[], bool]) -> BaseException | None:
    """Runs the app until it crashes or `should_stop`. Returns what crashed it, if anything did."""
    starting = asyncio.ensure_future(app.start())
    try:
        while not (should_stop() or app.crashed or (starting.done() and starting.exception())):
            await asyncio.sleep(0.05)
        return app.crash_reason or (starting.exception() if starting.done() else None)
    finally:
        starting.cancel()
        stopping = asyncio.ensure_future(app.stop())
        if not (await asyncio.wait([stopping], timeout=STOP_SECONDS))[0]:
            log.warning("Faust did not stop in time")
