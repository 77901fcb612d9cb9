"""Flags that several commands share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from freshrec.core.config import load_settings

Command = Callable[..., None]

_FLAGS = {
    "data": ("data", "DIR", "The folder that holds embedded state."),
    "kafka": ("kafka.servers", "HOST:PORT", "Kafka's bootstrap servers."),
    "redis": ("redis.url", "URL", "Redis, such as redis://127.0.0.1:6379."),
    "topic": ("kafka.topic", "NAME", "The topic of events.  [default: freshrec.events]"),
    "host": ("server.host", "ADDRESS", "The address to listen on.  [default: 127.0.0.1]"),
    "port": ("server.port", "N", "The port to listen on.  [default: 8000]"),
}


def with_settings(*flags: str) -> Callable[[Command], Command]:
    """Adds `--config` and the named flags to a command, and hands it their sum as `settings`."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(config: str | None, **arguments: Any) -> None:
            given = {_FLAGS[flag][0]: arguments.pop(flag) for flag in flags}
            settings = load_settings(config, given)
            # A flag that names one runtime overrides a variable or a file that names the other.
            if given.get("data") and not (given.get("redis.url") or given.get("kafka.servers")):
                settings.redis.url = settings.kafka.servers = None
            elif not given.get("data") and (given.get("redis.url") or given.get("kafka.servers")):
                settings.data = None
            command(settings=settings, **arguments)

        decorated = click.option("--config", metavar="FILE", help="The settings.  [default: freshrec.toml]")(run)
        for flag in reversed(flags):
            decorated = click.option(f"--{flag}", metavar=_FLAGS[flag][1], help=_FLAGS[flag][2])(decorated)
        return decorated

    return decorate
