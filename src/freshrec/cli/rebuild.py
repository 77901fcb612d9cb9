import click

from freshrec.cli.options import with_settings
from freshrec.core.settings import Settings


@click.command()
@with_settings("data", "kafka", "redis", "topic")
@click.option("--partial", is_flag=True, help="Go ahead though the log no longer begins with the first event.")
def rebuild(settings: Settings, partial: bool) -> None:
    """Make the state anew from the event log, with today's settings: a data folder's, or under a new Redis prefix."""
    from freshrec.streams.admin import gaps, rebuild

    if settings.data:
        rebuild.rebuild(settings, partial)
        click.echo(f"Rebuilt {settings.data}")
    elif settings.kafka.servers and settings.redis.url:
        gaps.begin_rebuild(settings, partial)
        click.echo(f"Start workers with redis.prefix = {settings.redis.prefix!r}; they read the events from Kafka")
    else:
        raise click.UsageError("give --data DIR, or --kafka HOST:PORT and --redis URL")
