"""Which files a command names, and what kind each is."""

import glob
import gzip
import shutil
import sys
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from polars.exceptions import PolarsError

from freshrec.core.errors import InputError
from freshrec.core.settings import Settings
from freshrec.core.settings.sources import SourceSettings

_KINDS = {
    **dict.fromkeys((".csv", ".tsv", ".dat"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "workbook"),
}


class Input(NamedTuple):
    """Files, folders, globs or "-" for standard input, and how to read them."""

    paths: Sequence[str | Path]
    source: SourceSettings = SourceSettings()
    feedback_types: Collection[str] = ()  # A row's type may be one of these in another letter case.


def configured_inputs(settings: Settings) -> list[Input]:
    return [Input(source.paths, source, settings.weights) for source in settings.sources.values() if source.paths]


@dataclass
class File:
    name: str
    path: Path
    source: SourceSettings
    feedback_types: Collection[str] = ()
    unit: str = "line"  # what its places count, known once it has been read
    separator: str | None = None  # of a CSV file, known once it has been read
    last_line: int = 0

    @property
    def ending(self) -> str:
        return _ending(Path(self.name))

    @property
    def kind(self) -> str:
        source = self.source
        if source.format in _KINDS.values():
            return str(source.format)
        if self.ending in _KINDS:
            return _KINDS[self.ending]
        if source.separator or source.columns:
            return "csv"
        if source.format or self.name == "stdin":
            return "jsonl"
        raise InputError("its name does not tell its format; give --format csv, jsonl, parquet or workbook")

    def place(self, line: int) -> str:
        return f"{self.name}:{line}" if self.unit == "line" else f"{self.name} {self.unit} {line}"

    def unzipped(self, raw: IO[bytes]) -> Any:
        return gzip.open(raw) if self.name.lower().endswith(".gz") else raw

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The file's bytes, unzipped. Whatever goes wrong while it is open is reported under its name."""
        try:
            with self.path.open("rb") as raw:
                yield self.unzipped(raw)
        except (InputError, OSError, EOFError, zlib.error, PolarsError) as error:
            raise InputError(f"{self.name}: {getattr(error, 'strerror', None) or error}") from None


def _ending(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def find_files(given: Input, scratch: Path, notes: list[str]) -> Iterator[File]:
    """Standard input and pipes can be read only once, so they are copied to `scratch`."""
    for name in map(str, given.paths):
        for path in [Path(name)] if name == "-" or Path(name).exists() else _matches(name):
            if path.is_dir():
                yield from (File(str(each), each, *given[1:]) for each in _within(path, notes))
            elif name != "-" and path.is_file():
                yield File(str(path), path, *given[1:])
            else:
                copy = scratch / f"pipe-{len(list(scratch.iterdir()))}"
                with copy.open("wb") as target:
                    if name == "-":
                        shutil.copyfileobj(sys.stdin.buffer, target)
                    else:
                        with File(str(path), path, given.source).open() as pipe:
                            shutil.copyfileobj(pipe, target)
                yield File("stdin", copy, *given[1:])


def _matches(pattern: str) -> list[Path]:
    if paths := sorted(glob.glob(str(Path(pattern).expanduser()), recursive=True)):  # noqa: PTH207
        return [Path(path) for path in paths]
    raise InputError(f"{pattern}: no such file")


def _within(folder: Path, notes: list[str]) -> list[Path]:
    """A name that starts with ".", "_" or "~" is a tool's own, such as Spark's _SUCCESS or Excel's lock file."""
    paths = [path for path in sorted(folder.rglob("*")) if path.is_file()]
    paths = [path for path in paths if not any(part[0] in "._~" for part in path.relative_to(folder).parts)]
    logs = [path for path in paths if _ending(path) in _KINDS]
    # A workbook beside other logs is usually a report on them, or the original of one.
    logs = [path for path in logs if _KINDS[_ending(path)] != "workbook"] or logs
    if not logs:
        raise InputError(f"{folder}: holds no file that ends in {', '.join(_KINDS)}; name other files with a glob")
    if others := sorted(path.name for path in set(paths).difference(logs)):
        notes.append(f"{folder}: passed over {len(others):,} with another ending, such as {others[0]}")
    return logs
