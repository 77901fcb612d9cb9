"""Diversity by maximal marginal relevance (Carbonell and Goldstein 1998). Each next item maximises

    (1 - weight) * score(j) / best score - weight * max over the chosen items i of similarity(i, j)

The similarity is the larger of the tags' Jaccard index and ItemCF's similarity.
"""

import numpy as np

from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.arena import ArenaArrays
from freshrec.online_models.structures.kernels import kernel
from freshrec.recall.channels.itemcf import similarities


class MMR:
    """Chooses the items of one list, one at a time."""

    def __init__(self, models: SharedModels, slots: np.ndarray, scores: np.ndarray, weight: float) -> None:
        self._models, self._slots, self._weight = models, slots, weight
        self._relevance = scores / max(scores.max(initial=0), 1e-30)
        self._similarity = np.zeros(len(slots))
        self._is_own = np.zeros(len(models.fields.tags), np.bool_)  # by tag; all false between uses

    def best(self, indexes: list[int]) -> int:
        """Returns the position in `indexes` of the next item to show."""
        return int(((1 - self._weight) * self._relevance - self._weight * self._similarity)[indexes].argmax())

    def take(self, index: int) -> None:
        together = similarities(self._models, self._slots[index : index + 1], self._slots)[0].clip(max=1)
        np.maximum(self._similarity, together, out=self._similarity)
        self._is_own[own := list(self._models.fields.tags_of(self._slots[index]))] = True
        _raise_to_jaccard(self._models.fields.cells.arrays, self._is_own, len(own), self._slots, self._similarity)
        self._is_own[own] = False


@kernel
def _raise_to_jaccard(
    fields: ArenaArrays, is_own: np.ndarray, own: int, slots: np.ndarray, similarity: np.ndarray
) -> None:
    for index in range(len(slots)):
        head, tags, shared = fields.heads[slots[index]], 0, 0
        for place in range(head["start"], head["start"] + head["size"]):
            if fields.cells[place]["tag"] >= 0:
                tags += 1
                shared += is_own[fields.cells[place]["tag"]]
        similarity[index] = max(similarity[index], shared / max(tags + own - shared, 1))
