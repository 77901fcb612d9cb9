"""The one loop by which every neural model learns from the stream. It does no I/O."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from freshrec.core.settings import Settings
from freshrec.core.settings.neural import TrainingSettings
from freshrec.online_models.neural.weights import Weights, prefixed, under
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.slots import NOBODY, State
from freshrec.recall.catalogue_snapshot import CatalogueSnapshot
from freshrec.training.samples import Samples

if TYPE_CHECKING:
    from torch import Tensor

    from freshrec.training.tape import Tape

HELD_OUT = 256  # the latest samples, at most, on which a training step is validated
TOLERANCE = 1.1  # a model whose loss on them is this many times that of the one in service is clearly worse
BUDGET_FLOOR = 1 / 256
SPARSE = 15  # clicks an item, beyond which a replay needs ever fewer idle passes
IDLE_STEP = 2  # passes over all samples in one idle training step
PATIENCE = 3  # idle training stops after this many steps with no new low in the held-out loss
LASTING_REFUSALS = 20  # in a row; fewer are normal, since so few samples are a noisy judge
WORSE, NOT_FINITE = "does clearly worse on the latest clicks", "has numbers that are not finite"

log = logging.getLogger(__name__)


class TrainingData(NamedTuple):
    """All that one training step may learn from."""

    samples: Samples
    train_size: int  # the samples before this place are trained on, and the rest are held out
    catalogue: CatalogueSnapshot
    contents: list[bytes]  # the features of each item in the catalogue
    user_vectors: Mapping[int, bytes]  # the features of each supplied vector, by the user's key
    random: np.random.Generator
    position: int = 0  # how much feedback the log has held


class Trainer:
    """A model, as the loop sees it. A subclass imports torch only once it is asked for a loss."""

    name: ClassVar[str]
    wants_impressions = False
    averaging = 0.0  # the last version's share in the next one's weights (Polyak and Juditsky 1992)
    idle_passes = 0.0  # the most that an example gets beyond `passes`

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @classmethod
    def section(cls, settings: Settings) -> TrainingSettings:
        return getattr(settings, cls.name)

    def follow(self, models: SharedModels) -> None:
        """A trainer that keeps examples of its own, where others learn from the samples, adds its listeners here."""

    def count(self, clicks: int) -> int:
        """The examples that have ever come, which earn it training."""
        return clicks

    def begin_step(self) -> None:
        """Under the lock of the shared models: it may copy what its listeners have gathered."""

    def new_weights(self) -> Weights:
        raise NotImplementedError

    def losses(self, tape: "Tape", data: TrainingData, batches: int) -> Iterator["Tensor"]:
        """The summed loss of each batch. The loop updates the weights between one and the next."""
        raise NotImplementedError

    def trial(self, data: TrainingData) -> Callable[["Tape"], "Tensor"] | None:
        """Gives any weights' loss on the samples that are held out. None if there are too few."""
        raise NotImplementedError

    def build(self, weights: Weights, data: TrainingData) -> State:
        """What servers need beside the weights."""
        return {}


class TrainingLoop:
    """One model's weights as they learn, and the last that were fit to serve."""

    def __init__(self, trainer: Trainer, published: State | None) -> None:
        self.trainer, self.section = trainer, trainer.section(trainer.settings)
        self._accepted, self.resumed = trainer.new_weights(), False
        self.position = 0  # how much feedback the log held when its weights last learned
        if published:
            stored = Weights.loaded(under("weights", published), self.section.features)
            if _shapes(stored) == _shapes(self._accepted):
                self._accepted, self.resumed, self.position = stored, True, int(published["position"])
        self._weights = self._accepted.copy()
        self._tape: Tape | None = None
        self.credit = 0.0  # the examples that it may train on
        self.idle_credit = 0.0  # and those that it may add while there is nothing new to train on
        self._above_best, self._stalled = 0.0, 0  # the held-out loss over its lowest, and the steps since that
        self.refused = self._refused_in_a_row = 0

    @property
    def is_improving(self) -> bool:
        """Whether an idle training step is worth its time."""
        return self.idle_credit >= self.section.batch and self._stalled < PATIENCE

    def earn(self, clicks: int, position: int | None, items: int = 0) -> None:
        """In a replay, past `budget` clicks the passes fall as budget / position, so that a long log stays fast.

        Idle passes are what rare items need, so in a replay they also fall with the clicks that an item has.
        """
        section, idle = self.section, self.trainer.idle_passes
        share = 1 if position is None else min(max(section.budget / (position + 1), BUDGET_FLOOR), 1)
        self.credit = min(self.credit + section.passes * clicks * share, section.passes * section.memory)
        share *= 1 if position is None else min(SPARSE * items / (position + 1), 1)
        self.idle_credit = min(self.idle_credit + idle * clicks * share, idle * section.memory)

    def run(self, data: TrainingData, stopped: Callable[[], bool] = bool, replays: bool = False) -> State | None:
        """One training step. Returns a new version, unless what it learned is not fit to serve."""
        if batches := self._spend(data.train_size, replays):
            if problem := self._learn(data, batches, stopped):
                self._refuse(problem)
                return None
            self._refused_in_a_row = 0
            self.position = self.position if stopped() else data.position
        state = prefixed("weights", self._accepted.dump()) | {"position": np.array(self.position)}
        return state | self.trainer.build(self._accepted, data)

    def _spend(self, train_size: int, replays: bool) -> int:
        """The batches of a training step. A replay is never idle, so it takes its idle passes with the others."""
        if train_size < self.section.warm_up:
            return 0
        size = self.section.batch
        new, idle = int(self.credit // size), int(self.idle_credit // size)
        if new:
            self._above_best, self._stalled = -math.inf, 0  # other samples are held out now
        if not replays:
            idle = min(idle, -(-IDLE_STEP * train_size // size)) if not new and self.is_improving else 0
        self.credit, self.idle_credit = self.credit - new * size, self.idle_credit - idle * size
        return new + idle

    def _refuse(self, problem: str) -> None:
        self.refused += 1
        self._refused_in_a_row += 1
        is_fault = problem == NOT_FINITE or self._refused_in_a_row % LASTING_REFUSALS == 0
        log.log(
            logging.WARNING if is_fault else logging.DEBUG,
            "%s: the model %s, so the last good weights stay in service (versions refused in a row: %d)",
            *(self.trainer.name, problem, self._refused_in_a_row),
        )

    def _learn(self, data: TrainingData, batches: int, stopped: Callable[[], bool]) -> str | None:
        """Puts the new weights in service, or returns why they are not fit for it."""
        from freshrec.training.tape import Tape

        tape = self._tape = self._tape or Tape(self._weights, self.section)
        for loss in self.trainer.losses(tape, data, batches):
            tape.descend(loss)
            if stopped():
                break
        candidate, new, old = self._averaged(), 0.0, 0.0
        if trial := self.trainer.trial(data):
            new, old = (trial(Tape(weights, self.section)).item() for weights in (candidate, self._accepted))
        self._above_best += new - old
        self._above_best, self._stalled = (0.0, 0) if self._above_best < 0 else (self._above_best, self._stalled + 1)
        if not (math.isfinite(new) and self._weights.are_finite()):
            self._weights, self._tape = self._accepted.copy(), None
            return NOT_FINITE
        if new > TOLERANCE * old:
            return WORSE
        self._accepted = candidate
        return None

    def _averaged(self) -> Weights:
        """A moving average of the weights, which evens out the noise of the latest batches."""
        weights, share, last = self._weights.copy(), self.trainer.averaging, self._accepted
        if share and len(last.table.slots) > 1:
            table = weights.table.dump()  # views of its arrays
            rows, vectors = last.table.slots.find(table["key"]), table["vectors"]
            vectors += np.float32(share) * (rows != NOBODY)[:, None] * (last.table.arrays.vectors[rows] - vectors)
            for name, array in weights.dense.items():
                array += share * (last.dense[name] - array)
        return weights


def _shapes(weights: Weights) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in weights.dense.items()}
