"""A large folder: opening it, `backup`, the longest waits under steady traffic, and memory. Simulated data. Linux.

python -m benchmarks.snapshots --items 1000000 [--data FOLDER]

The traffic includes a user's deletion, so that the next checkpoint brings a snapshot. It uses only the public
interface, so it also measures another version: put that one's `src` on PYTHONPATH.
"""

import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, cycle
from pathlib import Path

import click
import numpy as np

from benchmarks.served import Server, freshrec, report
from freshrec import Recommender
from freshrec.simulator import Simulator, World

OPEN_AND_ANSWER = """
import os, sys, time
from freshrec import Recommender
Recommender(settings={"embedding": {"enabled": False}}).recommend("u1")  # imports, and loads some kernels
started = time.perf_counter()
assert Recommender(sys.argv[1]).recommend("u1").items
print(time.perf_counter() - started, flush=True)
os._exit(0)
"""
BATCH, BATCHES_A_SECOND = 50, 20
CONNECTIONS = 8  # for queries, so that some reach each process


def simulator(items, start):
    return Simulator(World(users=items, items=items, start=start, new_items_per_hour=6))


def build(folder, items, clicks):
    site = simulator(items, time.time() - clicks)
    with Recommender(folder) as recommender:
        for chunk in chain(site.catalogue(), site.stream(clicks)):
            recommender.ingest(chunk)


def timed(command):
    started = time.perf_counter()
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return time.perf_counter() - started, output


def waits(server, requests, pause, seconds):
    """Sends requests on one connection for so long, and returns how long each took."""
    found, end = [], time.monotonic() + seconds
    with server.connect() as connection:
        while time.monotonic() < end:
            (path, body), started = next(requests), time.perf_counter()
            connection.request("POST" if body else "GET", path, body)
            response = connection.getresponse()
            assert response.read() and response.status == 200, (path, response.status)
            found.append(time.perf_counter() - started)
            time.sleep(max(pause - found[-1], 0))
    return found


def traffic(server, clicks, seconds, pace):
    batches = [clicks[start : start + BATCH] for start in range(0, len(clicks), BATCH)]
    batches.insert(BATCHES_A_SECOND, [{"type": "delete_user", "user": clicks[0]["user"]}])
    writes = (("/v1/events", json.dumps(batch)) for batch in cycle(batches))
    queries = cycle([(f"/v1/recommend?user={event['user']}", None) for event in clicks])
    with ThreadPoolExecutor(CONNECTIONS + 1) as threads:
        writing = threads.submit(waits, server, writes, 1 / BATCHES_A_SECOND / pace, seconds)
        asking = [threads.submit(waits, server, queries, 0.04 / pace, seconds) for _ in range(CONNECTIONS)]
    for name, found in (("write", writing.result()), ("query", [wait for each in asking for wait in each.result()])):
        for figure, percentile in (("median", 50), ("p99", 99), ("longest", 100)):
            report(f"a {name}, {figure}", 1000 * np.percentile(found, percentile), "ms")
        report(f"  over 100 ms, of {len(found):,}", sum(wait > 0.1 for wait in found))


def report_memory(server, when):
    for number, pid in enumerate(server.pids()):
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()[1:]
        sizes = {name: int(size) * 1024 / 1e6 for name, size, _ in map(str.split, lines)}
        report(f"process {number + 1} {when}, resident", sizes["Rss:"], "MB")
        report("  shared with no other", sizes["Private_Clean:"] + sizes["Private_Dirty:"], "MB")
        report("  not backed by a file", sizes["Anonymous:"], "MB")


@click.command()
@click.option("--items", default=100_000, show_default=True, help="There are as many users.")
@click.option("--clicks", type=int, help="[default: two for each item]")
@click.option("--data", type=Path, help="Keeps the folder here, and uses it again if it exists.")
@click.option("--processes", type=int, help="[default: the server's own]")
@click.option("--seconds", default=70, show_default=True, help="Of traffic. A checkpoint comes each 30.")
@click.option("--pace", default=1.0, show_default=True, help="1 is 1,000 clicks and 200 queries a second.")
@click.option("--wait", default=300, show_default=True, help="The most seconds to wait for the trainer.")
def main(items, clicks, data, processes, seconds, pace, wait):
    with tempfile.TemporaryDirectory() as scratch:
        if not (folder := data or Path(scratch, "data")).exists():
            build(folder, items, 2 * items if clicks is None else clicks)
        events = chain.from_iterable(simulator(items, time.time()).stream(BATCH * BATCHES_A_SECOND * seconds))
        undated = [
            {key: event[key] for key in ("type", "user", "item")} for event in events if event["type"] == "click"
        ]
        with Server(folder, processes) as server:
            report("serve, until it is ready", server.start_seconds, "s")
            server.wait_until_idle(wait)
            report_memory(server, "at rest")
            traffic(server, undated, seconds, pace)
            report_memory(server, "after the traffic")
            report(
                "backup, beside the server", timed(freshrec("backup", Path(scratch, "zip"), "--data", folder))[0], "s"
            )
            report("  its size", Path(scratch, "zip").stat().st_size / 1e6, "MB")
        report("the folder, on disk", sum(path.stat().st_blocks for path in folder.iterdir()) * 512 / 1e6, "MB")
        whole, output = timed([sys.executable, "-c", OPEN_AND_ANSWER, folder])
        report("open the folder and answer, in a new process", whole, "s")
        report("  without the imports", float(output), "s")


if __name__ == "__main__":
    main()
