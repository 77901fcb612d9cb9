"""Runs Granian in a thread, so that it shares the models with the rest of this process."""

import asyncio
import socket
import threading
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from functools import partial
from typing import Any, Self

from granian.constants import HTTPModes, Interfaces
from granian.log import LogLevels
from granian.server.embed.asyncio import Server as Granian
from litestar.handlers import HTTPRouteHandler
from litestar.types import ASGIApp

from freshrec.core.errors import InputError
from freshrec.core.settings import Settings
from freshrec.serving.http.app import make_app, with_shortcut
from freshrec.serving.http.service import Service
from freshrec.streams.kafka.event_loop import new_event_loop

DRAIN_SECONDS = 5.0
_BACKLOG = 2048
_OUR_LOG = {"handlers": {}, "loggers": {"_granian": {"propagate": True}}}


class Server:
    """The HTTP server. It listens once entered, and answers 503 until `service.open` is called.

    A follower gives a `front` for the application, and shares the port of its main process.
    """

    def __init__(
        self,
        settings: Settings,
        more_routes: Sequence[HTTPRouteHandler] = (),
        front: Callable[[ASGIApp], ASGIApp] | None = None,
    ) -> None:
        self.service = Service(settings)
        self.app = with_shortcut(self.service, make_app(self.service, more_routes))
        host, port = settings.server.host, settings.server.port
        self.host, self.port = host, port = (host, port) if front else _free_address(host, port)
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self._granian = Granian(
            front(self.app) if front else self.app,
            host,
            port,
            interface=Interfaces.ASGINL,
            http=HTTPModes.http1,
            websockets=False,
            backlog=_BACKLOG,
            # Granian's own refusals carry no Retry-After, so its bound lies beyond ours.
            backpressure=_BACKLOG + settings.server.queries_in_flight + settings.server.writes_in_flight,
            log_level=LogLevels.error,
            log_dictconfig=_OUR_LOG,
        )
        self._is_follower, self._others = front is not None, set[Future[None]]()
        self._loop = new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="http", daemon=True)

    def __enter__(self) -> Self:
        listening: Future[None] = Future()
        # The hook comes just before the task that opens the socket, so the signal waits two turns of the loop.
        self._granian.on_startup(partial(self._loop.call_soon, self._loop.call_soon, listening.set_result, None))
        self._thread.start()
        self._serving = asyncio.run_coroutine_threadsafe(self._granian.serve(), self._loop)
        for ended in wait([listening, self._serving], return_when=FIRST_COMPLETED).done:
            ended.result()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def run(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs something beside the requests, until it ends or the server stops. Any thread may call this."""
        self._others.add(running := asyncio.run_coroutine_threadsafe(work, self._loop))
        running.add_done_callback(self._others.discard)

    def stop(self) -> None:
        """Stops taking requests, and waits for those in flight. The runtime may then be closed."""
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._granian.stop)
            with suppress(TimeoutError):
                self._serving.result(DRAIN_SECONDS)
            wait(self._others.copy(), 0 if self._is_follower else DRAIN_SECONDS)
            self.service.close()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()


def _free_address(host: str, port: int) -> tuple[str, int]:
    """Checks that the port is free. Granian binds with SO_REUSEPORT, and would silently share one in use."""
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as trial:
            return trial.getsockname()[:2]
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}; choose another --port") from None
