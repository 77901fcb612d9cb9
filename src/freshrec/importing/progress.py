"""What earlier replays sent to a target, so that this one sends only the rest.

A file is known by its content, so it may be renamed, zipped or appended to. Each replay keeps one record. Before
a batch is sent, the record gets what will be true after it; a target that stores marks then tells, after any
crash, whether that batch arrived. Any other target is sent the batch again, and drops it by its event ids.
"""

import math
import os
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
from xxhash import xxh3_128

from freshrec.core.anonymous import is_anonymous
from freshrec.core.errors import StateError, Unavailable
from freshrec.core.events import ITEM_TYPES, check_id
from freshrec.core.intake import Receipt
from freshrec.core.keys import key_of
from freshrec.importing.sources import Batch
from freshrec.importing.sources.files import File
from freshrec.importing.sources.mapping import window
from freshrec.importing.target_protocol import Subject, Target

FORMAT = 1
_PROBES = 10
_WRITTEN_TYPE = pl.coalesce("spelling", "type")


class Sent(msgspec.Struct, frozen=True):
    """The rows of a file that were sent: those up to `last_line`, inside `window`, as far as `cursor` in time order."""

    settings_hash: int = msgspec.field(name="recipe")  # of how the file was read
    size: int
    digest: bytes
    window: tuple[float, float]
    last_line: int = 0
    cursor: tuple[float, int] = (-math.inf, 0)  # order and line
    refused: frozenset[str] = frozenset()  # types that the target did not know, and may have learned of since

    @property
    def is_complete(self) -> bool:
        return self.cursor[0] == math.inf and not self.refused

    def covers(self) -> pl.Expr:
        line, order, (at, at_line) = pl.col("line"), pl.col("order"), self.cursor
        return (
            (line <= self.last_line)
            & pl.col("time").is_between(*self.window, closed="left").fill_null(True)
            & ((order < at) | ((order == at) & (line <= at_line)))
            & ~_WRITTEN_TYPE.is_in(list(self.refused)).fill_null(False)
        )


class Record(msgspec.Struct):
    """The checkpoint of one replay, as it is stored."""

    format: int
    batches: int = 0
    confirmed: list[Sent] = msgspec.field(default_factory=list)  # after `batches` batches
    pending: list[Sent] = msgspec.field(default_factory=list)  # after one more
    # Some users and items that were sent. A target that knows none of them was wiped.
    probes: list[Subject] = msgspec.field(default_factory=list, name="witnesses")


class Progress:
    """Reads the checkpoints of earlier replays, and writes this replay's."""

    def __init__(self, target: Target, again: bool = False) -> None:
        self._target = target
        self._name = f"replay-{time.time_ns():020}-{uuid.uuid4().hex[:8]}"
        self._path = target.records / f"{self._name}.msgpack"
        self._record = Record(FORMAT)
        self._earlier = [] if again else list(self._load())
        self._files: list[File] = []
        self._starts: list[Sent] = []  # for each file, what it is and that nothing of it has been sent
        self._covered: dict[int, list[Sent]] = {}
        self._sent: dict[int, Sent] = {}

    def _load(self) -> Iterator[Sent]:
        records = {path: _read(path) for path in sorted(self._target.records.glob("replay-*.msgpack"))}
        probes = [record.probes for record in records.values() if record.probes]
        is_wiped = probes and self._target.has_forgotten(probes[0] + probes[-1])
        for path, record in records.items():
            reached = self._target.reached(path.stem)
            if is_wiped:
                path.unlink(missing_ok=True)
            elif reached is None or reached == record.batches:
                yield from record.confirmed
            elif reached == record.batches + 1:
                yield from record.pending

    def choose(self, files: Sequence[File], keep_all: bool = False) -> list[File]:
        """The files that may hold rows not yet sent. Rows name their file by its place in this list."""
        for file in files:
            settings_hash = _settings_hash(file)
            earlier = [sent for sent in self._earlier if sent.settings_hash == settings_hash]
            prefixes = _prefixes(file, {sent.size for sent in earlier})
            size = max(prefixes)
            start = Sent(settings_hash, size, prefixes[size][0], window(file.source))
            matches = [sent for sent in earlier if sent.size in prefixes and prefixes[sent.size][0] == sent.digest]
            whole = max((sent.size for sent in matches if sent.is_complete and sent.window == start.window), default=-1)
            if start in self._starts or (whole == size and not keep_all):
                continue
            # A file that grows by the hour has many records, and the longest complete one holds all before it.
            self._covered[len(self._files)] = [
                msgspec.structs.replace(sent, last_line=sent.last_line - prefixes[sent.size][1])
                for sent in matches
                if sent.size >= whole or sent.window != start.window
            ]
            self._files.append(file)
            self._starts.append(start)
        return list(self._files)

    def salts(self) -> pl.Series:
        """A 64-bit hash of each file's content."""
        return pl.Series([int.from_bytes(start.digest[:8]) for start in self._starts], dtype=pl.UInt64)

    def was_sent(self, frame: pl.DataFrame) -> pl.Expr:
        files = frame["file"].unique().to_list()
        tests = [(pl.col("file") == file) & sent.covers() for file in files for sent in self._covered[file]]
        return pl.any_horizontal(tests) if tests else pl.lit(False)

    def send(self, batch: Batch) -> Receipt:
        after = dict(self._sent)
        for file, order, line in batch.frame.group_by("file").agg(pl.col("order", "line").last()).rows():
            sent, last_line = after.get(file, self._starts[file]), self._files[file].last_line
            after[file] = msgspec.structs.replace(sent, last_line=last_line, cursor=(order, line))
        self._record.pending = list(after.values())
        self._save()
        receipt = self._target.send(batch.events, batch.place, (self._name, self._record.batches + 1))
        if unknown := [index for index, reason in receipt.rejected if reason.startswith("type: unknown")]:
            for file, kind in batch.frame[unknown].select("file", _WRITTEN_TYPE).unique().rows():
                after[file] = msgspec.structs.replace(after[file], refused=after[file].refused | {kind})
        if not self._record.probes:
            self._record.probes = _subjects(batch, receipt)
        self._sent = after
        self._record = msgspec.structs.replace(
            self._record, batches=self._record.batches + 1, confirmed=list(after.values())
        )
        return receipt

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Saves how far the sending got, however it ends. A replay of which nothing was valid leaves no record."""
        try:
            yield
            self._record.confirmed = [
                msgspec.structs.replace(sent, cursor=(math.inf, 0)) for sent in self._sent.values()
            ]
            if not self._record.probes:
                self._record = Record(FORMAT)
                self._path.unlink(missing_ok=True)
        finally:
            if self._record.batches:
                self._save()

    def _save(self) -> None:
        path = self._path
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.with_suffix(".new").open("wb") as file:
                file.write(msgspec.msgpack.encode(self._record))
                file.flush()
                os.fsync(file.fileno())
            path.with_suffix(".new").replace(path)
        except OSError as error:
            raise Unavailable(f"cannot record the progress in {path.parent}: {error.strerror}") from None


def _read(path: Path) -> Record:
    try:
        record = msgspec.msgpack.decode(path.read_bytes(), type=Record)
    except (OSError, msgspec.DecodeError) as error:
        raise StateError(f"{path}: {error}; remove it to go on, and its files will be sent again") from None
    if record.format != FORMAT:
        raise StateError(f"{path}: was written by another version of freshrec")
    return record


def _settings_hash(file: File) -> int:
    """A hash of the settings that differ from their defaults, so that a new setting leaves it unchanged."""
    settings = msgspec.structs.asdict(file.source)
    settings["decimal_comma"] = settings["decimal_comma"] or None  # Stored hashes do not tell false from unset.
    defaults = msgspec.structs.asdict(type(file.source)()) | {key: settings[key] for key in ("paths", "since", "until")}
    chosen = {name: value for name, value in settings.items() if value != defaults[name]} | {"map": file.source.mapped}
    return key_of(msgspec.json.encode(chosen, order="sorted").decode())


def _prefixes(file: File, sizes: set[int]) -> dict[int, tuple[bytes, bool]]:
    """The file's digest at each of `sizes` that it reaches and at its end, and whether a line is cut there."""
    prefixes, digest, size, last = {}, xxh3_128(), 0, b"\n"
    with file.open() as stream:
        for stop in [*sorted(sizes), math.inf]:
            while size < stop and (block := stream.read(min(stop - size, 1 << 20))):
                digest.update(block)
                size, last = size + len(block), block[-1:]
            prefixes[size] = (digest.digest(), last not in b"\r\n" and stream.peek(1)[:1] not in b"\r\n")
    return prefixes


def _subject(event: dict[str, Any]) -> Subject:
    """The event's user, or its first item if it has no user or a one-off one."""
    if event["type"] not in ITEM_TYPES and not is_anonymous(user := check_id(event["user"])):
        return "user", user
    item = event["items"][0] if event.get("item") is None else event["item"]
    return "item", check_id(item["item"] if isinstance(item, dict) else item)


def _subjects(batch: Batch, receipt: Receipt) -> list[Subject]:
    rejected = {index for index, _ in receipt.rejected}
    subjects: dict[Subject, None] = {}
    for index, event in enumerate(batch.events):
        if index not in rejected and isinstance(event, dict) and len(subjects) < _PROBES:
            subjects[_subject(event)] = None
    return list(subjects)
