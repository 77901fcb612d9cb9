"""The parts of a training step beside torch's own, on simulated batches. A ratio above 1 means that torch costs more.

python -m benchmarks.optimisers
"""

import time

import click
import numpy as np
import torch

from benchmarks.common import report, resident_megabytes
from freshrec.core.settings.neural import TrainingSettings
from freshrec.online_models.neural.bags import padded
from freshrec.online_models.neural.table import Table
from freshrec.online_models.neural.weights import Weights
from freshrec.training.tape import Tape

WIDTH, BATCH, BATCHES, ROUNDS = 32, 512, 20, 7


def cpu_ratio(theirs, ours):
    """The median ratio of this thread's CPU time. The two take turns, after one round to warm up."""
    times = np.empty((ROUNDS + 1, 2))
    for row in times:
        for column, step in enumerate((theirs, ours)):
            started = time.thread_time()
            for batch in range(BATCHES):
                step(batch)
            row[column] = time.thread_time() - started
    return np.median(times[1:, 0] / times[1:, 1])


def compare_tables(random, features, bag_size):
    """Look-up, gradient and update. torch is given row numbers, while `Table` must also find its hashed keys."""
    rows = random.zipf(1.1, (BATCHES, BATCH, bag_size)) % features
    keys = random.integers(1, 2**63, features, np.uint64)
    values, gradients = np.ones((BATCH, bag_size), np.float32), random.standard_normal((BATCH, WIDTH), np.float32)
    bags, table = [padded(keys[each], values) for each in rows], Table(WIDTH, features)
    module = torch.nn.EmbeddingBag(features, WIDTH, mode="sum", sparse=True)
    optimiser = torch.optim.Adagrad(module.parameters(), 0.5)

    def theirs(batch):
        optimiser.zero_grad()
        sums = module(torch.from_numpy(rows[batch]), per_sample_weights=torch.from_numpy(values))
        sums.backward(torch.from_numpy(gradients))
        optimiser.step()

    def ours(batch):
        table.embed(bags[batch])
        table.learn(bags[batch], gradients, 0.5, 0.02)

    report(f"EmbeddingBag and Adagrad / Table, bags of {bag_size}", cpu_ratio(theirs, ours), "x")


def compare_pooling(random, ways=3, places=20, items=3000):
    """A batch of histories, each pooled in several ways, with the gradient."""
    tape = Tape(Weights(Table(WIDTH, 64), {}), TrainingSettings())
    vectors, gradients = torch.randn(items, WIDTH, requires_grad=True), torch.randn(BATCH, ways, WIDTH)
    rows = random.integers(items, size=(BATCH, places), dtype=np.int32)
    shares = random.random((BATCH, ways, places), np.float32)
    bags, weights = torch.from_numpy(rows.repeat(ways, 0)), torch.from_numpy(shares).flatten(0, 1)

    def theirs(_):
        sums = torch.nn.functional.embedding_bag(bags, vectors, mode="sum", per_sample_weights=weights)
        sums.backward(gradients.flatten(0, 1))

    def ours(_):
        tape.pool(vectors, rows, shares).backward(gradients)

    report("embedding_bag / Tape.pool", cpu_ratio(theirs, ours), "x")


def first_optimiser():
    """What a process pays once for making any `torch.optim.Optimizer`."""
    started, megabytes = time.thread_time(), resident_megabytes()
    torch.optim.RMSprop([torch.nn.Parameter(torch.zeros(1))])
    report("the first Optimizer, CPU time", time.thread_time() - started, "s")
    report("the first Optimizer, memory", resident_megabytes() - megabytes, "MB")


@click.command()
@click.option("--features", default=200_000, show_default=True)
def main(features):
    torch.set_num_threads(1)
    torch.sparse.check_sparse_tensor_invariants.disable()
    random = np.random.default_rng(0)
    first_optimiser()
    compare_pooling(random)
    for bag_size in (1, 30):
        compare_tables(random, features, bag_size)


if __name__ == "__main__":
    main()
