"""Parses a query string or a JSON body into typed options, which `check_query` then validates."""

from typing import Any
from urllib.parse import parse_qsl

import msgspec

from freshrec.core.errors import InputError

MAX_PARAMETERS = 12_000
ID_LISTS = frozenset({"item", "items", "recent", "exclude"})  # an id may hold commas, so these repeat the key
NAME_LISTS = frozenset({"channels", "fields"})
OBJECTS = frozenset({"filter", "seen", "context", "at_most", "frequency_cap"})
OBJECT_LISTS = frozenset({"boosts", "pins"})
_SCALARS: dict[str, type] = {"n": int, "explain": bool, "ordered": bool, "diversity": float}


def read_pairs(query_string: bytes) -> list[tuple[str, str]]:
    try:
        return parse_qsl(query_string.decode(), keep_blank_values=True, errors="strict", max_num_fields=MAX_PARAMETERS)
    except UnicodeDecodeError:
        raise InputError("query string: is not valid UTF-8") from None
    except ValueError:
        raise InputError(f"query string: has more than {MAX_PARAMETERS} parameters") from None


def read_options(query_string: bytes) -> dict[str, Any]:
    """
    >>> read_options(b"n=3&exclude=a,b&exclude=c&channels=tags,itemcf")
    {'n': 3, 'exclude': ['a,b', 'c'], 'channels': ['tags', 'itemcf']}
    """
    options: dict[str, Any] = {}
    for name, text in read_pairs(query_string):
        if name in ID_LISTS:
            options.setdefault(name, []).append(text)
        elif name in NAME_LISTS:
            options.setdefault(name, []).extend(text.split(","))
        elif name in options:
            raise InputError(f"{name[:80]}: is given twice")
        elif name in OBJECTS:
            options[name] = read_object(name, text)
        elif name in OBJECT_LISTS:
            options[name] = _read_json(name, text, list, "array")
        else:
            options[name] = _typed(text, _SCALARS[name]) if name in _SCALARS else text
    return options


def read_object(place: str, text: str | bytes) -> dict[str, Any]:
    return _read_json(place, text, dict, "object")


def _read_json(place: str, text: str | bytes, kind: type, called: str) -> Any:
    try:
        return msgspec.json.decode(text, type=kind)
    except RecursionError:
        raise InputError(f"{place}: is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{place}: must be a JSON {called}: {error}") from None


def _typed(text: str, kind: type) -> Any:
    try:
        return msgspec.convert(text, kind, strict=False)
    except msgspec.ValidationError:
        return text
