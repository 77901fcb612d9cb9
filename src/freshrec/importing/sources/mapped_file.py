"""One file as mapped rows."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec
import polars as pl

from freshrec.importing.sources.files import File
from freshrec.importing.sources.headers import spellings
from freshrec.importing.sources.layouts import Layouts
from freshrec.importing.sources.mapping import Mapping
from freshrec.importing.sources.readers import read_chunks
from freshrec.importing.sources.rows import Chunk, Table

_MOST_FAILURES = 2000  # Finding the rows that fail an expression is slow, and so many mean a wrong expression.


class MappedFile:
    """Gives each chunk of a file with its mapped rows. `mapping` is None until a chunk has been read."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._spellings: dict[str, str] = {}
        self.mapping: Mapping | None = None

    def __iter__(self) -> Iterator[tuple[Chunk, pl.DataFrame]]:
        with self._file.open() as stream:
            for chunk in read_chunks(self._file, stream):
                mapping = self.mapping = self.mapping or self._make_mapping(chunk)
                chunk = self._prepare(mapping, chunk)
                frame = mapping.apply(chunk, _MOST_FAILURES)
                if mapping.layouts.needs_more_rows:
                    self._look_ahead(mapping, chunk)
                    frame = mapping.apply(chunk, _MOST_FAILURES)
                mapping.layouts.check()
                yield chunk, frame

    def _make_mapping(self, first: Chunk) -> Mapping:
        file, source = self._file, self._file.source
        if file.kind == "workbook" and source.decimal_comma is None:  # Its numbers have been written with a point.
            source = msgspec.structs.replace(source, decimal_comma=False)
        if source.format != "metarank":
            self._spellings = spellings(first.rows.names(), source)
        names = [self._spellings.get(name, name) for name in first.rows.names()]
        layouts = Layouts(source, is_file=True, has_semicolons=file.separator == ";")
        return Mapping(layouts, names if isinstance(first.rows, Table) else None, names, file.feedback_types)

    def _prepare(self, mapping: Mapping, chunk: Chunk) -> Chunk:
        return mapping.translate(replace(chunk, rows=chunk.rows.rename(self._spellings)) if self._spellings else chunk)

    def _look_ahead(self, mapping: Mapping, current: Chunk) -> None:
        """Maps the rows after `current`, only for what they show about the layout, until that is enough."""
        with self._file.path.open("rb") as raw:
            for chunk in read_chunks(self._file, self._file.unzipped(raw)):
                if chunk.lines and chunk.lines[-1] > current.lines[-1]:
                    mapping.apply(self._prepare(mapping, chunk), _MOST_FAILURES)
                    if not mapping.layouts.needs_more_rows:
                        return
        mapping.layouts.is_complete = True
