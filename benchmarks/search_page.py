"""The MRR of `rank(ordered=True)` on simulated search pages, beside simple rules and LambdaMART.

    python -m benchmarks.search_page [--world NAME] [--lists N] [--reranked]

The last third of the lists is scored, each before the engine hears of it. LambdaMART needs `pip install lightgbm`, and
is fitted once, on the first two thirds. With `--reranked`, users see freshrec's order, so only its MRR is printed.
"""

import math
from collections import Counter, defaultdict

import click
import numpy as np

from freshrec import Recommender
from freshrec.simulator.search_page import SearchPage, SearchWorld

WORLDS = {
    "default": SearchWorld(),
    "no-sessions": SearchWorld(seed=1, revisit=(0, 0, 0, 0), locality=0),
    "no-returns": SearchWorld(seed=2, revisit=(-2, 1, 3, -3), price_effect=-1),
    "random-order": SearchWorld(seed=3, order_quality=0, position_bias=0.3, items=1000, queries=20),
    "order-only": SearchWorld(seed=4, revisit=(0, 0, 0, 0), locality=0, price_effect=0, position_bias=2.5),
}
TYPES = {"view": 0, "like": 1, "cart": 2, "click": 3}


class Peers:
    """Keeps the users' touches and the items' counts, for the rule and for LambdaMART's features."""

    def __init__(self):
        self.touches, self.shown, self.clicks = defaultdict(list), Counter(), Counter()

    def learn(self, events):
        for event in events:
            if event["type"] == "impression":
                self.shown.update(entry["item"] for entry in event["items"])
            else:
                self.touches[event["user"]].append(event)
                self.clicks[event["item"]] += event["type"] == "click"

    def last_touched_first(self, search, items):
        last = [event["item"] for event in self.touches[search.user][-1:]]
        return sorted(items, key=lambda item: item not in last)

    def features(self, search, items):
        touches = self.touches[search.user]
        last, counts = {event["item"]: event for event in touches}, Counter(event["item"] for event in touches)
        recent = list(dict.fromkeys(event["item"] for event in reversed(touches)))
        anchor = next((items.index(item) for item in recent if item in items), math.nan)
        prices = np.array([entry["fields"]["price"] for entry in search.items])
        relative, since = prices / np.median(prices), search.time - touches[-1]["time"] if touches else math.nan
        rows = []
        for place, item in enumerate(items):
            rate, own = (self.clicks[item] + 0.4) / (self.shown[item] + 10), [math.nan] * 3
            if item in last:
                own = [recent.index(item), search.time - last[item]["time"], TYPES[last[item]["type"]]]
            rows.append([place, relative[place], place - anchor, since, rate, self.shown[item], counts[item], *own])
        return np.array(rows)


def lambdamart(features, clicks, start):
    """The reciprocal rank of each click from `start` on."""
    import lightgbm

    labels = [np.arange(len(rows)) == place for rows, place in zip(features[:start], clicks, strict=False)]
    data = lightgbm.Dataset(np.concatenate(features[:start]), np.concatenate(labels), group=list(map(len, labels)))
    settings = {"objective": "lambdarank", "learning_rate": 0.05, "num_leaves": 15, "min_data_in_leaf": 50}
    model = lightgbm.train(settings | {"num_threads": 1, "verbose": -1}, data, 150)
    scores = [model.predict(rows, num_threads=1) for rows in features[start:]]
    return [1 / (1 + np.sum(each > each[place])) for each, place in zip(scores, clicks[start:], strict=True)]


def measure(world, lists, reranked=False, with_lambdamart=False, embedding=True):
    """Each ranker's reciprocal rank of each click that is scored."""
    page, peers, start = SearchPage(world), Peers(), 2 * lists // 3
    pending, features, clicks, found = [], [], [], defaultdict(list)
    with Recommender(clock="events", settings={"embedding": {"enabled": embedding}}) as recommender:
        for number in range(lists):
            search, result = page.search(), None
            items = [entry["item"] for entry in search.items]
            peers.learn(search.touches)
            pending += search.touches
            orders = {"given order": items, "last touched first": peers.last_touched_first(search, items)}
            if reranked or number >= start:
                recommender.ingest(pending)
                pending, result = [], recommender.rank(search.user, search.items, ordered=True, at=search.time)
                orders = ({} if reranked else orders) | {"freshrec": [entry.item for entry in result.items]}
            events = page.react(search, orders["freshrec"], result.request) if reranked else page.react(search)
            for name, order in orders.items() if number >= start else ():
                found[name].append(1 / (1 + order.index(events[-1]["item"])))
            if with_lambdamart:
                features.append(peers.features(search, items))
                clicks.append(items.index(events[-1]["item"]))
            peers.learn(events)
            pending += events
    return found | ({"LambdaMART": lambdamart(features, clicks, start)} if with_lambdamart else {})


@click.command()
@click.option("--world", "worlds", multiple=True, default=list(WORLDS), type=click.Choice(list(WORLDS)))
@click.option("--lists", default=9000, show_default=True)
@click.option("--reranked", is_flag=True, help="Show freshrec's order, and not the site's.")
@click.option("--lambdamart", "with_lambdamart", is_flag=True)
@click.option("--embedding/--no-embedding", default=True, help="Whether that channel is on and trained.")
def main(worlds, lists, reranked, with_lambdamart, embedding):
    print("Simulated data. MRR and its standard error.")
    for name in worlds:
        found = measure(WORLDS[name], lists, reranked, with_lambdamart and not reranked, embedding)
        cells = [f"{key} {np.mean(each):.3f} ±{np.std(each) / len(each) ** 0.5:.3f}" for key, each in found.items()]
        print(f"{name:<14}" + "   ".join(cells), flush=True)


if __name__ == "__main__":
    main()
