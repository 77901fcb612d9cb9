from pathlib import Path

import click

from freshrec.cli.options import with_settings
from freshrec.core.settings import Settings


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@with_settings("data", "redis", "kafka")
def backup(settings: Settings, file: Path) -> None:
    """Write the state to FILE, while servers and workers run."""
    from freshrec.streams.admin.backup import back_up

    click.echo(f"Wrote {file}: {back_up(settings, file):,} bytes")
