"""Reads settings from flags, then `FRESHREC_*` variables, then `freshrec.toml`."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

import msgspec
from msgspec import inspect

from freshrec.core.errors import InputError, unknown
from freshrec.core.settings import Settings
from freshrec.core.settings.section import Seconds
from freshrec.core.times import parse_duration

DEFAULT_FILE = Path("freshrec.toml")
PREFIX = "FRESHREC_"
# Variables named after a flag, for the setting that the flag sets.
_FLAGS = {"kafka": "kafka.servers", "redis": "redis.url", "host": "server.host", "port": "server.port"}
_TREE = inspect.type_info(Settings)


def load_settings(file: str | Path | None = None, flags: Mapping[str, Any] | None = None) -> Settings:
    """Returns the settings. `flags` has dotted keys, such as "server.port"; a flag that is None was not given."""
    named = file or os.environ.get(f"{PREFIX}CONFIG")
    tree = _read_file(Path(named or DEFAULT_FILE)) if named or DEFAULT_FILE.exists() else {}
    for path, value in [*_read_environment().items(), *(flags or {}).items()]:
        if value is not None:
            _put(tree, path.split("."), value)
    return make_settings(tree)


def make_settings(tree: Mapping[str, Any]) -> Settings:
    """Returns the settings of nested dicts that are shaped like the config file."""
    _check_keys(tree, _TREE, "")
    for field in msgspec.structs.fields(Settings):  # one named table at a time, because msgspec would not name it
        if get_origin(field.type) is dict and isinstance(tables := tree.get(field.name), Mapping):
            for name, table in tables.items():
                _convert(table, get_args(field.type)[1], f"{field.name}.{name}")
    return _convert(tree, Settings, "")


def _convert(value: object, kind: Any, path: str) -> Any:
    try:
        return msgspec.convert(value, kind, strict=False, dec_hook=_decode_duration)
    except msgspec.ValidationError as error:
        cause, _, inner = str(error).partition(" - at `$")
        place = (path + inner.rstrip("`")).lstrip(".")
        raise InputError(f"setting {place}: {cause}" if place else f"setting {cause}") from None


def _decode_duration(_: type, value: object) -> Seconds:
    return Seconds(parse_duration(value))


def _read_file(path: Path) -> dict[str, Any]:
    try:
        tree = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        _check_keys(tree, _TREE, "")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None
    return tree


def _read_environment() -> dict[str, Any]:
    """`FRESHREC_LIMITS_ITEMS` sets `limits.items`. A list has commas between its values, or is JSON."""
    paths = _paths(_TREE, "")
    names = {path.replace(".", "_"): path for path in paths} | _FLAGS
    values = {}
    for name, path in names.items():
        variable = PREFIX + name.upper()
        if text := os.environ.get(variable):
            values[path] = _read_variable(variable, text, paths[path])
    return values


def _read_variable(variable: str, text: str, kind: inspect.Type) -> Any:
    if not isinstance(kind, inspect.CollectionType | inspect.DictType):
        return text
    if not text.startswith(("[", "{")):
        return [part.strip() for part in text.split(",")]
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        raise InputError(f"{variable}: {error}") from None


def _paths(kind: inspect.Type, path: str) -> dict[str, inspect.Type]:
    if not isinstance(kind, inspect.StructType):
        return {path.rstrip("."): kind}
    return {k: v for field in kind.fields for k, v in _paths(field.type, f"{path}{field.encode_name}.").items()}


def _put(tree: dict[str, Any], path: list[str], value: Any) -> None:
    for name in path[:-1]:
        tree = tree.setdefault(name, {})
        if not isinstance(tree, dict):
            raise InputError(f"setting {name}: must be a table")
    tree[path[-1]] = value


def _check_keys(value: Any, kind: inspect.Type, path: str) -> None:
    """Refuses an unknown key and suggests the nearest one, which msgspec would not do."""
    if isinstance(kind, inspect.StructType) and isinstance(value, Mapping):
        known = {field.encode_name: field.type for field in kind.fields}
        for name, inner in value.items():
            if name not in known:
                raise unknown("setting", f"{path}{name}", [path + each for each in known])
            _check_keys(inner, known[name], f"{path}{name}.")
    elif isinstance(kind, inspect.DictType) and isinstance(value, Mapping):
        for name, inner in value.items():
            _check_keys(inner, kind.value_type, f"{path}{name}.")
    elif isinstance(kind, inspect.CollectionType) and isinstance(value, list | tuple):
        for inner in value:
            _check_keys(inner, kind.item_type, path)
