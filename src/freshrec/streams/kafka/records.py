"""From Kafka's records to checked events, in the order in which they happened."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np

from freshrec.core.clock import stamp
from freshrec.core.errors import Unavailable
from freshrec.core.events import Event
from freshrec.core.intake import Rejection, check_events, read_json
from freshrec.core.ports import RecordMapper
from freshrec.core.settings import Settings
from freshrec.engine.activity import clock_counts
from freshrec.streams.kafka.admin import Partition
from freshrec.streams.kafka.topics import input_topics


class SourceUnavailable(Unavailable):
    """The records of `topic` cannot be decoded now, because its Schema Registry does not answer or refuses."""

    def __init__(self, topic: str, message: str) -> None:
        super().__init__(message)
        self.topic = topic


class RecordReader:
    """Decodes and checks records. A source topic's go through its mapper, and the main topic's are JSON events."""

    def __init__(self, settings: Settings, mappers: Mapping[str, RecordMapper]) -> None:
        for name, source in settings.sources.items():
            if source.topic and source.topic not in mappers:
                raise ValueError(f"source {name}: no mapper was given for its topic {source.topic}")
        self._feedback_types, self._mappers = frozenset(settings.weights), mappers
        self.topics = input_topics(settings)
        self.clock_counts: dict[str, int] = {}  # of the latest `read`

    def read(self, fetched: Mapping[Partition, Sequence[Any]], now: float) -> tuple[list[list[Event]], list[Rejection]]:
        """Each partition's events, and all rejections. An event happened no later than its record arrived.

        After `SourceUnavailable`, the same records can be read again, with or without those of its topic.
        """
        runs, rejections, arrivals = [], [], list[float]()
        for (topic, partition), records in fetched.items():
            raws = self._raw_events(topic, records)
            intake = check_events(chain.from_iterable(raws), self._feedback_types)
            stamps = [record.timestamp or 0 for record, own in zip(records, raws, strict=True) for _ in own]
            ends = list(accumulate(map(len, raws))) if intake.rejected else []
            for (index, reason), excerpt in zip(intake.rejected, intake.excerpts, strict=True):
                number = bisect_right(ends, index)
                place = (
                    f"{topic}/{partition} offset {records[number].offset} #{index - ends[number] + len(raws[number])}"
                )
                rejections.append(Rejection(place, reason, excerpt, now))
            arrivals += np.delete(stamps, [index for index, _ in intake.rejected]).tolist() if ends else stamps
            runs.append(intake.events)
        events, seconds = list(chain.from_iterable(runs)), np.array(arrivals) / 1000
        seconds[(seconds <= 0) | (seconds > now)] = now
        self.clock_counts = clock_counts(events, seconds)
        for event, arrival in zip(events, seconds.tolist(), strict=True):
            if event.time is None or event.time > arrival:
                stamp([event], arrival)
        return runs, rejections

    def _raw_events(self, topic: str, records: Sequence[Any]) -> list[list[object]]:
        if topic not in self._mappers:
            return [read_json(record.value) if record.value else [] for record in records]
        try:
            return self._mappers[topic].map(records)
        except Unavailable as error:
            raise SourceUnavailable(topic, f"topic {topic}: {error}") from None


def interleave(runs: Sequence[list[Event]]) -> list[Event]:
    """Merges runs by time, without ever reordering one of them."""
    runs = [run for run in runs if run]
    if len(runs) < 2:
        return runs[0] if runs else []
    events = list(chain.from_iterable(runs))
    times = [np.array([event.time for event in run]) for run in runs]
    rising = np.concatenate([np.minimum.accumulate(each[::-1])[::-1] for each in times])
    return [events[index] for index in np.argsort(rising, kind="stable").tolist()]
