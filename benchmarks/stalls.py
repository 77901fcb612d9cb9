"""The longest wait of a query to `freshrec serve` while it takes simulated 1,000-item baskets with a large context."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import click

from benchmarks.served import HOST, Server
from freshrec import Client

CONTEXT = {f"field {number}": list(range(300)) for number in range(200)}  # near the limit of 256 KiB


@click.command()
@click.option("--baskets", default=5, show_default=True)
def main(baskets):
    events = [
        {"type": "purchase", "user": f"u{n}", "items": list(range(500 * n, 500 * n + 1000)), "context": CONTEXT}
        for n in range(baskets)
    ]
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(folder, 1) as server,
        Client(f"http://{HOST}:{server.port}") as recommender,
        ThreadPoolExecutor(1) as writer,
    ):
        recommender.ingest([{"type": "click", "user": f"v{n % 20}", "item": n % 50} for n in range(200)])
        started, ingest, waits = time.perf_counter(), writer.submit(recommender.ingest, events), []
        while not ingest.done():
            asked = time.perf_counter()
            recommender.recommend("v1")
            waits.append(time.perf_counter() - asked)
            time.sleep(0.002)
        assert ingest.result().accepted == baskets
        seconds = time.perf_counter() - started
        print(f"ingest {seconds:.1f} s, {len(waits)} queries, the longest {1000 * max(waits):.0f} ms")


if __name__ == "__main__":
    main()
