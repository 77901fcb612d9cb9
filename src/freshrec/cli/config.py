"""`freshrec config check`."""

import re
from collections.abc import Iterator
from typing import Any

import click
import msgspec

from freshrec.cli.options import with_settings
from freshrec.core.errors import InputError
from freshrec.core.plugins import load_plugins
from freshrec.core.settings import Settings
from freshrec.core.settings.plugins import PluginSettings
from freshrec.core.settings.section import Seconds
from freshrec.core.times import format_duration

MASK = "***"
_SECRET_NAME = re.compile(r"(\w+_)?(password|secret|token|key)s?")
_SECRET_IN_URL = re.compile(r"(?<=://).*(?=@)|(?<=password=)[^&]*", re.DOTALL)


@click.group()
def config() -> None:
    """Check the settings."""


@config.command()
@with_settings()
def check(settings: Settings) -> None:
    """Check the config and the FRESHREC_* variables, and print what differs from the defaults, secrets masked."""
    from freshrec.importing.checks import check_replay
    from freshrec.importing.sources.registry import check_registry
    from freshrec.importing.sources.topic import topic_mappers
    from freshrec.recall.text.encoders import TextEncoders
    from freshrec.serving.definitions import check_scenarios

    load_plugins(settings)
    check_scenarios(settings)
    for name, source in settings.sources.items():
        try:
            check_replay(source, settings)
            if source.registry:
                check_registry(source)
        except InputError as error:
            raise InputError(f"setting sources.{name}: {error}") from None
    topic_mappers(settings)
    if settings.text.model:
        TextEncoders(settings.text, repeatable=False)
    lines = list(_changes(settings, ""))
    click.echo("\n".join(["# Valid. " + ("These differ from the defaults:" if lines else "All are defaults."), *lines]))


def _changes(section: msgspec.Struct, path: str) -> Iterator[str]:
    """Lines of TOML."""
    defaults = type(section)()
    for field in msgspec.structs.fields(section):
        value, name = getattr(section, field.name), path + field.encode_name
        if value == getattr(defaults, field.name):
            continue
        if isinstance(value, msgspec.Struct):
            yield from _changes(value, f"{name}.")
        elif _SECRET_NAME.fullmatch(field.name):
            yield f'{name} = "{MASK}"'
        elif isinstance(section, PluginSettings) and field.name == "options":  # any of them may be a secret
            yield f"{name} = {_toml(dict.fromkeys(value, MASK))}"
        elif isinstance(value, dict) and all(isinstance(each, msgspec.Struct) for each in value.values()):
            for key, each in value.items():
                yield from list(_changes(each, f"{name}.{_key(key)}.")) or [f"{name}.{_key(key)} = {{}}"]
        else:
            yield f"{name} = {_toml(value)}"


def _toml(value: Any) -> str:
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_key(key)} = {_toml(each)}" for key, each in value.items() if each is not None) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml, value)) + "]"
    if isinstance(value, Seconds):
        value = format_duration(value)
    return msgspec.json.encode(_SECRET_IN_URL.sub(MASK, value) if isinstance(value, str) else value).decode()


def _key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else msgspec.json.encode(name).decode()
