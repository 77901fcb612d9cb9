from pathlib import Path
from typing import BinaryIO

import click

from freshrec.cli.options import with_settings
from freshrec.cli.source_topics import source_mappers
from freshrec.core.settings import Settings


@click.command()
@click.argument("file", type=click.File("wb"), required=False)
@with_settings("data", "kafka", "redis", "topic")
@click.option(
    "--vectors",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the item vectors instead, to this .parquet, .csv or .jsonl.",
)
def export(settings: Settings, file: BinaryIO | None, vectors: Path | None) -> None:
    """Write the event log as JSON Lines, to FILE or standard output. Deleted users are left out."""
    if vectors and file:
        raise click.UsageError("give either FILE, for the events, or --vectors FILE")
    if vectors:
        _export_vectors(settings, vectors)
        return
    from freshrec.streams.admin.export import export_events

    file = file or click.get_binary_stream("stdout")
    for lines in export_events(settings, {} if settings.data else source_mappers(settings)):
        file.write(lines)


def _export_vectors(settings: Settings, path: Path) -> None:
    from freshrec.serving.batch.vectors import write_vectors

    exported = write_vectors(settings, path)
    origin = f"version {exported.version} of the towers" if exported.version else "towers that are not trained yet"
    click.echo(f"Wrote {path}: {exported.items:,} vectors, from {origin}")
