"""A Faust app that runs inside our own event loop, with our settings for Kafka."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

import faust
import mode

from freshrec.core.settings.cluster import KafkaSettings
from freshrec.streams.kafka.connection import MAX_MESSAGE_BYTES, tls_context

STOP_SECONDS = 10
log = logging.getLogger(__name__)


class App(faust.App):
    logger = logging.getLogger("faust.app")  # by default it is named after this module, and so escapes Faust's level

    def _create_directories(self) -> None:
        """They are for tables, which we have none of, and the working directory may be read-only."""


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


async def run_app(app: faust.App, should_stop: Callable[[], bool]) -> BaseException | None:
    """Returns what crashed the app, if anything did."""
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
