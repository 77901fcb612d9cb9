"""Trains a folder's neural models in a child process, so that no query or write shares an interpreter with torch.

The child follows the writer's feed, and publishes each version through the store. It needs Linux.
"""

import logging
import os
import sys
import threading
import time
import weakref
from typing import NoReturn

from freshrec.core.settings import Settings
from freshrec.online_models.shared import SharedModels
from freshrec.streams.runtime.child_process import Child, Restarts, end_child, join_parent, lower_priority, start_child
from freshrec.streams.runtime.embedded_follower import EmbeddedFollower
from freshrec.streams.runtime.model_manager import enabled_models
from freshrec.streams.runtime.process_usage import cpu_seconds, private_bytes
from freshrec.training.schedule import LIVE_ITEM_CHANGES

MOST_FAILURES = 3  # in a row, other than by a signal

log = logging.getLogger(__name__)


def is_worth_a_process(settings: Settings) -> bool:
    return sys.platform == "linux" and len(os.sched_getaffinity(0)) > 1 and bool(enabled_models(settings))


class TrainerProcess:
    """`settings.data` is the folder. `module` is the child's program, which calls `train`."""

    def __init__(self, settings: Settings, module: str) -> None:
        self._settings, self._module = settings, module
        warm_ups = [trainer.section(settings).warm_up for trainer, _ in enabled_models(settings)]
        self._least = min(LIVE_ITEM_CHANGES, *warm_ups)
        self._child: Child | None = None
        self._restarts, self._start_at = Restarts(), 0.0
        self._feed: int | None = None
        self._seconds: dict[int, float] = {}  # by process id
        self.exits = self._failures = 0

    @property
    def cannot_run(self) -> bool:
        """As in a program whose `sys.executable` is not Python."""
        return self._failures >= MOST_FAILURES

    def usage(self) -> tuple[float, int]:
        """The CPU seconds of all children so far, as last seen, and the memory that the present one adds."""
        if (child := self._child) is None:
            return sum(self._seconds.values()), 0
        self._seconds[child.pid] = max(cpu_seconds(child.pid), self._seconds.get(child.pid, 0.0))
        return sum(self._seconds.values()), private_bytes(child.pid)

    def has_work(self, models: SharedModels, coming: int = 0) -> bool:
        """Whether there may be enough to train on, with so many more events. A smaller site needs no process."""
        return models.feedback_count + models.counters["shown",] + len(models.catalogue) + coming >= self._least

    def keep_running(self, feed: int) -> None:
        """Starts the child, or replaces one that has ended or reads another feed."""
        if feed != self._feed:
            self.stop()
            self._feed = feed
        if self._child and (status := self._child.poll()) is not None:
            self.stop()
            self._note_end(f"status {status}", is_failure=status >= 0)
        elif not self._child and time.monotonic() >= self._start_at:
            self._restarts.note_start()
            try:
                self._child = start_child(self._module, (self._settings, feed), [feed])
            except OSError as error:
                self._note_end(str(error), is_failure=True)
            else:
                self._end = weakref.finalize(self, end_child, self._child)

    def stop(self) -> None:
        """It stores each version as soon as it is made, so it has nothing to save."""
        if self._child:
            self._child = None
            self._end()

    def _note_end(self, cause: str, is_failure: bool) -> None:
        self._failures = self._failures + 1 if is_failure else 0
        log.warning("the trainer ended, and is being replaced", extra={"cause": cause})
        self.exits, self._start_at = self.exits + 1, time.monotonic() + self._restarts.next_pause()


def train(settings: Settings, feed: int) -> NoReturn:
    lower_priority()
    with EmbeddedFollower(settings, feed, trains=True):
        while True:
            threading.Event().wait()


if __name__ == "__main__":
    train(*join_parent())
