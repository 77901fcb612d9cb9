"""Ingest and each feature of a query through Python, HTTP and Kafka, and the commands. Simulated data. Linux.

python -m benchmarks.interfaces --items 10000

The site differs from those of the other benchmarks: it has longer lists, few topics, purchases and late events.
"""

import json
import random
import subprocess
import tempfile
import time
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path

import click
import numpy as np
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from benchmarks.common import Served, chunks, report, services, timed
from benchmarks.pipeline import start_load, stored_records
from benchmarks.served import HOST, Server, freshrec
from freshrec import Client, Recommender
from freshrec.core.config import make_settings
from freshrec.simulator import Simulator, World
from tools.cluster import eventually

CALLS = 40  # of each query


def simulated_parts(items):
    world = World(seed=41, items=items, users=items // 5, topics=7, list_length=24, start=time.time() - items)
    simulator, draw, traffic = Simulator(world), random.Random(0), []
    catalogue = list(chain.from_iterable(simulator.catalogue()))
    for event in chain.from_iterable(simulator.stream(items, impressions=True)):
        traffic.append(event)
        if event["type"] == "click" and (chance := draw.random()) < 0.1:
            traffic.append(
                event | ({"type": "dislike"} if chance < 0.01 else {"type": "purchase", "value": 300 * chance})
            )
    for place in range(0, len(traffic) - 300, 50):
        traffic.insert(place + 300, traffic.pop(place))
    return {"items and users": catalogue, "impressions, clicks and purchases": traffic}


def queries_of(click, shown):
    """By feature, the kind and the options."""
    user, item, page = {"user": click["user"]}, {"item": click["item"]}, shown["items"]
    either = {"$or": [{"source": "desk-3"}, {"price": {"lt": 3}}]}
    rules = {"boosts": [{"filter": {"length": "short"}, "factor": 2}], "at_most": {"category": 3}, "diversity": 0.3}
    priced = [{"item": each, "fields": {"price": 10 + n}} for n, each in enumerate(page)]
    return {
        "recommend": ("recommend", user),
        "  by value": ("recommend", user | {"objective": "value"}),
        "  with a frequency cap": ("recommend", user | {"frequency_cap": {"times": 2, "within": "1d"}}),
        "  with either of two conditions": ("recommend", user | {"filter": either}),
        "  with a boost, a cap and diversity": ("recommend", user | rules),
        "  explained": ("recommend", user | {"explain": True}),
        "rank, an ordered page with prices": ("rank", user | {"items": priced, "ordered": True}),
        "similar, in the same category": ("similar", item | {"filter": {"category": {"same": True}}}),
        "together": ("together", item),
        "search, with a typo": ("search", user | {"text": "guide to whael"}),
    }


def time_queries(ask, traffic):
    """Returns each feature's median in milliseconds."""
    clicks, lists = ([event for event in traffic if event["type"] == kind][-CALLS:] for kind in ("click", "impression"))
    seconds = {}
    for queries in map(queries_of, clicks, lists):
        for name, (kind, options) in queries.items():
            seconds.setdefault(name, []).append(timed(ask, kind, options))
    return {name: 1000 * np.median(own) for name, own in seconds.items()}


def time_methods(target, parts):
    """`Recommender` and `Client` have the same methods."""
    found = {}
    for name, events in parts.items():
        found[f"ingest, {name}"] = len(events) / sum(timed(target.ingest, chunk) for chunk in chunks(events, 1000))
    found |= time_queries(lambda kind, options: getattr(target, kind)(**options), events)
    items = [event["item"] for event in events if event["type"] == "click"][-CALLS:]
    return found | {"audience": 1000 * np.median([timed(target.audience, item) for item in items])}


def through_python(parts, folder):
    with Recommender(folder) as recommender:
        return time_methods(recommender, parts)


def through_http(parts, folder):
    with Server(folder) as server, Client(f"http://{HOST}:{server.port}") as client:
        return time_methods(client, parts)


def through_kafka(parts, _):
    """Queries go over the request topic."""
    with services(make_settings({})) as (_, _, new_cluster), new_cluster() as cluster:
        kafka, found, sent = cluster.settings.kafka, {}, 0
        cluster.log.create_topics()
        worker, _, _ = cluster.start(), cluster.start("trainer"), Served(cluster, "--processes", "1")
        cluster.wait_for_shares(worker)
        for name, events in parts.items():
            load, sent = start_load(cluster, events), sent + len(events)
            eventually(lambda load=load: "sending" in cluster.output(load))
            found[f"ingest, {name}"] = len(events) / timed(
                eventually, lambda n=sent: stored_records(cluster) == n, 3600
            )
        address = {"bootstrap_servers": kafka.servers}
        with closing(KafkaProducer(**address)) as producer, closing(KafkaConsumer(**address)) as consumer:
            consumer.assign([TopicPartition(kafka.replies, n) for n in producer.partitions_for(kafka.replies)])
            consumer.seek_to_beginning()

            def ask(kind, options):
                producer.send(kafka.requests, json.dumps(options | {"kind": kind}).encode())
                assert "items" in (reply := json.loads(next(consumer).value)), reply

            def bare_trip():
                producer.send(kafka.replies, b"{}")
                next(consumer)

            found |= time_queries(ask, events)
            return found | {
                "two bare trips through the broker": 2000 * np.median([timed(bare_trip) for _ in range(CALLS)])
            }


def time_commands(parts, folder):
    run, data = partial(subprocess.run, check=True, capture_output=True, cwd=folder), ("--data", "data")
    for number, (name, events) in enumerate(parts.items()):
        Path(folder, f"{number}.jsonl").write_text("\n".join(map(json.dumps, events)))
        report(
            f"replay, {name}",
            len(events) / timed(run, freshrec("replay", f"{number}.jsonl", "--to", "data")),
            "events/s",
        )
    for command in (
        ("batch", *data, "--out", "lists.parquet"),
        ("export", "log.jsonl", *data),
        ("inspect", *data),
        ("backup", "backup.zip", *data),
        ("restore", "backup.zip", "--data", "restored"),
    ):
        report(command[0], timed(run, freshrec(*command)), "s")


@click.command()
@click.option("--items", default=10_000, show_default=True, help="There are a fifth as many users, and as many events.")
def main(items):
    parts, columns = simulated_parts(items), []
    for through in (through_python, through_http, through_kafka):
        with tempfile.TemporaryDirectory() as folder:
            columns.append(through(parts, folder))
    print(f"{'Events a second, or median ms':<44}{'Python':>10}{'HTTP':>10}{'Kafka':>10}")
    for name in columns[0] | columns[-1]:
        print(f"{name:<44}", *(f"{column[name]:>9,.1f}" if name in column else " " * 9 for column in columns))
    with tempfile.TemporaryDirectory() as folder:
        time_commands(parts, folder)


if __name__ == "__main__":
    main()
