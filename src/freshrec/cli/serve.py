"""`freshrec serve`."""

import logging
import sys
from contextlib import ExitStack, nullcontext

import click
from msgspec.structs import replace

from freshrec.cli.machine import usable_cores, usable_memory
from freshrec.cli.options import with_settings
from freshrec.cli.running import collect_rarely, start_logging, stop_event, switch_often
from freshrec.cli.source_topics import source_mappers
from freshrec.core.errors import InputError
from freshrec.core.settings import Settings

# By default. Scaled out, a process needs more memory, since it shares no models with the others.
MOST_PROCESSES, EMBEDDED_BYTES, SCALED_BYTES = 8, 1 << 30, 4 << 30

logger = logging.getLogger(__name__)

key_option = click.option(
    "--key", envvar="FRESHREC_KEY", show_envvar=True, metavar="KEY", help="An admin key, beside those in the settings."
)


def with_key(settings: Settings, key: str | None) -> Settings:
    if key is None:
        return settings
    try:
        return replace(settings, server=replace(settings.server, admin_keys=(*settings.server.admin_keys, key)))
    except ValueError as error:
        raise InputError(f"--key: {error}") from None


@click.command()
@with_settings("data", "kafka", "redis", "topic", "host", "port")
@key_option
@click.option(
    "--processes",
    type=click.IntRange(1, 256),
    help="How many processes answer queries.  [default: one for each core, up to 8]",
)
def serve(settings: Settings, key: str | None, processes: int | None) -> None:
    """Takes events and answers queries over HTTP, with a dashboard.

    With --data it is the whole recommender, durable in that folder. With --kafka and --redis it answers from what
    `freshrec worker` stores. With none of them it keeps everything in memory, and forgets it when it stops.
    """
    settings, scaled = with_key(settings, key), _is_scaled(settings)
    start_logging(settings)
    stop, processes = stop_event(), _processes(settings, processes or settings.server.processes)

    from freshrec.serving.answers import Answers
    from freshrec.serving.definitions import check_scenarios
    from freshrec.serving.http.followers import Followers
    from freshrec.serving.http.server import Server
    from freshrec.serving.warming import warm_up
    from freshrec.streams.runtime.embedded import EmbeddedRuntime
    from freshrec.streams.runtime.protocol import Leader
    from freshrec.streams.runtime.trainer_process import is_worth_a_process

    check_scenarios(settings)
    trainer = "freshrec.cli.folder_trainer" if processes > 1 and is_worth_a_process(settings) else None
    if settings.embedding.enabled and not (scaled or trainer):
        import freshrec.training.tower_loss  # noqa: F401  (left to the trainer, loading torch would stall queries)
    collect_rarely()
    switch_often()
    server = Server(settings)
    followers = Followers(server, processes - 1, "freshrec.cli.follower") if processes > 1 else None
    with server, followers or nullcontext(), ExitStack() as running:
        runtime: Leader
        logger.info("listening; the first start also compiles kernels", extra={"url": server.url})
        if scaled:
            from freshrec.serving.agent import ServingAgent
            from freshrec.streams.runtime.scaled import ScaledRuntime

            source_mappers(settings)  # refuses sources that the workers would refuse
            runtime = running.enter_context(ScaledRuntime(settings))
        else:
            if settings.data is None:
                logger.warning("nothing is saved: give --data DIR, or --kafka and --redis")
            embedded = EmbeddedRuntime(settings, settings.data, trainer=trainer, preloads=True)
            runtime = running.enter_context(embedded)
            server.service.metrics.trainer = embedded.trainer
        if followers:
            followers.follow(runtime)
        answers = Answers(runtime)
        warm_up(settings)
        if scaled:
            running.enter_context(ServingAgent(settings, answers))
        running.callback(server.stop)  # requests end before the runtime closes
        if followers:
            running.callback(followers.stop)
            followers.start(stop)
        server.service.open(answers)
        logger.info("serving", extra={"url": server.url})
        stop.wait()
    logger.info("stopped")


def _processes(settings: Settings, wanted: int | None) -> int:
    if sys.platform == "linux" and (settings.data or settings.redis.url):
        room = usable_memory() // (SCALED_BYTES if settings.redis.url else EMBEDDED_BYTES)
        return wanted or max(min(usable_cores(), room, MOST_PROCESSES), 1)
    if wanted and wanted > 1:
        logger.warning("serving in one process: several need Linux, and --data or --redis")
    return 1


def _is_scaled(settings: Settings) -> bool:
    if bool(settings.kafka.servers) != bool(settings.redis.url):
        raise InputError("--kafka and --redis go together: give both, or --data alone")
    if settings.data and settings.redis.url:
        raise InputError("give either --data, or --kafka and --redis; the config and FRESHREC_* variables count too")
    return bool(settings.redis.url)
