"""All channels, run together for one list."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from freshrec.core.errors import InputError, unknown
from freshrec.core.settings import Settings
from freshrec.online_models.shared import SharedModels
from freshrec.recall.candidates import Candidates, CandidateSet
from freshrec.recall.channel import Channel, Signal
from freshrec.recall.channels.embedding import SUPPLIED, Embedding
from freshrec.recall.channels.fresh import Fresh
from freshrec.recall.channels.itemcf import ItemCF
from freshrec.recall.channels.repeat import Repeat
from freshrec.recall.channels.tags import Tags
from freshrec.recall.channels.tree import Tree
from freshrec.recall.channels.trending import Trending
from freshrec.recall.channels.usercf import UserCF
from freshrec.recall.eligibility import Eligibility
from freshrec.recall.request import RequestContext

CHANNELS: list[type[Channel]] = [ItemCF, UserCF, Tags, Embedding, Tree, Repeat, Fresh, Trending]


def channel_names(settings: Settings) -> list[str]:
    return [kind.name for kind in CHANNELS if kind.signals(settings)]


class Retriever:
    """For each list: `eligibility.open`, then `gather`, then `offer` or `describe`."""

    def __init__(self, models: SharedModels, settings: Settings) -> None:
        self._models = models
        self.channels: dict[str, Channel] = {}
        self.signals: list[Signal] = []
        self.owners: list[str] = []  # the channel of each signal
        for kind in CHANNELS:
            if signals := kind.signals(settings):
                self.channels[kind.name] = kind(models, settings, len(self.signals), 1 << len(self.channels))
                self.signals += signals
                self.owners += [kind.name] * len(signals)
        self.everyone = list(self.channels.values())
        self.defaults = [channel for channel in self.everyone if channel.by_default]
        self.fallback, self.fresh = self.channels["trending"], self.channels["fresh"]
        self.likeness = np.array([signal.likeness for signal in self.signals])
        self._by_content = np.array([signal.by_content for signal in self.signals])
        self.profile = cast(Tags, self.channels["tags"]).profile  # of the visit that was gathered last
        self.eligibility = Eligibility(models, settings.require_catalogue)
        self._candidate_set = CandidateSet(len(self.signals))
        self._labels = [*self.channels, "words", "pinned"]  # one for each bit of a candidate's offers
        self._names: dict[int, list[str]] = {}

    def named(self, names: Sequence[str]) -> list[Channel]:
        for name in names:
            if name not in self.channels:
                raise InputError(f"channels: {unknown('channel', name, self.channels)}")
        return [channel for channel in self.everyone if channel.name in names]

    def names_of(self, offers: int) -> list[str]:
        if offers not in self._names:
            self._names[offers] = [label for n, label in enumerate(self._labels) if offers >> n & 1]
        return list(self._names[offers])

    def bit_of(self, label: str) -> int:
        """Zero for a channel that is off."""
        return 1 << self._labels.index(label) if label in self._labels else 0

    def gather(self, request: RequestContext, channels: Sequence[Channel]) -> None:
        """Only these channels give signals, and only they may offer."""
        self._request, self._gathered = request, channels
        self._candidate_set.clear(self._models.catalogue.slots.capacity)
        for channel in channels:
            channel.gather(request, self._candidate_set)

    def offer(self, channels: Sequence[Channel], k: int) -> Candidates:
        """All that has been offered since `gather`, with its signals."""
        for channel in channels:
            self.invite(channel, k)
        return self._scored(self._candidate_set.offered())

    def invite(self, channel: Channel, k: int) -> None:
        channel.offer(self._request, self._candidate_set, self.eligibility, k)

    def pad(self, channels: Sequence[Channel], k: int) -> Candidates:
        """Adds the fallback's offers for a list that these channels leave short."""
        if any(channel.is_padded for channel in channels):
            return self.offer([self.fallback], k)
        for channel in channels:
            self._candidate_set.offer(channel.padding(self._request), self.eligibility.arrays, self.fallback.bit)
        return self.offer([], k)

    def pin(self, slots: np.ndarray) -> None:
        """Makes candidates of items that no channel need offer."""
        self._candidate_set.offer(slots, self.eligibility.arrays, self.bit_of("pinned"))

    def describe(self, slots: np.ndarray) -> Candidates:
        """The signals of given items, whatever the gate says of them."""
        return self._scored(self._candidate_set.of(slots))

    def _scored(self, candidates: Candidates) -> Candidates:
        for channel in self._gathered:
            channel.score(self._request, candidates)
        if not self._request.ordered and SUPPLIED in self.signals:
            has_vector = candidates.signals[:, self.signals.index(SUPPLIED)] > 0
            candidates.signals[np.ix_(has_vector, self._by_content)] = 0
        return candidates
