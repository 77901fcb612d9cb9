"""From rows in a source's own shape to events, for files and topics alike."""

import math
import unicodedata
from collections.abc import Collection

import msgspec
import polars as pl

from freshrec.core.errors import InputError, unknown
from freshrec.core.events import BUILT_IN_TYPES, ITEM_TYPES
from freshrec.core.intake import EXCERPT_CHARACTERS, Unreadable
from freshrec.core.settings.sources import ENTRY_KEYS, EVENT_KEYS, GROUPS, SourceSettings
from freshrec.importing.sources import cells, fields
from freshrec.importing.sources.anonymous import one_off_users, user_columns
from freshrec.importing.sources.columns import Column, decode, encode, first_faults, no_faults
from freshrec.importing.sources.dialects import DIALECTS, translate
from freshrec.importing.sources.expressions import Expression
from freshrec.importing.sources.layouts import Layouts
from freshrec.importing.sources.rows import Chunk, Rows
from freshrec.importing.sources.times import TIME_FIELDS, format_times, read_time, read_times

# A mapped row. `body` has the members of its JSON object, except for the time; with a `fault` it has the row as
# it came. `subject` says who did what to which item, and is null where the row has an id of its own. `spelling` is
# the type as the row has it, if that differs.
MAPPED = pl.Schema(
    {
        "line": pl.Int64,
        "time": pl.Float64,
        "type": pl.String,
        "spelling": pl.String,
        "subject": pl.String,
        "body": pl.String,
        "fault": pl.String,
    }
)
_NOTHING = MAPPED.to_frame()
_SUBJECT_KEYS = ("type", "user", "item", "items", "from", "request")


class Mapping:
    """Maps rows to events. `columns` are a table's, and are checked; a key that a JSON document lacks is null."""

    def __init__(
        self,
        layouts: Layouts,
        columns: Collection[str] | None = None,
        keys: Collection[str] = (),
        feedback_types: Collection[str] = (),
    ) -> None:
        """`keys` are the names that a file's first rows have."""
        self.layouts, self.source = layouts, layouts.source
        source = self.source
        self._types = sorted({*BUILT_IN_TYPES, *feedback_types}) if feedback_types else []
        self.dialect = DIALECTS.get(source.format)
        self.columns = None if self.dialect else columns
        self.where = Expression("where", source.where, self.columns or keys) if source.where else None
        self.given = {key: Expression(key, text, self.columns or keys) for key, text in self._written().items()}
        self.since, self.until = window(source)
        self.warnings: dict[str, str] = {}
        self.needed = [name for each in (self.where, *self.given.values()) if each for name in each.inputs]
        self.maps = self._own_names() | self.given
        if self.columns is not None:
            self._check_columns(self.columns)
        self._allows_anonymous = layouts.is_file and not self._misses_user(keys)

    def _written(self) -> dict[str, str]:
        written = self.source.mapped
        if self.source.type:
            written["type"] = "'" + self.source.type.replace("'", "''") + "'"
        for group in [key for key in written if key.partition(".")[0] in GROUPS]:
            # A table's struct has been spread over columns.
            inner = [name for name in self.columns or () if name.startswith(f"{written[group]}.")]
            if inner and (group in GROUPS or written[group] not in (self.columns or ())):
                prefix = written.pop(group)
                written = {group + name.removeprefix(prefix): name for name in inner} | written
        return written

    def _own_names(self) -> dict[str, Expression]:
        """Columns named like an event's keys, but for an object that a map looks into, or an `id` of something else."""
        names = [*EVENT_KEYS, *ENTRY_KEYS, *(name for name in self.columns or () if name.partition(".")[0] in GROUPS)]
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

    def _misses_user(self, names: Collection[str]) -> bool:
        """Whether the rows seem to have a user that the mapping does not find."""
        if self.dialect:
            return False
        if user := self.given.get("user"):
            return bool(user.inputs) and not any(
                name in names or name.partition(".")[0] in names for name in user.inputs
            )
        likely = [] if "user" in names else user_columns(self.unused(names))
        if likely and self.source.type not in ITEM_TYPES:
            self.warnings["user"] = (
                f"if {likely[0]!r} is the user, give --map user={likely[0]}; if there is none, user=NULL"
            )
        return bool(likely)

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
            self.layouts.lines = lines
            column, faults = self.where.evaluate(rows, self.layouts, most_failures)
            parts.append(_refused_rows(rows, lines, faults))
            keep = column.values.eq_missing(True) & faults.is_null()
            rows, lines = rows.filter(keep), lines.filter(keep)
        if len(rows):
            self.layouts.lines = lines
            events, faults = self._events(rows, lines, most_failures)
            outside = ((events["time"] < self.since) | (events["time"] >= self.until)).eq_missing(True)
            parts.append(_refused_rows(rows, lines, faults.set(outside, None)))
            parts.append(
                events.with_columns(line=lines, fault=faults).filter(~outside & faults.is_null())[MAPPED.names()]
            )
        filled = [part for part in parts if part.height]
        return filled[0] if len(filled) == 1 else pl.concat(parts).sort("line")

    def _events(self, rows: Rows, lines: pl.Series, most_failures: float) -> tuple[pl.DataFrame, pl.Series]:
        present = set(rows.names())
        faults, times = no_faults(len(rows)), no_faults(len(rows)).cast(pl.Float64)
        values = {"type": no_faults(len(rows))}
        for key, expression in self.maps.items():
            if key not in self.given and key not in present:
                continue
            column, causes = expression.evaluate(rows, self.layouts, most_failures)
            faults = first_faults(faults, causes)
            if key == "time":
                times, causes = read_times(key, column, self.layouts)
            else:
                values[key], causes = self._json(key, column, expression.is_text)
            faults = first_faults(faults, causes)
        written = values["type"]
        values["type"] = self._known_types(written)
        if self._allows_anonymous and (users := one_off_users(values, lines, times)) is not None:
            values["user"] = users
            self.warnings.setdefault("anonymous", "rows with no user count for their items only; see --map user=COLUMN")
        events = _assemble(values, _item_ids(values) if self.dialect else {})
        spelling = written.str.strip_chars('"').set(written.eq_missing(values["type"]), None)
        return events.with_columns(time=times, spelling=spelling), faults

    def _json(self, key: str, column: Column, is_text: bool) -> tuple[pl.Series, pl.Series]:
        """The column as the JSON values of an event's `key`, and the reason where a row has none."""
        faults, warn = no_faults(len(column.values)), None
        if key in TIME_FIELDS:
            seconds, faults = read_times(key, column, self.layouts)
            json = Column(format_times(seconds), "typed").json()
        elif key in cells.ID_KEYS:
            (json, faults), warn = cells.read_ids(key, column, self.layouts), cells.id_warning
        elif key == "items":
            json = cells.read_items(column)
        elif key in ("type", "query", *ENTRY_KEYS) or is_text:
            json = column.json()
        else:
            json, warn = fields.read_field(key, column, self.layouts), fields.warning
        if warn and column.form == "cells" and key not in self.warnings and (text := warn(key, column.values, json)):
            self.warnings[key] = text
        return json, faults

    def _known_types(self, written: pl.Series) -> pl.Series:
        """JSON texts, with `"Click"` as `"click"`, unless it is a type of its own."""
        if not self._types:
            return written
        odd = [each for each in written.unique().drop_nulls() if each.strip('"') not in self._types]
        folded = {_fold(each): msgspec.json.encode(each).decode() for each in self._types}
        known = {each: folded[_fold(each)] for each in odd if _fold(each) in folded}
        return written.replace(known) if known else written


def _fold(kind: str) -> str:
    return unicodedata.normalize("NFKC", kind).strip('" ').casefold()


def _item_ids(values: dict[str, pl.Series]) -> dict[str, pl.Series]:
    """`items` without their fields, which have no part in a generated id."""
    items = values.get("items")
    if items is None or ("id" in values and not items.filter(values["id"].is_null()).count()):
        return {}
    lists = (each if isinstance(each, list) else None for each in decode(items))
    return {"items": encode([each and [i.get("item") if isinstance(i, dict) else i for i in each] for each in lists])}


def window(source: SourceSettings) -> tuple[float, float]:
    """`since` and `until` in epoch seconds."""
    since = -math.inf if source.since is None else read_time(source.since, source.time_zone)
    return since, math.inf if source.until is None else read_time(source.until, source.time_zone)


def _assemble(values: dict[str, pl.Series], in_subject: dict[str, pl.Series]) -> pl.DataFrame:
    """`in_subject` has values that stand in the subject in place of the row's own."""
    members = {key: pl.col(key) for key in values if "." not in key}
    for group in GROUPS:
        inner = {key.partition(".")[2]: pl.col(key) for key in values if key.startswith(f"{group}.")}
        if inner:
            members[group] = _merge(members.get(group, pl.lit(None, pl.String)), _join(inner))
    subject = _join(
        {key: pl.lit(in_subject[key]) if key in in_subject else members[key] for key in _SUBJECT_KEYS if key in members}
    )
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
