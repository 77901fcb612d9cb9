"""The options and the result of `audience`, in Python and over HTTP."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import msgspec

from freshrec.core.errors import InputError, unknown
from freshrec.core.events import check_id, checked

DEFAULT_USERS, MAX_USERS = 100, 10_000


class AudienceQuery(msgspec.Struct):
    item: str
    n: int


class Member(msgspec.Struct):
    user: str
    score: float


class Audience(msgspec.Struct):
    users: list[Member]  # the best first


def check_audience_query(options: Mapping[str, Any]) -> AudienceQuery:
    """Raises `InputError` as "option: cause"."""
    for name in options.keys() - {"item", "n"}:
        raise unknown("option of audience", name, ("item", "n"))
    if (item := checked(options, "item", check_id)) is None:
        raise InputError("item: is missing")
    n = DEFAULT_USERS if options.get("n") is None else options["n"]
    if isinstance(n, bool) or not isinstance(n, Integral) or not 0 <= int(n) <= MAX_USERS:
        raise InputError(f"n: must be a whole number from 0 to {MAX_USERS}")
    return AudienceQuery(item, int(n))
