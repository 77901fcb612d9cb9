"""Keeps a process's copy of the shared models in step with the store, through drift and outages."""

import gc
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from freshrec.core.errors import StateError, Unavailable
from freshrec.core.ports import Conflict
from freshrec.streams.stores.replica import Drift, Replica

State = TypeVar("State")

RETRY_SECONDS = 0.5
FOLLOW_SECONDS = 0.25  # how long one read waits for the changelog's next entry
PROBE_SECONDS = 0.01  # the same during an outage, so that its end is seen at once
DRIFTED = "the store has moved on, or back"

log = logging.getLogger(__name__)


class Reloader(Generic[State]):
    """Holds state that was loaded from the store, and drops it when it no longer matches the store.

    A process that only reads keeps its state through an outage, and may reload at once after drift. One that `writes`
    drops its state after either, because that state may hold changes that the store lacks.
    """

    def __init__(self, load: Callable[[], State], stop: threading.Event, *, writes: bool) -> None:
        self._load, self._stop, self._writes = load, stop, writes
        self.state: State | None = None
        self.problem: str | None = None  # why the store could not be used at the latest attempt
        self._retry_at = 0.0

    @property
    def is_load_due(self) -> bool:
        return self.state is None and time.monotonic() > self._retry_at

    def load(self) -> State:
        self.state = state = self._load()
        self.problem = None
        gc.collect()  # the old models hold cycles
        return state

    @contextmanager
    def recovering(self) -> Iterator[None]:
        """Handles drift, conflicts and outages. Any other exception is the caller's."""
        try:
            yield
        except (Conflict, Drift, Unavailable) as error:
            if self._writes:
                self.state = None
                self.back_off(error)
            elif isinstance(error, Unavailable):
                self.back_off(error)
            else:
                log.warning("reloading from the store", extra={"cause": DRIFTED})
                self.state = self.problem = None

    def back_off(self, error: Exception) -> None:
        """Records the problem, logs it if it is new, and delays the next attempt."""
        problem = str(error) or DRIFTED
        if problem != self.problem and not self._stop.is_set():
            level = logging.ERROR if isinstance(error, StateError) else logging.WARNING
            action = "reloading from the store" if self._writes else "waiting for the store"
            log.log(level, action, extra={"cause": problem})
        self.problem, self._retry_at = problem, time.monotonic() + RETRY_SECONDS


class Follower(Reloader[Replica]):
    """A read-only replica that applies the changelog, each change under `lock`."""

    def __init__(self, load: Callable[[], Replica], lock: threading.RLock, stop: threading.Event) -> None:
        super().__init__(load, stop, writes=False)
        self._lock = lock

    def run(self) -> None:
        """Loads and follows until `stop` is set. It may be called again after it has raised."""
        while not self._stop.wait(max(self._retry_at - time.monotonic(), 0)):
            with self.recovering():
                if self.state is None:
                    self.load()
                else:
                    self.state.follow(self._lock, PROBE_SECONDS if self.problem else FOLLOW_SECONDS)
                    self.problem = None
