"""One column of a batch, and its conversions.

Events are put together as JSON text, a column at a time. That is fast, and unlike a typed column it lets
one row hold the number 7 where the next holds "007".
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
import polars as pl

_NO_FAULT = pl.Series([None], dtype=pl.String)
_encoder = msgspec.json.Encoder(enc_hook=str)


class Column(NamedTuple):
    """A column's values. `form` says whether they are JSON texts, the cells of a text file, or typed values."""

    values: pl.Series
    form: Literal["json", "cells", "typed"]

    def apply(self, change: Callable[[pl.Expr], pl.Expr]) -> pl.Series:
        return self.values.to_frame("value").select(change(pl.col("value"))).to_series()

    def json(self) -> pl.Series:
        return self.values if self.form == "json" else self.apply(to_json)

    def text(self) -> pl.Series:
        """Text as it is, and any other value as JSON writes it."""
        if self.form == "json":
            return self.apply(_unquote)
        return self.json() if self.values.dtype.is_nested() else self.values.cast(pl.String)

    def objects(self) -> list[Any]:
        return decode(self.values) if self.form == "json" else self.values.to_list()


def to_json(values: pl.Expr) -> pl.Expr:
    encoded = pl.struct(values.alias("v")).struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")
    return pl.when(values.is_not_null()).then(encoded)


def _unquote(json: pl.Expr) -> pl.Expr:
    return pl.coalesce(pl.when(json.str.starts_with('"')).then(json).str.json_decode(pl.String), json)


def encode(values: Sequence[object]) -> pl.Series:
    """Python's values as JSON texts, with None as a null."""
    try:
        lines = _encoder.encode_lines(values)
    except (RecursionError, TypeError, ValueError):
        lines = b"".join(_encode_alone(value) + b"\n" for value in values)
    texts = pl.Series(lines.decode().split("\n")[:-1], dtype=pl.String)
    return texts.set(texts == "null", None)


def _encode_alone(value: object) -> bytes:
    try:
        return _encoder.encode(value)
    except (RecursionError, TypeError, ValueError):
        return b"[[]]"  # No key of an event takes this, so that one event is rejected.


def decode(texts: pl.Series) -> list[Any]:
    try:
        return msgspec.json.Decoder().decode_lines(texts.fill_null("null").str.join("\n").item())
    except RecursionError:
        half = len(texts) // 2
        return decode(texts[:half]) + decode(texts[half:]) if half else [[[]]]


def no_faults(length: int) -> pl.Series:
    """A column of reasons for rejection, with none in it yet."""
    return _NO_FAULT.new_from_index(0, length)


def first_faults(earlier: pl.Series, later: pl.Series) -> pl.Series:
    return earlier if later.null_count() == len(later) else earlier.fill_null(later)
