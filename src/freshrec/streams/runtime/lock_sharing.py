"""Lets queries in while a large batch holds the lock of the models."""

import threading
import time
from typing import Self

HOLD_SECONDS = 0.01  # how long a batch may keep queries out
_GAP_SECONDS = 0.0001  # the lock is not fair, so a waiting query needs a gap


class LockHolder:
    """Holds a lock as a context manager, and gives it up for a moment at a `pause` if it has held it too long."""

    def __init__(self, lock: threading.RLock) -> None:
        self._lock, self._since = lock, 0.0

    def __enter__(self) -> Self:
        self._lock.acquire()
        self._since = time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def pause(self) -> None:
        if time.perf_counter() > self._since + HOLD_SECONDS:
            self._lock.release()
            try:
                time.sleep(_GAP_SECONDS)
            finally:
                self.__enter__()
