"""The one shape of an event, and the checks that every event passes whichever way it arrives."""

import math
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from numbers import Integral, Real
from typing import Annotated, Any, TypeVar

import msgspec

from freshrec.core.errors import InputError, unknown
from freshrec.core.times import format_time, parse_time

MAX_ID_BYTES = 256
MAX_REQUEST_BYTES = 8192
MAX_ITEMS = 1000
MAX_FIELDS = 200
MAX_FIELD_DEPTH = 4
MAX_VALUES = 4096
MAX_FIELD_BYTES = 256 * 1024
MAX_QUERY_BYTES = 1024

ITEM_TYPES = frozenset({"item", "delete_item"})
UPDATE_TYPES = ITEM_TYPES | {"user", "merge", "delete_user"}  # those that replace or remove state
BUILT_IN_TYPES = UPDATE_TYPES | {"impression"}
# Events that only the product makes. No check lets one in from outside.
HANDOVER = "(handover)"  # a merged user's state or late event, on its way to its new owner
ERASED = "(erased)"  # holds the place of a deleted user's event in the embedded log
_FLAT_TYPES = frozenset({str, int, float, bool, list, type(None)})
_ITEM_KEYS = frozenset({"items", "value", "quantity"})
_PLAIN_KEYS = frozenset({"type", "user", "item", "time", "id"})

Fields = dict[str, Any]
ItemEntry = tuple[str, Mapping[str, Any]]  # an object in `items`, after its id
T = TypeVar("T")

_Name = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_BYTES // 4)]
_Whole = Annotated[int, msgspec.Meta(le=2**63 - 1)]
_Scalar = str | bool | _Whole | Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
_Value = _Scalar | Annotated[list[_Scalar], msgspec.Meta(max_length=MAX_VALUES)] | None
_encode = msgspec.msgpack.Encoder().encode
_decode_fields = msgspec.msgpack.Decoder(Annotated[dict[_Name, _Value], msgspec.Meta(max_length=MAX_FIELDS)]).decode


class Event(msgspec.Struct, omit_defaults=True, gc=False):
    """A checked event. It encodes to JSON that `check_event` reads back."""

    type: str
    user: str | None = None
    item: str | None = None
    time: float | None = None
    id: str | None = None
    items: list[str] | None = None
    position: int | None = None
    request: str | None = None
    scenario: str | None = None
    variant: str | None = None
    query: str | None = None
    context: Fields | None = None
    fields: Fields | None = None
    merged_from: str | None = msgspec.field(default=None, name="from")
    # When a server took the event from the holder of a feedback key. It lowers trust, so anyone may set it.
    public_arrival: float | None = msgspec.field(default=None, name="_public_arrival")
    # It came with no time, or with one in the future, so it overrides whatever arrived before it.
    undated: bool = msgspec.field(default=False, name="_undated")
    value: float | None = None  # what the feedback was worth in all
    quantity: float | None = None
    # What the entries of `items` gave beside their ids, by item.
    item_values: dict[str, float] | None = msgspec.field(default=None, name="_values")
    item_quantities: dict[str, float] | None = msgspec.field(default=None, name="_quantities")
    item_fields: dict[str, Fields] | None = msgspec.field(default=None, name="_item_fields")

    @property
    def owner(self) -> str:
        """The id whose shard handles this event."""
        if self.type in ITEM_TYPES:
            return self.item or ""
        return (self.merged_from if self.type == "merge" else self.user) or ""

    @property
    def named_items(self) -> list[str]:
        return self.items or ([self.item] if self.item else [])


def check_event(raw: object, feedback_types: Collection[str]) -> Event:
    """Raises `InputError` as "key: cause". Keys that are no part of an event are ignored."""
    if type(raw) is not dict and not isinstance(raw, Mapping):
        raise InputError(f"event: must be an object, not {type(raw).__name__}")
    kind = raw.get("type")
    if not isinstance(kind, str):
        raise InputError("type: is missing" if kind is None else "type: must be text")
    if kind not in feedback_types and kind not in BUILT_IN_TYPES:
        raise InputError(f"type: {unknown('event type', ascii(kind)[1:-1], [*BUILT_IN_TYPES, *feedback_types])}")
    user, item, time, event_id = raw.get("user"), raw.get("item"), raw.get("time"), raw.get("id")
    try:  # as `checked` would, at half the cost
        event = Event(
            kind,
            None if user is None else check_id(user),
            None if item is None else check_id(item),
            None if time is None else parse_time(time),
            None if event_id is None else check_id(event_id),
        )
    except InputError:
        for key in ("user", "item", "time", "id"):
            checked(raw, key, parse_time if key == "time" else check_id)
        raise
    if not _PLAIN_KEYS.issuperset(raw):
        _add_details(event, raw)
    if event.user is None or event.item is None or kind == "merge":
        _require_subjects(event)
    return event


def checked(raw: Mapping[str, Any], key: str, check: Callable[[Any], T]) -> T | None:
    """`check` of an optional key's value, with the key named in any error."""
    value = raw.get(key)
    if value is None:
        return None
    try:
        return check(value)
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def _add_details(event: Event, raw: Mapping[str, Any]) -> None:
    """Most events have few of these keys, so only those that are there are looked at."""
    if not _ITEM_KEYS.isdisjoint(raw):
        _add_items(event, raw)
    for key in filter(_DETAILS.__contains__, raw):
        attribute, check = _DETAILS[key]
        setattr(event, attribute, checked(raw, key, check))
    if "fields" in raw:
        event.fields = checked(raw, "fields", _check_item_fields if event.type == "item" else check_fields)
    event.undated = raw.get("_undated") is True


def _add_items(event: Event, raw: Mapping[str, Any]) -> None:
    items, entries = checked(raw, "items", check_entries) or ([], [])
    if items:
        if event.item is not None and event.type not in ITEM_TYPES:
            raise InputError("items: give either item or items, not both")
        event.items = items
    if event.type == "impression":
        entries = entries or _packed_entries(raw, items, fields="_item_fields")
        event.item_fields = (fields_by_item(entries) or None) if entries else None
    elif event.type not in BUILT_IN_TYPES:
        event.value, event.quantity = checked(raw, "value", _check_amount), checked(raw, "quantity", _check_amount)
        if entries := entries or _packed_entries(raw, items, value="_values", quantity="_quantities"):
            event.item_values = _totals(entries, "value") or None
            event.item_quantities = _totals(entries, "quantity") or None


def check_entries(values: object) -> tuple[list[str], list[ItemEntry]]:
    """Checks a list of ids and of objects such as {"item": "a17"}. Returns all the ids, and the objects."""
    items, entries = [], []
    for place, value in enumerate(_check_sequence(values, MAX_ITEMS)):
        if type(value) is str or not isinstance(value, Mapping):
            items.append(check_id(value))
            continue
        try:
            if (item := checked(value, "item", check_id)) is None:
                raise InputError("item: is missing")
        except InputError as error:
            raise InputError(f"entry {place}: {error}") from None
        items.append(item)
        entries.append((item, value))
    return items, entries


def fields_by_item(entries: list[ItemEntry]) -> dict[str, Fields]:
    """The fields that hold for one list alone. A null counts as not given, and an item's first fields win."""
    found: dict[str, Fields] = {}
    for item, entry in entries:
        fields = _checked_entry(item, entry, "fields", _check_item_fields) or {}
        if given := {name: value for name, value in fields.items() if value is not None}:
            found.setdefault(item, given)
    if len(msgspec.json.encode(found)) > MAX_FIELD_BYTES:
        raise InputError(f"items: has more than {MAX_FIELD_BYTES} bytes of fields")
    return found


def _totals(entries: list[ItemEntry], key: str) -> dict[str, float]:
    """The sum of `key` over each item's entries."""
    totals: dict[str, float] = {}
    for item, entry in entries:
        if (amount := _checked_entry(item, entry, key, _check_amount)) is not None:
            totals[item] = totals.get(item, 0.0) + amount
            _checked_entry(item, {key: totals[item]}, key, _check_amount)
    return totals


def _checked_entry(item: str, entry: Mapping[str, Any], key: str, check: Callable[[Any], T]) -> T | None:
    try:
        return checked(entry, key, check)
    except InputError as error:
        raise InputError(f"items: {item}: {error}") from None


def _packed_entries(raw: Mapping[str, Any], items: list[str], **names: str) -> list[ItemEntry]:
    """The entries of an encoded `Event`, which holds each of their keys in an object of its own, under `names`."""
    entries: list[ItemEntry] = []
    for key, name in names.items():
        if by_item := checked(raw, name, _check_object):
            entries += [(item, {key: by_item[item]}) for item in dict.fromkeys(items) if item in by_item]
    return entries


def _check_amount(value: object) -> float | None:
    """A finite number, or text that is one. NaN and empty text, which tables give for no value, are None."""
    if isinstance(value, str) and not value:
        return None
    if isinstance(value, Real | Decimal | str) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            if not math.isinf(number := float(value)):
                return None if math.isnan(number) else number
    raise InputError("must be a finite number")


def _require_subjects(event: Event) -> None:
    if event.type in ITEM_TYPES:
        if event.item is None:
            raise InputError("item: is missing")
    elif event.user is None:
        raise InputError("user: is missing")
    elif event.type == "merge":
        if event.merged_from is None:
            raise InputError("from: is missing")
    elif event.type not in ("user", "delete_user") and not event.named_items:
        raise InputError("item: is missing")


def check_id(value: object, limit: int = MAX_ID_BYTES) -> str:
    """Text as it is; the numbers 7 and 7.0 as "7"."""
    if type(value) is str and 0 < len(value) <= limit and value.isascii():
        return value
    if isinstance(value, str):
        if not value:
            raise InputError("is empty")
        return _check_text(value, limit)
    if isinstance(value, bool) or not isinstance(value, Real | Decimal):
        raise InputError(f"must be text or a number, not {type(value).__name__}")
    if isinstance(value, Integral):
        if int(value).bit_length() > 512:
            raise InputError("is too large a number; send it as text")
        return str(int(value))
    number = float(value)
    if not abs(number) < 2**53:
        raise InputError(f"the number {number} cannot be held exactly; send it as text")
    return str(int(number)) if number.is_integer() else repr(number)


def check_ids(values: object, limit: int = MAX_ITEMS) -> list[str]:
    return [check_id(value) for value in _check_sequence(values, limit)]


def _check_sequence(values: object, limit: int) -> Collection[object]:
    values = _plain(values)
    if not isinstance(values, list | tuple | set | frozenset):
        raise InputError(f"must be a list, not {type(values).__name__}")
    if len(values) > limit:
        raise InputError(f"has {len(values)} entries; the limit is {limit}")
    return values


def _check_object(value: object) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"must be an object, not {type(value).__name__}")
    return value


def check_query_text(value: object) -> str:
    if not isinstance(value, str):
        raise InputError(f"must be text, not {type(value).__name__}")
    return _check_text(value, MAX_QUERY_BYTES)


def _check_text(text: str, limit: int) -> str:
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise InputError("is not valid Unicode") from None
    if size > limit:
        raise InputError(f"is longer than {limit} bytes")
    return str(text)


def _check_position(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Real) or value not in range(10_000):
        raise InputError("must be a whole number from 0 to 9999")
    return int(float(value))


def check_fields(fields: object) -> Fields:
    """Nested fields get dotted names, and a field that is NaN counts as not given.

    >>> check_fields({"stock": {"north": 3}, "price": math.nan})
    {'stock.north': 3}
    """
    if (clean := _copy_if_clean(fields)) is not None:
        return clean
    flat = _check_object(fields)
    if not _FLAT_TYPES.issuperset(map(type, flat.values())):
        flat = dict(_flattened(flat))
    if len(flat) > MAX_FIELDS:
        raise InputError(f"has {len(flat)} fields; the limit is {MAX_FIELDS}")
    clean = {
        check_id(name): value if type(value) is str and value.isascii() else checked(flat, name, _check_value)
        for name, value in flat.items()
        if type(value) is str or not _is_nan(value)
    }
    if len(msgspec.json.encode(clean)) > MAX_FIELD_BYTES:
        raise InputError(f"is larger than {MAX_FIELD_BYTES} bytes")
    return clean


def _copy_if_clean(fields: object) -> Fields | None:
    """A quick way for what most fields are: flat, of JSON's own types, and far within the limits of size."""
    try:
        packed = _encode(fields)
        clean = _decode_fields(packed) if len(packed) <= MAX_FIELD_BYTES // 8 else None
    except (TypeError, ValueError, OverflowError, RecursionError):
        return None
    return clean if clean == fields else None


def _flattened(fields: Mapping[Any, Any], prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        path = prefix + check_id(name)
        if not isinstance(value, Mapping):
            yield path, value
        elif depth < MAX_FIELD_DEPTH:
            yield from _flattened(value, f"{path}.", depth + 1)
        else:
            raise InputError(f"{path}: is nested more than {MAX_FIELD_DEPTH} levels deep")


def _is_nan(value: object) -> bool:
    """Also true for pandas' NaT, which is a date."""
    return value.is_nan() if isinstance(value, Decimal) else isinstance(value, float | date | Real) and value != value


def _check_value(value: object) -> Any:
    if type(value) is float and math.isfinite(value):
        return value
    value = _plain(value)
    if not isinstance(value, (list, tuple)):
        return check_scalar(value)
    if len(value) > MAX_VALUES:
        raise InputError(f"has {len(value)} values; the limit is {MAX_VALUES}")
    return [check_scalar(each) for each in value if each is not None]


def check_scalar(value: object) -> str | float | bool:
    if isinstance(value, str):
        return _check_text(value, MAX_FIELD_BYTES)
    value = float(value) if isinstance(value, Decimal) else _plain(value)
    if isinstance(value, date):
        return format_time(parse_time(value))
    if not isinstance(value, int | float):
        raise InputError(f"must be text, a number, a boolean or a flat list of them, not {type(value).__name__}")
    if not (-(2**63) <= value < 2**63 if isinstance(value, int) else math.isfinite(value)):
        raise InputError("must be a finite number of at most 64 bits")
    return value


def _check_item_fields(raw: object) -> Fields:
    fields = check_fields(raw)
    checked(fields, "published", parse_time)
    checked(fields, "expires", parse_time)
    if fields.get("hidden") is not None:
        fields["hidden"] = checked(fields, "hidden", _check_flag)
    checked(fields, "embedding", _check_vector)
    return fields


def _check_flag(value: object) -> bool:
    try:
        return msgspec.convert(value, bool, strict=False)
    except msgspec.ValidationError:
        raise InputError("must be true or false") from None


def _check_vector(value: object) -> None:
    if not isinstance(value, list) or any(isinstance(each, str | bool) for each in value):
        raise InputError("must be a list of numbers")


def _plain(value: object) -> object:
    """NumPy's arrays and scalars as Python's own."""
    return value.tolist() if hasattr(value, "tolist") else value


# The keys that mean the same on every type of event, each with its attribute and its check.
_DETAILS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "position": ("position", _check_position),
    "request": ("request", lambda value: check_id(value, MAX_REQUEST_BYTES)),
    "scenario": ("scenario", check_id),
    "variant": ("variant", check_id),
    "query": ("query", lambda value: check_query_text(value) or None),
    "context": ("context", lambda value: check_fields(value) or None),
    "from": ("merged_from", check_id),
    "_public_arrival": ("public_arrival", parse_time),
}
