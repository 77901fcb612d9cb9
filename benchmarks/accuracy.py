"""The published accuracy figures, from the public data sets. Each list is drawn from the whole catalogue.

    python -m benchmarks.accuracy next-click {news,retail,movies} PATH
    python -m benchmarks.accuracy last-item Beauty.txt [--attributes Beauty_item2attributes.json]

docs/benchmarks.md says where the files come from.
"""

import json
import random
from itertools import pairwise
from pathlib import Path

import click
import numpy as np
import polars as pl

from benchmarks.common import chunks
from benchmarks.public_logs import READERS
from freshrec import Recommender
from freshrec.core.keys import key_of

BATCH = 2000
START, MINUTE = 1_700_000_000, 60
EXISTING = click.Path(exists=True, path_type=Path)


def ingest(recommender, events):
    for batch in chunks(events, BATCH):
        if rejected := recommender.ingest(batch).rejected:
            raise click.ClickException(f"an event was rejected: {rejected[0]}")


def rank_of(item, result):
    """From 1, or infinity if the list lacks the item."""
    return next((rank for rank, entry in enumerate(result.items, 1) if entry.item == item), np.inf)


def next_click_ranks(recommender, log, queries):
    """Evenly spaced clicks of the log's second half, on items new to their user, each predicted from all before it."""
    is_first = pl.struct("user", "item").is_first_distinct()
    eligible = log.with_row_index().filter(is_first & (pl.col("index") >= len(log) // 2))["index"].to_numpy()
    tested = np.unique(eligible[np.linspace(0, len(eligible) - 1, queries).astype(int)]).tolist()
    events, ranks = log.with_columns(type=pl.lit("click")), []
    for done, row in pairwise([0, *tested]):
        ingest(recommender, events[done:row])
        case = log.row(row, named=True)
        ranks.append(rank_of(case["item"], recommender.recommend(case["user"], n=20, at=case["time"])))
    return np.array(ranks)


def last_item_ranks(recommender, histories):
    """Leave-one-out. No user's last two items are trained on: one is given with the query, and the last is the test.

    The files hold no times, so each user is one session, with a click a minute.
    """
    events, cases = [], []
    for user, (*trained, given, tested) in histories.items():
        for item in trained:
            events.append({"type": "click", "user": user, "item": item, "time": START + MINUTE * (len(events) + 1)})
        cases.append((user, given, tested, START + MINUTE * (len(events) + 1)))
    ingest(recommender, events)
    return np.array(
        [rank_of(tested, recommender.recommend(user, n=10, recent=[given], at=at)) for user, given, tested, at in cases]
    )


def hashed(item):
    """The files number items by their first appearance, which must not help a model."""
    return f"{key_of(item):016x}"


def print_scores(ranks, size, name, gains):
    hits = np.isfinite(ranks)
    error = hits.std() / np.sqrt(len(hits))
    print(f"HR@{size} {hits.mean():.4f} (standard error {error:.4f})  {name}@{size} {gains.mean():.4f}")


@click.group()
def main():
    """Accuracy on default settings."""


@main.command()
@click.argument("name", type=click.Choice(list(READERS)))
@click.argument("path", type=EXISTING)
@click.option("--queries", default=5000, show_default=True, help="The most clicks to test.")
def next_click(name, path, queries):
    """HR@20 and MRR@20, test-then-learn."""
    with Recommender(clock="events") as recommender:
        ranks = next_click_ranks(recommender, READERS[name](path), queries)
    print_scores(ranks, 20, "MRR", 1 / ranks)


@main.command()
@click.argument("path", type=EXISTING)
@click.option("--attributes", type=EXISTING, help="A JSON object with each item's list of attribute numbers.")
def last_item(path, attributes):
    """HR@10 and NDCG@10 on a file in which each line is a user and then their items in order."""
    lines = [line.split() for line in path.read_text().splitlines()]
    random.Random(0).shuffle(lines)
    tags = {hashed(item): each for item, each in json.loads(attributes.read_text()).items()} if attributes else {}
    items = [
        {"type": "item", "item": item, "time": START, "fields": {"tags": [str(tag) for tag in tags[item]]}}
        for item in sorted(tags)
    ]
    with Recommender(clock="events") as recommender:
        ingest(recommender, items)
        ranks = last_item_ranks(recommender, {line[0]: [hashed(item) for item in line[1:]] for line in lines})
    print_scores(ranks, 10, "NDCG", 1 / np.log2(1 + ranks))


if __name__ == "__main__":
    main()
