"""`freshrec serve`."""

import logging
from contextlib import ExitStack

import click
from msgspec.structs import replace

from freshrec.cli.options import with_settings
from freshrec.cli.running import collect_rarely, start_logging, stop_event
from freshrec.cli.source_topics import source_mappers
from freshrec.core.errors import InputError
from freshrec.core.settings import Settings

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
def serve(settings: Settings, key: str | None) -> None:
    """Takes events and answers queries over HTTP, with a dashboard.

    With --data it is the whole recommender, durable in that folder. With --kafka and --redis it answers from what
    `freshrec worker` stores. With none of them it keeps everything in memory, and forgets it when it stops.
    """
    settings, scaled = with_key(settings, key), _is_scaled(settings)
    start_logging(settings)
    stop = stop_event()

    from freshrec.serving.answers import Answers
    from freshrec.serving.definitions import check_scenarios
    from freshrec.serving.http.server import Server
    from freshrec.serving.warming import warm_up
    from freshrec.streams.runtime.embedded import EmbeddedRuntime

    check_scenarios(settings)
    collect_rarely()
    with Server(settings) as server, ExitStack() as running:
        logger.info("listening; the first start also compiles kernels", extra={"url": server.url})
        if scaled:
            from freshrec.serving.agent import ServingAgent
            from freshrec.streams.runtime.scaled import ScaledRuntime

            source_mappers(settings)  # refuses sources that the workers would refuse
            answers = Answers(running.enter_context(ScaledRuntime(settings)))
        else:
            if settings.data is None:
                logger.warning("nothing is saved: give --data DIR, or --kafka and --redis")
            answers = Answers(running.enter_context(EmbeddedRuntime(settings, settings.data)))
        warm_up(settings)
        if scaled:
            running.enter_context(ServingAgent(settings, answers))
        running.callback(server.stop)  # requests end before the runtime closes
        server.service.open(answers)
        logger.info("serving", extra={"url": server.url})
        stop.wait()
    logger.info("stopped")


def _is_scaled(settings: Settings) -> bool:
    if bool(settings.kafka.servers) != bool(settings.redis.url):
        raise InputError("--kafka and --redis go together: give both, or --data alone")
    if settings.data and settings.redis.url:
        raise InputError("give either --data, or --kafka and --redis; the config and FRESHREC_* variables count too")
    return bool(settings.redis.url)
