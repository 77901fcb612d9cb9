"""Dates as people and spreadsheets write them, such as 25/12/2026, Dec 25, 2026 and 46381, rewritten in ISO 8601."""

import re

import polars as pl

from freshrec.importing.sources.layouts import COUNTS_SECONDS, DAY_FIRST, Layouts

_WEEKDAY = r"(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]{0,6}\.?"
_DAY, _YEAR = r"[0-9]{1,2}(?:st|nd|rd|th)?", r"(?:[0-9]{4}|[0-9]{2})"
_DATE = "|".join(
    [
        rf"[0-9]{{1,2}}/[0-9]{{1,2}}/{_YEAR}",
        r"[0-9]{1,2}[-.][0-9]{1,2}[-.][0-9]{4}",
        r"[0-9]{2}\.[0-9]{2}\.[0-9]{2}",
        r"[0-9]{4}[/.][0-9]{1,2}[/.][0-9]{1,2}",
        r"[0-9]{4}-(?:[0-9]-[0-9]{1,2}|[0-9]{2}-[0-9])",
        rf"{_DAY}[-/ ]{_MONTH},?[-/ ]{_YEAR}",
        rf"{_MONTH} {_DAY},? [0-9]{{4}}",
    ]
)
_ISO_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_CLOCK = (
    r"(?:,? | at |T|:)(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?P<second>:[0-9]{2}(?:\.[0-9]+)?)?"
    r"(?:\s?(?P<half>[aApP])\.?[mM]\.?)? ?(?P<utc>Z|UTC|GMT)?(?P<offset>[+-][0-9]{2}(?::?[0-9]{2})?)?"
)
# How a date begins that ISO 8601 does not allow, by its date or by its time of day.
WRITTEN = rf"{_WEEKDAY}(?:{_DATE})(?-u:\b)|{_ISO_DATE} (?:[0-9]:|[0-9:.]+\s?(?:[aApP]|UTC|GMT))"
_WHOLE = rf"^{_WEEKDAY}(?P<date>{_ISO_DATE}|{_DATE})(?:{_CLOCK})?$"
NAIVE_ISO = rf"{_ISO_DATE}(?:[T ][0-9:.]+)?"
_DATE_NAME = re.compile(
    r"(?i:(?:^|[._ ])(?:date|released|created|updated|modified|added|birthday|since|until)(?:$|[._ ])|[_ ](?:at|on)$)"
    r"|[a-z](?:Date|At)$"
)
_SERIAL_OF_1970 = 25_569
_SERIAL_TIMES = (_SERIAL_OF_1970, 73_051)  # the years 1970 to 2100
_SERIAL_DATES = (3000, 2_958_466)  # the years 1908 to 9999


def iso_dates(name: str, cells: pl.Series, layouts: Layouts, must_be_dates: bool = False) -> pl.Series:
    """The cells with each date in ISO 8601. A column that is mostly other text is not rewritten."""
    is_written = cells.str.contains(f"^(?:{WRITTEN})")
    if not is_written.any():
        return cells
    parts = cells.set(~is_written.fill_null(False), None).str.extract_groups(_WHOLE).struct.unnest()
    by_day, by_month = _readings(parts["date"])
    is_date = by_day.is_not_null() | by_month.is_not_null()

    def has_dates() -> bool:
        return 2 * (is_date | cells.str.contains(f"^{_ISO_DATE}")).sum() > cells.count()

    if not (must_be_dates or layouts.holds(name, "dates", has_dates)):
        return cells
    layouts.observe(DAY_FIRST, name, True, cells, is_date & by_month.is_null())
    layouts.observe(DAY_FIRST, name, False, cells, is_date & by_day.is_null())
    ambiguous = (by_day != by_month).fill_null(False)
    has_points = parts["date"].filter(ambiguous).str.contains(".", literal=True).all()  # as in 03.12.2026
    day_first = layouts.ask(DAY_FIRST, name, cells, ambiguous, default=True if has_points else None)
    days = by_day.fill_null(by_month) if day_first else by_month.fill_null(by_day)
    if day_first is None:
        days = days.set(ambiguous, None)
    return (days.cast(pl.String) + _clock(parts)).fill_null(cells)


def _readings(dates: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each date if the day comes first, and if the month does."""
    distinct = dates.unique().to_frame("date")
    words = pl.col("date").str.replace(r"([0-9])(?:st|nd|rd|th)", "$1").str.replace_all("[-/., ]+", " ")
    words = words.str.replace(r"(?i)sept ", "sep ")

    def read(order: str) -> pl.Expr:
        return (
            pl.when(words.str.contains("^[0-9]{4}"))
            .then(words.str.to_date("%Y %m %d", strict=False))
            .when(words.str.contains("[0-9]{4}$"))
            .then(pl.coalesce(words.str.to_date(f"{each} %Y", strict=False) for each in (order, "%d %B", "%B %d")))
            .otherwise(pl.coalesce(words.str.to_date(f"{each} %y", strict=False) for each in (order, "%d %B")))
        )

    readings = distinct.with_columns(by_day=read("%d %m"), by_month=read("%m %d"))
    found = dates.to_frame("date").join(readings, on="date", how="left", maintain_order="left")
    return found["by_day"], found["by_month"]


def _clock(parts: pl.DataFrame) -> pl.Series:
    """What follows the date in ISO 8601: "T22:05:00Z" for "10:05 PM UTC", and "" for no time of day."""
    hour, half = pl.col("hour").cast(pl.Int32), pl.col("half").str.to_lowercase()
    hour = pl.when(half.is_null() | (hour > 12)).then(hour).otherwise(hour % 12 + 12 * (half == "p"))
    zone = pl.coalesce("offset", pl.when(pl.col("utc").is_not_null()).then(pl.lit("Z")), pl.lit(""))
    clock = pl.format(
        "T{}:{}{}{}", hour.cast(pl.String).str.zfill(2), "minute", pl.col("second").fill_null(":00"), zone
    )
    return parts.select(clock.fill_null("")).to_series()


def has_serial_dates(name: str, cells: pl.Series, layouts: Layouts) -> bool:
    """Whether a field is named like a date, and all of its numbers are likely serial dates."""
    if not _DATE_NAME.search(name):
        return False
    numbers = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).drop_nulls()
    return len(numbers) > 0 and layouts.holds(name, "serial dates", numbers.is_between(*_SERIAL_TIMES).all)


def iso_numbers(name: str, cells: pl.Series, layouts: Layouts) -> pl.Series:
    """A column of times with serial dates, numbers such as 20261225 and the years in `published` in ISO 8601.

    A small number could also count seconds from the start of a log. It does if the column `time` has one that
    would be no likely date.
    """
    is_small = cells.str.contains(r"^[0-9]{1,8}(?:[.,][0-9]+)?$")
    if not is_small.any():
        return cells
    numbers = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    is_serial = is_small & numbers.is_between(*(_SERIAL_TIMES if name == "time" else _SERIAL_DATES))
    is_year = cells.str.contains(r"^[12][0-9]{3}(?:\.0)?$") & (name == "fields.published")
    dashed = cells.str.replace(r"^((?:19|20)[0-9]{2})(0[1-9]|1[0-2])([0-3][0-9])$", "${1}-${2}-${3}")
    is_date = is_serial | is_year | (dashed != cells)
    if name == "time":
        layouts.observe(COUNTS_SECONDS, name, True, cells, is_small & ~is_date & (numbers > 0))
    if layouts.ask(COUNTS_SECONDS, "time", cells, is_date, default=False):
        return cells
    milliseconds = ((numbers.set(~is_serial.fill_null(False), None) - _SERIAL_OF_1970) * 86_400_000).round()
    serials = milliseconds.cast(pl.Int64).cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%dT%H:%M:%S%.3f")
    serials = serials.str.strip_suffix(".000").str.strip_suffix("T00:00:00")
    return serials.fill_null((cells.str.head(4) + "-01-01").zip_with(is_year.fill_null(False), dashed))
