"""Files as one log of raw events in time order."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import polars as pl

from freshrec.core.errors import Unavailable
from freshrec.core.keys import keys_of
from freshrec.core.times import format_time
from freshrec.importing.sources.files import File, Input, find_files
from freshrec.importing.sources.mapped_file import MappedFile
from freshrec.importing.sources.mapping import to_events
from freshrec.importing.sources.sorting import Sorter
from freshrec.importing.sources.span import Span

BATCH_EVENTS = 20_000
_BATCH_BYTES = 8 << 20
_LIKELY_TIMES = (631_152_000, 4_102_444_800)  # the years 1990 to 2100


class Batch:
    """Consecutive rows of a log. `events` are dicts, or an `Unreadable` for a row that could not be mapped."""

    def __init__(self, frame: pl.DataFrame, files: Sequence[File]) -> None:
        self.frame, self._files = frame, files

    @cached_property
    def events(self) -> list[object]:
        return to_events(self.frame)

    def item_events(self) -> list[Any]:
        """Those of `events` that describe an item."""
        return [self.events[index] for index in (self.frame["type"] == "item").arg_true()]

    def place(self, index: int) -> str:
        """Where an event stands, such as "clicks.csv:17"."""
        return self._files[self.frame["file"][index]].place(self.frame["line"][index])


class Log:
    """Reads, maps and sorts all files before the first batch, so a fault in any stops the import before it sends.

    Events of the same moment keep the order of their files and lines. A row with no time follows the row before
    it, and so a catalogue with no times comes first. With `sample`, only the first rows of each file are read.
    """

    def __init__(self, inputs: Sequence[Input], sample: bool = False) -> None:
        self._most_chunks = 1 if sample else None
        self._scratch = TemporaryDirectory(prefix="freshrec-")
        self._sorter = Sorter(Path(self._scratch.name))
        self._is_read = False
        self._untimed = 0
        self.span = Span()
        self.rows = 0  # read
        self.events = 0  # rows that `where`, `since` and `until` did not leave out
        self.unused: dict[str, None] = {}  # columns, in the order met
        self.notes: list[str] = []  # what may have been misread
        self.files: list[File] = []
        for given in inputs:  # A folder and a glob may name the same file.
            found = find_files(given, Path(self._scratch.name), self.notes)
            self.files += {file.path.resolve(): file for file in found}.values()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.cleanup()

    def read(self, advance: Callable[[int], object] = lambda rows: None) -> None:
        """Reads `files`, once. The counts, `span`, `unused` and `notes` are complete after it."""
        if self._is_read:
            return
        self._is_read = True
        warnings: dict[str, str] = {}
        for number, file in enumerate(self.files):
            for frame in self._map(file, warnings, advance):
                try:
                    self._sorter.add(frame.with_columns(file=pl.lit(number, pl.Int32)))
                except OSError as error:
                    raise Unavailable(f"cannot sort in {self._scratch.name}: {error}; set TMPDIR") from None
        self.notes += warnings.values()
        if self._untimed:
            self.notes.append(
                f"{self._untimed:,} events have no time, so count as happening now; see --map time=COLUMN"
            )

    def _map(self, file: File, warnings: dict[str, str], advance: Callable[[int], object]) -> Iterator[pl.DataFrame]:
        mapped, latest, names = MappedFile(file), -math.inf, set[str]()
        for chunk, frame in islice(mapped, self._most_chunks):
            names.update(found := chunk.rows.names())
            self.unused |= dict.fromkeys(mapped.mapping.unused(found) if mapped.mapping else ())
            file.last_line = max([*chunk.lines[-1:], *chunk.unreadable], default=file.last_line)
            self.rows += (count := len(chunk.rows) + len(chunk.unreadable))
            advance(count)
            if frame.height:
                frame = self._count(frame).with_columns(order=pl.col("time").forward_fill().fill_null(latest))
                latest = frame["order"][-1]
                unlikely = frame.filter(~pl.col("time").is_between(*_LIKELY_TIMES)).head(1)
                for line, time in unlikely.select("line", "time").rows():
                    warnings.setdefault("time", f"{file.place(line)}: the time is read as {format_time(time)}")
                yield frame
        if (mapping := mapped.mapping) is None:
            self.notes.append(f"{file.name}: has no rows")
            return
        for key, warning in mapping.warnings.items():
            warnings.setdefault(key, f"{file.name}: {warning}")
        for name in mapping.needed:
            if name not in names and name.partition(".")[0] not in names:
                warnings.setdefault(f"absent {name}", f"{file.name}: no row has {name!r}")

    def _count(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Counts the rows, and swaps each subject for its hash, which is smaller to sort."""
        self.events += frame.height
        self.span.add(frame["time"].drop_nulls().to_numpy())
        self._untimed += int((frame["time"].is_null() & ~frame["type"].is_in(["item", "user"])).sum())
        keys = pl.Series(keys_of(frame["subject"].fill_null("").to_list()))
        return frame.with_columns(subject=pl.when(pl.col("subject").is_not_null()).then(keys))

    def frames(self) -> Iterator[pl.DataFrame]:
        """The mapped rows, with their `file` and the time that they are sorted by as `order`."""
        self.read()
        return self._sorter.frames()

    def cut(self, frame: pl.DataFrame, size: int = BATCH_EVENTS) -> Iterator[Batch]:
        """Batches of at most `size` events, and fewer if they are large."""
        size = max(
            1, min(size, int(_BATCH_BYTES * frame.height / (frame["body"].str.len_bytes().cast(pl.Int64).sum() + 1)))
        )
        return (Batch(part, self.files) for part in frame.iter_slices(size))

    def batches(self, size: int = BATCH_EVENTS) -> Iterator[Batch]:
        return (batch for frame in self.frames() for batch in self.cut(frame, size))
