"""Durable ingest of simulated ten-item impressions and their clicks, and of clicks alone, on the live clock.

python -m benchmarks.impressions [--kafka WORKERS] [--beside OTHER_CHECKOUT/src]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import chain
from pathlib import Path

import click

from benchmarks.common import report, services, timed
from benchmarks.pipeline import start_load, stored_records
from benchmarks.served import freshrec
from freshrec.core.config import make_settings
from freshrec.simulator import Simulator, World
from tools.cluster import eventually

FIRST = 30_000


def simulated_parts(items, later, impressions):
    world = World(items=items, users=items, list_length=10, start=time.time() - (FIRST + later))
    simulator = Simulator(world)
    parts = {"items and users": simulator.catalogue()}
    parts |= {"the first events": simulator.stream(FIRST, impressions), "later": simulator.stream(later, impressions)}
    return {name: list(chain.from_iterable(batches)) for name, batches in parts.items()}


def embedded_rates(parts, environment):
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(parts, file)
        file.flush()
        command = [sys.executable, Path(__file__).with_name("ingest_file.py"), file.name]
        return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def kafka_rates(workers, parts, environment):
    """One event a message, with the trainer running. Each part is timed from its first message until it is stored."""
    with services(make_settings({})) as (_, _, new_cluster), new_cluster() as cluster:
        kafka, redis, rates, sent = cluster.settings.kafka, cluster.settings.redis, {}, 0
        cluster.log.create_topics()
        flags = "--kafka", kafka.servers, "--topic", kafka.topic, "--redis", redis.url
        options = {"env": environment | {"FRESHREC_REDIS_PREFIX": redis.prefix}, "cwd": cluster.folder}
        for command in ["worker"] * workers + ["trainer"]:
            cluster.processes.append(subprocess.Popen(freshrec(command, *flags), stderr=subprocess.DEVNULL, **options))
        for name, events in parts.items():
            load, sent = start_load(cluster, events), sent + len(events)
            eventually(lambda load=load: "sending" in cluster.output(load))
            rates[name] = len(events) / timed(eventually, lambda sent=sent: stored_records(cluster) == sent, 3600)
        return rates


@click.command()
@click.option("--items", default=50_000, show_default=True)
@click.option("--later", default=200_000, show_default=True, help=f"Events after the first {FIRST:,}.")
@click.option("--kafka", "workers", type=int, help="Sends the impressions through Kafka and so many workers.")
@click.option("--beside", type=click.Path(exists=True), help="The `src` folder of another version.")
def main(items, later, workers, beside):
    rates_of = partial(kafka_rates, workers) if workers else embedded_rates
    for title, impressions in (("impressions and clicks", True), ("clicks alone", False))[: 1 if workers else 2]:
        parts = simulated_parts(items, later, impressions)
        own = rates_of(parts, dict(os.environ))
        other = rates_of(parts, os.environ | {"PYTHONPATH": str(Path(beside).resolve())}) if beside else {}
        for part, rate in own.items():
            report(f"{title}: {part}", rate, "events/s")
            if other:
                report("  the other version", other[part], "events/s")
                report("  ratio", rate / other[part], "x")


if __name__ == "__main__":
    main()
