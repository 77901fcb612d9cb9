"""Limits on what a server holds at once. A request that would exceed one is refused, not queued."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from freshrec.serving.http.access import Refusal

MAX_BODY_BYTES = 16 << 20
MAX_EVENTS = 100_000  # in one request
MAX_LINES = 1_000_000
HELD_BYTES = 8 * MAX_BODY_BYTES
BODY_SECONDS = 60.0


class Budget:
    """A limit on units in use, for the event loop alone. As a context manager it holds one unit."""

    def __init__(self, what: str, size: int) -> None:
        self._what, self._size = what, size
        self._used: list[int] | memoryview = [0]  # by each process
        self._place = 0

    def share(self, used: memoryview, place: int) -> None:
        """Each process writes only its own place, so several that take at one instant may pass the limit together."""
        self._used, self._place = used, place

    def release(self, place: int) -> None:
        self._used[place] = 0

    def take(self, amount: int) -> None:
        if sum(self._used) + amount > self._size:
            raise Refusal(429, f"too many {self._what} at once; try again shortly")
        self._used[self._place] += amount

    def give_back(self, amount: int) -> None:
        self._used[self._place] -= amount

    def __enter__(self) -> None:
        self.take(1)

    def __exit__(self, *_: object) -> None:
        self.give_back(1)


@asynccontextmanager
async def held_body(
    budget: Budget, headers: Mapping[str, str], receive: Callable[[], Awaitable[Any]]
) -> AsyncIterator[bytes]:
    """Reads a request's body. Bytes count as they arrive, so a slow sender holds only what it has sent."""
    if headers.get("content-encoding", "identity") != "identity":
        raise Refusal(415, "body: must not be compressed")
    _check_size(int(headers.get("content-length", 0)))
    chunks, size, more = [], 0, True
    try:
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while more:
                    message = await receive()
                    if message["type"] != "http.request":
                        raise Refusal(400, "body: the connection closed before its end")
                    chunk, more = message["body"], message.get("more_body", False)
                    _check_size(size + len(chunk))
                    budget.take(len(chunk))
                    size += len(chunk)
                    chunks.append(chunk)
        except TimeoutError:
            raise Refusal(408, f"body: did not arrive within {BODY_SECONDS:g} s") from None
        body = b"".join(chunks)
        chunks.clear()
        yield body
    finally:
        budget.give_back(size)


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise Refusal(413, f"body: is larger than {MAX_BODY_BYTES >> 20} MB")
