"""Sends a log to a target in time order, once."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import polars as pl

from freshrec.core.errors import InputError
from freshrec.core.events import BUILT_IN_TYPES, Event, check_id
from freshrec.core.intake import Receipt, check_events
from freshrec.core.settings import Settings
from freshrec.importing.pacing import Pace
from freshrec.importing.progress import Progress
from freshrec.importing.sources import Batch, Log
from freshrec.importing.sources.tables import TOTALS
from freshrec.importing.target_protocol import Target

_MOST_REASONS = 20
_VALUE = re.compile(r"""'[^']*'|"[^"]*"|\d+""")
Advance = Callable[[int], object]


@dataclass(frozen=True)
class Options:
    speed: float | None = None  # times as fast as it happened; None is flat out
    shift_to_now: bool = False
    snapshot: bool = False
    again: bool = False


@dataclass
class Reason:
    """The rejections that differ only in their values, with the first as an example."""

    example: str
    place: str
    count: int = 0


@dataclass
class Outcome:
    """The counts and rejections that a replay reports."""

    accepted: int = 0
    duplicates: int = 0
    rows_sent_before: int = 0
    files_sent_before: int = 0
    hidden: int = 0
    failure: str | None = None  # why a snapshot hid nothing
    types: Counter[str] = field(default_factory=Counter)
    reasons: dict[str, Reason] = field(default_factory=dict)
    first_events: list[Event] = field(default_factory=list)

    @property
    def rejected(self) -> int:
        return sum(reason.count for reason in self.reasons.values())

    def require_valid_event(self) -> None:
        """Raises `InputError`, with the commonest reason, if every event was rejected."""
        if self.rejected and not (self.accepted or self.duplicates or self.rows_sent_before):
            reason = max(self.reasons.values(), key=lambda each: each.count)
            raise InputError(f"no event was valid: {reason.example} (first at {reason.place})")

    def add(self, batch: Batch, receipt: Receipt) -> None:
        self.accepted += receipt.accepted
        self.duplicates += receipt.duplicates
        for index, text in receipt.rejected:
            kind = text if text.startswith("type:") else _VALUE.sub("", text)
            if kind not in self.reasons and len(self.reasons) >= _MOST_REASONS:
                kind = text = "other reasons"
            if kind not in self.reasons:
                self.reasons[kind] = Reason(text, batch.place(index))
            self.reasons[kind].count += 1


def dry_run(log: Log, settings: Settings, options: Options, shown: int, advance: Advance = int) -> Outcome:
    """Checks every event and sends none."""
    outcome = Outcome()
    log.read()
    for batch in _paced(log, log.frames(), Pace(log.span.bounds(), None, options.shift_to_now), 20_000):
        intake = check_events(batch.events, settings.weights)
        outcome.add(batch, Receipt(len(intake.events), 0, intake.rejected))
        outcome.types.update(event.type for event in intake.events)
        outcome.first_events += intake.events[: shown - len(outcome.first_events)]
        advance(batch.frame.height)
    return outcome


class Replay:
    """Sends a log to a target. Files that were sent before are removed from `log`, so they are not read."""

    def __init__(self, log: Log, target: Target, options: Options | None = None) -> None:
        self._log, self._target, self._options = log, target, options or Options()
        self._progress = Progress(target, self._options.again)
        chosen = self._progress.choose(log.files, keep_all=self._options.snapshot)
        self.outcome = Outcome(files_sent_before=len(log.files) - len(chosen))
        log.files = chosen

    def run(self, advance: Advance = int) -> Outcome:
        log, options = self._log, self._options
        log.read()
        pace = Pace(log.span.bounds(), options.speed, options.shift_to_now)
        snapshot = Snapshot()
        with self._progress.recording():
            for batch in _paced(log, self._unsent(advance), pace, self._target.batch_events):
                if options.snapshot:
                    snapshot.add(batch)
                self.outcome.add(batch, self._progress.send(batch))
                advance(batch.frame.height)
        if options.snapshot:
            self.outcome.failure = snapshot.failure(self.outcome.accepted)
            self.outcome.hidden = 0 if self.outcome.failure else snapshot.hide_others(self._target)
        return self.outcome

    def _unsent(self, advance: Advance) -> Iterator[pl.DataFrame]:
        for frame in _with_ids(self._log.frames(), self._progress.salts()):
            was_sent = self._progress.was_sent(frame)
            if self._options.snapshot:  # It says how things stand, and they may have changed since it last did.
                was_sent &= pl.col("type").ne("item").fill_null(False)
            unsent = frame.filter(~was_sent)
            self.outcome.rows_sent_before += frame.height - unsent.height
            advance(frame.height - unsent.height)
            if unsent.height:
                yield unsent


def _paced(log: Log, frames: Iterable[pl.DataFrame], pace: Pace, size: int) -> Iterator[Batch]:
    for due in (part for frame in frames for part in pace.release(frame)):
        for batch in log.cut(due, size):
            pace.shift_items(batch)
            yield batch


def _with_ids(frames: Iterable[pl.DataFrame], salts: pl.Series) -> Iterator[pl.DataFrame]:
    """Gives feedback and impressions an id where they have none, the same on every run.

    It is made of who did what to which item and when, so the rows that two exports share count once. Rows of one
    file that agree in all of that are numbered, and each counts. With no time, the file's content stands in for it.
    """
    alike = ["file", "subject", "time"]
    needs_id = pl.col("subject").is_not_null() & ~pl.col("type").is_in(list(BUILT_IN_TYPES - {"impression"}))
    milliseconds = (pl.col("time") * 1000).round().cast(pl.Int64).reinterpret(signed=False)
    moment = milliseconds.fill_null(pl.lit(salts).gather("file") ^ pl.col("line").cast(pl.UInt64))
    count = pl.when(pl.col("earlier") > 0).then("-" + pl.col("earlier").cast(pl.String)).otherwise(pl.lit(""))
    member = pl.concat_str(pl.lit(',"id":"'), pl.col("subject") ^ moment, count, pl.lit('"'))
    last_rows = None  # the rows with the latest time so far, which may go on in the next frame
    for frame in frames:
        rows = pl.concat([part for part in (last_rows, frame.select(alike)) if part is not None])
        frame = frame.with_columns(earlier=_earlier_alike(rows).tail(frame.height))
        last_rows = rows.filter(pl.col("time") == frame["order"][-1])
        yield frame.with_columns(body=pl.when(needs_id).then(pl.col("body") + member).otherwise("body"))


def _earlier_alike(rows: pl.DataFrame) -> pl.Series:
    """How many equal rows stand before each. Few have any, and only those are grouped."""
    repeats = (
        ~rows.select(pl.struct(pl.all()).is_first_distinct()).to_series() & rows["time"].is_not_null()
    ).arg_true()
    numbers = rows[repeats].select(pl.int_range(1, pl.len() + 1).over(rows.columns)).to_series()
    return pl.zeros(rows.height, pl.Int64, eager=True).scatter(repeats, numbers)


class Snapshot:
    """A catalogue that is complete: its items are shown, unless it says otherwise, and all others are hidden."""

    def __init__(self) -> None:
        self._items: set[str] = set()
        self._unreadable: str | None = None

    def add(self, batch: Batch) -> None:
        for index in (batch.frame["fault"] != TOTALS).arg_true().head(1):
            self._unreadable = self._unreadable or f"{batch.place(index)} ({batch.frame['fault'][index]})"
        for event in batch.item_events():
            with suppress(InputError):  # The check of the event reports it.
                self._items.add(check_id(event.get("item")))
            event["time"] = None  # It says how things stand now, so it must override what an earlier one hid.
            if isinstance(event.setdefault("fields", {}), dict):
                event["fields"].setdefault("hidden", False)

    def failure(self, accepted: int) -> str | None:
        if self._unreadable:
            return f"--snapshot hid nothing, since an item may be on the unreadable {self._unreadable}"
        if not (self._items and accepted):
            return "--snapshot hid nothing, since no item was accepted; is it a catalogue, with --type item?"
        return None

    def hide_others(self, target: Target) -> int:
        missing = [item for item in target.visible_items() if item not in self._items]
        for first in range(0, len(missing), target.batch_events):
            items = missing[first : first + target.batch_events]
            target.send([{"type": "item", "item": item, "fields": {"hidden": True}} for item in items], str, None)
        return len(missing)
