"""Every channel alone: accuracy, training speed and request latency. Then what the tree's beam keeps, and costs.

python -m benchmarks.channels [LOG and the flags of replay]
"""

import copy
import time
from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import click
import numpy as np

from benchmarks.common import report, report_latency, timed, with_events
from freshrec import Recommender
from freshrec.core.intake import Intake, check_events
from freshrec.evaluation.cases import Cases
from freshrec.evaluation.next_item import ALL, NextItem
from freshrec.recall.retriever import channel_names
from freshrec.recall.tdm.item_tree import ItemTree, arrange
from freshrec.training.loop import TrainingLoop

N, TOP, USERS = 20, 50, 200
CATALOGUES = (1000, 10_000, 100_000, 1_000_000)


def accuracy(recommender, events, queries):
    """The cases and scores of `freshrec evaluate`, on a recommender that stays open for the other measures."""
    weights, next_item, done = recommender.settings.weights, NextItem({"all": recommender}, N, None), 0
    events = check_events(events, weights).events
    for basket in Cases(events, weights, queries, warm_up=0.5).baskets:
        recommender.runtime.ingest(Intake(events[done : basket.position]), "benchmark")
        next_item.score(basket)
        done = basket.position
    table = next_item.tables()[ALL]
    print(f"HR@{N} / MRR@{N} of {table.cases:,} queries, with the blend's shares as they start")
    for row in table.rows:
        if row.part:
            print(f"  {row.part:<56}{row.metrics['hr']['value']:>14.3f} / {row.metrics['mrr']['value']:.3f}")


def credit_of(training):
    return training.credit + training.idle_credit


@contextmanager
def training_speed():
    """A training step's time includes building its version. The first is left out: it imports torch."""
    examples, seconds, run = Counter(), Counter(), TrainingLoop.run

    def timed_run(training, *arguments):
        name, credit, started = training.trainer.name, credit_of(training), time.perf_counter()
        version = run(training, *arguments)
        if examples[name]:
            seconds[name] += time.perf_counter() - started
            examples[name] += credit - credit_of(training)
        elif credit_of(training) < credit:
            examples[name] = 1
        return version

    with patch.object(TrainingLoop, "run", timed_run):
        yield
    for name, spent in seconds.items():
        report(f"training, {name}", examples[name] / spent, "examples/s")


def latency(recommender, users):
    for name in channel_names(recommender.settings):
        recommender.recall(users[0], N, channels=[name])
        report_latency(
            f"recall of {N}, {name}", [timed(recommender.recall, user, N, channels=[name]) for user in users]
        )


def beam(recommender, users):
    scorer, kept, scored = recommender.runtime.scorer, [], []
    slots, width = np.arange(1, len(scorer.models.catalogue)), recommender.settings.tree.beam
    for user in users:
        runtime = recommender.runtime
        user_state = runtime.stored_user(user).user_state(user, recommender.settings.limits.history)
        with scorer.recall.open(user_state, runtime.now(), {}) as request:
            scorer.recall.gather(request)
            search = request.channel_state["tree"].search
        best = slots[np.argsort(-search.odds(slots))[:TOP]]
        search.scored = 0
        reached = search.run(width, search.tree.mass)
        kept.append(np.isin(best, reached).mean())
        scored.append(search.scored + len(reached))
    report(f"a beam of {width} keeps of a full scan's top {TOP}", 100 * np.mean(kept), "%")
    report(f"  nodes scored among the log's {len(slots):,} items", np.mean(scored))
    for size in CATALOGUES:
        report(f"  nodes scored among {size:,} simulated items", nodes_scored(size, width))


def nodes_scored(size, beam_width):
    random, counts = np.random.default_rng(0), []
    vectors = random.normal(size=(size, 4)).astype(np.float32)
    leaves, width = arrange(vectors, random.random(size))
    tree = ItemTree(width, leaves, np.arange(1, size + 1, dtype=np.uint64), vectors, np.ones(size))

    def score(nodes):
        counts.append(len(nodes))
        return tree.vectors[nodes, 0]

    reached = tree.search(score, beam_width, tree.mass)
    return sum(counts) + len(reached)


@click.command()
@click.option("--queries", default=1000, show_default=True, help="The most cases to score.")
@with_events(default=100_000)
def main(settings, events, queries):
    settings = copy.deepcopy(settings)
    settings.tree.enabled = settings.embedding.enabled = True
    settings.blend.budget = settings.ranker.budget = 0  # their examples would each run every channel
    users = list(dict.fromkeys(event["user"] for event in reversed(events) if event.get("user")))[:USERS]
    with Recommender(clock="events", settings=settings) as recommender:
        with training_speed():
            accuracy(recommender, events, queries)
        latency(recommender, users)
        beam(recommender, users)


if __name__ == "__main__":
    main()
