"""The merchandising rules that a query or a scenario may hold, and their checks."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Annotated, Any

import msgspec

from freshrec.core.errors import InputError
from freshrec.core.events import MAX_FIELDS, MAX_ITEMS, check_id, checked
from freshrec.core.filters import parse_filter
from freshrec.core.times import parse_duration

MAX_BOOSTS = 20  # in a query
_FOREVER = 1e15  # seconds; JSON has no infinity

_Count = Annotated[int, msgspec.Meta(ge=1)]


class Boost(msgspec.Struct, forbid_unknown_fields=True):
    """Multiplies the score of the candidates that meet a filter."""

    filter: dict[str, Any]
    factor: Annotated[float, msgspec.Meta(gt=0, le=1e9)]

    def __post_init__(self) -> None:
        parse_filter(self.filter)


class Pin(msgspec.Struct, forbid_unknown_fields=True):
    """Holds a position of the first page for an item."""

    item: str | int
    position: Annotated[int, msgspec.Meta(ge=0, lt=MAX_ITEMS)] = 0
    even_if_seen: bool = False

    def __post_init__(self) -> None:
        check_id(self.item)


class FrequencyCap(msgspec.Struct, forbid_unknown_fields=True):
    """Leaves out an item that the user was shown `times` times `within` a duration, and did not act on."""

    times: _Count
    within: Any  # seconds, once checked

    def __post_init__(self) -> None:
        if (seconds := checked({"within": self.within}, "within", parse_duration)) is None:
            raise InputError("within: is missing")
        self.within = min(seconds, _FOREVER)


def check_boosts(value: object) -> list[Boost]:
    return _convert(value, Annotated[list[Boost], msgspec.Meta(max_length=MAX_BOOSTS)])


def check_pins(value: object) -> list[Pin]:
    return check_positions(_convert(value, list[Pin]))


def check_positions(pins: Sequence[Pin]) -> list[Pin]:
    if len({pin.position for pin in pins}) < len(pins):
        raise InputError("each needs a position of its own")
    return list(pins)


def check_at_most(value: object) -> dict[str, int]:
    limits = _convert(value, Annotated[dict[str, _Count], msgspec.Meta(max_length=MAX_FIELDS)])
    return {check_id(field): limit for field, limit in limits.items()}


def check_diversity(value: object) -> float:
    return _convert(value, Annotated[float, msgspec.Meta(ge=0, le=1)])


def check_frequency_cap(value: object) -> FrequencyCap:
    return _convert(value, FrequencyCap)


def _convert(value: object, kind: Any) -> Any:
    try:
        return msgspec.convert(msgspec.to_builtins(value, builtin_types=[timedelta], enc_hook=_plain), kind)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$")
        raise InputError(f"{place.strip('.`')}: {cause}" if place else cause) from None
    except RecursionError:
        raise InputError("is nested too deeply") from None


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise InputError(f"cannot hold a {type(value).__name__}")
