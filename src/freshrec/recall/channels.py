"""All channels, run together for one list."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from freshrec.core.errors import InputError, unknown
from freshrec.core.settings import Settings
from freshrec.online_models.shared import SharedModels
from freshrec.recall.channel import Channel, Signal
from freshrec.recall.embedding import SUPPLIED, Embedding
from freshrec.recall.fresh import Fresh
from freshrec.recall.gate import Gate
from freshrec.recall.itemcf import ItemCF
from freshrec.recall.repeat import Repeat
from freshrec.recall.tags import Tags
from freshrec.recall.tally import Candidates, Tally
from freshrec.recall.tree import Tree
from freshrec.recall.trending import Trending
from freshrec.recall.usercf import UserCF
from freshrec.recall.visit import Visit

CHANNELS: list[type[Channel]] = [ItemCF, UserCF, Tags, Embedding, Tree, Repeat, Fresh, Trending]


def channel_names(settings: Settings) -> list[str]:
    return [kind.name for kind in CHANNELS if kind.signals(settings)]


class Recall:
    """For each list: `gate.open`, then `gather`, then `offer` or `describe`."""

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
        self.gate = Gate(models, settings.require_catalogue)
        self._tally = Tally(len(self.signals))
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

    def gather(self, visit: Visit, channels: Sequence[Channel]) -> None:
        """Only these channels give signals, and only they may offer."""
        self._visit, self._gathered = visit, channels
        self._tally.clear(self._models.catalogue.slots.capacity)
        for channel in channels:
            channel.gather(visit, self._tally)

    def offer(self, channels: Sequence[Channel], k: int) -> Candidates:
        """All that has been offered since `gather`, with its signals."""
        for channel in channels:
            self.invite(channel, k)
        return self._scored(self._tally.offered())

    def invite(self, channel: Channel, k: int) -> None:
        channel.offer(self._visit, self._tally, self.gate, k)

    def pad(self, channels: Sequence[Channel], k: int) -> Candidates:
        """Adds the fallback's offers for a list that these channels leave short."""
        if any(channel.is_padded for channel in channels):
            return self.offer([self.fallback], k)
        for channel in channels:
            self._tally.offer(channel.padding(self._visit), self.gate.arrays, self.fallback.bit)
        return self.offer([], k)

    def pin(self, slots: np.ndarray) -> None:
        """Makes candidates of items that no channel need offer."""
        self._tally.offer(slots, self.gate.arrays, self.bit_of("pinned"))

    def describe(self, slots: np.ndarray) -> Candidates:
        """The signals of given items, whatever the gate says of them."""
        return self._scored(self._tally.of(slots))

    def _scored(self, candidates: Candidates) -> Candidates:
        for channel in self._gathered:
            channel.score(self._visit, candidates)
        if not self._visit.ordered and SUPPLIED in self.signals:
            has_vector = candidates.signals[:, self.signals.index(SUPPLIED)] > 0
            candidates.signals[np.ix_(has_vector, self._by_content)] = 0
        return candidates
