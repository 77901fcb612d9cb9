"""How the towers spend a training step, and what they build for servers."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from freshrec.core.settings import Settings
from freshrec.online_models.neural.weights import Weights
from freshrec.online_models.structures.slots import NOBODY, State
from freshrec.recall.loaded_model import LoadedTowers
from freshrec.recall.two_tower.sequence import new_weights
from freshrec.recall.two_tower.space import SLIGHT, Space, as_queries
from freshrec.training.loop import Trainer, TrainingData
from freshrec.training.mining import HARD_RANKS, SampleWindow
from freshrec.training.samples import LIKED

if TYPE_CHECKING:
    from torch import Tensor

    from freshrec.training.tape import Tape

WINDOW_SAMPLES = 8192
BATCHES_A_WINDOW = 2
REACHES = (0, 1, 0.25, 1)  # by turns, the latest share of all samples in which a window ends
FEWEST_TO_JUDGE = 32
MEASURING_QUERIES = 100


def sample_windows(data: TrainingData, batches: int) -> Iterator[tuple[np.ndarray, int]]:
    """Consecutive samples, and how many batches to draw from them.

    Late samples have had fewer training steps, so half of the windows are recent. The last is the newest.
    """
    for left in range(-(-batches // BATCHES_A_WINDOW) - 1, -1, -1):
        reach = REACHES[left % len(REACHES)] * data.train_size
        stop = max(data.train_size - int(data.random.random() * reach), min(WINDOW_SAMPLES, data.train_size))
        yield (
            data.samples.span(max(stop - WINDOW_SAMPLES, 0), stop),
            min(BATCHES_A_WINDOW, batches - left * BATCHES_A_WINDOW),
        )


class TowerTrainer(Trainer):
    name = LoadedTowers.name
    averaging = 0.7

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._towers = settings.embedding
        self.wants_impressions = self._towers.shown != "ignored" or self._towers.hard > 0
        self.idle_passes = self._towers.idle_passes
        self._previous: Space | None = None  # kept only to mine hard negatives

    def new_weights(self) -> Weights:
        return new_weights(self._towers, self.settings.seed)

    def losses(self, tape: "Tape", data: TrainingData, batches: int) -> Iterator["Tensor"]:
        from freshrec.training.query_loss import query_loss
        from freshrec.training.tower_loss import batch_loss

        ranked = partial(self._ranked, self._previous, data) if self._previous else None
        for samples, count in sample_windows(data, batches):
            window = SampleWindow(samples, data.catalogue, self._towers)
            for _ in range(count if len(window) else 0):
                batch = window.draw(self._towers.batch, data.random, ranked)
                loss = batch_loss(tape, data, self._towers, batch, learns=True)
                yield loss + query_loss(tape, data, self._towers) if data.samples.searches else loss

    def trial(self, data: TrainingData) -> Callable[["Tape"], "Tensor"] | None:
        from freshrec.training.tower_loss import batch_loss

        size = len(data.samples)
        window = SampleWindow(data.samples.span(max(size - WINDOW_SAMPLES, 0), size), data.catalogue, self._towers)
        batch = window.latest(size - data.train_size, data.random)
        if batch is None or len(batch.positives) < FEWEST_TO_JUDGE:
            return None
        return lambda tape: batch_loss(tape, data, self._towers, batch, learns=False)

    def build(self, weights: Weights, data: TrainingData) -> State:
        space = Space(weights, self._towers, self.settings.limits.items)
        items, amounts = data.samples.liked()
        clicks = np.bincount(data.catalogue.find(items), amounts, data.catalogue.size)
        space.embed_all(data.catalogue, data.contents, clicks, partial(self._typical_users, space, data))
        self._previous = space if self._towers.hard and "warm" in space.partitions else None
        return space.dump()

    def _typical_users(self, space: Space, data: TrainingData) -> np.ndarray:
        """The queries on which an index's recall is measured. Until there are users, items stand for them."""
        size = len(data.samples)
        samples = data.samples.span(max(size - WINDOW_SAMPLES, 0), size)
        samples = samples[samples["kind"] == LIKED]
        if data.train_size < self._towers.warm_up or not len(samples):
            return space.arrays.vectors[data.random.integers(1, len(space) + 1, MEASURING_QUERIES)]
        return self._users(space, data, data.random.choice(samples, MEASURING_QUERIES))

    def _users(self, space: Space, data: TrainingData, samples: np.ndarray) -> np.ndarray:
        from freshrec.training.tape import Tape
        from freshrec.training.tower_loss import towers

        tape = Tape(space.weights, self._towers)
        return towers(tape, data, self._towers, samples, np.zeros(0, np.int32), 0)[0].numpy(force=True)

    def _ranked(
        self,
        space: Space,
        data: TrainingData,
        samples: np.ndarray,
        positives: np.ndarray,
        by_user: np.ndarray,
        ranks: np.ndarray,
    ) -> np.ndarray:
        queries = as_queries(space.vectors_of(data.catalogue.keys[positives]), SLIGHT)
        if by_user.any():
            queries[by_user] = as_queries(self._users(space, data, samples[by_user]), 1)
        index, keys = space.partitions["warm"]
        places = index.search(queries, HARD_RANKS[1])[np.arange(len(ranks)), ranks]
        return np.where(places >= 0, data.catalogue.find(keys[places]), NOBODY)
