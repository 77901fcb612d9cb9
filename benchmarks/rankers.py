"""Accuracy, training speed and request latency of FTRL and of each deep ranker, on a log with impressions.

    python -m benchmarks.rankers [LOG and the flags of replay]

The lists of the log's second half are each ranked, shuffled, before the engine hears of them. A deep ranker's
accuracy is what a user gets, so it includes the lists for which it was in the shadow.
The towers are off. For all of RankLens, give `--most 60000`.
"""

import copy
import random
import time
from collections import defaultdict
from itertools import chain
from unittest import mock

import click
import numpy as np

from benchmarks.common import with_events
from freshrec import Recommender
from freshrec.evaluation.metrics import top_n_metrics
from freshrec.online_models.linear.quality import roc_auc
from freshrec.simulator import Simulator, World
from freshrec.training.loop import TrainingLoop

RANKERS = [
    "ftrl",
    "fm",
    "wide_deep",
    "deepfm",
    "dcn",
    "deepfm+max",
    "deepfm+bi_interaction",
    "deepfm+attention",
]
REQUESTS = 300


def settings_for(settings, ranker):
    own, (model, _, pooling) = copy.deepcopy(settings), ranker.partition("+")
    own.embedding.enabled, own.deep.enabled = False, model != "ftrl"
    if own.deep.enabled:
        own.deep.model, own.deep.pooling = model, pooling or "mean"
    return own


def cases_of(events, weights, most):
    """By place in the log, the items of each list that is scored, shuffled, and those that were clicked."""
    clicked, shuffler = defaultdict(set), random.Random(0)
    for event in events:
        if weights.get(event["type"], 0) > 0 and event.get("request"):
            clicked[event["user"], event["request"]].add(event.get("item"))
    places, cases = [place for place, event in enumerate(events) if event["type"] == "impression"], {}
    for place in places[len(places) // 2 :]:
        items = sorted(set(events[place].get("items") or ()))
        hits = clicked[events[place]["user"], events[place].get("request")].intersection(items)
        if 0 < len(hits) < len(items):
            cases[place] = shuffler.sample(items, len(items)), hits
    return {place: cases[place] for place in sorted(shuffler.sample(list(cases), min(most, len(cases))))}


def accuracy(recommender, events, cases):
    """Mean NDCG@10, mean AUC within a list, and the share of lists that a deep ranker served."""
    start, rows = 0, []
    for place, (items, hits) in cases.items():
        recommender.ingest(events[start:place])
        start, event, deep = place, events[place], recommender.runtime.scorer.deep
        result = recommender.rank(event["user"], items, at=event.get("time"), context=event.get("context"))
        order = [entry.item for entry in result.items]
        auc = roc_auc(-np.arange(len(order)), np.array([item in hits for item in order]))
        rows.append((top_n_metrics(order, hits, 10)["ndcg"], auc or 0, bool(deep and deep.serves)))
    return np.mean(rows, 0)


def latency(recommender, users):
    """Of `recommend`, in milliseconds, with the deep ranker in service whatever its record."""
    seconds = []
    with mock.patch("freshrec.ranking.deep.comparison.Shadow.is_ahead", True):
        for user in users:
            started = time.perf_counter()
            recommender.recommend(user)
            seconds.append(time.perf_counter() - started)
    return np.percentile(seconds, [50, 99]) * 1000


def measure(settings, events, cases):
    run, speeds = TrainingLoop.run, []

    def timed_round(training, *arguments):
        credit, started = training.credit, time.perf_counter()
        state = run(training, *arguments)
        speeds.append((credit - training.credit) / (time.perf_counter() - started))
        return state

    with mock.patch.object(TrainingLoop, "run", timed_round), Recommender(clock="events", settings=settings) as engine:
        ndcg, auc, served = accuracy(engine, events, cases)
        median, worst = latency(engine, [events[place]["user"] for place in list(cases)[-REQUESTS:]])
    speed = f"{np.median(trained):,.0f}" if (trained := [each for each in speeds if each]) else "-"
    return f"{ndcg:>9.4f}{auc:>8.4f}{served:>8.0%}{speed:>13}{median:>11.2f}{worst:>8.2f}"


@click.command()
@click.option("--ranker", "rankers", multiple=True, default=RANKERS, show_default=True, help="MODEL[+POOLING].")
@click.option("--lists", default=5000, show_default=True, help="The most lists that are scored.")
@with_events(default=25_000)
def main(settings, events, rankers, lists):
    if not any(event["type"] == "impression" for event in events):
        print("It has no impressions, so simulated ones stand in.")
        site = Simulator(World(users=1000, items=500))
        events = list(chain.from_iterable(chain(site.catalogue(), site.stream(len(events) // 3, impressions=True))))
    if not (cases := cases_of(events, settings.weights, lists)):
        raise click.ClickException("no list drew a click that names its request")
    print(f"{len(cases):,} lists are scored\n")
    print(f"{'ranker':<24}{'NDCG@10':>9}{'AUC':>8}{'served':>8}{'examples/s':>13}{'median ms':>11}{'p99 ms':>8}")
    for ranker in rankers:
        print(f"{ranker:<24}{measure(settings_for(settings, ranker), events, cases)}", flush=True)


if __name__ == "__main__":
    main()
