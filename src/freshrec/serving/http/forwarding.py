"""Passes a request from a follower to the main process over a socket, where it runs as if it had arrived there.

The follower sends the request's ASGI scope. The main process asks for each part of the body when its route wants it,
so keys and limits are checked before the body is read. It then sends back the whole response.
"""

import asyncio
import pickle
import socket
from collections.abc import AsyncIterator, Coroutine
from contextlib import suppress
from itertools import count
from typing import Any

from litestar.types import ASGIApp, Receive, Scope, Send

_SCOPE_KEYS = ("type", "asgi", "http_version", "server", "client", "scheme", "method", "headers")
_PATH_KEYS = ("root_path", "path", "raw_path", "query_string")
_LENGTH_BYTES = 4
_REQUEST, _BODY, _WANTED, _RESPONSE = range(4)


class _Link:
    """One end of a socket pair that only this server's processes hold. A message is (request, kind, content)."""

    def __init__(self, end: socket.socket) -> None:
        self._end = end
        self._writer: asyncio.StreamWriter | None = None
        self.is_open = asyncio.Event()

    async def messages(self) -> AsyncIterator[tuple[int, int, Any]]:
        reader, self._writer = await asyncio.open_unix_connection(sock=self._end)
        self.is_open.set()
        try:
            with suppress(asyncio.IncompleteReadError, ConnectionError):
                while True:
                    size = int.from_bytes(await reader.readexactly(_LENGTH_BYTES))
                    yield pickle.loads(await reader.readexactly(size))
        finally:
            self._writer.close()

    def send(self, request: int, kind: int, content: object = None) -> None:
        if self._writer and not self._writer.is_closing():
            message = pickle.dumps((request, kind, content))
            self._writer.write(len(message).to_bytes(_LENGTH_BYTES) + message)


class Forwarder:
    """The follower's end, which is an ASGI application while `run` runs."""

    def __init__(self, end: socket.socket) -> None:
        self._link, self._numbers = _Link(end), count()
        self._replies: dict[int, asyncio.Queue[tuple[int, Any]]] = {}

    async def run(self) -> None:
        async for request, kind, content in self._link.messages():
            if replies := self._replies.get(request):
                replies.put_nowait((kind, content))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._link.is_open.wait()
        request, given = next(self._numbers), dict(scope)
        replies = self._replies[request] = asyncio.Queue()
        self._link.send(request, _REQUEST, {key: given[key] for key in _SCOPE_KEYS + _PATH_KEYS})

        async def pass_body() -> None:
            self._link.send(request, _BODY, await receive())

        reading = None
        try:
            while (reply := await replies.get())[0] == _WANTED:
                reading = asyncio.create_task(pass_body())  # the route may answer without waiting for it
            for message in reply[1]:
                await send(message)
        finally:
            del self._replies[request]
            if reading:
                reading.cancel()


async def serve_forwarded(app: ASGIApp, end: socket.socket) -> None:
    """The main process's end. It runs a follower's requests until that follower ends."""
    link, tasks = _Link(end), set[asyncio.Task[None]]()
    bodies: dict[int, asyncio.Queue[Any]] = {}

    async def run(request: int, scope: Any) -> None:
        response: list[Any] = []

        def receive() -> Coroutine[Any, Any, Any]:
            link.send(request, _WANTED)
            return bodies[request].get()

        async def send(message: Any) -> None:
            response.append(message)

        try:
            await app(scope, receive, send)
        finally:
            del bodies[request]
            link.send(request, _RESPONSE, response)

    async for request, kind, content in link.messages():
        if kind == _REQUEST:
            bodies[request] = asyncio.Queue()
            tasks.add(task := asyncio.create_task(run(request, content)))
            task.add_done_callback(tasks.discard)
        elif request in bodies:
            bodies[request].put_nowait(content)
    for waiting in bodies.values():
        waiting.put_nowait({"type": "http.disconnect"})
    await asyncio.gather(*tasks, return_exceptions=True)
