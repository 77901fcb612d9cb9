"""Turns the values of fields into typed cells, which filters, profiles and features read."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

import numpy as np

from freshrec.core.errors import InputError
from freshrec.core.events import Fields
from freshrec.core.keys import key_of
from freshrec.core.times import parse_time

RESERVED = frozenset({"title", "url", "image", "hidden", "published", "expires", "embedding"})
MAX_TAG_CHARACTERS = 64
MAX_TAGS_A_FIELD = 64

# A cell's `tag` is a tag's number, or one of these.
NUMBER, TEXT, TIME = -1, -2, -3
CELL = np.dtype([("field", "u4"), ("tag", "i4"), ("value", "f8")])

_DECIMAL = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")

Tag = tuple[str, str]  # a field and one of its values
Cell = tuple[int, int, float]


@lru_cache(4096)
def field_code(name: str) -> int:
    return key_of(name) & 0xFFFF_FFFF


@lru_cache(4096)
def is_label(name: str) -> bool:
    """Whether a number in this field names something, rather than measures it."""
    return name.lower().endswith(("_id", "category", "tags")) or name.endswith(("Id", "ID"))


@lru_cache(4096)
def is_id(name: str) -> bool:
    """Whether this field holds ids, in which case and spaces matter."""
    return name.lower() == "id" or name.lower().endswith(("_id", ".id", "_ids")) or name.endswith(("Id", "ID", "Ids"))


def normalised(name: str, text: str) -> str:
    """The form in which filters and caps compare a field's text."""
    return text if is_id(name) else text.strip().casefold()


def text_code(text: str) -> float:
    """Text as a hash that a float holds exactly, so that one cell type serves every value."""
    return float(key_of(text) >> 12 | 1 << 52)


def as_text(value: str | float) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def as_number(value: str | float) -> float | None:
    """Numbers that were saved as text, as CSV files do, compare as numbers too."""
    if isinstance(value, str):
        return float(value) if _DECIMAL.fullmatch(value) else None
    return None if isinstance(value, bool) else float(value)


def values_of(value: object) -> list:
    return value if isinstance(value, list) else [] if value is None else [value]


def _distinct(values: list) -> list:
    """The distinct values, where True differs from 1."""
    return list({(type(value) is bool, value): value for value in values}.values())


def _parse(name: str, value: str | float) -> tuple[list[Cell], Tag | None, float]:
    """The value's cells if it is no tag, with one of text last; the tag that it may be; and that tag's text code."""
    code, number = field_code(name), as_number(value)
    is_text = isinstance(value, (str, bool)) or is_label(name)
    text, cells = as_text(value) if is_text else "", [] if number is None else [(code, NUMBER, number)]
    if is_time := name in ("published", "expires") or bool(_DATE.match(text)):
        with suppress(InputError):
            cells = [(code, TIME, parse_time(value))]
    if is_text:
        cells.append((code, TEXT, text_code(normalised(name, text))))
    if name in RESERVED or is_time or not 0 < len(text) <= MAX_TAG_CHARACTERS:
        return cells, None, 0.0
    return cells, (name, text), text_code(text)


_parse_cached = lru_cache(1 << 14, typed=True)(_parse)


def cells_of_fields(fields: Fields, number_of: Callable[[Tag], int]) -> list[Cell]:
    cells: list[Cell] = []
    for name, values in fields.items():
        if name == "embedding":
            continue
        for place, value in enumerate(_distinct(values)) if isinstance(values, list) else ((0, values),):
            may_recur = name not in RESERVED and (not isinstance(value, str) or len(value) <= MAX_TAG_CHARACTERS)
            own, tag, spelled = (_parse_cached if may_recur else _parse)(name, value)
            cells += own
            if tag and place < MAX_TAGS_A_FIELD and (number := number_of(tag)) != TEXT:
                cells[-1] = own[-1][0], number, spelled
    return cells
