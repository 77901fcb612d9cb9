"""The last stage: caps on a field, diversity, and places held for pinned and fresh items."""

from collections import Counter

import numpy as np

from freshrec.core.settings.scenarios import Scenario
from freshrec.online_models.catalogue.fields import field_code
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.arena import ArenaArrays
from freshrec.online_models.structures.kernels import kernel
from freshrec.recall.channels.itemcf import similarities

DIVERSITY_POOL = 200


def arrange(
    models: SharedModels, rules: Scenario, slots: np.ndarray, scores: np.ndarray, n: int, held: dict[int, int]
) -> list[int]:
    """Indexes of up to n candidates, in the order shown. `held` gives some places to certain candidates."""
    order = np.argsort(-scores, kind="stable")
    if not (held or rules.at_most or rules.diversity):
        return order[:n].tolist()
    caps = _Caps(models, rules.at_most)
    held = {place: index for place, index in held.items() if caps.take(slots[index])}
    placed = set(held.values())
    waiting = [index for index in order.tolist() if index not in placed]
    variety = _Variety(models, slots, scores, rules.diversity) if rules.diversity else None
    chosen: list[int] = []
    while len(chosen) < n - len(held) and waiting:
        index = waiting.pop(variety.best(waiting[:DIVERSITY_POOL]) if variety else 0)
        if caps.take(slots[index]):
            chosen.append(index)
            if variety:
                variety.take(index)
    for place in sorted(held):
        chosen.insert(place, held[place])
    return chosen


class _Caps:
    """At most k items for each value of a field. An item without the field is not capped."""

    def __init__(self, models: SharedModels, limits: dict[str, int]) -> None:
        self._cells = models.fields.cells
        self._limits = {field_code(name): limit for name, limit in limits.items()}
        self._counts: Counter[tuple[int, float]] = Counter()

    def take(self, slot: int) -> bool:
        """Counts the item, unless it would pass a cap."""
        cells = self._cells.row(slot).tolist() if self._limits else ()
        values = {(field, value) for field, _, value in cells if field in self._limits}
        if fits := all(self._counts[value] < self._limits[value[0]] for value in values):
            self._counts.update(values)
        return fits


class _Variety:
    """Maximal marginal relevance (Carbonell and Goldstein 1998). Likeness is shared tags, or else ItemCF."""

    def __init__(self, models: SharedModels, slots: np.ndarray, scores: np.ndarray, weight: float) -> None:
        self._models, self._slots, self._weight = models, slots, weight
        self._relevance = scores / max(scores.max(initial=0), 1e-30)
        self._likeness = np.zeros(len(slots))
        self._is_own = np.zeros(len(models.fields.tags), np.bool_)  # by tag; all false between uses

    def best(self, indexes: list[int]) -> int:
        """A place in `indexes`."""
        return int(((1 - self._weight) * self._relevance - self._weight * self._likeness)[indexes].argmax())

    def take(self, index: int) -> None:
        together = similarities(self._models, self._slots[index : index + 1], self._slots)[0].clip(max=1)
        np.maximum(self._likeness, together, out=self._likeness)
        self._is_own[own := list(self._models.fields.tags_of(self._slots[index]))] = True
        _raise_to_jaccard(self._models.fields.cells.arrays, self._is_own, len(own), self._slots, self._likeness)
        self._is_own[own] = False


@kernel
def _raise_to_jaccard(
    fields: ArenaArrays, is_own: np.ndarray, own: int, slots: np.ndarray, likeness: np.ndarray
) -> None:
    for index in range(len(slots)):
        head, tags, shared = fields.heads[slots[index]], 0, 0
        for place in range(head["start"], head["start"] + head["size"]):
            if fields.cells[place]["tag"] >= 0:
                tags += 1
                shared += is_own[fields.cells[place]["tag"]]
        likeness[index] = max(likeness[index], shared / max(tags + own - shared, 1))
