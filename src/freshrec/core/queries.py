"""The one shape of a query and of its result, in Python, over HTTP and on Kafka."""

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any, Literal

import msgspec

from freshrec.core.errors import InputError, unknown
from freshrec.core.events import (
    MAX_REQUEST_BYTES,
    Fields,
    ItemEntry,
    check_entries,
    check_fields,
    check_id,
    check_ids,
    check_query_text,
    checked,
    fields_by_item,
)
from freshrec.core.filters import Condition, parse_filter
from freshrec.core.rules import (
    Boost,
    FrequencyCap,
    Pin,
    check_at_most,
    check_boosts,
    check_diversity,
    check_frequency_cap,
    check_pins,
)
from freshrec.core.times import parse_duration, parse_time

MAX_N = 1000
MAX_EXCLUDED = 10_000

Kind = Literal["recommend", "recall", "rank", "similar", "together", "trending", "search"]
FROM_ITEMS = ("similar", "together")  # the kinds that start from items


class Query(msgspec.Struct):
    kind: Kind
    user: str | None = None
    n: int | None = None
    at: float | None = None
    recent: list[str] = []
    items: list[str] = []  # the candidates of `rank`, or what `similar` and `together` start from
    text: str | None = None
    channels: list[str] | None = None
    exclude: list[str] = []
    seen: dict[str, float] = {}
    fields: list[str] | None = None
    filter: list[Condition] = []
    context: Fields = {}
    scenario: str | None = None
    after: str | None = None
    explain: bool = False
    objective: str | None = None
    ordered: bool = False  # of `rank`, as is the next: the order of `items` is evidence
    item_fields: dict[str, Fields] = {}  # by item, those that hold for this list alone
    boosts: list[Boost] = []
    pins: list[Pin] = []
    at_most: dict[str, int] = {}
    diversity: float | None = None
    feedback: str = "purchase"  # the type whose baskets `together` reads
    frequency_cap: FrequencyCap | None = None


class Explanation(msgspec.Struct):
    because: list[str]  # the history items that contribute most to the entry
    contributions: dict[str, float]  # the largest terms of its log-odds


class Entry(msgspec.Struct, omit_defaults=True):
    item: str
    score: float
    channels: list[str]
    fields: Fields | None = None
    explanation: Explanation | None = None


class Result(msgspec.Struct, omit_defaults=True):
    request: str
    items: list[Entry]
    known_user: bool
    variant: str | None = None  # the scenario that an experiment chose; it goes on the impression
    degraded: bool = False  # the user could not be read, so the list is not personal
    warnings: list[str] = []  # parts of the query that were probably not meant as they were read


def _check_n(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 0 <= int(value) <= MAX_N:
        raise InputError(f"must be a whole number from 0 to {MAX_N}")
    return int(value)


def _check_list(value: object, limit: int = MAX_N) -> list[str]:
    """One id may stand for a list of one."""
    is_one = isinstance(value, str) or not hasattr(value, "__iter__")
    return check_ids([value] if is_one else value, limit)


def _check_candidates(value: object) -> tuple[list[str], list[ItemEntry]]:
    is_one = isinstance(value, str | Mapping) or not hasattr(value, "__iter__")
    return check_entries([value] if is_one else value)


def _check_seen(value: object) -> dict[str, float]:
    if not isinstance(value, Mapping):
        raise InputError('must be an object such as {"purchase": "3d"}')
    return {check_id(kind): parse_duration(duration) for kind, duration in value.items()}


def _check_switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError("must be true or false")
    return value


OPTIONS: dict[str, Callable[[Any], Any]] = {
    "user": check_id,
    "n": _check_n,
    "at": parse_time,
    "recent": _check_list,
    "items": _check_list,
    "text": check_query_text,
    "channels": _check_list,
    "exclude": lambda value: _check_list(value, MAX_EXCLUDED),
    "seen": _check_seen,
    "fields": _check_list,
    "filter": parse_filter,
    "context": check_fields,
    "scenario": check_id,
    "after": lambda value: check_id(value, MAX_REQUEST_BYTES),
    "explain": _check_switch,
    "objective": check_id,
    "ordered": _check_switch,
    "boosts": check_boosts,
    "pins": check_pins,
    "at_most": check_at_most,
    "diversity": check_diversity,
    "feedback": check_id,
    "frequency_cap": check_frequency_cap,
}
_SUBJECTS = {"rank": "items", "similar": "items", "together": "items", "search": "text"}
_OF_ONE_KIND = {"ordered": "rank", "feedback": "together"}


def check_query(kind: Kind, options: Mapping[str, Any]) -> Query:
    """Validates the options, raising `InputError` as "option: cause". An option that is None counts as not given."""
    query = Query(kind)
    subject = _SUBJECTS.get(kind)
    for name, value in options.items():
        option = "items" if name == "item" and subject == "items" else name
        if option not in OPTIONS or (option in _SUBJECTS.values() and option != subject):
            raise unknown(f"option of {kind}", name, OPTIONS.keys() - ({"items", "text"} - {subject}))
        if value is not None and _OF_ONE_KIND.get(option, kind) != kind:
            raise InputError(f"{option}: is an option of {_OF_ONE_KIND[option]} alone")
        if value is not None and option == "items" and kind == "rank":
            query.items, entries = checked(options, name, _check_candidates) or ([], [])
            query.item_fields, subject = fields_by_item(entries), None
        elif value is not None:
            setattr(query, option, checked(options, name, OPTIONS[option]))
            subject = None if option == subject else subject
    if subject:
        raise InputError(f"{subject}: is missing")
    return query
