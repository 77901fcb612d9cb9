"""Clicks a visit on a simulated site that shows what the recommender says, so that it learns from its own lists.

python -m benchmarks.closed_loop [--world "no fatigue"]
"""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import click
import numpy as np

from freshrec import Recommender
from freshrec.simulator import Simulator, World
from freshrec.simulator.world import attention

LIST_SIZE = 10
ATTENTION = attention(LIST_SIZE)


class Site(NamedTuple):
    world: World = World(visits_per_second=0.5, taste_seconds=1e9)
    fatigue: float = 0.8  # what is left of a chance each time that the user passes the item over
    has_fields: bool = True


SITES = {
    "plain": Site(),
    "no fatigue": Site(fatigue=1.0),
    "few users": Site(replace(Site().world, users=150)),
    "no fields": Site(has_fields=False),
}


def clicks_a_visit(site, seed, visits, sends_impressions):
    """Returns the expected clicks of a visit in the second half, and those of the best list for the same visit."""
    simulator, random = Simulator(replace(site.world, seed=seed)), np.random.default_rng(seed)
    recommender, world, results = Recommender(clock="events"), simulator.world, []
    most_items = int(world.items_by(np.array(world.start + (visits + 1) / world.visits_per_second)))
    left = defaultdict(lambda: np.ones(most_items, np.float32))  # of each user's chances; 0 once clicked

    def describe(events):
        for event in events if not site.has_fields else ():
            event["fields"] = {name: value for name, value in event["fields"].items() if name == "published"}
        recommender.ingest(events)

    for chunk in simulator.catalogue():
        describe(chunk)
    for _ in range(visits):
        user, time, context, arrivals = simulator.visit()
        if arrivals:
            describe(arrivals)
        result = recommender.recommend(user, LIST_SIZE, at=time, context=context)
        names = [entry.item for entry in result.items]
        shown, live = np.array([int(name[1:]) for name in names]), np.arange(world.items_by(np.array(time)))
        chances = world.appeal(np.array([int(user[1:])]), live, np.array(time), np.array(context["device"] == "phone"))
        chances *= left[user][live]
        clicked = random.random(LIST_SIZE) < chances[shown] * ATTENTION
        left[user][shown] *= np.where(clicked, 0, site.fatigue)
        results.append((chances[shown] @ ATTENTION, np.sort(chances)[::-1][:LIST_SIZE] @ ATTENTION))
        shared = {"user": user, "time": time, "request": result.request, "context": context}
        events = [{"type": "impression", "items": names, **shared}] * sends_impressions
        recommender.ingest(events + [{"type": "click", "item": f"a{item}", **shared} for item in shown[clicked]])
    return np.mean(results[visits // 2 :], axis=0)


@click.command()
@click.option("--world", "names", multiple=True, type=click.Choice(list(SITES)), help="All, unless some are named.")
@click.option("--visits", default=6000, show_default=True)
@click.option("--seed", default=1, show_default=True)
@click.option("--compare/--no-compare", default=True, help="Also run a site that sends clicks alone.")
def main(names, visits, seed, compare):
    print("Simulated. Expected clicks a visit in the second half, and those of the best list for the same visits.")
    for name in names or SITES:
        for sends_impressions in (True, False)[: 1 + compare]:
            got, best = clicks_a_visit(SITES[name], seed, visits, sends_impressions)
            label = "with impressions" if sends_impressions else "clicks alone"
            print(f"{name}, {label}: {got:.3f} of {best:.3f}", flush=True)


if __name__ == "__main__":
    main()
