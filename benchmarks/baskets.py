"""Basket completion: `together` beside `similar` and `trending`, test-then-learn on a log's second half.

A basket is one user's purchases at one time. One of its items is withheld, and the query gets one other item, or all
the others. Each day's baskets are tested before that day is learned.
"""

import random
from collections import defaultdict
from itertools import groupby

import click
import numpy as np

from benchmarks.common import with_events
from freshrec import Recommender
from freshrec.core.times import DAY

N = 10


def baskets_of(events):
    baskets = defaultdict(set)
    for event in events:
        if event["type"] == "purchase":
            baskets[event["user"], event["time"]].update(event.get("items") or [event["item"]])
    return [sorted(items) for items in baskets.values() if len(items) > 1]


def reciprocal_rank(result, wanted):
    return next((1 / place for place, entry in enumerate(result.items, 1) if entry.item == wanted), 0.0)


@click.command(help=__doc__)
@click.option("--towers/--no-towers", default=True, help="Whether the `embedding` channel is on.")
@with_events(1_000_000)
def main(settings, events, towers):
    settings.embedding.enabled = towers
    recommender, draw, ranks = Recommender(settings=settings, clock="events"), random.Random(0), defaultdict(list)
    middle = events[len(events) // 2]["time"] // DAY
    for day, group in groupby(events, lambda event: event["time"] // DAY):
        todays = list(group)
        for basket in baskets_of(todays) if day > middle else ():
            wanted, *others = draw.sample(basket, len(basket))
            for given, items in (("one item", others[:1]), ("the cart", others)):
                ranks[given, "together"].append(reciprocal_rank(recommender.together(items, N), wanted))
                ranks[given, "similar"].append(reciprocal_rank(recommender.similar(items, N), wanted))
                ranks[given, "trending"].append(reciprocal_rank(recommender.trending(N, exclude=items), wanted))
        recommender.ingest(todays)
    for (given, method), values in ranks.items():
        hits = np.array(values) > 0
        lead = hits.astype(float) - (np.array(ranks[given, "similar"]) > 0)
        print(
            f"from {given}, {method:<9} HR@{N} {hits.mean():.3f}  MRR@{N} {np.mean(values):.3f}  "
            f"HR over similar {lead.mean():+.3f} ± {lead.std() / len(lead) ** 0.5:.3f}  ({len(hits):,} baskets)"
        )


if __name__ == "__main__":
    main()
