"""Real workers as child processes, a known stream to feed them, and the counts that it must leave."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
from kafka import KafkaProducer

from freshrec.core.errors import Unavailable
from freshrec.core.intake import check_events
from freshrec.core.keys import key_of
from freshrec.engine.users import TABLES, unpack
from freshrec.online_models.users.history import ENTRY
from freshrec.streams.kafka.log import KafkaLog
from freshrec.streams.kafka.topics import measure_lag
from freshrec.streams.stores.redis_store import RedisStore
from freshrec.streams.stores.replica import Replica

ROOT = Path(__file__).resolve().parents[1]
T0 = 1_700_000_000


def eventually(condition, seconds=90, what="the condition"):
    deadline = time.monotonic() + seconds
    while True:
        try:
            if found := condition():
                return found
        except Unavailable:
            pass
        assert time.monotonic() < deadline, f"{what} did not hold within {seconds} s"
        time.sleep(0.05)


def known_stream(size, seed=0, users=200, items=60, start=0):
    """Feedback with no ids, so that only the offsets can keep it from counting twice."""
    draw = random.Random(seed)
    kinds = ["click"] * 8 + ["purchase", "dislike"]
    return [
        {
            "type": draw.choice(kinds),
            "user": f"u{draw.randrange(users)}",
            "item": f"i{draw.randrange(items)}",
            "time": T0 + n,
        }
        for n in range(start, start + size)
    ]


def expected_counts(events):
    """Each item's counts, and each user's entries."""
    by_user = Counter((event["user"], key_of(event["item"]), event["time"]) for event in events)
    return Counter((event["item"], event["type"]) for event in events), by_user


def stored_counts(settings):
    with closing(RedisStore(settings.redis)) as store:
        catalogue = Replica(settings, store).models.catalogue
        by_item = Counter(
            {
                (name, kind): n
                for slot, name in enumerate(catalogue.names)
                for kind, n in catalogue.counts_of(slot).items()
            }
        )
        users = list({user for page in store.scan("recent") for user in page})
        rows, by_user = store.read(TABLES, users), Counter()
        for index, user in enumerate(users):
            entries = np.frombuffer(unpack(rows, index).history, ENTRY)
            by_user.update((user, item, time) for item, time in entries[["item", "time"]].tolist())
    return by_item, by_user


class Processes:
    """Ends the processes that it started, and no others."""

    def __init__(self, settings, folder):
        self.settings, self.folder = settings, Path(folder)
        self.processes = []

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        for process in self.processes:
            process.kill()
            process.wait()
        if kind:
            for number in range(len(self.processes)):
                print(f"--- process {number}\n{self.output(self.processes[number])[-3000:]}")

    def start(self, *arguments, module="freshrec"):
        """A `freshrec` command, by default a worker, with these settings in its environment."""
        path = self.folder / f"process-{len(self.processes)}.log"
        environment = os.environ | dict(_variables(msgspec.to_builtins(self.settings, enc_hook=_duration)))
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
        with path.open("wb") as output:
            command = [sys.executable, "-m", module, *(arguments or ["worker"])]
            process = subprocess.Popen(command, env=environment, stdout=output, stderr=output, cwd=self.folder)
        self.processes.append(process)
        return process

    def output(self, process):
        return (self.folder / f"process-{self.processes.index(process)}.log").read_text()


class Cluster(Processes):
    def __init__(self, settings, folder):
        super().__init__(settings, folder)
        self.store, self.log = RedisStore(settings.redis), KafkaLog(settings.kafka)

    def __exit__(self, *details):
        super().__exit__(*details)
        self.log.close()
        self.store.close()

    def shards_of(self, worker):
        """Those that the worker last said it was assigned."""
        lines = [json.loads(line) for line in self.output(worker).splitlines() if '"assigned"' in line]
        return lines[-1]["shards"] if lines else []

    def wait_for_shares(self, *workers):
        def is_shared():
            shares = [self.shards_of(worker) for worker in workers]
            assert all(worker.poll() is None for worker in workers)
            return all(shares) and sorted(n for share in shares for n in share) == list(
                range(self.settings.kafka.partitions)
            )

        eventually(is_shared, what="the workers sharing the shards")

    def send(self, events):
        """Through the product's own producer."""
        self.log.append(check_events(events, self.settings.weights).events)

    def send_plain(self, messages, topic=None, partitions=None):
        """As any producer might: one event a message, and no key."""
        count = partitions or self.log.create_topics().partitions
        with closing(plain_producer(self.settings)) as producer:
            send_each(producer, topic or self.settings.kafka.topic, messages, count)

    def is_drained(self):
        topics = [self.settings.kafka.topic, *(s.topic for s in self.settings.sources.values() if s.topic)]
        cursors = self.store.cursors()
        if "shards" not in cursors or any(measure_lag(cursors, self.log, topics).values()):
            return False
        return not any(self.store.inbox_lengths(range(int(cursors["shards"]))))

    def drain(self, seconds=90):
        eventually(self.is_drained, seconds, "the workers catching up")

    def counters(self):
        return Replica(self.settings, self.store).models.counters

    def assert_exact(self, events):
        self.drain()
        assert stored_counts(self.settings) == expected_counts(events)


class Feed:
    """Sends a known stream with no keys, from a thread, while the context lasts and up to a limit."""

    def __init__(self, cluster, batch=200, pause=0.1, limit=60_000, users=2000):
        self.sent = []
        self._cluster, self._batch, self._pause, self.limit, self._users = cluster, batch, pause, limit, users
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(1)

    def __enter__(self):
        self._partitions = self._cluster.log.create_topics().partitions
        self._running = self._pool.submit(self._run)
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._running.result()
        self._pool.shutdown()

    def wait_for(self, more):
        goal = min(len(self.sent) + more, self.limit)
        eventually(lambda: len(self.sent) >= goal or self._running.done(), 180)

    def _run(self):
        with closing(plain_producer(self._cluster.settings)) as producer:
            while not self._stop.wait(self._pause):
                if len(self.sent) >= self.limit:
                    continue
                events = known_stream(self._batch, seed=len(self.sent), users=self._users, start=len(self.sent))
                send_each(producer, self._cluster.settings.kafka.topic, events, self._partitions)
                self.sent += events


def plain_producer(settings):
    """It is idempotent and patient, so a restart of Kafka neither loses nor doubles what it sends."""
    return KafkaProducer(
        bootstrap_servers=settings.kafka.servers, linger_ms=5, batch_size=1 << 18, reconnect_backoff_max_ms=500
    )


def send_each(producer, topic, messages, partitions):
    values = [each if isinstance(each, bytes | None) else msgspec.json.encode(each) for each in messages]
    sent = [
        producer.send(topic, value, key=None if value else b"k", partition=n % partitions)
        for n, value in enumerate(values)
    ]
    for each in sent:
        each.get()


def freeze(process):
    process.send_signal(signal.SIGSTOP)


def resume(process):
    process.send_signal(signal.SIGCONT)


def _duration(seconds):
    return "forever" if seconds == float("inf") else f"{seconds:f}s"


def _variables(tree, path="FRESHREC"):
    for name, value in tree.items():
        if isinstance(value, dict) and name not in ("sources", "scenarios", "experiments", "feedback"):
            yield from _variables(value, f"{path}_{name.upper()}")
        elif value not in (None, {}, [], ()):
            yield f"{path}_{name.upper()}", value if isinstance(value, str) else json.dumps(value)
