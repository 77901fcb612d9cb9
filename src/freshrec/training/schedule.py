"""Decides when each model has a training step, and gathers what the step learns from."""

import sys
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from freshrec.core.ports import Store
from freshrec.core.settings import Settings
from freshrec.online_models import changes
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.slots import State
from freshrec.recall.catalogue_snapshot import CatalogueSnapshot, Contents
from freshrec.recall.request import RECENT_ITEMS
from freshrec.training.loop import HELD_OUT, TrainingData, TrainingLoop
from freshrec.training.samples import Samples
from freshrec.training.stored_samples import past_feedback, user_vectors

SMALLEST_STEP = 2048  # in a replay: the examples, or the changed items, that are worth a version
LIVE_ITEM_CHANGES = SMALLEST_STEP // 4  # and the changed items that are worth one on the live clock
RESCAN_SHARE = 0.02  # of a live trainer's time, at most, goes to reading users' vectors


class _Mark(NamedTuple):
    """How things stood at a model's last training step."""

    item_changes: int
    rested: float  # when a live trainer may begin the next


class Schedule:
    """`rest` is how long a live trainer pauses after a step, in lengths of that step. None makes it a replay."""

    def __init__(
        self,
        trainings: list[TrainingLoop],
        settings: Settings,
        models: SharedModels,
        store: Store,
        lock: threading.RLock,
        rest: float | None,
        stop: threading.Event,
    ) -> None:
        self.trainings, self._settings, self._rest, self._stop = trainings, settings, rest, stop
        self._models, self._store, self._lock = models, store, lock
        capacity = max(training.section.memory for training in trainings)
        impressions = any(training.trainer.wants_impressions for training in trainings)
        self._samples = Samples(capacity, RECENT_ITEMS, impressions, settings.itemcf.window)
        self._contents = Contents()
        self._position = models.feedback_count  # as far as the samples reach
        self._to_reload = capacity if models.feedback_count else 0
        self._item_changes = len(models.catalogue) - 1
        self._last = {training: _Mark(self._item_changes * training.resumed, 0.0) for training in trainings}
        self._user_vectors: dict[int, bytes] = {}
        self._scanned: tuple[object, ...] = ()
        self._next_scan = 0.0
        self._counted = dict.fromkeys(trainings, 0)
        for training in trainings:
            training.trainer.follow(models)

    def record(self, change: changes.AnyChange) -> None:
        self._samples.record(change)
        self._item_changes += isinstance(change, changes.ItemUpdate)
        if isinstance(change, changes.TextEmbedded):  # with a new model, every item changes at once
            self._item_changes += len(self._models.catalogue) if change.is_complete else len(change.items)

    def run(self) -> Iterator[tuple[str, State]]:
        """Runs the training steps that are due, and yields each new version with its model's name."""
        self._absorb()
        for training in self.trainings:
            if self._is_due(training):
                started, mark = time.monotonic(), _Mark(self._item_changes, 0.0)
                try:
                    if state := training.run(self._data(training), self._stop.is_set, self._rest is None):
                        yield training.trainer.name, state
                finally:
                    now = time.monotonic()
                    pause = max(training.section.every, (now - started) * (self._rest or 0))
                    self._last[training] = mark._replace(rested=now + pause)

    def _absorb(self) -> None:
        samples = self._samples
        if self._to_reload:
            if past := past_feedback(self._store, self._settings, self._to_reload):
                samples.absorb([past], set())
                for training in self.trainings:  # a stored version may be older than the end of a bulk import
                    self._earn(training, None, max(self._position - training.position, 0))
            self._to_reload = 0
        with self._lock:
            taken, self._position = samples.take(), self._models.feedback_count
        samples.absorb(*taken)
        for training in self.trainings:
            self._earn(training, self._position if self._rest is None else None)

    def _earn(self, training: TrainingLoop, position: int | None, most: int = sys.maxsize) -> None:
        before, self._counted[training] = self._counted[training], training.trainer.count(self._samples.clicks)
        training.earn(min(self._counted[training] - before, most), position, len(self._models.catalogue))

    def _is_due(self, training: TrainingLoop) -> bool:
        """A version costs as much as the catalogue is large, so a replay makes fewer of a large one."""
        last, section = self._last[training], training.section
        is_warm = self._train_size() >= section.warm_up
        credit = training.credit if is_warm else 0
        changed = self._item_changes - last.item_changes
        if self._rest is not None:
            has_work = credit >= section.batch or (is_warm and training.is_improving) or changed >= LIVE_ITEM_CHANGES
            return has_work and time.monotonic() >= last.rested
        items = len(self._models.catalogue)
        return credit >= max(SMALLEST_STEP, section.batch, items / 2) or changed >= max(SMALLEST_STEP, items / 4)

    def _data(self, training: TrainingLoop) -> TrainingData:
        with self._lock:
            training.trainer.begin_step()
            catalogue, user_events = CatalogueSnapshot(self._models), self._models.counters["events", "user"]
        self._read_user_vectors(user_events)
        random = np.random.default_rng([self._settings.seed, self._samples.clicks, int(training.idle_credit)])
        contents = self._contents.of(catalogue)
        return TrainingData(
            self._samples, self._train_size(), catalogue, contents, self._user_vectors, random, self._position
        )

    def _train_size(self) -> int:
        return len(self._samples) - min(HELD_OUT, len(self._samples) // 10)

    def _read_user_vectors(self, user_events: int) -> None:
        """The embedded store trails its log, so there a vector may arrive with the next checkpoint."""
        live = self._rest is not None
        if not user_events or (live and time.monotonic() < self._next_scan):
            return
        state = (user_events * live, self._store.cursors().get("position"))
        if state != self._scanned:
            started = time.monotonic()
            self._user_vectors, self._scanned = user_vectors(self._store), state
            self._next_scan = started + (time.monotonic() - started) / RESCAN_SHARE
