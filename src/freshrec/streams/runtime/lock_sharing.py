"""Lets queries in while a large batch holds the lock of the models."""

import time
from _thread import RLock, get_ident
from typing import Self

HOLD_SECONDS = 0.01  # how long a batch may keep queries out
_GAP_SECONDS = 0.0001  # the lock is not fair, so a waiting query needs a gap


class WatchedLock(RLock):  # type: ignore[misc]
    """A re-entrant lock that knows which threads wait for it."""

    def __init__(self) -> None:
        self.waiting: set[int] = set()

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        self.waiting.add(get_ident())
        try:
            return super().acquire(blocking, timeout)
        finally:
            self.waiting.discard(get_ident())

    __enter__ = acquire


class LockHolder:
    """Holds a lock as a context manager. At a `pause`, it lets waiting threads in if it has held the lock too long."""

    def __init__(self, lock: WatchedLock) -> None:
        self._lock, self._since = lock, 0.0

    def __enter__(self) -> Self:
        self._lock.acquire()
        self._since = time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def pause(self) -> None:
        if self._lock.waiting and time.perf_counter() > self._since + HOLD_SECONDS:
            self._lock.release()
            try:
                time.sleep(_GAP_SECONDS)
            finally:
                self.__enter__()
