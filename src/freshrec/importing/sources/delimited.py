"""CSV and its kin, as cells of text with the line that each row starts on."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import IO

import polars as pl

from freshrec.core.errors import InputError
from freshrec.core.intake import Unreadable
from freshrec.core.settings.sources import SourceSettings
from freshrec.importing.sources.rows import Chunk, Table

CHUNK_ROWS = 50_000
_MOST_CELL_CHARACTERS = 1 << 22
Record = tuple[int, list[str] | Unreadable]


def read_delimited(stream: IO[bytes], source: SourceSettings, ending: str) -> Iterator[Chunk]:
    separator = (source.separator or ("\t" if ending == ".tsv" else ",")).replace("\\t", "\t")
    text = io.TextIOWrapper(stream, source.encoding, newline="")
    lines = islice(text, source.skip_lines, None)
    split = _quoted if source.quotes and len(separator) == 1 else _plain
    records = split(lines, separator, source.skip_lines + 1)
    try:
        header = list(source.columns) or _header(records)
        while header and (chunk := _chunk(islice(records, CHUNK_ROWS), header, separator, source)):
            yield chunk
    except UnicodeError as error:
        cause = error.reason if isinstance(error, UnicodeDecodeError) else error
        raise InputError(
            f"is not {source.encoding.removesuffix('-sig')} ({cause}); give its --encoding, such as cp1252 or utf-16"
        ) from None


def _plain(lines: Iterator[str], separator: str, first: int) -> Iterator[Record]:
    return ((number, line.rstrip("\r\n").split(separator)) for number, line in enumerate(lines, first))


def _quoted(lines: Iterator[str], separator: str, first: int) -> Iterator[Record]:
    csv.field_size_limit(_MOST_CELL_CHARACTERS)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    start = first
    while True:
        try:
            for cells in reader:
                yield start, cells
                start = first + reader.line_num
            return
        except csv.Error as error:
            fix = "if quotes are only text in this file, give --no-quotes"
            if first + reader.line_num > start + 1:  # Going on would lose the rows that the quote has swallowed.
                raise InputError(f"line {start}: a quote opens and is not closed properly; {fix}") from None
            yield start, Unreadable(f"row: {error}; {fix}", "")
            start += 1


def _header(records: Iterator[Record]) -> list[str]:
    for line, cells in records:
        if isinstance(cells, Unreadable):
            raise InputError(
                f"line {line}: the header is not CSV: {cells.reason.removeprefix('row: ')}; or give its --separator"
            )
        if any(names := [cell.strip() for cell in cells]):
            return names
    return []


def _chunk(records: Iterator[Record], header: list[str], separator: str, source: SourceSettings) -> Chunk | None:
    width, line = len(header), 0
    flat: list[str] = []
    lines, unreadable = [], {}
    for line, cells in records:
        if isinstance(cells, Unreadable):
            unreadable[line] = cells
        elif len(cells) == width or (len(cells) > width and not "".join(cells[width:]).strip()):
            flat += cells[:width]
            lines.append(line)
        elif "".join(cells).strip():
            unreadable[line] = Unreadable(f"row: has {len(cells)} cells for {width} columns", separator.join(cells))
    if not line:
        return None
    stripped = pl.Series(flat, dtype=pl.String).str.strip_chars()
    frame = pl.DataFrame({name: stripped.gather_every(width, index) for index, name in enumerate(_distinct(header))})
    # Exports that were joined end to end repeat their header.
    is_header = pl.all_horizontal(pl.nth(index).str.strip_prefix("\ufeff") == name for index, name in enumerate(header))
    keep = frame.select(~is_header & pl.any_horizontal(pl.all() != "")).to_series()
    frame = frame.filter(keep).select(pl.when(~pl.all().is_in(["", *source.missing])).then(pl.all()))
    return Chunk(Table(frame, "cells"), pl.Series(lines, dtype=pl.Int64).filter(keep).to_list(), unreadable)


def _distinct(header: list[str]) -> list[str]:
    """A name that is empty or stands twice gets its column's number, so that a map must say which it means."""
    counts = Counter(header)
    return [name if name and counts[name] == 1 else f"{name or 'column'}_{n}" for n, name in enumerate(header, 1)]
