"""CSV and its kin, as cells of text with the line that each row starts on."""

import csv
import io
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

from freshrec.core.errors import InputError
from freshrec.core.intake import Unreadable
from freshrec.importing.sources.files import File
from freshrec.importing.sources.rows import Chunk
from freshrec.importing.sources.tables import HEADER_ROWS, Record, read_table

_MOST_CELL_CHARACTERS = 1 << 22
_SAMPLE_CHARACTERS = 1 << 15
_SEPARATORS = [",", ";", "\t", "|"]


def read_delimited(file: File, stream: IO[bytes]) -> Iterator[Chunk]:
    source = file.source
    lines: Iterator[str] = islice(io.TextIOWrapper(stream, source.encoding, newline=""), source.skip_lines, None)
    try:
        top = list(islice(lines, 2 * HEADER_ROWS))
        file.separator, quote, escape = _dialect(file, "".join(top))
        lines, first = chain(top, lines), source.skip_lines + 1
        records = (
            _quoted(lines, file.separator, quote, escape, first) if quote else _plain(lines, file.separator, first)
        )
        yield from read_table(records, source, file.separator)
    except UnicodeError as error:
        cause = error.reason if isinstance(error, UnicodeDecodeError) else error
        raise InputError(
            f"is not {source.encoding.removesuffix('-sig')} ({cause}); give its --encoding, such as cp1252 or utf-16"
        ) from None


def _dialect(file: File, sample: str) -> tuple[str, str | None, str | None]:
    """The separator, the quote and the escape character. CleverCSV finds what the settings leave open."""
    import clevercsv

    source = file.source
    given = source.separator or ("\t" if file.ending == ".tsv" else "," if source.columns else "")
    given = given.replace("\\t", "\t")
    if len(given) > 1:
        return given, None, None
    sample = sample[:_SAMPLE_CHARACTERS].replace("\0", "")
    found = clevercsv.Detector().detect(sample, [given] if given else _SEPARATORS)
    found = found or clevercsv.dialect.SimpleDialect("", "", "")
    quote = "'" if found.quotechar == "'" else '"'  # Rows after the sample may have the first quotes.
    return given or found.delimiter or ",", quote if source.quotes else None, "\\" if found.escapechar == "\\" else None


def _plain(lines: Iterator[str], separator: str, first: int) -> Iterator[Record]:
    return ((number, line.rstrip("\r\n").split(separator)) for number, line in enumerate(lines, first))


def _quoted(lines: Iterator[str], separator: str, quote: str, escape: str | None, first: int) -> Iterator[Record]:
    csv.field_size_limit(_MOST_CELL_CHARACTERS)
    if escape:  # MySQL's null must keep its backslash.
        lines = (line.replace("\\N", "\\\\N") for line in lines)
    reader = csv.reader(
        lines, delimiter=separator, quotechar=quote, escapechar=escape, skipinitialspace=True, strict=True
    )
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
