"""The value of a `map` or a `where`: a column's name, or a Polars SQL expression.

Text files have no types, and a JSON key may have another in each message. So a column is read in the type
that the expression needs, found by trying the expression on an empty row. The data does not affect that type.
"""

import re
from collections.abc import Collection, Iterator
from functools import cached_property, lru_cache
from itertools import islice, product
from typing import Any

import msgspec
import polars as pl
from polars.exceptions import PanicException, PolarsError

from freshrec.core.errors import InputError
from freshrec.importing.sources.cells import read_as
from freshrec.importing.sources.columns import Column, first_faults, no_faults
from freshrec.importing.sources.layouts import Layouts
from freshrec.importing.sources.rows import Rows, Table

_NAME = re.compile(r"(?!(?:null|true|false|-?[\d.]+)$)[\w@$][\w@$.-]*", re.IGNORECASE)
_NUMBER = re.compile(r"\d+(\.\d+)?")
# Quoted text is matched only to be passed over. SQL would read `a.b` as a struct, and `user` as a function.
_NEEDS_QUOTES = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|\b([^\W\d]\w*(?:\.\w+)+|user\b)""", re.IGNORECASE)
_CAST_TO_TEXT = re.compile(r"(\bAS\s+|::)(TEXT|VARCHAR)\)?\s*$", re.IGNORECASE)
_TYPES = (pl.String(), pl.Float64(), pl.Boolean(), pl.Int64(), pl.List(pl.String))
_MOST_TRIES = 5000
_FAILURES = (PolarsError, PanicException)


class Expression:
    """A parsed expression. `key` names it in messages. A name in `known` is always a column."""

    def __init__(self, key: str, text: str, known: Collection[str] = ()) -> None:
        self.key, self.text = key, text
        is_name = text in known or (_NAME.fullmatch(text) and not _is_subtraction(text, known))
        self.expr = pl.col(text) if is_name else self._parse()
        self.inputs = [text] if is_name else list(dict.fromkeys(self.expr.meta.root_names()))
        self.is_text = bool(_CAST_TO_TEXT.search(text))  # its result stays text, whatever it looks like
        self.is_column = bool(is_name or self.expr.meta.is_column()) and key != "where"

    def _parse(self) -> pl.Expr:
        try:
            expr = pl.sql_expr(_NEEDS_QUOTES.sub(lambda match: f'"{match[1]}"' if match[1] else match[0], self.text))
        except _FAILURES as error:
            raise self._error(f"is neither a column nor SQL: {_first_line(error)}") from None
        if not expr.meta.undo_aliases().meta.eq(expr):
            raise self._error("is neither a column nor SQL; put a name with spaces in double quotes")
        return expr

    def _error(self, cause: str) -> InputError:
        return InputError(f"{self.key}: {self.text!r} {cause}")

    def types(self, own: tuple[pl.DataType | None, ...] | None = None) -> dict[str, pl.DataType]:
        """The type to read each input in. `own` has the type of those that come with one."""
        return _find_types(self, own or (None,) * len(self.inputs))

    def evaluate(self, rows: Rows, layouts: Layouts, most_failures: float) -> tuple[Column, pl.Series]:
        """Each row's value, and the reason where it has none."""
        columns = {name: rows.column(name) for name in self.inputs}
        faults = no_faults(len(rows))
        if self.is_column:
            return columns[self.inputs[0]], faults
        if not self.inputs:
            return Column(self._constant.new_from_index(0, len(rows)), "typed"), faults
        types = self.types(tuple(each.values.dtype if each.form == "typed" else None for each in columns.values()))
        inputs = {}
        for name, column in columns.items():
            values, causes = read_as(self.key, name, column, types[name], layouts)
            inputs[name] = values
            faults = first_faults(faults, causes)
        frame = pl.DataFrame(inputs)
        parts, failures = [], no_faults(len(rows))
        for count, (start, part) in enumerate(self._run(frame, 0)):
            if isinstance(part, str):
                failures[start] = f"{self.key}: {part}"
                if count > most_failures:
                    raise self._error(f"fails on too many rows to go on, as in: {part}")
            parts.append(self._select(frame.clear(1)).clear(1) if isinstance(part, str) else part)
        values = pl.concat(parts)
        if self.key == "where":  # It stands if it is false whatever the unreadable value may be.
            faults = faults.set(values.eq_missing(False), None)
        is_typed = isinstance(rows, Table) and rows.form == "typed"
        is_loose = values.dtype == pl.String and not is_typed and not self.is_text
        return Column(values, "cells" if is_loose else "typed"), first_faults(faults, failures)

    @cached_property
    def _constant(self) -> pl.Series:
        self.types()
        return pl.select(self.expr).to_series()

    def _select(self, frame: pl.DataFrame) -> pl.Series:
        return frame.with_columns(self.expr.alias("\0"))["\0"]

    def _run(self, frame: pl.DataFrame, start: int) -> Iterator[tuple[int, pl.Series | str]]:
        """One row can fail a strict function such as CAST for the whole frame, so the frame is halved to find it."""
        try:
            yield start, self._select(frame)
        except _FAILURES as error:
            if half := frame.height // 2:
                yield from self._run(frame[:half], start)
                yield from self._run(frame[half:], start + half)
            else:
                yield start, _first_line(error)


def _is_subtraction(text: str, known: Collection[str]) -> bool:
    """Whether `a-b` is an expression. It is a name, such as `user-id`, unless its parts are columns or numbers."""
    first, *others = text.split("-")
    return (
        bool(others)
        and (first in known or not known)
        and all(each in known or _NUMBER.fullmatch(each) for each in others)
    )


@lru_cache(maxsize=256)
def _find_types(expression: Expression, own: tuple[pl.DataType | None, ...]) -> dict[str, pl.DataType]:
    forced = dict(_never_text(msgspec.json.decode(expression.expr.meta.serialize(format="json"))))
    choices = [
        (first, *_TYPES) if (first := dtype or forced.get(name)) else _TYPES
        for name, dtype in zip(expression.inputs, own, strict=True)
    ]
    cause = None
    for picks in islice(_simplest_first(len(choices)), _MOST_TRIES):
        schema = {name: types[pick] for name, types, pick in zip(expression.inputs, choices, picks, strict=True)}
        try:
            result = expression._select(pl.DataFrame(schema=schema or {"none": pl.Null}).clear(1))
        except _FAILURES as error:
            cause = cause or f"cannot be computed: {_first_line(error)}"
            continue
        if schema and not expression.expr.meta.is_row_separable(schema=pl.Schema(schema)):
            raise expression._error("looks at other rows than its own")
        if expression.key != "where" or result.dtype == pl.Boolean:
            return schema
        cause = "is not a condition"
    raise expression._error(cause or "cannot be computed")


def _simplest_first(inputs: int) -> Iterator[tuple[int, ...]]:
    """Every choice of types, those that need only the first types first."""
    for furthest in range(len(_TYPES)):
        yield from (picks for picks in product(range(furthest + 1), repeat=inputs) if max(picks, default=0) == furthest)


def _never_text(node: Any) -> Iterator[tuple[str, pl.DataType]]:
    """The columns of `a < b`, `a + b` and `a = true`. As text these would work too, and be wrong: "10" < "9"."""
    if isinstance(node, dict) and "op" in node:
        sides = [node.get("left", {}), node.get("right", {})]
        columns = [side["Column"] for side in sides if "Column" in side]
        has_flag = any("Boolean" in side.get("Literal", {}).get("Scalar", {}) for side in sides)
        if has_flag:
            yield from ((name, pl.Boolean()) for name in columns)
        elif len(columns) == 2 and node["op"] in ("Lt", "LtEq", "Gt", "GtEq", "Plus"):
            yield from ((name, pl.Float64()) for name in columns)
    if isinstance(node, dict) and node.get("dtype") == {"Literal": "Boolean"} and "Column" in node.get("expr", {}):
        yield node["expr"]["Column"], pl.Boolean()  # as in `NOT a`
    for inner in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _never_text(inner)


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300]
