"""A column of times as epoch seconds, by the rules of `parse_time` and a source's zone and format."""

from contextlib import suppress
from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from freshrec.core.errors import InputError
from freshrec.core.settings.sources import SourceSettings
from freshrec.core.times import parse_time
from freshrec.importing.sources.columns import Column, no_faults
from freshrec.importing.sources.dates import iso_dates, iso_numbers
from freshrec.importing.sources.layouts import Layouts

TIME_FIELDS = ("fields.published", "fields.expires")
# "Never" is often the year 9999. As epoch seconds that would be read again as milliseconds, so it is clipped.
_RANGE = (-62_135_596_800, 1e11 - 1)
_PLAIN_ISO = r"^[12][0-9]{3}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-5][0-9](?:\.[0-9]{1,3})?Z"


def read_time(value: object, time_zone: str, time_format: str | None = None) -> float:
    """A time that names no zone is in `time_zone`. In the hour that comes twice each autumn it is the first."""
    if time_format and not isinstance(value, date):
        try:
            value = datetime.strptime(str(value), time_format)
        except ValueError:
            raise InputError(f"{str(value)[:40]!r} does not fit the format {time_format!r}") from None
    if isinstance(value, str):
        text = value.strip()
        if text.endswith(" UTC"):  # as BigQuery and Go write it
            text = text.removesuffix(" UTC").removesuffix(" +0000") + "Z"
        try:
            value = parse_time(text)
        except InputError as error:
            raise InputError(f"{error}; give its layout, as in --time-format '%d/%m/%Y %H:%M'") from None
        with suppress(ValueError):
            if time_zone != "UTC" and parse_time(moment := datetime.fromisoformat(text)) == value:
                value = moment
        if isinstance(value, float):
            return value
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        value = moment.replace(tzinfo=moment.tzinfo or (UTC if time_zone == "UTC" else ZoneInfo(time_zone)))
    return parse_time(value)


def iso_times(key: str, text: pl.Series, layouts: Layouts) -> pl.Series:
    """A column of times, with each that is neither ISO 8601 nor an epoch number rewritten in ISO 8601."""
    if layouts.is_file:
        text = iso_numbers(key, text, layouts)
    return iso_dates(key, text, layouts, must_be_dates=True)


def format_times(seconds: pl.Series) -> pl.Series:
    """`format_time` of a column."""
    return (seconds * 1000).round().cast(pl.Int64).cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%dT%H:%M:%S%.3fZ")


def read_times(key: str, column: Column, layouts: Layouts) -> tuple[pl.Series, pl.Series]:
    """Each row's time, and the reason where it cannot be read."""
    source = layouts.source
    seconds, faults = _read_common(column, source), no_faults(len(column.values))
    if seconds.null_count() > column.values.null_count() and not (
        source.time_format or column.values.dtype.is_temporal()
    ):
        text = column.text()
        if not (iso := iso_times(key, text, layouts)).equals(text):
            column = Column(iso, "cells")
            seconds = _read_common(column, source)
    rest = (seconds.is_null() & column.values.is_not_null()).arg_true()
    if rest.is_empty():
        return seconds, faults
    distinct = column.values[rest].unique()
    times: list[float | None] = []
    causes: list[str | None] = []
    for value in Column(distinct, column.form).objects():
        try:
            times.append(read_time(value, source.time_zone, source.time_format))
            causes.append(None)
        except InputError as error:
            times.append(None)
            causes.append(f"{key}: {error}")
    read = pl.DataFrame(
        [distinct.alias("value"), pl.Series("time", times, pl.Float64), pl.Series("cause", causes, pl.String)]
    )
    found = column.values[rest].to_frame("value").join(read, on="value", how="left", maintain_order="left")
    return seconds.scatter(rest, found["time"].clip(*_RANGE)), faults.scatter(rest, found["cause"])


def _read_common(column: Column, source: SourceSettings) -> pl.Series:
    """The few forms that most logs use, a whole column at once. Any other is left null."""
    values, in_utc = column.values, source.time_zone == "UTC"
    if isinstance(values.dtype, pl.Datetime) and (values.dtype.time_zone or in_utc):
        milliseconds = values.dt.epoch("us").to_numpy() / 1e6 * 1000
    elif source.time_format:
        milliseconds = np.full(len(values), np.nan)
    elif values.dtype.is_numeric():
        milliseconds = _from_epochs(values)
    else:
        text = column.text()
        milliseconds = _from_epochs(text.set(text.str.contains("[^0-9.]"), None))
        is_iso = text.str.contains(_PLAIN_ISO + ("?$" if in_utc else "$"))
        if is_iso.any():
            iso = text.set(~is_iso, None).str.strip_suffix("Z").str.replace(" ", "T", literal=True)
            moments = iso.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="ms", strict=False, cache=False)
            milliseconds = np.where(np.isnan(milliseconds), moments.dt.epoch("ms").to_numpy(), milliseconds)
    return pl.Series(np.rint(milliseconds) / 1000, nan_to_null=True)


def _from_epochs(values: pl.Series) -> np.ndarray:
    numbers = values.cast(pl.Float64, strict=False).to_numpy()
    return np.select([numbers < 1e8, numbers < 1e11, numbers < 1e14], [np.nan, numbers * 1000, numbers], np.nan)
