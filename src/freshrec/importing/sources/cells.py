"""What a cell means: an id, a number, a flag, a list or just text."""

from contextlib import suppress

import msgspec
import polars as pl

from freshrec.importing.sources.columns import Column, encode, no_faults, to_json

ID_KEYS = frozenset({"user", "item", "id", "request", "from", "scenario", "variant"})
TEXT_KEYS = frozenset(
    {"type", "query", *(f"fields.{name}" for name in ("title", "name", "description", "url", "image"))}
)
_WHOLE = r"-?(?:0|[1-9][0-9]*)"
# A leading zero, a sixteenth digit or a bare "e" marks a code, not a quantity.
_NUMBER = r"^-?(?:(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][+-][0-9]{1,2})?$"
_ROUNDED_ID = r"^[0-9](?:[.,][0-9]+)?[eE]\+[0-9]+$"
_FLAGS = {"true": True, "false": False, "t": True, "f": False, "yes": True, "no": False, "1": True, "0": False}
_DOUBTFUL_ID = r"^(?:NA|None|undefined|-|[0-9]{1,3}(?:,[0-9]{3})+(?:\.0+)?|[0-9]+,0+)$"
_DOUBTFUL_NUMBER = r"^[-+−(]?[$€£¥]? ?\d[\d.,'’\s]*(?:[$€£¥%)-]|[A-Z]{3})?$"  # noqa: RUF001


def read_as(name: str, column: Column, dtype: pl.DataType, decimal_comma: bool) -> tuple[pl.Series, pl.Series]:
    """The column in the type that an expression needs, and the cause where a value is not of that type."""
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
        values = (
            Column(text, "cells").apply(lambda cells: _with_point(cells, decimal_comma)).cast(pl.Float64, strict=False)
        )
        values = values.fill_nan(None)
        if dtype == pl.Int64:
            values = text.cast(dtype, strict=False).fill_null(
                values.set(values % 1 != 0, None).cast(dtype, strict=False)
            )
    if values.null_count() == text.null_count():
        return values, no_faults(len(text))
    wanted = "true or false" if dtype == pl.Boolean else "a list" if dtype.is_nested() else "a number"
    causes = f"{name} is '" + text.str.head(40) + f"', not {wanted}"
    return values, causes.set(values.is_not_null(), None)


def _texts(values: object) -> list[str] | None:
    return [str(each) for each in values if each is not None] if isinstance(values, list) else None


def read_cell(text: str | None) -> object:
    """The list or object that a cell spells, or else the cell."""
    if text and text.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(text)
    return text


def _with_point(cells: pl.Expr, decimal_comma: bool) -> pl.Expr:
    """Swaps the two marks, so that where a comma is the decimal mark "1.234" is not read as a number."""
    return cells.str.replace_many([",", "."], [".", ","]) if decimal_comma else cells


def as_json(key: str, column: Column, decimal_comma: bool) -> pl.Series:
    """The column as the JSON values of an event's `key`."""
    if key in ID_KEYS:
        return _ids(column, decimal_comma)
    if key == "items" and column.form == "typed" and column.values.dtype == pl.List(pl.String):
        return Column(column.values.list.eval(_whole(pl.element().str.strip_chars(), False)), "typed").json()
    if column.form != "cells" or key in TEXT_KEYS:
        return column.json()
    values = column.apply(lambda cells: _scalars(cells, decimal_comma))
    nested = column.values.str.contains(r"^\{" if key in ("fields", "context") else r"^\[").arg_true()
    return (
        values.scatter(nested, encode([read_cell(cell) for cell in column.values[nested]])) if len(nested) else values
    )


def _whole(cells: pl.Expr, decimal_comma: bool) -> pl.Expr:
    """A spreadsheet, or pandas with a gap in the column, saves the id 17850 as 17850.0."""
    return cells.str.replace(rf"^({_WHOLE})[{'.,' if decimal_comma else '.'}]0+$", "$1")


def _ids(column: Column, decimal_comma: bool) -> pl.Series:
    """Whole numbers become text here, since that is far quicker than one by one."""
    if column.form == "cells":
        return column.apply(lambda cells: to_json(_whole(cells, decimal_comma)))
    if column.form == "json":
        return column.values.str.replace(r"^(-?[0-9]{1,20})$", '"$1"')
    return (
        column.apply(lambda ids: '"' + ids.cast(pl.String) + '"') if column.values.dtype.is_integer() else column.json()
    )


def _scalars(cells: pl.Expr, decimal_comma: bool) -> pl.Expr:
    number, lower = _with_point(cells, decimal_comma), cells.str.to_lowercase()
    return (
        pl.when(number.str.contains(_NUMBER))
        .then(number.str.replace(r"^(-?)\.", "${1}0."))
        .when(lower.is_in(["true", "false"]))
        .then(lower)
        .otherwise(to_json(cells))
    )


def id_faults(key: str, column: Column) -> pl.Series:
    cause = "' is an id that a spreadsheet has rounded; export the column as text"
    return column.apply(lambda ids: pl.when(ids.str.contains(_ROUNDED_ID)).then(f"{key}: '" + ids + cause))


def warning(key: str, column: Column, json: pl.Series) -> str | None:
    """A warning about cells that were taken as text, but may have meant something else."""
    if key in TEXT_KEYS:
        return None
    cells = column.values
    if key in ID_KEYS:
        odd = cells.filter(cells.str.contains(_DOUBTFUL_ID) & (json.str.len_bytes() > cells.str.len_bytes() + 1))
        return f"{key}: {odd[0]!r} is taken as an id; if it means none, add it to --missing" if len(odd) else None
    texts = cells.filter(json.str.starts_with('"'))
    numbers = len(cells) - cells.null_count() - len(texts)
    looks_like_number = texts.str.contains(_DOUBTFUL_NUMBER) & texts.str.contains("[^0-9]")
    odd = texts if numbers > len(texts) else texts.filter(looks_like_number)
    fix = "for a number, use --decimal-comma or an expression such as REPLACE(price, '$', '')"
    return f"{key}: {odd[0]!r} is taken as text; {fix}" if len(odd) else None
