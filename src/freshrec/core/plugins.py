"""Plug-ins, which are users' own recall channels and re-ranking rules: their protocols, and how they are loaded."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any, NamedTuple, Protocol

import msgspec

from freshrec.core.errors import InputError, unknown
from freshrec.core.queries import Entry
from freshrec.core.settings import Settings
from freshrec.core.settings.plugins import PluginSettings

# The built-in channels, and the other labels that stand in a channel's place in results, metrics and reports.
RESERVED_NAMES = frozenset(
    {"itemcf", "usercf", "tags", "embedding", "text", "tree", "repeat", "fresh", "rate", "trending"}
    | {"words", "pinned", "none", "blend", "ranker", "deep", "dislikes", "interactions", "popularity", "situation"}
)
MAX_CHANNELS = 16  # each takes one bit of a candidate's record of the channels that offered it
_METHOD_OF_GROUP = {"freshrec.channels": "recall", "freshrec.rules": "rerank"}


def _no_fields(item: str) -> Mapping[str, Any]:
    return {}


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """What a plug-in is told about the list that is being made."""

    kind: str = "recommend"  # or "recall", "rank", "similar", "together", "trending", "search"
    user: str | None = None
    history: Sequence[str] = ()  # the ids of the items that the user liked, newest first
    user_fields: Mapping[str, Any] = field(default_factory=dict)
    context: Mapping[str, Any] = field(default_factory=dict)
    now: float = 0.0  # in seconds since 1970; in a replay it is the time of the events
    fields_of: Callable[[str], Mapping[str, Any]] = _no_fields  # an item's fields, which are empty if it is unknown


class Channel(Protocol):
    """A recall channel, which proposes candidates."""

    @property
    def name(self) -> str: ...

    def recall(self, request: Request, n: int) -> Mapping[str, float]:
        """Returns at most n item ids, each with a score of zero or more. A higher score is better."""


class Rule(Protocol):
    """A re-ranking rule, which may reorder, rescore or drop candidates, but not add one."""

    @property
    def name(self) -> str: ...

    def rerank(self, request: Request, entries: Sequence[Entry]) -> Iterable[Entry]:
        """Takes the candidates, best first, and returns those to keep, in the order in which to show them."""


class Plugins(NamedTuple):
    """The enabled plug-ins. Those that the config names come last, in its order; the others are in order of name."""

    channels: tuple[Channel, ...] = ()
    rules: tuple[Rule, ...] = ()


class _Registration(NamedTuple):
    path: str
    method: str  # the one that the entry point's group requires


_loaded: dict[bytes, Plugins] = {}


def load_plugins(settings: Settings) -> Plugins:
    """Returns the installed and configured plug-ins. A process makes them once for the same `plugins` settings."""
    key = msgspec.json.encode(settings.plugins)
    if key not in _loaded:
        _loaded[key] = _load_all(settings.plugins)
    return _loaded[key]


def installed_names() -> list[str]:
    """Returns the names that entry points register."""
    return sorted(_installed())


def _load_all(configured: Mapping[str, PluginSettings]) -> Plugins:
    installed = _installed()
    made: dict[str, list[Any]] = {method: [] for method in _METHOD_OF_GROUP.values()}
    for name in [*sorted(installed.keys() - configured.keys()), *configured]:
        settings = configured.get(name, PluginSettings())
        if settings.path is None and name not in installed:
            raise InputError(f"setting plugins.{name}: has no class, and is an {unknown('plug-in', name, installed)}")
        if settings.enabled:
            try:
                plugin, methods = _load(name, settings, [] if settings.path else installed[name])
            except InputError as error:
                raise InputError(f"plug-in {name!r}: {error}") from error.__cause__
            for method in methods:
                made[method].append(plugin)
    if len(made["recall"]) > MAX_CHANNELS:
        raise InputError(f"setting plugins: {len(made['recall'])} channels are enabled; the most is {MAX_CHANNELS}")
    return Plugins(tuple(made["recall"]), tuple(made["rerank"]))


def _installed() -> dict[str, list[_Registration]]:
    installed: dict[str, list[_Registration]] = {}
    for group, method in _METHOD_OF_GROUP.items():
        for entry in entry_points(group=group):
            installed.setdefault(entry.name, []).append(_Registration(entry.value, method))
    return installed


def _load(name: str, settings: PluginSettings, registrations: list[_Registration]) -> tuple[Any, set[str]]:
    """Returns the plug-in and its methods. One that the config names by class is whatever its methods make it."""
    _check_name(name)
    paths = [settings.path] if settings.path else sorted({each.path for each in registrations})
    if len(paths) > 1:
        raise InputError(f"is registered as {' and as '.join(paths)}; choose one with the setting plugins.{name}.class")
    plugin = _construct(paths[0], settings.options)
    if (own_name := getattr(plugin, "name", None)) != name:
        raise InputError(f"{paths[0]} must have name = {name!r}, as it is registered, but has {own_name!r}")
    methods = {each.method for each in registrations} or {
        method for method in _METHOD_OF_GROUP.values() if hasattr(plugin, method)
    }
    if not methods:
        raise InputError(f"{paths[0]} needs a method recall(request, n) or rerank(request, entries)")
    for method in methods:
        _check_method(plugin, paths[0], method)
    return plugin, methods


def _check_name(name: str) -> None:
    """Raises `InputError` unless a plug-in may have this name."""
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", name):
        raise InputError("a name is a lower-case letter and up to 39 more lower-case letters, digits or underscores")
    if name in RESERVED_NAMES:
        raise InputError("a built-in channel or stage has that name")


def _construct(path: str, options: Mapping[str, Any]) -> Any:
    try:
        plugin_class = resolve_name(path)
    except Exception as error:
        raise InputError(f"cannot import {path}: {type(error).__name__}: {error}") from error
    try:
        return plugin_class(**options)
    except Exception as error:
        raise InputError(f"cannot construct {path}: {type(error).__name__}: {error}") from error


def _check_method(plugin: Any, path: str, name: str) -> None:
    wanted = "recall(request, n)" if name == "recall" else "rerank(request, entries)"
    try:
        inspect.signature(method := getattr(plugin, name)).bind(None, None)
    except (AttributeError, TypeError):
        raise InputError(f"{path} needs a method {wanted}") from None
    if inspect.iscoroutinefunction(method):
        raise InputError(f"{path}: the method {wanted} must not be async")
