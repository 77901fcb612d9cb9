"""In the simulated shop's closed loop: what each objective earns, from a cold start.

python -m benchmarks.revenue
"""

import click
import numpy as np

from freshrec import Recommender
from freshrec.core.times import DAY
from freshrec.simulator import Shop, World

OBJECTIVES = ("click", "purchase", "value")


def closed_loop(objective, seed, visits, items=200, days=14, alike=False, settings=None):
    """Returns the expected clicks, orders and value a visit. The recommender learns only from its own lists."""
    rates = {"visits_per_second": visits / (days * DAY), "new_items_per_hour": items / 1000}
    shop = Shop(World(seed=seed, users=visits // 3, items=items, topics=6, **rates), alike)
    totals = np.zeros(3)
    with Recommender(clock="events", settings=settings) as recommender:
        for chunk in shop.catalogue():
            recommender.ingest(chunk)
        for _ in range(visits):
            visit = shop.visit()
            recommender.ingest(visit.arrivals)
            result = recommender.recommend(visit.user, at=visit.time, context=visit.context, objective=objective)
            shown = [entry.item for entry in result.items]
            totals += shop.expected(visit.user, shown, visit.context)
            recommender.ingest(shop.react(visit.user, shown, result.request, visit.context))
    return totals / visits


@click.command(context_settings={"show_default": True})
@click.option("--visits", default=4000)
@click.option("--seeds", default=3)
def main(visits, seeds):
    print(f"Simulated: {visits:,} visits in 14 days, {seeds} seeds. Each figure is the true expectation for a visit.")
    for alike, objectives in ((False, OBJECTIVES), (True, ("click", "value"))):
        print("All items convert and earn alike" if alike else "Items differ in conversion and price")
        runs = {
            objective: np.array([closed_loop(objective, seed, visits, alike=alike) for seed in range(1, seeds + 1)])
            for objective in objectives
        }
        for objective, run in runs.items():
            clicks, orders, value = run.mean(axis=0)
            gains = ", ".join(f"{gain:+.0%}" for gain in run[:, 2] / runs["click"][:, 2] - 1)
            print(f"  {objective}: {clicks:.3f} clicks, {orders:.3f} orders, value {value:.2f}; against click {gains}")


if __name__ == "__main__":
    main()
