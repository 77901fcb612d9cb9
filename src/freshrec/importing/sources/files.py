"""Which files a command names, and what kind each is."""

import glob
import gzip
import shutil
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from polars.exceptions import PolarsError

from freshrec.core.errors import InputError
from freshrec.core.settings import Settings
from freshrec.core.settings.sources import SourceSettings

_KINDS = {
    **dict.fromkeys((".csv", ".tsv", ".dat"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
}


class Input(NamedTuple):
    """Files, folders, globs or "-" for standard input, and how to read them."""

    paths: Sequence[str | Path]
    source: SourceSettings = SourceSettings()


def configured_inputs(settings: Settings) -> list[Input]:
    return [Input(source.paths, source) for source in settings.sources.values() if source.paths]


@dataclass
class File:
    name: str
    path: Path
    source: SourceSettings
    unit: str = "line"  # what its places count, known once it has been read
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
        raise InputError("its name does not tell its format; give --format csv, jsonl or parquet")

    def place(self, line: int) -> str:
        return f"{self.name}:{line}" if self.unit == "line" else f"{self.name} {self.unit} {line}"

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The file's bytes, unzipped. Whatever goes wrong while it is open is reported under its name."""
        try:
            with gzip.open(self.path) if self.name.lower().endswith(".gz") else self.path.open("rb") as stream:
                yield stream
        except (InputError, OSError, EOFError, zlib.error, PolarsError) as error:
            raise InputError(f"{self.name}: {getattr(error, 'strerror', None) or error}") from None


def _ending(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def find_files(given: Input, scratch: Path, notes: list[str]) -> Iterator[File]:
    """Standard input and pipes can be read only once, so they are copied to `scratch`."""
    for name in map(str, given.paths):
        for path in [Path(name)] if name == "-" or Path(name).exists() else _matches(name):
            if path.is_dir():
                yield from (File(str(each), each, given.source) for each in _within(path, notes))
            elif name != "-" and path.is_file():
                yield File(str(path), path, given.source)
            else:
                copy = scratch / f"pipe-{len(list(scratch.iterdir()))}"
                with copy.open("wb") as target:
                    if name == "-":
                        shutil.copyfileobj(sys.stdin.buffer, target)
                    else:
                        with File(str(path), path, given.source).open() as pipe:
                            shutil.copyfileobj(pipe, target)
                yield File("stdin", copy, given.source)


def _matches(pattern: str) -> list[Path]:
    if paths := sorted(glob.glob(str(Path(pattern).expanduser()), recursive=True)):  # noqa: PTH207
        return [Path(path) for path in paths]
    raise InputError(f"{pattern}: no such file")


def _within(folder: Path, notes: list[str]) -> list[Path]:
    """A name that starts with "." or "_" is a tool's own, such as Spark's _SUCCESS."""
    paths = [path for path in sorted(folder.rglob("*")) if path.is_file()]
    paths = [path for path in paths if not any(part[0] in "._" for part in path.relative_to(folder).parts)]
    logs = [path for path in paths if _ending(path) in _KINDS]
    if not logs:
        raise InputError(f"{folder}: holds no file that ends in {', '.join(_KINDS)}; name other files with a glob")
    if others := [path.name for path in paths if _ending(path) not in _KINDS]:
        notes.append(f"{folder}: passed over {len(others):,} with another ending, such as {others[0]}")
    return logs
