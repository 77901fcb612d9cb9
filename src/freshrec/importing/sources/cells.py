"""Cells as ids, as lists, and in the type that an expression needs."""

from contextlib import suppress

import msgspec
import polars as pl

from freshrec.importing.sources.columns import Column, encode, no_faults, to_json
from freshrec.importing.sources.layouts import Layouts
from freshrec.importing.sources.numbers import plain_numbers

ID_KEYS = frozenset({"user", "item", "id", "request", "from", "scenario", "variant"})
TEXT_KEYS = frozenset(
    {"type", "query", *(f"fields.{name}" for name in ("title", "name", "description", "url", "image"))}
)
_WHOLE = r"-?(?:0|[1-9][0-9]*)"
_ROUNDED_ID = r"^[0-9](?:[.,][0-9]+)?[eE]\+[0-9]+$"
_FLAGS = {"true": True, "false": False, "t": True, "f": False, "yes": True, "no": False, "1": True, "0": False}
_DOUBTFUL_ID = r"^(?:NA|None|undefined|-|[1-9][0-9]{0,2}\.[0-9]{3}|[0-9]+,0+)$"


def read_as(key: str, name: str, column: Column, dtype: pl.DataType, layouts: Layouts) -> tuple[pl.Series, pl.Series]:
    """The column `name` in the type that `key` needs, and the cause where a value is not of that type."""
    if column.form == "typed" and column.values.dtype == dtype:
        return column.values, no_faults(len(column.values))
    text = column.text()
    if dtype == pl.String:
        return text, no_faults(len(text))
    if dtype == pl.Boolean:
        values = text.str.to_lowercase().replace_strict(_FLAGS, default=None, return_dtype=dtype)
    elif dtype.is_nested():
        values = pl.Series([_texts(read_cell(each)) for each in text], dtype=dtype)
    else:
        plain = plain_numbers(name, text, layouts, must_be_numbers=True)
        if column.form == "json":  # JSON's own numbers always have a decimal point.
            plain = plain.zip_with(column.values.str.starts_with('"').fill_null(True), text)
        values = (text if column.values.dtype.is_numeric() else plain).cast(pl.Float64, strict=False).fill_nan(None)
        if dtype == pl.Int64:
            values = text.cast(dtype, strict=False).fill_null(
                values.set(values % 1 != 0, None).cast(dtype, strict=False)
            )
    if values.null_count() == text.null_count():
        return values, no_faults(len(text))
    wanted = "true or false" if dtype == pl.Boolean else "a list" if dtype.is_nested() else "a number"
    causes = f"{key}: {name} is '" + text.str.head(40) + f"', not {wanted}"
    return values, causes.set(values.is_not_null(), None)


def _texts(values: object) -> list[str] | None:
    return [str(each) for each in values if each is not None] if isinstance(values, list) else None


def read_cell(text: str | None) -> object:
    """The list or object that a cell spells, or else the cell."""
    if text and text.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(text)
    return text


def with_nested(json: pl.Series, cells: pl.Series) -> pl.Series:
    """`json`, with a list or an object wherever a cell spells one."""
    nested = cells.str.contains(r"^[\[{]").arg_true()
    return json.scatter(nested, encode([read_cell(cell) for cell in cells[nested]])) if len(nested) else json


def read_items(column: Column) -> pl.Series:
    """The column as the JSON values of `items`."""
    if column.form == "typed" and column.values.dtype == pl.List(pl.String):
        return Column(column.values.list.eval(_whole(pl.element().str.strip_chars(), False)), "typed").json()
    return with_nested(column.json(), column.values) if column.form == "cells" else column.json()


def _whole(cells: pl.Expr, decimal_comma: bool) -> pl.Expr:
    """A spreadsheet, or pandas with a gap in the column, saves the id 17850 as 17850.0."""
    return cells.str.replace(rf"^({_WHOLE})[{'.,' if decimal_comma else '.'}]0+$", "$1")


def read_ids(key: str, column: Column, layouts: Layouts) -> tuple[pl.Series, pl.Series]:
    """The ids as JSON, and the cause where one is unusable. Numbers become text here, far quicker than one by one."""
    ids, faults = column.values, no_faults(len(column.values))
    if column.form == "json":
        return ids.str.replace(r"^(-?[0-9]{1,20})$", '"$1"'), faults
    if column.form == "typed":
        return '"' + ids.cast(pl.String) + '"' if ids.dtype.is_integer() else column.json(), faults
    if not ids.str.contains(r"^-?[0-9]+[.,eE\u00a0\u202f]|^[\uff10-\uff19]").any():
        return column.json(), faults
    decimal_comma = bool(layouts.source.decimal_comma)
    column = Column(_unformatted(ids, decimal_comma) if layouts.is_file else ids, "cells")
    causes = {_ROUNDED_ID: "is an id that a spreadsheet has rounded; export the column as text"}
    if layouts.is_file and (decimal_comma or layouts.has_semicolons):
        # An article's number often has two points of its own, and an IP address has three.
        dotted = rf"^[1-9][0-9]{{0,2}}(?:\.[0-9]{{3}}){{1,{2 if key == 'user' else 1}}}$"
        causes[dotted] = "may be a number with thousands points; map REPLACE(COLUMN, '.', '') or CAST(COLUMN AS TEXT)"
    faults = column.apply(
        lambda ids: pl.coalesce(
            pl.when(ids.str.contains(form)).then(f"{key}: '" + ids + f"' {cause}") for form, cause in causes.items()
        )
    )
    return column.apply(lambda cells: to_json(_whole(cells, decimal_comma))), faults


def _unformatted(ids: pl.Series, decimal_comma: bool) -> pl.Series:
    """Ids that a spreadsheet has formatted as numbers and left whole, such as 17,850 and 1.7850E+04, as digits."""
    marks = r"[\u00a0\u202f]" if decimal_comma else r"[,\u00a0\u202f]"
    is_formatted = ids.str.contains(rf"^[1-9][0-9]{{0,2}}(?:{marks}[0-9]{{3}})+(?:\.0+)?$|^[\uff10-\uff19]+$")
    ids = ids.str.replace_all(marks, "").str.normalize("NFKC").zip_with(is_formatted.fill_null(False), ids)
    first, rest, power = ids.str.extract_groups(r"^([1-9])\.([0-9]+)[eE]\+([0-9]{1,2})$").struct.unnest()
    has_every_digit = rest.str.len_bytes() == power.cast(pl.UInt32)
    return (first + rest).zip_with(has_every_digit.fill_null(False), ids)


def id_warning(key: str, cells: pl.Series, json: pl.Series) -> str | None:
    """A warning about cells that were taken as ids, but may have meant no id or a formatted number."""
    odd = cells.filter(cells.str.contains(_DOUBTFUL_ID) & (json.str.len_bytes() > cells.str.len_bytes() + 1))
    if odd.is_empty():
        return None
    fix = "if it is a formatted number, export the column as text" if odd[0][0].isdigit() else None
    return f"{key}: {odd[0]!r} is taken as an id; {fix or 'if it means none, add it to --missing'}"
