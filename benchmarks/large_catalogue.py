"""Opening a large catalogue, and filtered queries and search beside a plain query. Simulated data.

python -m benchmarks.large_catalogue --items 1000000 --data FOLDER

It uses only the public interface, so it also measures another version: put that one's `src` on PYTHONPATH.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np

from benchmarks.served import cpu_seconds
from freshrec import Recommender
from freshrec.simulator import Simulator, World

OPEN_AND_ANSWER = """
import os, sys
from freshrec import Recommender
assert Recommender(sys.argv[1]).recommend("u1").items
os._exit(0)
"""


def build(folder, items, users, clicks):
    simulator = Simulator(World(users=users, items=items, start=time.time() - clicks, new_items_per_hour=6))
    with Recommender(folder) as recommender:
        for batches in (simulator.catalogue(), simulator.stream(clicks), simulator.stream(5000, impressions=True)):
            for batch in batches:
                recommender.ingest(batch)
        wait_until_idle()


def wait_until_idle(most=180):
    """Gives the trainer up to so many seconds to finish."""
    deadline, before = time.monotonic() + most, -1.0
    while cpu_seconds(os.getpid()) - before > 0.15 and time.monotonic() < deadline:
        before = cpu_seconds(os.getpid())
        time.sleep(5)


def queries_of(recommender):
    """Each takes a user, an item and that item's fields, so that no two calls ask the same."""
    recommend, search, some = recommender.recommend, recommender.search, [f"a{n}" for n in range(0, 1000, 10)]
    return {
        "recommend": lambda user, *_: recommend(user),
        "recommend, one category of twelve": lambda user, _, own: recommend(user, filter={"category": own["category"]}),
        "recommend, one rare price": lambda user, _, own: recommend(user, filter={"price": own["price"]}),
        "recommend, a narrow price range": lambda user, _, own: recommend(
            user, filter={"price": {"gte": own["price"], "lte": own["price"] * 1.005}}
        ),
        "recommend, half of all prices": lambda user, *_: recommend(user, filter={"price": {"lt": 14}}),
        "recommend, three conditions": lambda user, _, own: recommend(
            user, filter={"category": own["category"], "source": own["source"], "price": {"gt": 14}}
        ),
        "search, a whole title": lambda user, _, own: search(own["title"], user=user),
        "search, one word": lambda user, _, own: search(own["tags"][0], user=user),
        "similar": lambda _, item, __: recommender.similar(item),
        "rank, 100 items": lambda user, *_: recommender.rank(user, some),
    }


def measure(folder, items, users, rounds):
    """The kinds of query take turns, so that a busy moment slows them alike."""
    with Recommender(folder) as recommender:
        random, queries = np.random.default_rng(0), queries_of(recommender)
        started = time.perf_counter()
        recommender.search("tide")
        print(f"{'the first search':<40}{time.perf_counter() - started:>10.3g} s")
        wait_until_idle()
        milliseconds = {name: [] for name in queries}
        for _ in range(rounds):
            for name, query in queries.items():
                while not recommender.user(user := f"u{users - 1 - int(users * random.random() ** 4)}")["history"]:
                    pass
                fields = recommender.item(item := f"a{random.integers(items)}")["fields"]
                wall, cpu = time.perf_counter(), time.thread_time()
                assert query(user, item, fields).items
                milliseconds[name].append([1000 * (time.perf_counter() - wall), 1000 * (time.thread_time() - cpu)])
        for name, times in milliseconds.items():
            (wall, cpu), (worst, _) = np.percentile(times, [50, 99], axis=0)
            print(f"{name:<40}{wall:>10.3g} ms median, {worst:.3g} ms p99; {cpu:.3g} ms of CPU")
        print(f"{'resident':<40}{int(Path('/proc/self/statm').read_text().split()[1]) * 4096 / 1e6:>10,.0f} MB")


@click.command()
@click.option("--items", default=100_000, show_default=True)
@click.option("--users", default=50_000, show_default=True)
@click.option("--clicks", type=int, help="[default: as many as items]")
@click.option("--rounds", default=200, show_default=True, help="Calls of each query.")
@click.option("--data", type=click.Path(path_type=Path), help="Keeps the data here, and uses it again if it is there.")
@click.option("--build-only", is_flag=True)
def main(items, users, clicks, rounds, data, build_only):
    with tempfile.TemporaryDirectory() as scratch:
        folder = data or Path(scratch, "data")
        if build_only:
            return build(folder, items, users, clicks or items)
        if not folder.exists():  # in another process, whose memory is not counted
            subprocess.run([sys.executable, *sys.orig_argv[1:], "--data", folder, "--build-only"], check=True)
        for _ in range(2):  # the first may compile kernels
            started = time.perf_counter()
            subprocess.run([sys.executable, "-c", OPEN_AND_ANSWER, folder], check=True)
        print(f"{'start, open and answer':<40}{time.perf_counter() - started:>10.3g} s")
        return measure(folder, items, users, rounds)


if __name__ == "__main__":
    main()
