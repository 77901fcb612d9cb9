"""The filter language, parsed to a list of conditions that must all hold."""

from collections.abc import Mapping
from typing import NamedTuple

from freshrec.core.errors import InputError, unknown
from freshrec.core.events import MAX_FIELDS, check_id, check_scalar, checked
from freshrec.core.times import parse_duration, parse_time

MAX_FILTER_VALUES = 1000
COMPARISONS = ("gt", "gte", "lt", "lte")

Scalar = str | float | bool


class Bound(NamedTuple):
    """One end of a numeric range."""

    comparison: str
    value: float
    is_time: bool = False
    relative: bool = False  # `value` is added to the time of the query


class Condition(NamedTuple):
    """A condition that holds if an item's field has any of `values`, or a number within `bounds`."""

    field: str
    values: tuple[Scalar, ...] = ()
    bounds: tuple[Bound, ...] = ()
    negated: bool = False


def parse_filter(raw: object) -> list[Condition]:
    """
    >>> [condition.negated for condition in parse_filter({"tags": {"all": ["moon", "coast"], "not": "paid"}})]
    [False, False, True]
    """
    if not isinstance(raw, Mapping):
        raise InputError(f"must be an object, not {type(raw).__name__}")
    if len(raw) > MAX_FIELDS:
        raise InputError(f"has {len(raw)} fields; the limit is {MAX_FIELDS}")
    conditions = []
    for name in raw:
        field = check_id(name)
        parsed = checked(raw, name, _parse_test)
        if parsed is None:
            raise InputError(f"{field}: must be a value, a list or an object, not null")
        conditions += [condition._replace(field=field) for condition in parsed]
    if sum(len(condition.values) for condition in conditions) > MAX_FILTER_VALUES:
        raise InputError(f"has more than {MAX_FILTER_VALUES} values")
    return conditions


def _parse_test(test: object) -> list[Condition]:
    if not isinstance(test, Mapping):
        return [Condition("", _values(test))]
    for operator in test.keys() - {*COMPARISONS, "all", "not"}:
        raise unknown("operator", operator, [*COMPARISONS, "all", "not"])
    conditions = [Condition("", (value,)) for value in _values(test.get("all", ()))]
    if bounds := _bounds(test):
        conditions.append(Condition("", bounds=bounds))
    if "not" in test:
        conditions.append(_opposite(test["not"]))
    return conditions


def _opposite(test: object) -> Condition:
    if not isinstance(test, Mapping):
        return Condition("", _values(test), negated=True)
    if not test or test.keys() - set(COMPARISONS):
        raise InputError("not takes a value, a list, or comparisons such as gte")
    return Condition("", bounds=_bounds(test), negated=True)


def _values(raw: object) -> tuple[Scalar, ...]:
    values = raw if isinstance(raw, list | tuple | set) else [raw]
    if len(values) > MAX_FILTER_VALUES:
        raise InputError(f"has more than {MAX_FILTER_VALUES} values")
    return tuple(check_scalar(value) for value in values)


def _bounds(test: Mapping[str, object]) -> tuple[Bound, ...]:
    return tuple(_bound(comparison, check_scalar(test[comparison])) for comparison in COMPARISONS if comparison in test)


def _bound(comparison: str, value: Scalar) -> Bound:
    if not isinstance(value, str):
        return Bound(comparison, float(value))
    if value == "now":
        return Bound(comparison, 0.0, is_time=True, relative=True)
    if value.lstrip("+-").replace(".", "", 1).isdecimal() and value[1:2] not in ("+", "-"):
        return Bound(comparison, float(value))
    if value.startswith(("-", "+")):
        sign = -1 if value[0] == "-" else 1
        return Bound(comparison, sign * parse_duration(value[1:]), is_time=True, relative=True)
    return Bound(comparison, parse_time(value), is_time=True)
