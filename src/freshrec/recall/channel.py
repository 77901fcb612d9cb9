"""The base class of recall channels. A new channel is a file with a subclass, and a line in `recall.retriever`."""

from typing import Any, ClassVar, NamedTuple

import numpy as np

from freshrec.core.settings import Settings
from freshrec.online_models.shared import SharedModels
from freshrec.recall.batch_candidates import CandidateLists, Offers
from freshrec.recall.candidates import Candidates
from freshrec.recall.request import RequestContext
from freshrec.recall.request_batch import RequestBatch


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
    """A source of candidates and signals. It is stateless: what it keeps between steps goes in the request."""

    name: str
    by_default: ClassVar[bool] = True  # whether it offers candidates when a query names no channels
    is_padded: ClassVar[bool] = True  # false if its name promises something of each item, which other items would break
    takes_batches: ClassVar[bool] = False  # whether it has `offer_each` and `describe_each`, which make training faster

    def __init__(self, models: SharedModels, settings: Settings, column: int, bit: int) -> None:
        self.models, self.settings = models, settings
        self.column = column  # where its signals begin in the candidate set
        self.bit = bit  # its mark in a candidate's offers
        self.own_signals = self.signals(settings)
        self._shares = np.array([signal.share for signal in self.own_signals], np.float32)

    @classmethod
    def signals(cls, settings: Settings) -> list[Signal]:
        """Returns the channel's signals, or an empty list if the settings turn the channel off."""
        return []

    def gather(self, request: RequestContext) -> None:
        """The first step: adds signals for the few items that the channel has evidence for."""

    def offer(self, request: RequestContext, k: int) -> None:
        """The second step: marks about k eligible items as candidates."""
        request.candidate_set.offer_best(self._shares, self.column, k, request.eligibility.arrays, self.bit)

    def padding(self, request: RequestContext) -> np.ndarray:
        """Returns the slots that may fill a short list, for a channel whose `is_padded` is false."""
        return np.zeros(0, np.int32)

    def score(self, request: RequestContext, candidates: Candidates) -> None:
        """The last step: fills in, for the candidates alone, the signals that the channel can give any item."""

    def prepare_each(self, batch: RequestBatch) -> list[Any]:
        """Does for queued requests whatever is cheaper in bulk. `gather` then finds its part in `request.prepared`."""
        return []

    def offer_each(self, batch: RequestBatch, offers: Offers, k: int) -> Offers:
        """Does `gather` and `offer` for each request, and returns the result in a copy of `offers`."""
        return offers

    def describe_each(self, batch: RequestBatch, lists: CandidateLists) -> None:
        """Does `gather` and `score` for each request, and fills in the signals of its list."""
