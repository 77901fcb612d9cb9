"""From rows in a source's own shape to events, for files and topics alike."""

import math
from collections.abc import Collection

import msgspec
import polars as pl

from freshrec.core.errors import InputError, unknown
from freshrec.core.intake import EXCERPT_CHARACTERS, Unreadable
from freshrec.core.settings.sources import EVENT_KEYS, GROUPS, SourceSettings
from freshrec.core.times import format_time
from freshrec.importing.sources import cells
from freshrec.importing.sources.columns import decode, encode, first_faults, no_faults
from freshrec.importing.sources.dialects import DIALECTS, translate
from freshrec.importing.sources.expressions import Expression
from freshrec.importing.sources.rows import Chunk, Rows
from freshrec.importing.sources.times import read_time, read_times

# A mapped row. `body` has the members of its JSON object, except for the time; with a `fault` it has the row as
# it came. `subject` says who did what to which item, and is null where the row has an id of its own.
MAPPED = pl.Schema(
    {
        "line": pl.Int64,
        "time": pl.Float64,
        "type": pl.String,
        "subject": pl.String,
        "body": pl.String,
        "fault": pl.String,
    }
)
_NOTHING = MAPPED.to_frame()
_SUBJECT_KEYS = ("type", "user", "item", "items", "from", "request")
_TIME_FIELDS = ("fields.published", "fields.expires")


class Mapping:
    """Maps rows to events. `columns` are a table's, and are checked; a key that a JSON document lacks is null."""

    def __init__(self, source: SourceSettings, columns: Collection[str] | None = None) -> None:
        self.source = source
        self.dialect = DIALECTS.get(source.format)
        self.columns = None if self.dialect else columns
        self.where = Expression("where", source.where, self.columns or ()) if source.where else None
        self.given = {key: Expression(key, text, self.columns or ()) for key, text in self._written().items()}
        self.since, self.until = window(source)
        self.warnings: dict[str, str] = {}
        self.needed = [name for each in (self.where, *self.given.values()) if each for name in each.inputs]
        self.maps = self._own_names() | self.given
        if self.columns is not None:
            self._check_columns(self.columns)

    def _written(self) -> dict[str, str]:
        written = self.source.mapped
        if self.source.type:
            written["type"] = "'" + self.source.type.replace("'", "''") + "'"
        for group in GROUPS:  # A table's struct has been spread over columns.
            inner = [name for name in self.columns or () if group in written and name.startswith(f"{written[group]}.")]
            if inner:
                prefix = written.pop(group)
                written = {group + name.removeprefix(prefix): name for name in inner} | written
        return written

    def _own_names(self) -> dict[str, Expression]:
        """Columns named like an event's keys, but for an object that a map looks into, or an `id` of something else."""
        names = [*EVENT_KEYS, *(name for name in self.columns or () if name.partition(".")[0] in GROUPS)]
        mapped = [each.inputs[0] for each in self.given.values() if each.is_column]
        taken = {name.partition(".")[0] for each in self.given.values() for name in each.inputs if "." in name}
        taken |= {"id"}.intersection(mapped)
        names = [name for name in names if name not in taken and (self.columns is None or name in self.columns)]
        return {name: Expression(name, name, names) for name in names if name.partition(".")[0] not in self.given}

    def _check_columns(self, columns: Collection[str]) -> None:
        is_header = len(columns) > 1 and any(name in columns for name in (*self.needed, *EVENT_KEYS))
        hint = "" if is_header else "; if that is not the header, see --separator, --skip-lines and --columns"
        for name in self.needed:
            if name not in columns:
                raise InputError(f"{unknown('column', name, columns)}{hint}")
        found = f"the columns are {', '.join(map(repr, columns))}{hint}"
        if not self.maps.keys() & {"user", "item"}:
            raise InputError(f"no column is the user or the item: name them, as in --map user=COLUMN; {found}")
        if "type" not in self.maps:
            raise InputError(f"no column is the type: give one for all rows, as in --type click; {found}")

    def unused(self, names: Collection[str]) -> list[str]:
        """Those of a batch's columns, or nested keys, that nothing reads."""
        read = {name for each in self.maps.values() for name in each.inputs}.union(self.needed)
        if self.columns is not None:
            return [name for name in names if name not in read]
        leaves = [name for name in names if not any(other.startswith(f"{name}.") for other in names)]
        return [n for n in leaves if not any(f"{n}.".startswith(f"{r}.") or r.startswith(f"{n}.") for r in read)]

    def translate(self, chunk: Chunk) -> Chunk:
        return translate(chunk, self.dialect) if self.dialect else chunk

    def apply(self, chunk: Chunk, most_failures: float = math.inf) -> pl.DataFrame:
        """A `MAPPED` row for each one of a translated chunk that is not left out, in the order of their lines."""
        rows, lines = chunk.rows, pl.Series(chunk.lines, dtype=pl.Int64)
        bad = chunk.unreadable.values()
        parts = [_refused(list(chunk.unreadable), [each.reason for each in bad], [each.text for each in bad])]
        if self.where and len(rows):
            column, faults = self.where.evaluate(rows, self.source.decimal_comma, most_failures)
            parts.append(_refused_rows(rows, lines, faults))
            keep = column.values.eq_missing(True) & faults.is_null()
            rows, lines = rows.filter(keep), lines.filter(keep)
        if len(rows):
            events, faults = self._events(rows, most_failures)
            outside = ((events["time"] < self.since) | (events["time"] >= self.until)).eq_missing(True)
            parts.append(_refused_rows(rows, lines, faults.set(outside, None)))
            parts.append(
                events.with_columns(line=lines, fault=faults).filter(~outside & faults.is_null())[MAPPED.names()]
            )
        filled = [part for part in parts if part.height]
        return filled[0] if len(filled) == 1 else pl.concat(parts).sort("line")

    def _events(self, rows: Rows, most_failures: float) -> tuple[pl.DataFrame, pl.Series]:
        source, present = self.source, set(rows.names())
        faults, times = no_faults(len(rows)), no_faults(len(rows)).cast(pl.Float64)
        values = {"type": no_faults(len(rows))}
        for key, expression in self.maps.items():
            if key not in self.given and key not in present:
                continue
            column, causes = expression.evaluate(rows, source.decimal_comma, most_failures)
            faults = first_faults(faults, causes)
            if key == "time":
                times, causes = read_times(key, column, source)
            elif key in _TIME_FIELDS:
                seconds, causes = read_times(key, column, source)
                values[key] = encode([None if each is None else format_time(each) for each in seconds])
            else:
                values[key] = cells.as_json(key, column, source.decimal_comma)
                if column.form == "cells" and (warning := cells.warning(key, column, values[key])):
                    self.warnings.setdefault(key, warning)
                if column.form == "cells" and key in cells.ID_KEYS:
                    causes = cells.id_faults(key, column)
            faults = first_faults(faults, causes)
        return _assemble(values).with_columns(time=times), faults


def window(source: SourceSettings) -> tuple[float, float]:
    """`since` and `until` in epoch seconds."""
    since = -math.inf if source.since is None else read_time(source.since, source.time_zone)
    return since, math.inf if source.until is None else read_time(source.until, source.time_zone)


def _assemble(values: dict[str, pl.Series]) -> pl.DataFrame:
    members = {key: pl.col(key) for key in values if "." not in key}
    for group in GROUPS:
        inner = {key.partition(".")[2]: pl.col(key) for key in values if key.startswith(f"{group}.")}
        if inner:
            members[group] = _merge(members.get(group, pl.lit(None, pl.String)), _join(inner))
    subject = _join({key: members[key] for key in _SUBJECT_KEYS if key in members})
    return pl.DataFrame(values).select_seq(
        type=pl.col("type").str.strip_chars('"'),
        subject=pl.when(members["id"].is_null()).then(subject) if "id" in members else subject,
        body=_join(members),
    )


def _join(members: dict[str, pl.Expr]) -> pl.Expr:
    """`"a":1,"b":2` without the members that are null."""
    named = [pl.lit(f"{msgspec.json.encode(name).decode()}:") + value for name, value in members.items()]
    return pl.concat_str(named, separator=",", ignore_nulls=True)


def _merge(whole: pl.Expr, members: pl.Expr) -> pl.Expr:
    """A JSON object with more members. Anything but an object stays as it is, to be rejected."""
    opening = pl.when(whole.is_null() | (whole == "{}")).then(pl.lit("{")).otherwise(whole.str.strip_suffix("}") + ",")
    return (
        pl.when((members != "") & whole.str.starts_with("{").fill_null(True))
        .then(opening + members + "}")
        .otherwise(whole)
    )


def _refused_rows(rows: Rows, lines: pl.Series, faults: pl.Series) -> pl.DataFrame:
    if faults.null_count() == len(faults):
        return _NOTHING
    is_bad = faults.is_not_null()
    return _refused(lines.filter(is_bad), faults.drop_nulls(), encode(rows.filter(is_bad).objects()))


def _refused(
    lines: Collection[int] | pl.Series, faults: Collection[str] | pl.Series, texts: Collection[str] | pl.Series
) -> pl.DataFrame:
    if not len(lines):
        return _NOTHING
    frame = pl.DataFrame({"line": lines, "fault": faults, "body": texts}).with_columns(
        pl.col("body").str.head(EXCERPT_CHARACTERS)
    )
    return frame.match_to_schema(MAPPED, missing_columns="insert").sort("line")


def to_events(frame: pl.DataFrame) -> list[object]:
    """Mapped rows as raw events. A row with a fault gives an `Unreadable`."""
    time = pl.lit('"time":') + pl.col("time").cast(pl.String)
    members = pl.concat_str(pl.when(pl.col("body") != "").then("body"), time, separator=",", ignore_nulls=True)
    events = decode(frame.select(pl.when(pl.col("fault").is_null()).then("{" + members + "}")).to_series())
    if frame["fault"].null_count() < frame.height:
        for index, fault, text in frame.with_row_index().drop_nulls("fault").select("index", "fault", "body").rows():
            events[index] = Unreadable(fault, text)
    return events
