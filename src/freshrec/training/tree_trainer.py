"""Trains Tree-based Deep Match (Zhu et al. 2018). Each training step rebuilds the tree, then fits its scorer."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from freshrec.core.settings import Settings
from freshrec.online_models.counts.click_prior import click_priors
from freshrec.online_models.neural.weights import Weights
from freshrec.online_models.structures.slots import NOBODY, State
from freshrec.recall.tdm.item_tree import ItemTree, arrange
from freshrec.recall.tdm.loaded import LoadedTree
from freshrec.recall.tdm.network import new_tree_weights
from freshrec.recall.two_tower.towers import item_sums
from freshrec.training.loop import Trainer, TrainingData
from freshrec.training.samples import LIKED
from freshrec.training.tower_trainer import FEWEST_TO_JUDGE, WINDOW_SAMPLES, sample_windows

if TYPE_CHECKING:
    from torch import Tensor

    from freshrec.training.tape import Tape

FROM_CATALOGUE = 0.1  # the share of negatives drawn evenly from all items


class TreeTrainer(Trainer):
    """Fits the scorer to clicks, by a sampled softmax at each level of the tree."""

    name = LoadedTree.name

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._tree: ItemTree | None = None

    def new_weights(self) -> Weights:
        return new_tree_weights(self.settings.tree, self.settings.seed)

    def losses(self, tape: "Tape", data: TrainingData, batches: int) -> Iterator["Tensor"]:
        from freshrec.training.tree_loss import batch_loss

        self._arrange(tape.weights, data)
        for samples, count in sample_windows(data, batches):
            rows, clicked = _clicks(samples, data)
            for _ in range(count if len(rows) else 0):
                chosen = data.random.integers(len(rows), size=self.settings.tree.batch)
                items = self._with_negatives(clicked[chosen], clicked, data)
                yield batch_loss(tape, data, self.settings.tree, self._layout, samples[rows[chosen]], items, True)

    def trial(self, data: TrainingData) -> Callable[["Tape"], "Tensor"] | None:
        from freshrec.training.tree_loss import batch_loss

        size = len(data.samples)
        samples = data.samples.span(max(size - WINDOW_SAMPLES, 0), size)
        rows, clicked = _clicks(samples, data)
        held = rows >= len(samples) - (size - data.train_size)
        if held.sum() < FEWEST_TO_JUDGE:
            return None
        items = self._with_negatives(clicked[held], clicked, data)
        return lambda tape: batch_loss(tape, data, self.settings.tree, self._layout, samples[rows[held]], items, False)

    def build(self, weights: Weights, data: TrainingData) -> State:
        return self._arrange(weights, data)

    def _arrange(self, weights: Weights, data: TrainingData) -> State:
        """Rebuilds the tree, so that items with similar vectors get nearby leaves."""
        catalogue = data.catalogue
        keys = catalogue.keys[1:]
        vectors = item_sums(weights, keys, data.contents[1:])
        before = data.random.random(len(keys))
        if self._tree:
            old = self._tree.leaves(keys)
            before[old > 0] = old[old > 0] / self._tree.width - 1
        leaves, width = arrange(vectors, before)
        mass = click_priors(catalogue.popularity, catalogue.latest, catalogue.size, np.arange(1, catalogue.size))
        self._tree = ItemTree(width, leaves, keys, vectors, mass)
        self._layout = self._tree, np.concatenate([[0], leaves])
        return {"width": np.array(width), "leaves": leaves, "keys": keys.copy(), "vectors": vectors, "mass": mass}

    def _with_negatives(self, positives: np.ndarray, clicked: np.ndarray, data: TrainingData) -> np.ndarray:
        """Slots by [example, item], the positive first.

        Negatives are other clicks of the same time window, so the scorer learns only what to add to log popularity.
        """
        negatives = data.random.choice(clicked, (len(positives), self.settings.tree.negatives))
        anywhere = data.random.random(negatives.shape) < FROM_CATALOGUE
        negatives[anywhere] = data.random.integers(1, data.catalogue.size, np.count_nonzero(anywhere))
        return np.column_stack([positives, negatives])


def _clicks(samples: np.ndarray, data: TrainingData) -> tuple[np.ndarray, np.ndarray]:
    """The rows of positive feedback on items in the catalogue, and their slots."""
    slots = data.catalogue.find(samples["item"])
    rows = np.flatnonzero((samples["kind"] == LIKED) & (slots != NOBODY))
    return rows, slots[rows]
