"""Reads a log's valid events, as often as needed."""

from collections.abc import Callable, Collection, Iterator

from freshrec.core.events import Event
from freshrec.core.intake import check_events
from freshrec.importing.sources import Log


class LogReader:
    """Each call reads the log once, and calls `advance` with each batch's size. `notes` are complete after a call."""

    def __init__(self, log: Log, feedback_types: Collection[str], advance: Callable[[int], object]) -> None:
        self._log, self._feedback_types, self._advance = log, feedback_types, advance
        self._rejected, self._first_rejection = 0, ""

    def __call__(self) -> Iterator[Event]:
        self._rejected = 0
        for batch in self._log.batches(5000):
            intake = check_events(batch.events, self._feedback_types)
            if intake.rejected and not self._rejected:
                index, reason = intake.rejected[0]
                self._first_rejection = f"{batch.place(index)}: {reason}"
            self._rejected += len(intake.rejected)
            yield from intake.events
            self._advance(len(batch.events))

    @property
    def notes(self) -> list[str]:
        rejected = [f"{self._rejected:,} rejected, the first at {self._first_rejection}"] if self._rejected else []
        return rejected + self._log.notes
