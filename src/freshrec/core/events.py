"""The one shape of an event, and the checks that every event passes whichever way it arrives."""

import math
from collections.abc import Callable, Collection, Mapping
from datetime import date
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, TypeVar

import msgspec

from freshrec.core.errors import InputError, unknown
from freshrec.core.times import format_time, parse_time

MAX_ID_BYTES = 256
MAX_REQUEST_BYTES = 8192
MAX_ITEMS = 1000
MAX_FIELDS = 200
MAX_VALUES = 4096
MAX_FIELD_BYTES = 256 * 1024
MAX_QUERY_BYTES = 1024

ITEM_TYPES = frozenset({"item", "delete_item"})
UPDATE_TYPES = ITEM_TYPES | {"user", "merge", "delete_user"}  # those that replace or remove state
BUILT_IN_TYPES = UPDATE_TYPES | {"impression"}
# Events that only the product makes. No check lets one in from outside.
HANDOVER = "(handover)"  # a merged user's state or late event, on its way to its new owner
ERASED = "(erased)"  # holds the place of a deleted user's event in the embedded log
_PLAIN_KEYS = frozenset({"type", "user", "item", "time", "id"})

Fields = dict[str, Any]
T = TypeVar("T")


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
    if items := checked(raw, "items", check_ids):
        if event.item is not None and event.type not in ITEM_TYPES:
            raise InputError("items: give either item or items, not both")
        event.items = items
    event.position = checked(raw, "position", _check_position)
    event.request = checked(raw, "request", lambda value: check_id(value, MAX_REQUEST_BYTES))
    event.scenario = checked(raw, "scenario", check_id)
    event.variant = checked(raw, "variant", check_id)
    event.query = checked(raw, "query", check_query_text) or None
    event.context = checked(raw, "context", check_fields) or None
    event.fields = checked(raw, "fields", _check_item_fields if event.type == "item" else check_fields)
    event.merged_from = checked(raw, "from", check_id)
    event.public_arrival = checked(raw, "_public_arrival", parse_time)
    event.undated = raw.get("_undated") is True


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
    values = _plain(values)
    if not isinstance(values, list | tuple | set | frozenset):
        raise InputError(f"must be a list, not {type(values).__name__}")
    if len(values) > limit:
        raise InputError(f"has {len(values)} entries; the limit is {limit}")
    return [check_id(value) for value in values]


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
    if not isinstance(fields, Mapping):
        raise InputError(f"must be an object, not {type(fields).__name__}")
    if len(fields) > MAX_FIELDS:
        raise InputError(f"has {len(fields)} fields; the limit is {MAX_FIELDS}")
    clean = {
        check_id(name): value if type(value) is str and value.isascii() else checked(fields, name, _check_value)
        for name, value in fields.items()
    }
    if len(msgspec.json.encode(clean)) > MAX_FIELD_BYTES:
        raise InputError(f"is larger than {MAX_FIELD_BYTES} bytes")
    return clean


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
