"""A seeded, simulated site, for the demo, tests and benchmarks.

A log, made without a recommender:

>>> simulator = Simulator(World(seed=1, users=100, items=60))
>>> sum(len(chunk) for chunk in simulator.catalogue())  # an event for each item and user
160
>>> sum(len(chunk) for chunk in simulator.stream(1000, impressions=True))
1000

Visitors who react to what they are shown:

>>> visit = simulator.visit()  # `visit.arrivals` announces the items and users that are new since the last call
>>> events = simulator.react(visit.user, ["a3", "a4"], request="r-1", context=visit.context)
>>> events[0]["type"]
'impression'

The truth, which no event holds, is `simulator.topic(item)`, `quality(item)`, `tastes(user)` and `appeal(user, items)`.
A `Shop` is a simulator whose visitors also order.
"""

from freshrec.simulator.shop import Shop
from freshrec.simulator.traffic import Simulator, Visit
from freshrec.simulator.world import World

__all__ = ["Shop", "Simulator", "Visit", "World"]
