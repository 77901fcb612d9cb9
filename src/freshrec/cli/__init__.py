"""The command line. Each command lives in the module of its name, and imports what it needs when it runs."""

from importlib import import_module
from typing import Any

import click

from freshrec.core.errors import FreshrecError

COMMANDS = (
    "demo",
    "serve",
    "worker",
    "trainer",
    "replay",
    "evaluate",
    "batch",
    "export",
    "backup",
    "restore",
    "rebuild",
    "inspect",
    "config",
)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"freshrec.cli.{cmd_name}"), cmd_name) if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FreshrecError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=Commands)
@click.version_option(package_name="freshrec")
def main() -> None:
    """A streaming recommender that answers from state that is milliseconds old."""
