"""Keeps an exception on one event from stopping the others."""

import logging
from collections.abc import Callable
from typing import TypeVar

from freshrec.core.errors import StateError, Unavailable
from freshrec.core.events import Event

# A store that is down, or a machine that is out of memory, would fail any event, so nothing is rejected for those.
_NOT_OF_AN_EVENT = (Unavailable, StateError, MemoryError)

T = TypeVar("T")
log = logging.getLogger(__name__)


class Failures:
    """The events on which the engine raised, each with the reason for its rejection."""

    def __init__(self) -> None:
        self._failed: dict[int, tuple[Event, str]] = {}

    def __bool__(self) -> bool:
        return bool(self._failed)

    def add(self, event: Event, error: Exception) -> None:
        if id(event) not in self._failed:
            log.error("an event is rejected because the engine failed on it", exc_info=error)
            self._failed[id(event)] = event, f"engine: failed on this event with {type(error).__name__}: {error}"[:300]

    def attempt(self, event: Event, work: Callable[..., T], *arguments: object) -> T | Exception:
        """Returns the work's result. If it raises, the event is rejected, and the exception is returned."""
        try:
            return work(*arguments)
        except _NOT_OF_AN_EVENT:
            raise
        except Exception as error:
            self.add(event, error)
            return error

    def take(self) -> list[tuple[Event, str]]:
        taken, self._failed = list(self._failed.values()), {}
        return taken


def isolate(work: Callable[[int, int], object], start: int, stop: int) -> dict[int, Exception]:
    """Does the work on a range, or on its halves if that raises. Returns the places on which it raised alone."""
    try:
        work(start, stop)
    except _NOT_OF_AN_EVENT:
        raise
    except Exception as error:
        if stop - start == 1:
            return {start: error}
        middle = (start + stop) // 2
        return isolate(work, start, middle) | isolate(work, middle, stop)
    return {}
