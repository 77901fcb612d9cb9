"""The ranker's test-then-learn log loss with three workers beside one, on simulated impressions.

python -m benchmarks.sharing
"""

import time

import click
import numpy as np

from benchmarks.common import report, services
from freshrec.core.config import load_settings
from freshrec.online_models.changes import Outcomes
from freshrec.simulator import Simulator, World
from freshrec.streams.runtime.scaled import ScaledRuntime
from tools.cluster import eventually


def log_loss(cluster, workers, events, start):
    """Over the second half. Events are sent a little at a time, as they would arrive."""
    cluster.wait_for_shares(*(cluster.start() for _ in range(workers)))
    simulator, outcomes = Simulator(World(users=5000, start=start)), []

    def note(change):
        if isinstance(change, Outcomes) and change.model == "ranker":
            outcomes.extend(zip(change.predictions, change.labels, strict=True))

    with ScaledRuntime(cluster.settings) as runtime:
        runtime.scorer.models.listeners.append(note)
        for chunk in (*simulator.catalogue(), *simulator.stream(events, impressions=True, chunk=300)):
            cluster.send(chunk)
            cluster.drain()
        eventually(lambda: runtime._replica.position == cluster.store.head())
    predictions, labels = np.array(outcomes[len(outcomes) // 2 :]).T
    return -np.log(np.where(labels, predictions, 1 - predictions)).mean()


@click.command()
@click.option("--events", default=60_000, show_default=True)
def main(events):
    losses, start = [], time.time() - 30 * 86_400
    with services(load_settings()) as (_, _, new_cluster):
        for workers in (1, 3):
            with new_cluster() as cluster:
                losses.append(log_loss(cluster, workers, events, start))
            print(f"log loss with {workers} worker(s), simulated: {losses[-1]:.5f}")
    report("  three workers lose", 100 * (losses[1] / losses[0] - 1), "%")


if __name__ == "__main__":
    main()
