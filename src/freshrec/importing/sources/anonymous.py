"""Gives a one-off user to feedback and impressions that have none, so that they count for their items.

The rows of one request share a user, which joins a click to its impression. Any other row has a user of its own,
so unrelated rows make no pairs.
"""

import re
from collections.abc import Collection

import polars as pl

from freshrec.core.anonymous import PREFIX
from freshrec.core.events import UPDATE_TYPES
from freshrec.core.keys import keys_of

_USER_NAME = re.compile(r"user|customer|visitor|member|client|account|cookie|session|^uid$", re.IGNORECASE)
_ABOUT_A_USER = re.compile(r"agent|feature|type|country|segment|affinity", re.IGNORECASE)


def user_columns(unused: Collection[str]) -> list[str]:
    """The unused columns that look like the user. With one, a missing user is more likely a forgotten map."""
    return [name for name in unused if _USER_NAME.search(name) and not _ABOUT_A_USER.search(name)]


def one_off_users(values: dict[str, pl.Series], lines: pl.Series, times: pl.Series) -> pl.Series | None:
    """The JSON of each row's user, or None if no row lacks one. `values` has the JSON of the rows' keys."""
    if "user" in values and not values["user"].has_nulls():
        return None
    none = pl.repeat(None, len(lines), dtype=pl.String, eager=True)
    rows = pl.DataFrame({key: values.get(key, none) for key in ("type", "user", "request", "item", "items")})
    is_traffic = ~rows["type"].str.strip_chars('"').is_in(list(UPDATE_TYPES))
    if not len(lacking := (rows["user"].is_null() & is_traffic).arg_true()):
        return None
    # The type is left out, so that two sources may read one row as an impression and as its click.
    row = pl.concat_str("item", "items", "time", "line", separator=" ", ignore_nulls=True)
    names = rows.with_columns(line=lines, time=times)[lacking].select(pl.coalesce("request", row)).to_series()
    return rows["user"].scatter(lacking, f'"{PREFIX}' + pl.Series(keys_of(names.to_list())).cast(pl.String) + '"')
