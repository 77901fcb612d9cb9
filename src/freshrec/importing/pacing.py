"""When a replay sends each event, and what time it gives it."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import polars as pl

from freshrec.core.errors import InputError
from freshrec.core.times import format_time, parse_time
from freshrec.importing.sources import Batch

TICK = 0.02  # A paced replay sends at most one batch in this many seconds.


class Pace:
    """Throttles a replay and shifts its times. `bounds` are the log's first and last time; outliers cause no wait.

    Shifted and flat out, the log ends now. Shifted and paced, each event has the time at which it is sent.
    """

    def __init__(self, bounds: tuple[float, float] | None, speed: float | None, shift: bool) -> None:
        self._first, self._last = bounds or (0.0, 0.0)
        self._speed = speed if bounds else None
        self._shift = shift and bounds is not None
        self._began: float | None = None

    def release(self, frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """The rows in parts, each when it is due."""
        if self._began is None:
            self._began = time.time()
            self._first = min(max(self._first, frame["order"][0]), self._last)  # A resumed replay starts further on.
        if self._speed is None:
            yield self._shifted(frame)
            return
        due, sent = self._began + (frame["order"].clip(self._first, self._last) - self._first) / self._speed, 0
        while sent < frame.height:
            if (wait := due[sent] - time.time()) > 0:
                time.sleep(max(wait, TICK))
            count = due.search_sorted(time.time(), "right") - sent
            yield self._shifted(frame.slice(sent, max(count, 0)))
            sent += max(count, 0)

    def _moved(self, seconds: pl.Expr) -> pl.Expr:
        origin = self._last if self._speed is None else self._first
        return (self._began + (seconds - origin) / (self._speed or 1)).round(3)

    def _shifted(self, frame: pl.DataFrame) -> pl.DataFrame:
        return (
            frame.with_columns(self._moved(pl.col("time").clip(upper_bound=self._last)).alias("time"))
            if self._shift
            else frame
        )

    def shift_items(self, batch: Batch) -> None:
        """Shifts the `published` and `expires` of items by as much as the log's times."""
        if not self._shift:
            return
        found: list[tuple[Any, str, float]] = []
        for fields in (event.get("fields") for event in batch.item_events()):
            for name in fields.keys() & {"published", "expires"} if isinstance(fields, dict) else ():
                with suppress(InputError):  # The check of the event reports it.
                    found.append((fields, name, parse_time(fields[name])))
        moved = pl.select(self._moved(pl.lit(pl.Series([seconds for _, _, seconds in found], dtype=pl.Float64))))
        for (fields, name, _), seconds in zip(found, moved.to_series(), strict=True):
            with suppress(OverflowError):  # Such as the year 9999 for "never", which can stay as it is.
                fields[name] = format_time(seconds)
