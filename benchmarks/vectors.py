"""The index against exact search, and requests during training against idle. All data is simulated.

python -m benchmarks.vectors [ITEMS IN THE INDEX [ITEMS BEHIND REQUESTS]]
"""

import resource
import sys
import time

import numpy as np

from freshrec import Recommender
from freshrec.core.settings.neural import EmbeddingSettings
from freshrec.recall.two_tower.index import Index
from freshrec.simulator import Simulator, World

QUERIES = 200
USERS = 1000


def compare_indexes(items: int) -> None:
    """Vectors lie in 1,000 overlapping clusters, with a last column of Zipf popularity, as the towers' have."""
    random, width = np.random.default_rng(0), EmbeddingSettings().dimensions
    centres = random.normal(0, width**-0.5, (1000, width))

    def around(count: int, scale: float, last: np.ndarray) -> np.ndarray:
        points = centres[random.integers(len(centres), size=count)] + random.normal(
            0, 0.5 * width**-0.5, (count, width)
        )
        return np.column_stack([scale * points, last]).astype(np.float32)

    vectors = around(items, 1, np.log1p(0.01 * items / np.arange(1, items + 1)))
    tuning, queries = np.split(around(2 * QUERIES, 8, np.ones(2 * QUERIES)), 2)
    found, seconds = {}, {}
    for kind in ("exact", "ivf"):
        started = time.perf_counter()
        index = Index.build(vectors, lambda: tuning, EmbeddingSettings(index=kind, exact_below=256))
        built = time.perf_counter()
        found[kind] = [index.search(query[None], 100)[0] for query in queries]
        seconds[kind] = (time.perf_counter() - built) / QUERIES
        recall = np.mean([np.isin(*pair).mean() for pair in zip(found["exact"], found[kind], strict=True)])
        print(
            f"{kind}: recall@100 {recall:.3f}, {seconds[kind] * 1e6:.0f} µs, {seconds['exact'] / seconds[kind]:.1f}x,"
            f" effort {index.effort}, {index.dump()['faiss'].nbytes >> 20} MiB, built in {built - started:.1f} s",
            flush=True,
        )


def compare_latencies(items: int) -> None:
    """The trainer is a thread of the serving process, which is the harder case."""
    simulator = Simulator(World(items=items, users=USERS))
    settings = {"embedding": {"every": "0s"}}
    with Recommender(settings=settings) as recommender:
        served = recommender.runtime.scorer.models.attachments["embedding"]
        for chunk in simulator.catalogue():
            recommender.ingest(chunk)
        while len(served.space) < items or served.changed:
            time.sleep(0.5)
        p99 = {}
        for phase in ("warming up", "training", "idle"):
            if phase == "idle":
                recommender.runtime._neural.close()
            first, started, seconds = served.number, time.monotonic(), []
            while time.monotonic() < started + 5 or (phase != "idle" and served.number < first + 2):
                recommender.ingest(next(simulator.stream(200)))
                for user in np.random.default_rng(len(seconds)).integers(USERS, size=50):
                    asked = time.perf_counter()
                    recommender.recommend(f"u{user}")
                    seconds.append(time.perf_counter() - asked)
                    time.sleep(0.001)
            p99[phase] = np.percentile(seconds, 99)
            print(f"{phase}: p99 {p99[phase] * 1e6:.0f} µs, {len(seconds)} requests, {served.number - first} swaps")
        print(f"training against idle: {p99['training'] / p99['idle']:.2f}x; {served.status()}")
    print(f"peak memory of the process: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB")


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    compare_indexes(count)
    compare_latencies(int(sys.argv[2]) if len(sys.argv) > 2 else count)
