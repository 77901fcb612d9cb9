"""Kafka to Redis beside a stock Faust agent, `recommend` in process, and how soon a click shows over HTTP.

python -m benchmarks.pipeline [LOG and the flags of replay]
"""

import asyncio
import random
import time
from contextlib import closing

import click
import msgspec
import uvloop
from aiokafka import AIOKafkaConsumer
from kafka import KafkaProducer

from benchmarks.common import Served, chunks, report, report_latency, services, timed, with_events
from freshrec import Recommender
from freshrec.core.keys import shards_of
from freshrec.streams.kafka.topics import offset_cursor
from tools.cluster import eventually

STOCK_MESSAGES = 80_000
PROBES, QUERIES = 300, 5000
LOAD, LOAD_SECONDS = 10_000, 20


def start_load(cluster, events, rate=0):
    path = cluster.folder / f"load-{len(cluster.processes)}.jsonl"
    path.write_bytes(msgspec.json.Encoder().encode_lines(events))
    kafka = cluster.settings.kafka
    return cluster.start(kafka.servers, kafka.topic, str(path), str(rate), module="benchmarks.load")


def stored_records(cluster):
    cursors, kafka = cluster.store.cursors(), cluster.settings.kafka
    return sum(int(cursors.get(offset_cursor((kafka.topic, n)), 0)) for n in range(kafka.partitions))


def throughput(cluster, events):
    """Each from its first message to its last, on one topic that is already full."""
    kafka = cluster.settings.kafka
    cluster.log.create_topics()
    start_load(cluster, events).wait()
    stock_rates = []
    for tuning in ("default", "tuned"):
        count = str(min(len(events), STOCK_MESSAGES))
        stock = cluster.start(kafka.servers, kafka.topic, count, tuning, module="benchmarks.stock_faust")
        stock.wait()
        stock_rates.append(float(cluster.output(stock).split()[-1]))
        report(f"stock Faust agent, empty body, {tuning}", stock_rates[-1], "messages/s")
    worker = cluster.start()
    cluster.wait_for_shares(worker)
    rate = len(events) / timed(eventually, lambda: stored_records(cluster) == len(events), 3600)
    report("worker, Kafka to Redis, one event a message", rate, "events/s")
    report("  ratio to the faster", rate / max(stock_rates), "x")


def in_process(settings, events):
    """As on a site, a query comes before each event, and the trainer runs beside them."""
    seconds = []
    with Recommender(settings=settings) as recommender:
        for chunk in chunks(events[:-QUERIES], 10_000):
            recommender.ingest(chunk)
        for event in events[-QUERIES:]:
            seconds.append(timed(recommender.recommend, event.get("user")))
            recommender.ingest(event)
    report_latency("recommend, in process", seconds)


async def bare_round_trips(cluster, producer):
    """With the consumer that Faust uses."""
    topic, seconds = cluster.settings.kafka.sibling_topic("replies"), []
    async with AIOKafkaConsumer(topic, bootstrap_servers=cluster.settings.kafka.servers) as consumer:
        await consumer.getmany(timeout_ms=500)
        for _ in range(PROBES // 3):
            started = time.perf_counter()
            producer.send(topic, b"{}", partition=0)
            await consumer.getone()
            seconds.append(time.perf_counter() - started)
            await asyncio.sleep(random.uniform(0, 0.02))
    return seconds


def click_until_visible(cluster, server, producer, name):
    """A new user clicks the first item of their list. It shows once their list no longer holds it."""
    kafka, seconds = cluster.settings.kafka, []
    for number in range(PROBES):
        user, path = f"{name}-{number}", f"/v1/recommend?user={name}-{number}"
        item = server.get(path)["items"][0]["item"]
        message = msgspec.json.encode({"type": "click", "user": user, "item": item})
        started = time.perf_counter()
        producer.send(kafka.topic, message, partition=shards_of([user], kafka.partitions)[0])
        while any(entry["item"] == item for entry in server.get(path)["items"]):
            time.sleep(0.0005)
        seconds.append(time.perf_counter() - started)
        time.sleep(random.uniform(0, 0.02))
    return seconds


def freshness(cluster, events):
    server = Served(cluster)
    with closing(KafkaProducer(bootstrap_servers=cluster.settings.kafka.servers)) as producer:
        for name, rate in (("idle", 0), (f"at {LOAD:,} events/s", LOAD)):
            if rate:
                load = start_load(cluster, [event | {"time": None} for event in events[-rate * LOAD_SECONDS :]], rate)
                eventually(lambda load=load: "sending" in cluster.output(load))
            visible = report_latency(f"click to HTTP, {name}", click_until_visible(cluster, server, producer, rate))
            bare = report_latency(f"bare produce and consume, {name}", uvloop.run(bare_round_trips(cluster, producer)))
            report("  ratio of medians", visible / bare, "x")
        if load.poll() is not None:
            print("The load ended before the probes did, so the last figures are partly idle.")


@click.command()
@with_events(default=1_500_000)
def main(settings, events):
    in_process(settings, events)
    with services(settings) as (_, _, new_cluster), new_cluster() as cluster:
        throughput(cluster, events)
        freshness(cluster, events)


if __name__ == "__main__":
    main()
