"""Credits each next-item list with the purchases and the value that followed the items that it got right."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

from freshrec.core.events import Event
from freshrec.engine.attribution import item_values
from freshrec.evaluation.cases import Basket
from freshrec.evaluation.report import Board, System, Table
from freshrec.online_models.shared import SharedModels
from freshrec.serving.monitoring.user_values import cap_of


class Earnings:
    """Totals for each system and scored user. `models` give the attribution window and the items' prices."""

    def __init__(self, models: SharedModels) -> None:
        self._models = models
        self._systems: list[System] = []
        self._groups: dict[str, int] = {}  # of the scored users
        self._hits: defaultdict[str, dict[str, tuple[float, list[System]]]] = defaultdict(dict)  # by user and item
        self._values: defaultdict[tuple[System, str], float] = defaultdict(float)
        self._converted: set[tuple[System, str]] = set()
        self._has_outcomes = False

    def add(self, basket: Basket, lists: Mapping[System, list[str]], targets: set[str]) -> None:
        """Takes the lists of a scored basket. Single channels are left out."""
        self._systems = [system for system in lists if system[1] is None]
        self._groups[basket.user] = basket.group
        for item in targets:
            if systems := [system for system in self._systems if item in lists[system]]:
                self._hits[basket.user][item] = basket.event.time or 0.0, systems

    def observe(self, event: Event) -> None:
        """Takes each event of the log, after any basket that it begins."""
        if event.type != "purchase" and event.value is None and not event.item_values:
            return
        self._has_outcomes = True
        if not (hits := self._hits.get(event.owner)) or hits.keys().isdisjoint(event.named_items):
            return
        conversions, items = self._models.conversions, list(dict.fromkeys(event.named_items))
        prices = conversions.prices(self._models.catalogue.find(items)).tolist()
        for item, value in zip(items, item_values(event, items, prices), strict=True):
            time, systems = hits.get(item, (0.0, []))
            for system in systems if value < 0 or (event.time or time) - time <= conversions.window else ():
                self._values[system, event.owner] += 0.0 if math.isnan(value) else value
                if event.type == "purchase" and not value < 0:
                    self._converted.add((system, event.owner))

    def table(self, baselines: list[str]) -> Table | None:
        """Users' totals are capped as in an A/B report. None for a log with no purchase and no value."""
        largest = [max(self._values[system, user] for system in self._systems) for user in self._groups]
        cap, board = cap_of(Counter(math.frexp(value)[1] for value in largest if value > 0)) or math.inf, Board()
        for system in self._systems if self._has_outcomes else ():
            for user, group in self._groups.items():
                value = min(max(self._values[system, user], 0), cap)
                totals = {"value_per_user": value, "conversion_rate": float((system, user) in self._converted)}
                board.add(system, group, totals)
        return board.table(baselines)
