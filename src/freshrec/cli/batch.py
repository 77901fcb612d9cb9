import os
import signal
from pathlib import Path

import click

from freshrec.cli.options import with_settings
from freshrec.core.settings import Settings

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@with_settings("data", "redis")
@click.option("--out", required=True, type=_FILE, help="The file to write: .parquet, .csv or .jsonl.")
@click.option("--users", type=_FILE, help="Only these users: an id a line, or a table with a `user` column.")
@click.option("--similar", is_flag=True, help="For every item, the items like it.")
@click.option("--scenario", metavar="NAME", help="A scenario or an experiment.")
@click.option("-n", type=int, help="Items in a list.  [default: the scenario's, or 10]")
@click.option("--at", metavar="TIME", help="The time of the lists.  [default: now]")
@click.option("--processes", type=click.IntRange(min=1), metavar="N", help="[default: one a core]")
def batch(
    settings: Settings, out: Path, users: Path | None, similar: bool, processes: int | None, **options: object
) -> None:
    """Write every user's list to a file, while servers and workers run."""
    from freshrec.serving.batch.lists import write_lists

    if users and similar:
        raise click.UsageError("give either --users or --similar")
    if processes and processes > 1 and not hasattr(os, "fork"):
        raise click.UsageError("--processes: this system cannot fork, so it can run only one")
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the unfinished file is removed
    try:
        written = write_lists(settings, out, options, users=users, similar=similar, processes=processes or _cores())
    finally:
        signal.signal(signal.SIGTERM, handler)
    click.echo(f"Wrote {out}: {written.lists:,} lists, {written.rows:,} rows")


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return (os.cpu_count() or 1) if hasattr(os, "fork") else 1
