"""A method that a thread calls again and again, without keeping its object or the process alive."""

import atexit
import logging
import threading
import weakref
from collections.abc import Callable

from freshrec.core.errors import Unavailable

PAUSE_AFTER_FAILURE = 5.0

log = logging.getLogger(__name__)
_running: "weakref.WeakSet[PeriodicTask]" = weakref.WeakSet()


class PeriodicTask(threading.Thread):
    """The thread ends once `stop` is set, or its object is collected."""

    def __init__(self, method: Callable[[], None], pause: float, stop: threading.Event) -> None:
        super().__init__(name=f"freshrec {method.__name__.strip('_')}", daemon=True)
        self._method, self._pause, self.stop = weakref.WeakMethod(method), pause, stop
        _running.add(self)
        self.start()

    def run(self) -> None:
        pause = self._pause
        while not self.stop.wait(pause) and (method := self._method()):
            pause = self._pause
            try:
                method()
            except Unavailable as error:
                log.debug("%s waits for the store: %s", self.name, error)
            except Exception:
                log.exception("%s failed, and will try again", self.name)
                pause = PAUSE_AFTER_FAILURE
            del method


@atexit.register
def _stop_all() -> None:
    """A daemon thread that is inside torch when the interpreter ends aborts the process."""
    tasks = [task for task in _running if task.is_alive()]
    for task in tasks:
        task.stop.set()
    for task in tasks:
        task.join(10)
