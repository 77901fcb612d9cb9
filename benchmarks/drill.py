"""Random faults while a known stream flows. At the end every count must be exact.

python -m benchmarks.drill
"""

import random
import shutil
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import click

from benchmarks.common import report
from freshrec.core.config import load_settings
from freshrec.streams.runtime.scaled import ScaledRuntime
from tools.cluster import Cluster, Feed, eventually, expected_counts, freeze, resume, stored_counts
from tools.sentinel import ReplicatedRedis, client_of
from tools.services import Kafka


class Drill:
    def __init__(self, kafka, servers, cluster, seed):
        self.kafka, self.servers, self.cluster, self.random = kafka, servers, cluster, random.Random(seed)
        self.workers = [cluster.start(), cluster.start()]
        self.saved = servers.primary.folder.with_name("earlier")

    def kill_a_worker(self):
        self._replace().kill()

    def stop_a_worker(self):
        self._replace().terminate()

    def freeze_a_worker(self):
        worker = self.random.choice(self.workers)
        freeze(worker)
        time.sleep(self.random.uniform(0.5, 6))
        resume(worker)

    def restart_redis(self):
        """Also keeps its files, to roll back to."""
        with self.servers.primary_down() as primary:
            shutil.rmtree(self.saved, ignore_errors=True)
            shutil.copytree(primary.folder, self.saved)

    def roll_redis_back(self):
        with self.servers.primary_down() as primary:
            shutil.rmtree(primary.folder)
            shutil.copytree(self.saved, primary.folder)

    def fail_redis_over(self):
        self.servers.fail_over()

    def fill_redis(self):
        with client_of(self.servers.primary) as client:
            client.config_set("maxmemory", 1 << 20)
            time.sleep(self.random.uniform(0.5, 2))
            client.config_set("maxmemory", 0)

    def restart_kafka(self):
        self.kafka.kill()
        self.kafka.start()

    def wait_for_a_commit(self):
        """So that the next fault meets workers that are working."""
        head = eventually(self.cluster.store.head)
        eventually(lambda: self.cluster.store.head() != head or self.cluster.is_drained(), 180, "a commit")
        for worker in self.workers:
            assert worker.poll() is None, self.cluster.output(worker)[-3000:]

    def _replace(self):
        self.workers.append(self.cluster.start())
        return self.workers.pop(self.random.randrange(2))


WEIGHTS = {
    Drill.kill_a_worker: 6,
    Drill.stop_a_worker: 2,
    Drill.freeze_a_worker: 4,
    Drill.restart_redis: 3,
    Drill.roll_redis_back: 2,
    Drill.fail_redis_over: 2,
    Drill.fill_redis: 2,
    Drill.restart_kafka: 1,
}


@click.command()
@click.option("--faults", default=100, show_default=True)
@click.option("--events", default=1_000_000, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(faults, events, seed):
    settings = load_settings(flags={"kafka.session_timeout_ms": 3000, "kafka.partitions": 4})
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        kafka, servers = stack.enter_context(Kafka(folder / "kafka")), stack.enter_context(ReplicatedRedis(folder))
        settings.kafka.servers, settings.redis.url = kafka.address, servers.url
        cluster, runtime = stack.enter_context(Cluster(settings, folder)), stack.enter_context(ScaledRuntime(settings))
        drill, done = Drill(kafka, servers, cluster, seed), Counter()
        cluster.wait_for_shares(*drill.workers)
        drill.restart_redis()
        with Feed(cluster, batch=500, limit=0, users=events // 20) as feed:
            for number in range(1, faults + 1):
                feed.limit = events * number // faults
                time.sleep(drill.random.uniform(0, 1))
                [fault] = drill.random.choices(list(WEIGHTS), list(WEIGHTS.values()))
                fault = list(WEIGHTS)[number - 1] if number <= len(WEIGHTS) else fault  # each kind comes at least once
                fault(drill)
                drill.wait_for_a_commit()
                feed.wait_for(events)
                done[fault.__name__] += 1
                print(f"{number}: {fault.__name__} at {len(feed.sent):,} events", flush=True)
        cluster.drain(600)
        eventually(lambda: runtime.scorer.models.feedback_count >= len(feed.sent))
        for name, count in done.most_common():
            report(name.replace("_", " "), count, "times")
        pairs = list(zip(expected_counts(feed.sent), stored_counts(cluster.settings), strict=True))
        lost, doubled = (
            sum((want - got).total() for want, got in pairs),
            sum((got - want).total() for want, got in pairs),
        )
        drift = runtime.scorer.models.feedback_count - len(feed.sent)
    print(
        f"{len(feed.sent):,} events: {lost} lost, {doubled} counted twice; the server that followed is off by {drift}"
    )
    raise SystemExit(bool(lost or doubled or drift))


if __name__ == "__main__":
    main()
