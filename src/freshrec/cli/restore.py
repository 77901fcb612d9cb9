from pathlib import Path

import click

from freshrec.cli.options import with_settings
from freshrec.core.settings import Settings


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@with_settings("data", "redis", "kafka")
def restore(settings: Settings, file: Path) -> None:
    """Fill an empty folder or Redis from a backup of either."""
    from freshrec.streams.admin import backup

    backup.restore(settings, file)
    click.echo(f"Restored {file}")
