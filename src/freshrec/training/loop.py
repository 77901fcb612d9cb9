"""The trainer's step: the one loop by which every neural model learns from the stream. It does no I/O."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from freshrec.core.settings import Settings
from freshrec.core.settings.neural import TrainingSettings
from freshrec.online_models.neural.weights import Weights, prefixed, under
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.slots import State
from freshrec.recall.catalogue_snapshot import CatalogueSnapshot
from freshrec.training.samples import Samples

if TYPE_CHECKING:
    from torch import Tensor

    from freshrec.training.tape import Tape

HELD_OUT = 256  # the latest samples, at most, that judge a round instead of teaching it
TOLERANCE = 1.1  # a model whose loss on them is this many times that of the one in service is clearly worse
BUDGET_FLOOR = 1 / 256
LASTING_REFUSALS = 20  # in a row; fewer are normal, since so few samples are a noisy judge
WORSE, NOT_FINITE = "does clearly worse on the latest clicks", "has numbers that are not finite"

log = logging.getLogger(__name__)


class TrainingData(NamedTuple):
    """All that one round may learn from."""

    samples: Samples
    train_size: int  # the samples before this place teach, and the rest judge
    unseen: int  # how many of those that teach came since the last round
    catalogue: CatalogueSnapshot
    contents: list[bytes]  # the features of each item in stock
    user_vectors: Mapping[int, bytes]  # the features of each supplied vector, by the user's key
    random: np.random.Generator
    position: int = 0  # how much feedback the log has held


class Trainer:
    """A model, as the loop sees it. A subclass imports torch only once it is asked for a loss."""

    name: ClassVar[str]
    wants_impressions = False

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @classmethod
    def section(cls, settings: Settings) -> TrainingSettings:
        return getattr(settings, cls.name)

    def follow(self, models: SharedModels) -> None:
        """A pupil that keeps examples of its own, where others learn from the samples, adds its listeners here."""

    def count(self, clicks: int) -> int:
        """The examples that have ever come, which earn it training."""
        return clicks

    def begin_step(self) -> None:
        """Under the lock of the shared models: it may copy what its listeners have gathered."""

    def new_weights(self) -> Weights:
        raise NotImplementedError

    def losses(self, tape: "Tape", data: TrainingData, batches: int) -> Iterator["Tensor"]:
        """The summed loss of each batch. The loop takes a step between one and the next."""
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
        self.refused = self._refused_in_a_row = 0

    def earn(self, clicks: int, position: int | None) -> None:
        """In a replay, past `budget` clicks the passes fall as budget / position, so that a long log stays fast."""
        section = self.section
        share = 1 if position is None else min(max(section.budget / (position + 1), BUDGET_FLOOR), 1)
        self.credit = min(self.credit + section.passes * clicks * share, section.passes * section.memory)

    def run(self, data: TrainingData, stopped: Callable[[], bool] = bool) -> State | None:
        """One round. Returns a new version, unless what it learned is not fit to serve."""
        batches = int(self.credit // self.section.batch) if data.train_size >= self.section.warm_up else 0
        if batches:
            self.credit -= batches * self.section.batch
            if problem := self._learn(data, batches, stopped):
                self._refuse(problem)
                return None
            self._accepted, self._refused_in_a_row = self._weights.copy(), 0
            self.position = self.position if stopped() else data.position
        state = prefixed("weights", self._accepted.dump()) | {"position": np.array(self.position)}
        return state | self.trainer.build(self._accepted, data)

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
        from freshrec.training.tape import Tape

        tape = self._tape = self._tape or Tape(self._weights, self.section)
        for loss in self.trainer.losses(tape, data, batches):
            tape.descend(loss)
            if stopped():
                break
        new = old = 0.0
        if trial := self.trainer.trial(data):
            before = Tape(self._accepted, self.section)
            new, old = tape.read(trial(tape)), before.read(trial(before))
        if not (math.isfinite(new) and self._weights.are_finite()):
            self._weights, self._tape = self._accepted.copy(), None
            return NOT_FINITE
        return WORSE if new > TOLERANCE * old else None


def _shapes(weights: Weights) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in weights.dense.items()}
