"""The deep ranker as a worker or a server holds it: the last stage of a list, once it is ahead of FTRL."""

import threading
from typing import Any

import numpy as np

from freshrec.core.settings import Settings
from freshrec.online_models import changes
from freshrec.online_models.changes import EXAMPLE, LabelledList
from freshrec.online_models.linear.labelled_lists import examples_of
from freshrec.online_models.neural.inputs import inputs_of
from freshrec.online_models.neural.weights import Weights, under
from freshrec.online_models.shared import SharedModels
from freshrec.ranking.deep.comparison import LOSS, ORDER, OnlineComparison
from freshrec.ranking.deep.networks import embedded, logits
from freshrec.ranking.features import FeatureMatrix
from freshrec.ranking.ranker import CROSSES
from freshrec.recall.loaded_model import LoadedModel, Version


class LoadedDeepRanker(LoadedModel):
    name = "deep"

    def __init__(self, models: SharedModels, settings: Settings, lock: threading.RLock, repeatable: bool) -> None:
        super().__init__(models, settings, lock, repeatable)
        self.weights: Weights | None = None
        self.comparison = OnlineComparison(settings.deep.window)
        self.trained_here = False

    @property
    def serves(self) -> bool:
        return self.weights is not None and self.comparison.is_ahead

    def record(self, change: changes.AnyChange) -> None:
        self.comparison.record(change)

    def install(self, version: Version | None) -> None:
        """Passes over a version that has learned nothing, or was trained as another kind of network."""
        deep = self.settings.deep
        if version is None or version.state["network"].item() != network_of(self.settings):
            return
        weights = Weights.loaded(under("weights", version.state), deep.features)
        if len(weights.table.slots) == 1:
            return
        with self.lock:
            _old, self.weights = self.weights, weights  # the old ones are freed once the lock is released
            self.number, self.time = version.number, version.time
            self.comparison.catch_up(version.state["leads"])

    def status(self) -> dict[str, Any]:
        deep, leads = self.settings.deep, self.comparison.leads
        means = leads.sum(0) / max(len(leads), 1)
        chosen = {"serving": deep.model if self.serves else "ftrl", "model": deep.model, "pooling": deep.pooling}
        record = {"lists": len(leads), "log_loss_lead": float(means[LOSS]), "auc_lead": float(means[ORDER])}
        return chosen | record | super().status()

    def labelled(
        self,
        key: int,
        request: tuple[int, float, np.ndarray],
        items: np.ndarray,
        matrix: FeatureMatrix,
        wide: np.ndarray,
    ) -> LabelledList:
        """A list that is shown, with what the network predicts for it now. `request` is its user, time and `liked`."""
        labelled = self._unscored(key, request, items, matrix, wide, np.ones(len(items), np.bool_))
        examples = examples_of([labelled])
        examples["lift"] = self._lifts(labelled)
        labelled.examples = examples.tobytes()
        return labelled

    def lift_top(self, liked: np.ndarray, items: np.ndarray, matrix: FeatureMatrix, wide: np.ndarray) -> np.ndarray:
        """Items below the top get its mean lift, so that what the whole list gains or loses moves none past it."""
        top = np.zeros(len(items), np.bool_)
        top[np.argsort(-wide, kind="stable")[: self.settings.deep.depth]] = True
        of_top = self._lifts(self._unscored(0, (0, 0.0, liked), items, matrix, wide, top))
        of_all = np.full(len(items), of_top.mean(), np.float64)
        of_all[top] = of_top
        return of_all

    def _unscored(
        self,
        key: int,
        request: tuple[int, float, np.ndarray],
        items: np.ndarray,
        matrix: FeatureMatrix,
        wide: np.ndarray,
        chosen: np.ndarray,
    ) -> LabelledList:
        """FTRL's crosses are left out: given those, a network learns the pairs by heart and generalises to none."""
        ends, examples = matrix.examples.ends, np.zeros(np.count_nonzero(chosen), EXAMPLE)
        cells = np.flatnonzero(np.repeat(chosen, np.diff(ends)) & (matrix.families[: ends[-1]] != CROSSES))
        examples["item"], examples["wide"] = items[chosen], wide[chosen]
        examples["features"] = np.diff(cells.searchsorted(ends))[chosen]
        user, time, liked = request
        history = self.models.catalogue.slots.arrays.key[liked["slot"]]
        arrays = history, examples, matrix.examples.features.take(cells), matrix.families.take(cells)
        return LabelledList(key, user, time, *(array.tobytes() for array in arrays))

    def _lifts(self, labelled: LabelledList) -> np.ndarray:
        if (weights := self.weights) is None:
            return np.zeros(1)
        deep, vectors = self.settings.deep, embedded(inputs_of([labelled]), weights.table.embed, np.asarray)
        return deep.share * (logits(weights.dense, deep, vectors) - vectors.wide)


def network_of(settings: Settings) -> str:
    """Names all that decides what a set of weights means."""
    deep = settings.deep
    return f"{deep.model} {deep.pooling} {deep.dimensions} {deep.hidden} {deep.cross_layers}"
