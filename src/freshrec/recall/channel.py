"""What a channel is. A new one is a file with a subclass, and a line in `recall.retriever`."""

from typing import ClassVar, NamedTuple

import numpy as np

from freshrec.core.settings import Settings
from freshrec.online_models.shared import SharedModels
from freshrec.recall.candidates import Candidates, CandidateSet
from freshrec.recall.eligibility import Eligibility
from freshrec.recall.request import RequestContext


class Signal(NamedTuple):
    """A number from 0 to about 1 that a channel gives any item, and what the blend makes of it before it has learned.

    An item's prior is log(sum of share * signal) + sum of lift * signal. So a signal that estimates the chance of
    the next click has a `share`, and one that makes an item more or less likely has a `lift`.
    """

    name: str  # unique over all channels; its features are hashed from it
    share: float = 0.0
    lift: float = 0.0
    likeness: float = 0.0  # its weight in `similar`
    by_content: bool = False  # whether it gives way in `similar` to the items' supplied vectors


class Channel:
    name: ClassVar[str]
    by_default: ClassVar[bool] = True  # whether it offers candidates when a query names no channels
    is_padded: ClassVar[bool] = True  # false if its name promises something of each item, which other items would break

    def __init__(self, models: SharedModels, settings: Settings, column: int, bit: int) -> None:
        self.models, self.settings = models, settings
        self.column = column  # where its signals begin in the tally
        self.bit = bit
        self._shares = np.array([signal.share for signal in self.signals(settings)], np.float32)

    @classmethod
    def signals(cls, settings: Settings) -> list[Signal]:
        """None if the settings turn the channel off."""
        raise NotImplementedError

    def gather(self, request: RequestContext, candidate_set: CandidateSet) -> None:
        """Runs first: adds signals for the few items that it knows something of."""

    def offer(self, request: RequestContext, candidate_set: CandidateSet, eligibility: Eligibility, k: int) -> None:
        """Marks about k candidates that the gate allows."""
        candidate_set.offer_best(self._shares, self.column, k, eligibility.arrays, self.bit)

    def padding(self, request: RequestContext) -> np.ndarray:
        """If it is not padded with any item: the slots of those, beyond its offers, that still keep its promise."""
        return np.zeros(0, np.int32)

    def score(self, request: RequestContext, candidates: Candidates) -> None:
        """Runs last: fills in signals that it can give any item, for the candidates alone."""
