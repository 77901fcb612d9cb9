"""What a server adds to the history itself: its queries, their latency, the lag that it sees, and its intake."""

import math
import threading
import time
from collections.abc import Mapping
from contextlib import suppress

from freshrec.core.clock import wall_time
from freshrec.core.errors import FreshrecError
from freshrec.online_models.activity import LAG, PendingCounts
from freshrec.streams.runtime.periodic_task import PeriodicTask
from freshrec.streams.runtime.protocol import Runtime

FLUSH_SECONDS = 5.0
LATENCY = "latency "  # begins the name of a histogram's bin, and the bin's number follows
BINS_PER_DOUBLING = 4


class Recorder:
    """Collects counts in memory, and hands them to the runtime every few seconds. Any thread may call it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._pending, self._lock = runtime, PendingCounts(), threading.Lock()
        self._delay = runtime.health().delay
        self._flushed_at = self._progressed_at = time.monotonic()
        self._task = PeriodicTask(self._record_history, 1, threading.Event())

    def add(self, counts: Mapping[str, float]) -> None:
        now = wall_time()
        with self._lock:
            for name, count in counts.items():
                if count:
                    self._pending.add(now, name, count)

    def add_latency(self, seconds: float) -> None:
        self.add({f"{LATENCY}{round(BINS_PER_DOUBLING * math.log2(max(seconds, 1e-6)))}": 1})

    def sample_lag(self) -> None:
        """The lag is the latest batch's delay or, while records wait and none is applied, how long that has lasted."""
        health, now = self._runtime.health(), time.monotonic()
        if health.delay != self._delay:
            self._delay, self._progressed_at = health.delay, now
            self.add({LAG: health.delay or 0})
        elif health.lag:
            self.add({LAG: now - self._progressed_at})
        else:
            self._progressed_at = now

    def flush(self) -> None:
        """Counts wait while the store is down. A write that fails is not repeated, since it may have counted."""
        self._flushed_at = time.monotonic()
        if self._runtime.can_record():
            with self._lock:
                change = self._pending.take()
            if change:
                with suppress(FreshrecError):
                    self._runtime.record(change)

    def close(self) -> None:
        self._task.stop.set()
        self._task.join()
        self.flush()

    def _record_history(self) -> None:
        self.sample_lag()
        if time.monotonic() >= self._flushed_at + FLUSH_SECONDS:
            self.flush()
