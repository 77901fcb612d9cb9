"""Numbers as people write them, such as $1,200.50, 1.200,50 and (3.00), rewritten as plain numbers."""

import polars as pl

from freshrec.importing.sources.layouts import DECIMAL_COMMA, Layouts

# A leading zero, a sixteenth digit or a bare "e" marks a code, not a quantity.
NUMBER = r"^-?(?:(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][+-][0-9]{1,2})?$"
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|BRL|INR|MXN|PLN|SEK|NOK|DKK|kr\.?|zł|Kč|円|元)"
WRITTEN = rf"[-\u2212(]?(?:{_CURRENCY}\s?)?[-\u2212]?\d[\d.,'\u2019\uff0c\uff0e\s]*{_CURRENCY}?[-)]?"
_PLAIN = r"^-?[0-9]+(?:\.[0-9]+)?$"
_THREE_DECIMALS = r"^-?[1-9][0-9]{0,2}\.[0-9]{3}$"
_WITH_POINT = (
    r"^(?:0|[1-9][0-9]{0,14}|[1-9][0-9]{0,2}(?:[,' ][0-9]{3}){1,4}|[1-9][0-9]?(?:,[0-9]{2}){1,4},[0-9]{3})"
    r"(?:\.[0-9]+)?$"
)


def plain_numbers(name: str, cells: pl.Series, layouts: Layouts, must_be_numbers: bool = False) -> pl.Series:
    """The cells with each number in its plain form. A column that is mostly other text is not rewritten."""
    if layouts.source.decimal_comma:
        cells = _swap_marks(cells)
    if not layouts.is_file:
        return cells
    is_written = cells.str.contains(f"^{WRITTEN}$")
    if not is_written.any():
        return cells
    is_plain, has_three = cells.str.contains(_PLAIN), cells.str.contains(_THREE_DECIMALS)
    layouts.observe(DECIMAL_COMMA, name, False, cells, is_plain & ~has_three & cells.str.contains(".", literal=True))
    is_formatted = is_written & ~is_plain
    if not (is_formatted | has_three).any():
        return cells
    is_known = layouts.source.decimal_comma is not None
    if not is_formatted.any():  # Most columns of measurements end here.
        is_grouped = not is_known and layouts.ask(DECIMAL_COMMA, name, cells, has_three, _default(layouts))
        return cells.str.replace(".", "", literal=True).zip_with(has_three, cells) if is_grouped else cells

    point, comma = _readings(cells.set(~(is_formatted | has_three).fill_null(False), None))
    is_number = point.is_not_null() | comma.is_not_null()

    def is_numeric() -> bool:
        """Cells such as 1,2,3 show a column of lists, in which 1,2 is no number either."""
        count = (is_number | is_plain).sum()
        return 2 * count >= cells.count() and 100 * (is_formatted & ~is_number).sum() <= is_number.sum()

    if not (must_be_numbers or layouts.holds(name, "numbers", is_numeric)):
        return cells
    if is_known:  # A decimal comma has been swapped for a point.
        return point.fill_null(cells)
    is_dollars = cells.str.contains(r"^[-(]?[$£¥]") & point.is_not_null() & cells.str.contains(",", literal=True)
    layouts.observe(DECIMAL_COMMA, name, False, cells, is_number & comma.is_null() | is_dollars)
    layouts.observe(DECIMAL_COMMA, name, True, cells, is_number & point.is_null())
    numbers, differs = point.fill_null(comma), (point != comma).fill_null(False)
    has_comma = cells.str.contains(",", literal=True)
    for ambiguous, default in ((differs & has_comma, None), (differs & ~has_comma, _default(layouts))):
        if layouts.ask(DECIMAL_COMMA, name, cells, ambiguous, default):
            numbers = comma.zip_with(ambiguous, numbers)
    return numbers.fill_null(cells)


def _default(layouts: Layouts) -> bool | None:
    """With no other evidence 1.200 is 1.2, except between semicolons, which usually go with a decimal comma."""
    return None if layouts.has_semicolons else False


def _readings(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each cell's number if the point is the decimal mark, and if the comma is. Null where it has none."""
    text = cells.str.normalize("NFKC").str.replace_many(["\u2212", "\u2019"], ["-", "'"])
    text = text.str.replace(_CURRENCY, "").str.replace(r"^\((.*)\)$|^([^-]*)-$", "-${1}${2}")
    digits = text.str.strip_prefix("-").str.strip_chars()
    sign = text.str.extract("^(-?)")

    def read(digits: pl.Series) -> pl.Series:
        return sign + digits.str.extract(_WITH_POINT, 0).str.replace_all("[,' ]", "")

    return read(digits), read(_swap_marks(digits))


def _swap_marks(cells: pl.Series) -> pl.Series:
    return cells.str.replace_many([",", "."], [".", ","])
