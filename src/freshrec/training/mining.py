"""Sample mining: which examples the towers see, and against which negatives.

A batch comes from one window of the stream, so that an item is measured against its popularity at that time.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from freshrec.core.settings.neural import EmbeddingSettings
from freshrec.online_models.structures.slots import NOBODY
from freshrec.recall.catalogue_snapshot import CatalogueSnapshot
from freshrec.training.samples import DISLIKED, LIKED, SHOWN

FROM_CATALOGUE = 0.125  # the share of negatives drawn evenly from all items, so that cold ones are drawn too
HARD_RANKS = (100, 500)
NEAR_RANKS = (1, 20)

# For some samples and their positives: the slots at given ranks of the previous model, by user and by positive.
Ranked = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Batch(NamedTuple):
    """Items are slots of the catalogue."""

    samples: np.ndarray
    positives: np.ndarray
    negatives: np.ndarray  # distinct, and shared by all examples
    draws: np.ndarray  # how often each of them was drawn
    hard: np.ndarray  # one of its own for each example, or `NOBODY`
    # These two are for the positives, then the negatives.
    offsets: np.ndarray  # log popularity - log Q
    log_popularity: np.ndarray  # how far the log popularity of an item with clicks lies above the usual


class SampleWindow:
    """Consecutive samples, from which batches are drawn."""

    def __init__(self, samples: np.ndarray, catalogue: CatalogueSnapshot, settings: EmbeddingSettings) -> None:
        self._samples, self._catalogue, self._settings = samples, catalogue, settings
        self._slots = catalogue.find(samples["item"])
        kinds = np.where(self._slots != NOBODY, samples["kind"], 0)
        self._liked, self._shown = np.flatnonzero(kinds == LIKED), np.flatnonzero(kinds == SHOWN)
        self._positives, self._refused = self._liked, np.flatnonzero(kinds == DISLIKED)
        if settings.shown == "positive":
            self._positives = np.union1d(self._liked, self._shown)
        elif settings.shown == "negative":
            skipped = self._shown[~np.isin(self._pairs(self._shown), self._pairs(self._liked))]
            self._refused = np.union1d(self._refused, skipped)
        if len(self._positives):
            self._count()

    def __len__(self) -> int:
        return len(self._positives)

    def draw(self, size: int, random: np.random.Generator, ranked: Ranked | None = None) -> Batch:
        return self._batch(self._positives[_drawn(self._kept, size, random)], random, ranked)

    def latest(self, count: int, random: np.random.Generator) -> Batch | None:
        """The clicks among the last `count` samples."""
        rows = self._liked[self._liked >= len(self._samples) - count]
        return self._batch(rows, random, None) if len(rows) else None

    def _batch(self, rows: np.ndarray, random: np.random.Generator, ranked: Ranked | None) -> Batch:
        samples, positives = self._with_histories(rows), self._slots[rows]
        negatives = self._items[_drawn(self._draws, self._settings.negatives, random)]
        anywhere = random.random(len(negatives)) < FROM_CATALOGUE
        negatives[anywhere] = random.integers(1, self._catalogue.size, np.count_nonzero(anywhere))
        hard = self._refusals(samples["user"], random)
        if ranked and self._settings.hard:
            wanted = (hard == NOBODY) & (random.random(len(rows)) < self._settings.hard * len(negatives))
            if wanted.any():
                hard[wanted] = self._mined(samples[wanted], positives[wanted], random, ranked)
        hard[hard == positives] = NOBODY
        negatives, draws = np.unique(negatives, return_counts=True)
        offsets = self._offsets(np.concatenate([positives, negatives]))
        return Batch(samples, positives, negatives, draws.astype(np.float32), hard, *offsets)

    def _count(self) -> None:
        """Hot items are kept as word2vec keeps frequent words (Mikolov et al. 2013)."""
        self._items, places, counts = np.unique(self._slots[self._positives], return_inverse=True, return_counts=True)
        keep = np.ones(len(counts))
        if threshold := self._settings.downsample:
            keep = np.sqrt(threshold * counts.sum() / counts).clip(max=1)
        self._kept = keep[places].cumsum()
        self._popularity = counts * keep / self._kept[-1]
        powers = counts**self._settings.popularity_power
        self._q, self._draws = powers / powers.sum(), powers.cumsum()

    def _offsets(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places = np.searchsorted(self._items, slots).clip(max=len(self._items) - 1)
        found, items = self._items[places] == slots, self._catalogue.size - 1
        popularity = found * self._popularity[places] + 0.1 / items
        q = (1 - FROM_CATALOGUE) * found * self._q[places] + FROM_CATALOGUE / items
        offsets = np.log(popularity / q if self._settings.log_q else popularity)
        return offsets.astype(np.float32), (found * np.log(popularity * len(self._items))).astype(np.float32)

    def _pairs(self, rows: np.ndarray) -> np.ndarray:
        return _paired(self._samples["user"][rows], self._samples["item"][rows])

    def _with_histories(self, rows: np.ndarray) -> np.ndarray:
        """An impression carries no history, so it takes that of its user's next click, if there is one."""
        samples = self._samples.take(rows)
        if self._settings.shown == "positive" and len(self._liked):
            shown, users = np.flatnonzero(samples["kind"] == SHOWN), self._samples["user"]
            numbers = np.unique(users, return_inverse=True)[1]
            clicks = np.sort(numbers[self._liked] * len(users) + self._liked)
            places = np.searchsorted(clicks, numbers[rows[shown]] * len(users) + rows[shown])
            following = clicks[places.clip(max=len(clicks) - 1)] % len(users)
            found = (users[following] == samples["user"][shown]) & (following > rows[shown])
            samples[shown[found]] = self._samples[following[found]]
        return samples

    def _refusals(self, users: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """For each user one item that they disliked, or if so set, passed over."""
        if not len(self._refused):
            return np.zeros(len(users), np.int32)
        refused = self._refused[np.argsort(self._samples["user"][self._refused], kind="stable")]
        low, high = (np.searchsorted(self._samples["user"][refused], users, side) for side in ("left", "right"))
        places = (low + random.random(len(users)) * (high - low)).astype(np.int64).clip(max=len(refused) - 1)
        return np.where(high > low, self._slots[refused[places]], NOBODY)

    def _mined(
        self, samples: np.ndarray, positives: np.ndarray, random: np.random.Generator, ranked: Ranked
    ) -> np.ndarray:
        """Half from the user's middle ranks, half near the positive (Huang et al. 2020); none that they met."""
        by_user = random.random(len(samples)) < 0.5
        ranks = np.where(
            by_user, random.integers(*HARD_RANKS, len(samples)), random.integers(*NEAR_RANKS, len(samples))
        )
        slots = ranked(samples, positives, by_user, ranks)
        met = np.isin(_paired(samples["user"], self._catalogue.keys[slots]), self._pairs(np.arange(len(self._samples))))
        return np.where(met, NOBODY, slots)


def _paired(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    return users * np.uint64(0x9E3779B97F4A7C15) + items


def _drawn(cumulative: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    """Evenly spaced draws from a random start: each has its due chance, and few repeat."""
    return np.searchsorted(cumulative, (np.arange(size) + random.random()) * (cumulative[-1] / size) * (1 - 1e-12))
