"""The two clocks: the wall clock, and a clock that follows the events' times."""

import time
from statistics import median_low
from typing import Literal

from freshrec.core.events import UPDATE_TYPES, Event
from freshrec.core.times import DAY, HOUR, MINUTE

ClockName = Literal["wall", "events"]
SKEW = MINUTE  # how far two clocks may differ and both be right


def wall_time() -> float:
    return time.time_ns() // 1_000_000 / 1000


def stamp(events: list[Event], arrival: float) -> None:
    """A live event with no time, or dated after its arrival, happened when it arrived."""
    for event in events:
        if event.time is None or event.time > arrival:
            event.time, event.undated = arrival, event.type in UPDATE_TYPES


class WallClock:
    """The time for decayed counts. A leap of over 30 days ahead is ignored for a day, as decay cannot be undone."""

    LEAP = 30 * DAY
    DOUBT = DAY

    def __init__(self) -> None:
        self._offset, self._trusted_at = wall_time() - time.monotonic(), time.monotonic()

    def now(self) -> float:
        wall, elapsed = wall_time(), time.monotonic()
        if wall > elapsed + self._offset + self.LEAP and elapsed < self._trusted_at + self.DOUBT:
            return elapsed + self._offset
        self._offset, self._trusted_at = wall - elapsed, elapsed
        return wall


class EventClock:
    """The time of a replayed log. A time far ahead counts only once it is the median of the latest five.

    >>> clock = EventClock()
    >>> clock.follow([Event("click", time=time) for time in (10, 20, 30, 9e9, 40)])
    [10, 20, 30, 30, 40]
    """

    TOLERANCE = HOUR
    WILD = 30 * DAY
    MEMORY = 5

    def __init__(self, now: float | None = None, latest: tuple[float, ...] = ()) -> None:
        self.now = now
        self.latest = list(latest)

    @property
    def settled(self) -> bool:
        return len(self.latest) >= self.MEMORY

    def settle(self) -> float | None:
        """Moves the clock back if the log's first five times show that one of the first two was an outlier."""
        believable = max(moment for moment in self.latest if moment <= median_low(self.latest) + self.WILD)
        if self.now is None or self.now <= believable:
            return None
        self.now = believable
        return believable

    def follow(self, events: list[Event]) -> list[float]:
        """The time at which each event enters the shared models. An event with no time gets the clock's."""
        times = []
        now, latest = self.now, self.latest
        for event in events:
            moment = event.time
            if moment is None:
                moment = event.time = now or 0.0
                event.undated = event.type in UPDATE_TYPES
            else:
                latest.append(moment)
                if now is None or now < moment <= now + self.TOLERANCE:
                    now = moment
                elif moment > now:
                    now = moment if len(latest) <= 2 else max(now, median_low(latest[-self.MEMORY :]))
                    moment = now = moment if moment <= now + self.TOLERANCE else now
            times.append(moment)
        self.now, self.latest = now, latest[-self.MEMORY :]
        return times
