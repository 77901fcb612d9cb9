"""Bytes a user and an item in Redis and in a server, and the time until a server is ready. Simulated data.

python -m benchmarks.memory --users 100000
"""

import time
from contextlib import closing

import click
import redis as redis_client

from benchmarks.common import Served, report, resident_megabytes, services
from freshrec.core.config import load_settings
from freshrec.simulator import Simulator, World
from freshrec.streams.stores.replica import Replica
from tools.cluster import eventually


@click.command()
@click.option("--users", default=100_000, show_default=True)
@click.option("--items", default=10_000, show_default=True)
@click.option("--clicks", default=4, show_default=True, help="For each user.")
@click.option("--lists", default=0, show_default=True, help="Impressions of ten items, for each user.")
def main(users, items, clicks, lists):
    with services(load_settings()) as (_, redis, new_cluster), new_cluster() as cluster:
        worker, start = cluster.start(), time.time() - 365 * 86_400
        simulator = Simulator(World(users=users, items=items, start=start, visits_per_second=100, new_items_per_hour=0))
        for chunk in simulator.catalogue():
            cluster.send([event for event in chunk if event["type"] == "item"])
        sent = 0
        for chunk in simulator.stream(users * clicks):
            # The simulator's users are skewed; here each user has the same number of events.
            events = [event | {"user": f"user-{(sent + n) % users:08}"} for n, event in enumerate(chunk)]
            for n, event in enumerate(events[: max(users * lists - sent, 0)]):
                shown = [other["item"] for other in events[max(n - 9, 0) : n + 1]]
                events.append({"type": "impression", "user": event["user"], "items": shown, "time": event["time"]})
            cluster.send(events)
            sent += len(chunk)
        cluster.drain(3600)
        report("worker, resident", resident_megabytes(worker.pid), "MB")
        worker.terminate()
        worker.wait()
        started = time.perf_counter()
        server = Served(cluster)
        report("server, from start to ready", time.perf_counter() - started, "s")
        report("server, resident", resident_megabytes(server.process.pid), "MB")
        with closing(redis_client.Redis.from_url(redis.url)) as client:
            eventually(lambda: not client.info("persistence")["aof_rewrite_in_progress"])
            sizes = {key.decode().partition(":")[2]: client.memory_usage(key, samples=0) for key in client.scan_iter()}
            report("Redis, all", client.info("memory")["used_memory"] / 1e6, "MB")
        rows = sum(sizes.get(f"rows:{table}", 0) for table in ("recent", "older", "notes"))
        report(f"Redis, the rows of each of {cluster.store.count('recent'):,} users", rows / users, "bytes")
        report("Redis, snapshot and changelog", (sizes.get("snapshot", 0) + sizes["stream"]) / 1e6, "MB")
        models = Replica(cluster.settings, cluster.store).models
        recent_users = sum(array.nbytes for array in models.recent_users.dump(len(models.catalogue)).values())
        report("snapshot, UserCF's recent users (bounded)", recent_users / 1e6, "MB")
        report(
            "snapshot, the rest, for each item",
            (len(models.dump()) - recent_users) / (len(models.catalogue) - 1),
            "bytes",
        )


if __name__ == "__main__":
    main()
