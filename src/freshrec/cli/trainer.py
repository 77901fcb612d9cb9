"""freshrec trainer"""

from contextlib import closing

import click
from click.core import ParameterSource

from freshrec.cli.options import with_settings
from freshrec.core.errors import InputError
from freshrec.core.settings import Settings


@click.command()
@with_settings("kafka", "redis", "topic", "host", "port")
def trainer(settings: Settings) -> None:
    """Train the neural models, and publish them through Redis.

    Run one for a scaled-out site. With --port it serves /healthz, /readyz and /metrics.
    """
    if not settings.redis.url:
        raise InputError("--redis is required: an embedded site trains inside `freshrec serve`")

    from freshrec.cli.running import start_logging, stop_event
    from freshrec.serving.http.probes import serve_probes
    from freshrec.streams.runtime.child_process import lower_priority
    from freshrec.streams.runtime.trainer import TrainerRuntime
    from freshrec.streams.stores.redis_store import RedisStore

    lower_priority()
    start_logging(settings)
    stop = stop_event()
    with closing(RedisStore(settings.redis)) as store:
        process = TrainerRuntime(settings, store)
        if click.get_current_context().get_parameter_source("port") is ParameterSource.COMMANDLINE:
            serve_probes(settings, process.health, process.metrics)
        process.run(stop)
