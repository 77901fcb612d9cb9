"""Every kind of query and of ingest, and the commands around them, at one size. Simulated data.

python -m benchmarks.wide --items 100000 --users 100000 --events 1000000
"""

import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import click
import msgspec

from benchmarks.common import report, report_latency, resident_megabytes, timed
from freshrec import Recommender
from freshrec.simulator import Simulator, World

RULES = {"scenarios": {"ruled": {"at_most": {"category": 2}, "diversity": 0.3}}}


def rate(recommender, batches):
    """Of ingest alone, without the time that the simulator takes."""
    sizes, seconds = zip(*((len(batch), timed(recommender.ingest, batch)) for batch in batches), strict=True)
    return sum(sizes) / sum(seconds)


def time_queries(recommender, clicks):
    fields, some = recommender.item("a1")["fields"], [event["item"] for event in clicks[:100]]
    queries = {
        "recommend": lambda user, _: recommender.recommend(user),
        "recommend, a new visitor": lambda *_: recommender.recommend(),
        "recommend, a user with 20,000 clicks": lambda *_: recommender.recommend("busy"),
        "recommend, after an item that everyone clicked": lambda *_: recommender.recommend(recent=["hot"]),
        "recommend, n=100": lambda user, _: recommender.recommend(user, n=100),
        "recommend, explained": lambda user, _: recommender.recommend(user, explain=True, fields=["title"]),
        "recommend, with caps and diversity": lambda user, _: recommender.recommend(user, scenario="ruled"),
        "recommend, one category": lambda user, _: recommender.recommend(user, filter={"category": fields["category"]}),
        "recommend, one rare price": lambda user, _: recommender.recommend(user, filter={"price": fields["price"]}),
        "recall": lambda user, _: recommender.recall(user),
        "rank, 100 items": lambda user, _: recommender.rank(user, some),
        "similar": lambda _, item: recommender.similar(item),
        "trending": lambda *_: recommender.trending(),
        "search": lambda user, _: recommender.search(fields["title"], user=user),
        "item": lambda _, item: recommender.item(item),
        "user": lambda user, _: recommender.user(user),
    }
    for name, query in queries.items():
        report_latency(name, [timed(query, event["user"], event["item"]) for event in clicks[:300]])


def time_during_ingest(recommender, events):
    with ThreadPoolExecutor(1) as thread:
        ingest, seconds = thread.submit(recommender.ingest, events), []
        while not ingest.done():
            seconds.append(timed(recommender.recommend, events[len(seconds) % len(events)].get("user")))
            time.sleep(0.005)
    report_latency("recommend, during one large ingest", seconds)


def command(*arguments):
    return timed(subprocess.run, [sys.executable, "-m", "freshrec", *arguments], check=True, capture_output=True)


@click.command()
@click.option("--items", default=10_000, show_default=True)
@click.option("--users", default=10_000, show_default=True)
@click.option("--events", default=100_000, show_default=True)
def main(items, users, events):
    simulator = Simulator(World(users=users, items=items, start=time.time() - events, new_items_per_hour=6))
    with tempfile.TemporaryDirectory() as scratch:
        folder, log = Path(scratch, "data"), Path(scratch, "log.jsonl")
        recommender = Recommender(folder, settings=RULES)
        report("ingest, items and users with fields", rate(recommender, simulator.catalogue()), "events/s")
        report("ingest, clicks with context", rate(recommender, simulator.stream(events)), "events/s")
        report(
            "ingest, impressions and clicks", rate(recommender, simulator.stream(20_000, impressions=True)), "events/s"
        )
        clicks = [event for event in chain.from_iterable(simulator.stream(40_000)) if event["type"] == "click"]
        busy, hot = [e | {"user": "busy"} for e in clicks[:20_000]], [e | {"item": "hot"} for e in clicks[:20_000]]
        report("ingest, all from one user", rate(recommender, [busy]), "events/s")
        report("ingest, all on one item", rate(recommender, [hot]), "events/s")
        report_latency("ingest, one durable click", [timed(recommender.ingest, event) for event in clicks[-500:]])
        time_queries(recommender, clicks[-500:])
        time_during_ingest(recommender, list(chain.from_iterable(simulator.stream(100_000))))
        report("resident", resident_megabytes(), "MB")
        report("close", timed(recommender.close), "s")
        report("folder", sum(path.stat().st_blocks for path in folder.iterdir()) * 512 / 1e6, "MB")
        report("open, and answer one look-up", command("inspect", "--data", folder, "--item", "hot"), "s")
        report("backup", command("backup", Path(scratch, "backup.zip"), "--data", folder), "s")
        log.write_bytes(msgspec.json.Encoder().encode_lines(list(chain.from_iterable(simulator.stream(events // 10)))))
        report(f"evaluate, {events // 10:,} events", command("evaluate", log), "s")
        report("--help", command("--help"), "s")


if __name__ == "__main__":
    main()
