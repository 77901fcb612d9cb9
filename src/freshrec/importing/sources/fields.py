"""The values of fields: numbers, flags, dates, lists, objects or text."""

import re
from itertools import compress

import polars as pl
from msgspec.structs import replace

from freshrec.core.settings.sources import GROUPS
from freshrec.importing.sources import dates, numbers
from freshrec.importing.sources.cells import TEXT_KEYS, with_nested
from freshrec.importing.sources.columns import Column, decode, encode, to_json
from freshrec.importing.sources.layouts import Layouts
from freshrec.importing.sources.times import TIME_FIELDS, format_times, iso_times, read_times

NUMBER_KEYS = frozenset({"position", "value", "quantity"})
_ADDRESSES = ("fields.url", "fields.image")
_CODE_NAME = re.compile(r"(?i:category|categories|tags|sku|code|phone|version|[._]ids?)$|Ids?$")
_UNTIDY = r"[\u0300-\u036f\u1100-\u11ff\u3099\u309a\u00a0\u202f]"  # separate accents, and no-break spaces
# JSON text that may hold a value to rewrite. Most holds none, and is then not taken apart.
_HAS_LAYOUT = rf'(?:^|:)"\s*(?:{dates.WRITTEN}|{numbers.WRITTEN}\s*")|"(?:published|expires)":[0-9]{{4,7}}[.,}}]'
_SUSPECT = rf'{_HAS_LAYOUT}|(?:^|:)"\s|\s"(?:$|[,}}])|{_UNTIDY}'
_DOUBTFUL_NUMBER = r"^[-+\u2212(]?[$€£¥]? ?\d[\d.,'\u2019\s]*(?:[$€£¥%)-]|[A-Z]{3})?$"


def read_field(key: str, column: Column, layouts: Layouts) -> pl.Series:
    """The column as JSON values. `key` is a field, a whole group of fields, or an event's key that holds a number."""
    if key in NUMBER_KEYS and layouts.is_file and not column.values.dtype.is_numeric():
        column = Column(column.text(), "cells")
    if key in GROUPS and column.form == "cells":
        column = Column(with_nested(column.json(), column.values), "json")
    if column.form != "cells":
        return _revise(key, column.json(), layouts) if layouts.is_file else column.json()
    cells = _tidy(key, column.values, layouts) if layouts.is_file else column.values
    if key in TEXT_KEYS:
        return Column(cells, "cells").json()
    frame = pl.DataFrame({"cell": cells, "number": _numbers(key, cells, layouts)})
    number, lower = pl.col("number"), pl.col("cell").str.to_lowercase()
    values = frame.select(
        pl.when(number.str.contains(numbers.NUMBER))
        .then(number.str.replace(r"^(-?)\.", "${1}0.").str.strip_suffix(".0"))
        .when(lower.is_in(["true", "false"]))
        .then(lower)
        .otherwise(to_json(pl.col("cell")))
    ).to_series()
    return with_nested(values, cells)


def _numbers(key: str, cells: pl.Series, layouts: Layouts) -> pl.Series:
    """A code such as 12,15 or 123.456.789 is no formatted number."""
    layouts = Layouts(layouts.source) if _CODE_NAME.search(key) else layouts
    return numbers.plain_numbers(key, cells, layouts, must_be_numbers=key in NUMBER_KEYS)


def _tidy(key: str, text: pl.Series, layouts: Layouts) -> pl.Series:
    """Text with its accents composed and its spaces plain, and dates in ISO 8601."""
    if key not in _ADDRESSES and text.str.contains(_UNTIDY).any():
        text = text.str.normalize("NFC").str.replace_all(r"[\u00a0\u202f]", " ")
    if key in TEXT_KEYS or key in NUMBER_KEYS or _CODE_NAME.search(key):
        return text
    source = layouts.source
    if source.time_format and (is_written := text.str.contains(f"^(?:{dates.WRITTEN})")).any():
        text = _in_utc(key, text, is_written, layouts)
    is_time = key in TIME_FIELDS or dates.has_serial_dates(key, text, layouts)
    text = iso_times(key, text, layouts) if is_time else dates.iso_dates(key, text, layouts)
    if source.time_zone != "UTC":
        text = _in_utc(key, text, text.str.contains(f"^{dates.NAIVE_ISO}$"), Layouts(replace(source, time_format=None)))
    return text


def _in_utc(key: str, text: pl.Series, where: pl.Series, layouts: Layouts) -> pl.Series:
    """The text with the times at `where` read by the source's zone and format, if they fit it."""
    seconds, _ = read_times(key, Column(text.set(~where.fill_null(False), None), "cells"), layouts)
    return format_times(seconds).fill_null(text)


def _suspects(json: pl.Series, layouts: Layouts) -> pl.Series:
    naive = "" if layouts.source.time_zone == "UTC" else f'|"{dates.NAIVE_ISO}"'
    return json.str.contains(_SUSPECT + naive)


def _revise(key: str, json: pl.Series, layouts: Layouts) -> pl.Series:
    """JSON values keep their types, except for text that spells a date or a formatted number."""
    suspects = _suspects(json, layouts)
    if not (suspects.any() or key in TIME_FIELDS):
        return json
    if (objects := suspects & json.str.starts_with("{")).any() and key.count(".") < 4:
        if json.filter(objects).str.contains(_HAS_LAYOUT).any():
            json = _revise_members(key, json, objects, layouts)
        else:  # Text is tidied without a look at the rest of its column.
            rows = objects.arg_true()
            json = json.clone().scatter(rows, _revise_members(key, json[rows], objects[rows], layouts))
    if json.str.starts_with("{").all():
        return json
    is_text = json.str.starts_with('"')
    written = Column(json.set(json.str.contains(r"^[\[{]").fill_null(False), None), "json").text()
    text = _tidy(key, written.str.strip_chars(), layouts)
    number = text if key in TEXT_KEYS else _numbers(key, text, layouts)
    is_formatted = is_text & (number != text) & number.str.contains(numbers.NUMBER)
    revised = number.zip_with(is_formatted.fill_null(False), Column(text, "cells").json())
    return revised.zip_with((is_formatted | (text != written)).fill_null(False), json)


def _revise_members(key: str, json: pl.Series, suspects: pl.Series, layouts: Layouts) -> pl.Series:
    """Revises each member of a column of JSON objects as a column of its own."""
    objects = [each if type(each) is dict else {} for each in decode(json)]
    changed: set[int] = set()
    members = [{name: value} for index in suspects.arg_true() for name, value in objects[index].items()]
    for (name,) in dict.fromkeys(map(tuple, compress(members, _suspects(encode(members), layouts)))):
        before = encode([each.get(name) for each in objects])
        after = _revise(f"{key}.{name}", before, layouts)
        if len(rows := (before != after).arg_true()):
            for index, value in zip(rows, decode(after[rows]), strict=True):
                objects[index][name] = value
            changed.update(rows)
    indexes = sorted(changed)
    return json.clone().scatter(indexes, encode([objects[index] for index in indexes])) if changed else json


def warning(key: str, cells: pl.Series, json: pl.Series) -> str | None:
    """A warning about cells that were taken as text, but may have meant a number."""
    if key in TEXT_KEYS:
        return None
    texts = cells.filter(json.str.contains(r'^"') & ~json.str.contains(f'^"{dates.NAIVE_ISO}Z?"'))
    count = cells.count() - json.str.starts_with('"').sum()
    looks_like_number = texts.str.contains(_DOUBTFUL_NUMBER) & texts.str.contains("[^0-9]")
    odd = texts if count > len(texts) else texts.filter(looks_like_number)
    fix = "for a number, use an expression such as REPLACE(share, '%', '')"
    return f"{key}: {odd[0]!r} is taken as text; {fix}" if len(odd) else None
