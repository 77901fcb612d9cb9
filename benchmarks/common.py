"""What the benchmarks share: their events, their services, and how a figure is printed."""

import copy
import gc
import http.client
import json
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager
from functools import wraps
from itertools import chain, islice
from pathlib import Path

import click
import msgspec
import numpy as np

from freshrec.cli.source_options import with_sources
from freshrec.core.config import load_settings
from freshrec.core.intake import check_events
from freshrec.importing.sources import Log
from freshrec.simulator import Simulator, World
from tools.cluster import Cluster, eventually
from tools.services import Kafka, Redis, free_port

SIMULATED = "simulator"


def with_events(default, impressions=False):
    """Gives a command `settings`, and `events` as dicts: from LOG with the flags of `replay`, or from the simulator."""

    def decorate(command):
        def from_inputs(settings, inputs, most, **arguments):
            if list(inputs[0].paths) == [SIMULATED]:
                print("Simulated data.")
                world = World(users=most // 8, items=5000, start=time.time() - most)
                events = list(chain.from_iterable(Simulator(world).stream(most, impressions)))
            else:
                with Log(inputs) as log:
                    raws = islice(chain.from_iterable(batch.events for batch in log.batches()), most)
                    events = msgspec.to_builtins(check_events(raws, settings.weights).events)
            print(f"{len(events):,} events")
            gc.freeze()  # or each full collection walks the whole log
            command(settings=settings, events=events, **arguments)

        sourced = with_sources(wraps(command)(from_inputs))

        @wraps(sourced)
        def run(logs, **arguments):
            sourced(settings=load_settings(), logs=logs or [SIMULATED], **arguments)

        return click.option("--most", default=default, show_default=True, help="Events to take.")(run)

    return decorate


def report(name, value, unit=""):
    print(f"{name:<58}{value:>14,.0f} {unit}" if value >= 100 else f"{name:<58}{value:>14.3g} {unit}", flush=True)


def report_latency(name, seconds):
    median, worst = np.percentile(seconds, [50, 99]) * 1000
    print(f"{name:<58}{median:>14.3g} ms median, {worst:.3g} ms p99", flush=True)
    return median


def timed(function, *arguments, **options):
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


def chunks(events, size):
    return (events[start : start + size] for start in range(0, len(events), size))


@contextmanager
def services(settings):
    """Starts Kafka and Redis on loopback. Gives them, and a function that makes a `Cluster` on a new topic."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        kafka, redis = stack.enter_context(Kafka(folder / "kafka")), stack.enter_context(Redis(folder / "redis"))

        def new_cluster():
            own, name = copy.deepcopy(settings), uuid.uuid4().hex[:8]
            own.kafka.servers, own.kafka.topic = kafka.address, f"{name}.events"
            own.redis.url, own.redis.prefix = redis.url, name
            (folder / name).mkdir()
            return Cluster(own, folder / name)

        yield kafka, redis, new_cluster


class Served:
    """`freshrec serve` as a child of a cluster, and one connection to it."""

    def __init__(self, cluster, *arguments):
        self.port = free_port()
        self.process = cluster.start("serve", "--port", str(self.port), *arguments)
        self._connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        eventually(self._is_ready, 600, "the server being ready")

    def get(self, path):
        self._connection.request("GET", path)
        response = self._connection.getresponse()
        body = response.read()
        return json.loads(body) if response.status == 200 else None

    def _is_ready(self):
        try:
            return self.get("/readyz") is not None
        except OSError:
            self._connection.close()
            return False


def resident_megabytes(pid="self"):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 1e6
