"""Trains a deep ranker on the labelled lists in its replay buffer."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from freshrec.core.settings import Settings
from freshrec.online_models.changes import LabelledList
from freshrec.online_models.linear.labelled_lists import examples_of, size_of
from freshrec.online_models.neural.inputs import Inputs, inputs_of
from freshrec.online_models.neural.weights import Weights
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.slots import State
from freshrec.ranking.deep.comparison import OnlineComparison
from freshrec.ranking.deep.networks import Embedded, embedded, logits, new_weights
from freshrec.ranking.deep.ranker import LoadedDeepRanker, network_of
from freshrec.training.loop import HELD_OUT, Trainer, TrainingData
from freshrec.training.replay_buffer import ReplayBuffer

if TYPE_CHECKING:
    from torch import Tensor

    from freshrec.training.tape import Tape

COUNTERS = 1 << 18  # items are counted by the low bits of their keys


class DeepTrainer(Trainer):
    """Minimises the log loss of clicks, plus a penalty on the vectors of rare items."""

    name = LoadedDeepRanker.name

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._deep = settings.deep
        self._buffer, self._comparison = ReplayBuffer(self._deep.memory), OnlineComparison(self._deep.window)
        self._lists: list[LabelledList] = []  # these three are as the training step found them
        self._leads, self._recorded = self._comparison.dump(), 0
        self._learned = 0  # how many of all examples had come when the last step's held-out lists began

    def follow(self, models: SharedModels) -> None:
        models.listeners += [self._buffer.record, self._comparison.record]
        if served := models.attachments.get(self.name):
            served.trained_here = True

    def count(self, clicks: int) -> int:
        return self._buffer.recorded

    def begin_step(self) -> None:
        self._lists, self._leads, self._recorded = (
            self._buffer.copy(),
            self._comparison.dump(),
            self._buffer.recorded,
        )

    def new_weights(self) -> Weights:
        return new_weights(self._deep, self.settings.seed)

    def losses(self, tape: "Tape", data: TrainingData, batches: int) -> Iterator["Tensor"]:
        """The loss of each batch: first of lists drawn from the whole buffer, then of the new ones."""
        training, held_out = self._split()
        if not training:
            return
        sizes, room = np.array([size_of(each) for each in training]), batches * self._deep.batch
        learned = self._recorded - sum(map(size_of, held_out))
        unseen, self._learned = min(learned - self._learned, room), learned
        new = np.flatnonzero(sizes[::-1].cumsum()[::-1] - sizes < unseen)
        drawn = data.random.integers(len(training), size=int((room - unseen) / sizes.mean()))
        order, counts = np.append(drawn, new), item_counts(training)
        for batch in np.array_split(order, min(batches, len(order))) if len(order) else ():
            inputs = inputs_of([training[place] for place in batch])
            loss, vectors = self._loss(tape, inputs)
            yield loss + self._deep.rarity_penalty * rarity(vectors, inputs, counts)

    def trial(self, data: TrainingData) -> Callable[["Tape"], "Tensor"] | None:
        held_out = self._split()[1]
        return (lambda tape: self._loss(tape, inputs_of(held_out))[0]) if held_out else None

    def build(self, weights: Weights, data: TrainingData) -> State:
        return {"network": np.array(network_of(self.settings)), "leads": self._leads}

    def _split(self) -> tuple[list[LabelledList], list[LabelledList]]:
        """The training lists, and the latest few, which are held out for validation."""
        lists, stop, held = self._lists, len(self._lists), 0
        while held < HELD_OUT and stop > 0.9 * len(lists) + 1:
            stop -= 1
            held += size_of(lists[stop])
        return lists[:stop], lists[stop:]

    def _loss(self, tape: "Tape", inputs: Inputs) -> tuple["Tensor", Embedded]:
        import torch
        from torch.nn.functional import binary_cross_entropy_with_logits

        vectors = embedded(inputs, tape.embed, torch.from_numpy)
        labels = torch.from_numpy(inputs.examples["label"].astype(np.float32))
        predicted = logits(tape.dense, self._deep, vectors)
        return binary_cross_entropy_with_logits(predicted, labels, reduction="sum"), vectors


def item_counts(lists: list[LabelledList]) -> np.ndarray:
    """How often each item occurs, as a candidate or in a list's history."""
    keys = np.append(examples_of(lists)["item"], np.frombuffer(b"".join([each.history for each in lists]), np.uint64))
    return np.bincount((keys & (COUNTERS - 1)).astype(np.int64), minlength=COUNTERS)


def rarity(vectors: Embedded, inputs: Inputs, counts: np.ndarray) -> "Tensor":
    """DIN's frequency-aware regularisation: each use of an item costs its squared length over its count.

    A pass over the data thus costs plain L2, yet a step touches only the batch's items, and rare ones the hardest.
    """
    uses = (vectors.candidates, inputs.examples["item"]), (vectors.history, inputs.history)
    first, second = (
        ((used * used).sum(-1) / used.new_tensor(counts[keys & (COUNTERS - 1)].clip(min=1))).sum()
        for used, keys in uses
    )
    return first + second
