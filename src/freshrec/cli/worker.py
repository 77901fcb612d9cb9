import click

from freshrec.cli.options import with_settings
from freshrec.cli.source_topics import source_mappers
from freshrec.core.settings import Settings


@click.command()
@with_settings("kafka", "redis", "topic", "host")
@click.option("--port", type=click.IntRange(1, 65535), metavar="N", help="Serve /healthz, /readyz and /metrics here.")
@click.option(
    "--accept-gap",
    is_flag=True,
    help="Accept that events are missing from Kafka: move the stored offsets to those that it has, and exit.",
)
def worker(settings: Settings, port: int | None, accept_gap: bool) -> None:
    """Learn from Kafka's events and keep the state in Redis."""
    from freshrec.cli.running import collect_rarely, start_logging, stop_event
    from freshrec.serving.http.probes import serve_probes
    from freshrec.serving.warming import warm_up
    from freshrec.streams.admin import gaps
    from freshrec.streams.runtime.worker import Worker

    start_logging(settings)
    mappers = source_mappers(settings)
    if accept_gap:
        for (topic, partition), offset in gaps.accept_gap(settings).items():
            click.echo(f"{topic}/{partition} now starts at offset {offset}")
        return
    process = Worker(settings, mappers, stop_event())
    if port:
        settings.server.port = port
        serve_probes(settings, process.health)
    warm_up(settings)  # before it takes partitions from workers that are warm
    collect_rarely()
    process.run()
