"""Rows of text cells, from a CSV file or a sheet, as chunks of a table."""

import re
from collections.abc import Iterator
from itertools import chain, islice

import polars as pl

from freshrec.core.intake import Unreadable
from freshrec.core.settings.sources import SourceSettings
from freshrec.importing.sources.headers import distinct, header_index
from freshrec.importing.sources.rows import Chunk, Table

CHUNK_ROWS = 50_000
HEADER_ROWS = 30  # how far down the header may be
Record = tuple[int, list[str] | Unreadable]  # a row's first line, and its cells
TOTALS = "row: holds totals, not an event"
_TOTAL = re.compile(r"(grand )?(totals?|sum):?(\n[^a-z\n]*)+", re.IGNORECASE)


def read_table(records: Iterator[Record], source: SourceSettings, separator: str) -> Iterator[Chunk]:
    """`separator` joins the cells of a row that is shown as rejected."""
    header = list(source.columns)
    if not header:
        top = list(islice((record for record in records if _is_filled(record[1])), HEADER_ROWS))
        if not top:
            return
        rows = [[each.text] if isinstance(each, Unreadable) else [cell.strip() for cell in each] for _, each in top]
        index = header_index(rows, source)
        header, records = rows[index], chain(top[index + 1 :], records)
    while chunk := _chunk(islice(records, CHUNK_ROWS), header, separator, source):
        yield chunk


def _is_filled(cells: list[str] | Unreadable) -> bool:
    return isinstance(cells, Unreadable) or bool("".join(cells).strip())


def _chunk(records: Iterator[Record], header: list[str], separator: str, source: SourceSettings) -> Chunk | None:
    width, line = len(header), 0
    flat: list[str] = []
    lines, unreadable = [], {}
    for line, cells in records:
        if isinstance(cells, Unreadable):
            unreadable[line] = cells
        elif len(cells) == width:
            flat += cells
            lines.append(line)
        elif len(cells) > width and not "".join(cells[width:]).strip():
            flat += cells[:width]
            lines.append(line)
        elif "".join(cells).strip():
            unreadable[line] = Unreadable(f"row: has {len(cells)} cells for {width} columns", separator.join(cells))
    if not line:
        return None
    stripped = pl.Series(flat, dtype=pl.String).str.strip_chars()
    frame = pl.DataFrame({name: stripped.gather_every(width, index) for index, name in enumerate(distinct(header))})
    # Exports that were joined end to end repeat their header.
    is_header = pl.all_horizontal(pl.nth(index).str.strip_prefix("\ufeff") == name for index, name in enumerate(header))
    keep = frame.select(~is_header & pl.any_horizontal(pl.all() != "")).to_series()
    frame, lines = frame.filter(keep), pl.Series(lines, dtype=pl.Int64).filter(keep).to_list()
    if lines and _TOTAL.fullmatch("\n".join(last := frame.row(-1))):
        unreadable[lines.pop()] = Unreadable(TOTALS, separator.join(last))
        frame = frame.head(-1)
    frame = frame.select(pl.when(~pl.all().is_in(["", *source.missing])).then(pl.all()))
    return Chunk(Table(frame, "cells"), lines, unreadable)
