"""The retriever, which runs all recall channels for a request."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from freshrec.core.errors import InputError, unknown
from freshrec.core.events import Event, Fields
from freshrec.core.filters import Condition
from freshrec.core.plugins import load_plugins
from freshrec.core.settings import Settings
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.kernels import counter
from freshrec.online_models.users.history import UserHistories
from freshrec.recall.batch_candidates import SLOT_BITS, CandidateLists, Offers
from freshrec.recall.candidates import Candidates
from freshrec.recall.channel import Channel, Signal
from freshrec.recall.channels.embedding import SUPPLIED, Embedding
from freshrec.recall.channels.fresh import Fresh
from freshrec.recall.channels.itemcf import ItemCF
from freshrec.recall.channels.plugin import PluginChannel
from freshrec.recall.channels.rate import Rate
from freshrec.recall.channels.repeat import Repeat
from freshrec.recall.channels.tags import Tags
from freshrec.recall.channels.text import Text
from freshrec.recall.channels.tree import Tree
from freshrec.recall.channels.trending import Trending
from freshrec.recall.channels.usercf import UserCF
from freshrec.recall.eligibility import Eligibility, published_by
from freshrec.recall.pools import RecentPools
from freshrec.recall.request import RequestContext, UserState
from freshrec.recall.request_batch import RequestBatch
from freshrec.recall.scratch import ScratchPool

CHANNELS: list[type[Channel]] = [ItemCF, UserCF, Tags, Embedding, Text, Tree, Repeat, Fresh, Rate, Trending]


def channel_names(settings: Settings) -> list[str]:
    """Returns the names of the channels that are on: the built-in ones, then the plug-ins."""
    built_in = [kind.name for kind in CHANNELS if kind.signals(settings)]
    return built_in + [plugin.name for plugin in load_plugins(settings).channels]


class Retriever:
    """Runs the channels. A request calls `open`, then `gather`, then `offer` or `describe`.

    Training calls `open_batch`, then `offer_each` or `describe_each`, which give the same results for many requests.
    """

    def __init__(self, models: SharedModels, settings: Settings) -> None:
        self._models, self._require_catalogue = models, settings.require_catalogue
        self.channels: dict[str, Channel] = {}
        self.signals: list[Signal] = []
        self.owners: list[str] = []  # the channel of each signal
        makers: list[Callable[..., Channel]] = [kind for kind in CHANNELS if kind.signals(settings)]
        makers += [partial(PluginChannel, plugin) for plugin in load_plugins(settings).channels]
        for make in makers:
            channel = make(models, settings, len(self.signals), 1 << len(self.channels))
            self.channels[channel.name] = channel
            self.signals += channel.own_signals
            self.owners += [channel.name] * len(channel.own_signals)
        self._all = list(self.channels.values())
        self.defaults = [channel for channel in self._all if channel.by_default]
        self.fallback, self.fresh = self.channels["trending"], self.channels["fresh"]
        self.likeness = np.array([signal.likeness for signal in self.signals])
        self._by_content = np.array([signal.by_content for signal in self.signals])
        self._scratch_pool = ScratchPool(len(self.signals), settings.profile.windows)
        self._pools = RecentPools(models)
        # One for each bit of a candidate's offers.
        self._labels = [*self.channels, "words", "pinned", "objective", "together", "together_with_similar"]
        self._names: dict[int, list[str]] = {}  # a cache of `names_of`

    def open(
        self, user_state: UserState, now: float, context: Fields, conditions: Sequence[Condition] = ()
    ) -> RequestContext:
        """Returns a new request context, which holds borrowed scratch until its `with` block ends."""
        models, pool = self._models, self._scratch_pool
        scratch = pool.borrow()
        scratch.candidate_set.clear(models.catalogue.slots.capacity)
        eligibility = Eligibility(models, self._require_catalogue, scratch.exclusions, now, conditions, self._pools)
        return RequestContext(models, user_state, now, context, eligibility, scratch, pool.give_back)

    def named(self, names: Sequence[str]) -> list[Channel]:
        for name in names:
            if name not in self.channels:
                raise InputError(f"channels: {unknown('channel', name, self.channels)}")
        return [channel for channel in self._all if channel.name in names]

    def names_of(self, offers: int) -> list[str]:
        if offers not in self._names:
            self._names[offers] = [label for n, label in enumerate(self._labels) if offers >> n & 1]
        return list(self._names[offers])

    def bit_of(self, label: str) -> int:
        """Returns the label's bit in a candidate's offers, or zero for a channel that is off."""
        return 1 << self._labels.index(label) if label in self._labels else 0

    def gather(self, request: RequestContext, channels: Sequence[Channel] = ()) -> None:
        """Runs the first step of these channels, or of all. Only they give signals, and only they may offer."""
        for channel in channels or self._all:
            request.channel_state[channel.name] = None
            channel.gather(request)

    def offer(self, request: RequestContext, channels: Sequence[Channel], k: int) -> Candidates:
        """Asks each channel for k candidates. Returns all that the request has been offered, with their signals."""
        for channel in channels:
            channel.offer(request, k)
        return self._scored(request, request.candidate_set.offered())

    def pad(self, request: RequestContext, channels: Sequence[Channel], k: int) -> Candidates:
        """Adds the fallback's offers for a list that these channels leave short."""
        if any(channel.is_padded for channel in channels):
            return self.offer(request, [self.fallback], k)
        for channel in channels:
            request.candidate_set.offer(channel.padding(request), request.eligibility.arrays, self.fallback.bit)
        return self.offer(request, [], k)

    def pin(self, request: RequestContext, slots: np.ndarray) -> None:
        """Adds pinned items to the candidates."""
        request.candidate_set.offer(slots, request.eligibility.arrays, self.bit_of("pinned"))

    def describe(self, request: RequestContext, slots: np.ndarray) -> Candidates:
        """Returns the signals of the given items, eligible or not."""
        return self._scored(request, request.candidate_set.of(slots))

    def open_batch(
        self, histories: UserHistories, events: list[Event], user_fields: list[Fields], pause: Callable[[], None]
    ) -> RequestBatch:
        return RequestBatch(self._models, histories, events, user_fields, self._scratch_pool, pause)

    def prepare_each(self, batch: RequestBatch) -> list[dict[str, Any]]:
        """Returns the `prepared` of each request."""
        prepared: list[dict[str, Any]] = [{} for _ in batch.events]
        for channel in self.defaults:
            for own, part in zip(prepared, channel.prepare_each(batch), strict=False):
                own[channel.name] = part
        return prepared

    def offer_each(self, batch: RequestBatch, k: int) -> np.ndarray:
        """Asks each default channel for k candidates for each request. Returns them as in `Offers.pairs`."""
        mask, size = batch.scratch.exclusions, len(batch)
        eligibility = Eligibility(self._models, self._require_catalogue, mask, 0.0, ()).arrays
        mask.stamp += size
        latest = np.array(list(map(published_by, batch.histories.times.tolist())))
        blank = np.ones(size, np.bool_), np.zeros(0, np.int64), counter()
        no_offers, pairs = Offers(batch.scratch.candidate_set.arrays, eligibility, latest, *blank), []
        left: dict[int, list[Channel]] = {}
        for channel in self.defaults:
            offers = channel.offer_each(batch, no_offers, k)
            pairs.append(offers.pairs[: offers.size[0]])
            for number in offers.is_short.nonzero()[0].tolist():
                left.setdefault(number, []).append(channel)
            batch.pause()
        for number, channels in left.items():
            with self._open_one(batch, number, channels) as request:
                request.eligibility.bar(request.history.slots)
                for channel in channels:
                    channel.offer(request, k)
                pairs.append(np.int64(number << SLOT_BITS) | request.candidate_set.offered().slots)
        return np.concatenate(pairs)

    def describe_each(self, batch: RequestBatch, slots: np.ndarray, ends: np.ndarray) -> CandidateLists:
        """Returns the signals of a list of given items for each request."""
        lists = CandidateLists.of(slots, ends, len(self.signals))
        if others := [channel for channel in self._all if not channel.takes_batches]:
            for number in (ends[1:] > ends[:-1]).nonzero()[0].tolist():
                with self._open_one(batch, number, others) as request:
                    own = slice(ends[number], ends[number + 1])
                    lists.candidates.signals[own] = self.describe(request, slots[own]).signals
        for channel in self._all:
            channel.describe_each(batch, lists)
            batch.pause()
        return lists

    def _open_one(self, batch: RequestBatch, number: int, channels: Sequence[Channel]) -> RequestContext:
        """One request of a batch, for which these channels have gathered."""
        batch.pause()
        event = batch.events[number]
        request = self.open(batch.user_state(number), event.time or 0.0, batch.contexts[number])
        request.user, request.text = event.user, event.query
        self.gather(request, channels)
        return request

    def _scored(self, request: RequestContext, candidates: Candidates) -> Candidates:
        for name in request.channel_state:
            self.channels[name].score(request, candidates)
        if not request.ordered and SUPPLIED in self.signals:
            has_vector = candidates.signals[:, self.signals.index(SUPPLIED)] > 0
            candidates.signals[np.ix_(has_vector, self._by_content)] = 0
        return candidates
