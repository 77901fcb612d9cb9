"""Arranges scored candidates into a list, under caps on fields, diversity and reserved slots."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from freshrec.core.settings.scenarios import Scenario
from freshrec.online_models.catalogue.cells import Tag, field_code, normalised, text_code
from freshrec.online_models.shared import SharedModels
from freshrec.serving.rules.diversity import MMR

DIVERSITY_POOL = 200


def arrange(
    models: SharedModels,
    rules: Scenario,
    slots: np.ndarray,
    scores: np.ndarray,
    n: int,
    reserved: dict[int, int],
    cells_of: Callable[[int], np.ndarray],
) -> list[int]:
    """Returns the indexes of up to n candidates, in the order shown. `reserved` has candidates by reserved position."""
    order = (-scores).argsort(kind="stable")
    if not (reserved or rules.at_most or rules.diversity):
        return order[:n].tolist()
    caps = Caps(cells_of, models.fields.tags, rules.at_most)
    reserved = {place: index for place, index in reserved.items() if caps.take(index)}
    placed = set(reserved.values())
    waiting = [index for index in order.tolist() if index not in placed]
    mmr = MMR(models, slots, scores, rules.diversity) if rules.diversity else None
    chosen: list[int] = []
    while len(chosen) < n - len(reserved) and waiting:
        index = waiting.pop(mmr.best(waiting[:DIVERSITY_POOL]) if mmr else 0)
        if caps.take(index):
            chosen.append(index)
            if mmr:
                mmr.take(index)
    for place in sorted(reserved):
        chosen.insert(place, reserved[place])
    return chosen


class Caps:
    """At most k items for each value of a field. An item without the field is not capped."""

    def __init__(self, cells_of: Callable[[int], np.ndarray], tags: list[Tag], limits: dict[str, int]) -> None:
        self._cells_of, self._tags = cells_of, tags
        self._limits = {field_code(name): limit for name, limit in limits.items()}
        self._counts: Counter[tuple[int, float]] = Counter()

    def take(self, index: int) -> bool:
        """Counts the candidate, unless it would pass a cap."""
        cells = self._cells_of(index).tolist() if self._limits else ()
        values = {
            (field, text_code(normalised(*self._tags[tag])) if tag >= 0 else value)
            for field, tag, value in cells
            if field in self._limits
        }
        if fits := all(self._counts[value] < self._limits[value[0]] for value in values):
            self._counts.update(values)
        return fits
