"""A sheet of an Excel or OpenDocument workbook, as cells of text."""

from collections.abc import Iterator
from datetime import date
from itertools import islice
from typing import IO

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from freshrec.core.errors import InputError, unknown
from freshrec.core.settings.sources import SourceSettings
from freshrec.importing.sources.rows import Chunk
from freshrec.importing.sources.tables import read_table


def read_workbook(stream: IO[bytes], source: SourceSettings) -> Iterator[Chunk]:
    try:
        rows = _sheet(CalamineWorkbook.from_filelike(stream), source.sheet).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(f"cannot be read as a workbook ({error}); if it is text, give --format csv") from None
    mark = "," if source.decimal_comma else "."
    records = ((number, [_text(cell, mark) for cell in row]) for number, row in enumerate(rows, 1))
    return read_table(islice(records, source.skip_lines, None), source, ",")


def _sheet(book: CalamineWorkbook, name: str | None) -> CalamineSheet:
    """The named sheet, or else the only visible one that has cells."""
    if name is not None and name not in book.sheet_names:
        raise unknown("sheet", name, book.sheet_names)
    visible = [
        each.name
        for each in book.sheets_metadata
        if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible
    ]
    names = [name] if name else visible or book.sheet_names
    sheets = [book.get_sheet_by_name(each, load_merged_cells=False) for each in names]
    filled = [sheet for sheet in sheets if sheet.height]
    if len(filled) > 1:
        raise InputError(f"has the sheets {', '.join(repr(sheet.name) for sheet in filled)}; name one with --sheet")
    return (filled or sheets)[0]


def _text(cell: object, decimal_mark: str) -> str:
    """A spreadsheet keeps 15 digits. A longer number gets an exponent, so that it is not taken for an exact id."""
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        return f"{cell:.15g}".replace(".", decimal_mark)
    return cell.isoformat() if isinstance(cell, date) else str(cell)
