"""A file as chunks of rows, whatever its kind."""

import json
import math
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO

import msgspec
import polars as pl
import polars.selectors as cs

from freshrec.core.intake import read_json
from freshrec.importing.sources.delimited import read_delimited
from freshrec.importing.sources.files import File
from freshrec.importing.sources.rows import Chunk, Table
from freshrec.importing.sources.tables import CHUNK_ROWS

_CHUNK_BYTES = 1 << 22


def read_chunks(file: File, stream: IO[bytes]) -> Iterator[Chunk]:
    if file.kind == "csv":
        return read_delimited(file, stream)
    if file.kind == "workbook":
        from freshrec.importing.sources.workbooks import read_workbook

        file.unit = "row"
        return read_workbook(stream, file.source)
    if file.kind == "parquet":
        file.unit = "row"
        return _read_parquet(stream)
    opening = stream.read(4096).removeprefix(BOM_UTF8).lstrip().partition(b"\n")[0].rstrip()
    stream.seek(0)
    if opening.startswith(b"[") or opening == b"{" or b"\r" in opening:
        file.unit = "entry"
        return _read_whole_json(stream)
    return _read_json_lines(stream)


def _read_json_lines(stream: IO[bytes]) -> Iterator[Chunk]:
    decode, first = msgspec.json.Decoder().decode, 1
    while lines := stream.readlines(_CHUNK_BYTES):
        numbers: Sequence[int] = range(first, first + len(lines))
        try:
            documents = list(map(decode, lines))
        except (ValueError, RecursionError):
            numbers = [number for number, line in zip(numbers, lines, strict=True) if line.strip()]
            documents = [_one_document(line) for line in lines if line.strip()]
        yield Chunk.of_documents(documents, numbers)
        first += len(lines)


def _one_document(line: bytes) -> object:
    documents = _read_json(line)
    return documents[0] if len(documents) == 1 and not line.lstrip().startswith(b"[") else documents


def _read_json(text: bytes) -> list[object]:
    """Python writes a missing number as NaN, which JSON does not allow. Such a member is left out."""
    if b"NaN" in text:
        with suppress(ValueError, RecursionError):
            whole = json.loads(text, object_hook=_without_nan)
            text = msgspec.json.encode(whole)
    return read_json(text)


def _without_nan(members: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in members.items() if not isinstance(value, float) or math.isfinite(value)}


def _read_whole_json(stream: IO[bytes]) -> Iterator[Chunk]:
    documents = _read_json(stream.read())
    for first in range(0, len(documents), CHUNK_ROWS):
        part = documents[first : first + CHUNK_ROWS]
        yield Chunk.of_documents(part, range(first + 1, first + 1 + len(part)))


def _read_parquet(stream: IO[bytes]) -> Iterator[Chunk]:
    table = pl.scan_parquet(stream)
    while structs := [name for name, dtype in table.collect_schema().items() if dtype == pl.Struct]:
        table = table.unnest(structs, separator=".")
    table = table.with_columns(
        cs.float().fill_nan(None),
        (cs.categorical() | cs.enum()).cast(pl.String),
        *(
            pl.col(name).cast(pl.Float64 if dtype.scale else pl.Int128)
            for name, dtype in table.collect_schema().items()
            if isinstance(dtype, pl.Decimal)
        ),
    )
    first = 1
    for frame in table.collect_batches(chunk_size=4 * CHUNK_ROWS):
        yield Chunk(Table(frame, "typed"), range(first, first + frame.height))
        first += frame.height
