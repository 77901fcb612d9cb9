"""The filter language, parsed to a list of conditions that must all hold."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from freshrec.core.errors import InputError, unknown
from freshrec.core.events import MAX_FIELDS, check_id, check_scalar, checked
from freshrec.core.times import parse_duration, parse_time

MAX_FILTER_VALUES = 1000
MAX_CONDITIONS = 2000
MAX_NESTING = 4  # of `$or` and `$and`
COMPARISONS = ("gt", "gte", "lt", "lte")
OPERATORS = (*COMPARISONS, "all", "not", "same")

Scalar = str | float | bool


class Bound(NamedTuple):
    """One end of a numeric range."""

    comparison: str
    value: float
    is_time: bool = False
    relative: bool = False  # `value` is added to the time of the query


class Condition(NamedTuple):
    """A condition that holds if an item's field has any of `values`, or a number within `bounds`.

    One with `branches` is an `$or`: it holds if all conditions of any branch do.
    """

    field: str
    values: tuple[Scalar, ...] = ()
    bounds: tuple[Bound, ...] = ()
    negated: bool = False
    same: bool = False  # its `values` are still to be taken from the items that the query starts from
    branches: tuple[list["Condition"], ...] = ()


def parse_filter(raw: object) -> list[Condition]:
    """
    >>> [condition.negated for condition in parse_filter({"tags": {"all": ["moon", "coast"], "not": "paid"}})]
    [False, False, True]
    """
    conditions = _parse_object(raw, 0)
    leaves = list(field_conditions(conditions))
    if sum(len(condition.values) for condition in leaves) > MAX_FILTER_VALUES:
        raise InputError(f"has more than {MAX_FILTER_VALUES} values")
    if len(leaves) > MAX_CONDITIONS:
        raise InputError(f"has more than {MAX_CONDITIONS} conditions")
    return conditions


def field_conditions(conditions: Sequence[Condition]) -> Iterator[Condition]:
    """Yields the conditions on single fields, however deep they lie in an `$or`."""
    for condition in conditions:
        if not condition.branches:
            yield condition
        for branch in condition.branches:
            yield from field_conditions(branch)


def _parse_object(raw: object, depth: int) -> list[Condition]:
    if not isinstance(raw, Mapping):
        raise InputError(f"must be an object, not {type(raw).__name__}")
    if len(raw) > MAX_FIELDS:
        raise InputError(f"has {len(raw)} fields; the limit is {MAX_FIELDS}")
    conditions = []
    for name in raw:
        field = check_id(name)
        if field in ("$or", "$and"):
            if (branches := checked(raw, name, partial(_parse_branches, depth=depth + 1))) is None:
                raise InputError(f"{field}: must be a list of one or more filters")
            if field == "$and":
                conditions += [condition for branch in branches for condition in branch]
            elif all(branches):  # an empty branch always holds
                conditions.append(Condition(field, branches=branches))
        elif (parsed := checked(raw, name, _parse_test)) is not None:
            conditions += [condition._replace(field=field) for condition in parsed]
        else:
            raise InputError(f"{field}: must be a value, a list or an object, not null")
    return conditions


def _parse_branches(raw: object, depth: int) -> tuple[list[Condition], ...]:
    if not isinstance(raw, list | tuple) or not raw:
        raise InputError("must be a list of one or more filters")
    if depth > MAX_NESTING:
        raise InputError(f"is nested too deeply; the limit is {MAX_NESTING} levels")
    if len(raw) > MAX_CONDITIONS:
        raise InputError(f"has more than {MAX_CONDITIONS} conditions")
    branches = []
    for place, branch in enumerate(raw):
        try:
            branches.append(_parse_object(branch, depth))
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
    return tuple(branches)


def _parse_test(test: object) -> list[Condition]:
    if not isinstance(test, Mapping):
        return [Condition("", _values(test))]
    for operator in test.keys() - set(OPERATORS):
        raise unknown("operator", operator, OPERATORS)
    conditions = [Condition("", (value,)) for value in _values(test.get("all", ()))]
    if bounds := _bounds(test):
        conditions.append(Condition("", bounds=bounds))
    if "not" in test:
        conditions.append(_opposite(test["not"]))
    if "same" in test:
        if not isinstance(test["same"], bool):
            raise InputError("same: must be true or false")
        conditions.append(Condition("", negated=not test["same"], same=True))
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
