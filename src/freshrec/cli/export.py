from typing import BinaryIO

import click

from freshrec.cli.options import with_settings
from freshrec.cli.source_topics import source_mappers
from freshrec.core.settings import Settings


@click.command()
@click.argument("file", type=click.File("wb"), default="-")
@with_settings("data", "kafka", "redis", "topic")
def export(settings: Settings, file: BinaryIO) -> None:
    """Write the event log as JSON Lines, to FILE or standard output. Deleted users are left out."""
    from freshrec.streams.admin.export import export_events

    for lines in export_events(settings, {} if settings.data else source_mappers(settings)):
        file.write(lines)
