"""Counts over time, behind the history of figures and the checks of a site's integration.

Workers and servers each append their own counts to the changelog. Counts add up in any order, so every process holds
the same totals, and a snapshot keeps them.
"""

from collections import defaultdict
from typing import NamedTuple

import msgspec
import numpy as np

from freshrec.core.times import DAY, HOUR, MINUTE
from freshrec.online_models.changes import AnyChange, Counted
from freshrec.online_models.model import Model
from freshrec.online_models.structures.slots import State

Key = tuple[str, str, str]  # a name, a scenario and a channel; the last two are empty in a total
Bucket = dict[Key, float]
LAG = "lag_seconds"  # the one figure whose largest value is kept, and not its sum
_ROW = np.dtype([("step", "i4"), ("number", "i8"), ("key", "i4"), ("value", "f8")])


class Span(NamedTuple):
    step: int  # seconds in a bucket
    buckets: int


SPANS = {"hour": Span(int(MINUTE), 60), "day": Span(int(HOUR) // 4, 96), "month": Span(int(DAY) // 4, 120)}
LONGEST = max(span.step * span.buckets for span in SPANS.values())


def _merge(bucket: Bucket, key: Key, value: float) -> None:
    bucket[key] = max(bucket.get(key, 0), value) if key[0] == LAG else bucket.get(key, 0) + value


class PendingCounts:
    """The counts that one process has not yet appended to the changelog, by minute."""

    def __init__(self) -> None:
        self._minutes: defaultdict[int, Bucket] = defaultdict(dict)

    def add(self, time: float, name: str, by: float = 1, scenario: str = "", channel: str = "") -> None:
        _merge(self._minutes[int(time // MINUTE)], (name, scenario, channel), by)

    def take(self) -> Counted | None:
        minutes, self._minutes = self._minutes, defaultdict(dict)
        return Counted([(minute, list(bucket.items())) for minute, bucket in minutes.items()]) if minutes else None


class Activity(Model):
    """The latest buckets of each span. A bucket's number is its start divided by the span's step."""

    stored_name = "activity"
    applies = (Counted,)

    def __init__(self) -> None:
        self._buckets: dict[int, dict[int, Bucket]] = {span.step: {} for span in SPANS.values()}

    def apply(self, change: AnyChange) -> None:
        assert isinstance(change, Counted)
        for step, most in SPANS.values():
            buckets = self._buckets[step]
            for minute, counts in change.minutes:
                bucket = buckets.setdefault(int(minute * MINUTE) // step, {})
                for key, value in counts:
                    _merge(bucket, key, value)
            if len(buckets) > most + 1:  # one more, for a process whose clock is a little ahead
                for number in sorted(buckets)[: -most - 1]:
                    del buckets[number]

    def latest(self, span: Span, now: float) -> dict[int, Bucket]:
        """Returns a copy of each bucket of the span that ends now, by its start, oldest first."""
        last, buckets = int(now // span.step), self._buckets[span.step]
        return {n * span.step: dict(buckets.get(n, {})) for n in range(last - span.buckets + 1, last + 1)}

    def rewind(self, time: float, latest: float) -> None:
        for step, buckets in self._buckets.items():
            for number in [number for number in buckets if number * step > time]:
                del buckets[number]

    def dump(self, size: int) -> State:
        keys: dict[Key, int] = {}
        rows = [
            (step, number, keys.setdefault(key, len(keys)), value)
            for step, buckets in self._buckets.items()
            for number, bucket in buckets.items()
            for key, value in bucket.items()
        ]
        return {"rows": np.array(rows, _ROW), "keys": np.frombuffer(msgspec.json.encode(list(keys)), np.uint8)}

    def load(self, state: State, capacity: int) -> None:
        keys = msgspec.json.decode(state["keys"].data, type=list[Key])
        for step, number, key, value in state["rows"].tolist():
            self._buckets[step].setdefault(number, {})[keys[key]] = value
