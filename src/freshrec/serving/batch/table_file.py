"""Writes a table as Parquet, CSV or JSON Lines, a part at a time. The file appears only once it is whole."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from freshrec.core.errors import InputError

# Where a spreadsheet would begin a formula: at the start of a cell, which in many locales a semicolon also makes.
# An apostrophe there is doubled, so that the change can be undone.
_FORMULA = r"(^|;)(\s*[=+\-@'\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|[\t\r\n])"
_ROW_GROUP = 100_000

WriteTable = Callable[[Iterable[pl.DataFrame]], None]  # takes at least one frame, and all of one schema


@contextmanager
def table_file(path: Path) -> Iterator[WriteTable]:
    """Checks the path first, so that a mistake in it shows before the work."""
    if (write := _WRITERS.get(path.suffix.lower())) is None:
        raise InputError(f"{path}: the name must end in one of {', '.join(_WRITERS)}")
    try:
        with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch:
            draft = Path(scratch, "draft")
            yield lambda frames: write(frames, draft)
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.replace(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def _write_csv(frames: Iterable[pl.DataFrame], path: Path) -> None:
    with path.open("wb") as file:
        for number, frame in enumerate(frames):
            for name, kind in frame.schema.items():
                if isinstance(kind, pl.Array):
                    frame = frame.with_columns(pl.col(name).arr.to_struct([f"{name}_{n}" for n in range(kind.size)]))
                    frame = frame.unnest(name)
            frame = frame.with_columns(pl.col(pl.String).str.replace_all(_FORMULA, "${1}'${2}"))
            if not number:
                file.write(f"{','.join(frame.columns)}\n".encode())
            file.write(frame.write_csv(include_header=False, quote_style="non_numeric").encode())


def _write_json_lines(frames: Iterable[pl.DataFrame], path: Path) -> None:
    with path.open("wb") as file:
        for frame in frames:
            file.write(frame.write_ndjson().encode())


def _write_parquet(frames: Iterable[pl.DataFrame], path: Path) -> None:
    """Polars cannot append to a Parquet file, so the parts wait on the disk beside it."""
    parts: list[Path] = []
    for frame in frames:
        parts.append(path.with_name(f"part-{len(parts)}"))
        frame.write_parquet(parts[-1], compression="lz4")
    pl.scan_parquet(parts, glob=False, hive_partitioning=False).sink_parquet(path, row_group_size=_ROW_GROUP)


_WRITERS = {".parquet": _write_parquet, ".csv": _write_csv, ".jsonl": _write_json_lines, ".ndjson": _write_json_lines}
