"""Runs what a trainer publishes, and in the embedded runtime and `freshrec trainer` the training itself."""

import logging
import threading
import time
from contextlib import suppress
from typing import Literal

from freshrec.core.clock import wall_time
from freshrec.core.errors import Unavailable
from freshrec.core.ports import Conflict, Store
from freshrec.core.settings import Settings
from freshrec.online_models.shared import SharedModels
from freshrec.ranking.deep.ranker import LoadedDeepRanker
from freshrec.recall.loaded_model import LoadedModel, LoadedTowers, Version
from freshrec.recall.tdm.loaded import LoadedTree
from freshrec.streams.runtime.periodic_task import PeriodicTask
from freshrec.streams.runtime.text_manager import TextManager
from freshrec.streams.stores.model_store import fetch, label_of, number_of, publish
from freshrec.training import loop as training
from freshrec.training.deep_trainer import DeepTrainer
from freshrec.training.schedule import Schedule
from freshrec.training.tower_trainer import TowerTrainer
from freshrec.training.tree_trainer import TreeTrainer

# "positions": train inside `at_position`, so that a replay repeats. "background": train in a thread.
# "elsewhere": only load what another process publishes. "dedicated": be that trainer, and serve nothing.
Training = Literal["positions", "background", "elsewhere", "dedicated"]

# Each neural model: how it learns, and how it is served. Its settings are the section of its name.
MODELS: list[tuple[type[training.Trainer], type[LoadedModel]]] = [
    (TowerTrainer, LoadedTowers),
    (DeepTrainer, LoadedDeepRanker),
    (TreeTrainer, LoadedTree),
]

TICK = 0.25
SAVE_EVERY = 600.0  # an embedded runtime serves each version from memory, and stores one this often and on closing
_REST = {"positions": None, "background": 3.0, "dedicated": 0.0}

log = logging.getLogger(__name__)


def enabled_models(settings: Settings) -> list[tuple[type[training.Trainer], type[LoadedModel]]]:
    return [(trainer, served) for trainer, served in MODELS if trainer.section(settings).enabled]


class ModelManager:
    """`lock` guards the shared models. Hold it for `at_position`, and for `attach` if others can see those models."""

    def __init__(self, settings: Settings, store: Store, lock: threading.RLock, training: Training) -> None:
        self.interval = 1024  # events between calls of `at_position`
        self._settings, self._store, self._lock, self._mode = settings, store, lock, training
        self._kinds = enabled_models(settings)
        has_text = settings.text.model and training != "dedicated"
        self.text = TextManager(settings, lock, self._replays) if has_text else None
        self.served: dict[str, LoadedModel] = {}
        self.schedule: Schedule | None = None
        self.labels: dict[str, str] = {}  # of the stored versions, as last seen
        self._numbers: dict[str, int] = {}
        self._unsaved: dict[str, Version] = {}
        self._next_save = 0.0
        self._stop = threading.Event()
        self._tasks: list[PeriodicTask] = []

    def attach(self, models: SharedModels) -> None:
        """Called with each newly loaded copy of the shared models. Raises `Unavailable` only where it trains."""
        if self.text:
            self.text.attach(models)
        if not self._kinds:
            return
        self._unsaved, self.served = {}, {}
        trainings = []
        for trainer, served in self._kinds:
            version = self._stored(trainer.name)
            if self._mode != "dedicated":
                model = models.attachments[served.name] = served(models, self._settings, self._lock, self._replays)
                models.listeners.append(model.record)
                model.install(version)
                self.served = self.served | {served.name: model}
            if self._mode != "elsewhere":
                trainings.append(training.TrainingLoop(trainer(self._settings), version and version.state))
        if trainings:
            rest = _REST[self._mode]
            self.schedule = Schedule(trainings, self._settings, models, self._store, self._lock, rest, self._stop)
            models.listeners.append(self.schedule.record)
        if not self._replays and not self._tasks:
            self._tasks = [PeriodicTask(method, TICK, self._stop) for method in (self._renew, self._refresh)]

    def train_in_background(self) -> None:
        """From the next `attach` on."""
        self._mode = "background"

    def at_position(self, position: int) -> None:
        """Called by the embedded runtime whenever the log's position is a multiple of `interval`."""
        if self._replays:
            self._refresh()
            with suppress(Unavailable):
                self._train()

    def close(self) -> None:
        """Do not hold the lock."""
        self._stop.set()
        if self.text:
            self.text.close()
        for task in self._tasks:
            task.join()
        with suppress(Unavailable):
            self._save()

    @property
    def _replays(self) -> bool:
        return self._mode == "positions"

    def _stored(self, name: str) -> Version | None:
        self.labels[name] = ""
        try:
            label = label_of(self._store, name)
            version = fetch(self._store, name, label) if label else None
        except Unavailable:
            if self._mode != "elsewhere":
                raise
            return None
        if label and not version:
            log.warning("%s: the stored model was being replaced or is damaged, so it is not used", name)
        self.labels[name], self._numbers[name] = label, number_of(label)
        return version

    def _refresh(self) -> None:
        for model in self.served.values():
            more = True
            while more and not self._stop.is_set():
                with self._lock:
                    more = model.refresh()
                if more:
                    time.sleep(0.0002)  # the lock is not fair, so a waiting request needs a gap

    def _renew(self) -> None:
        self._follow() if self._mode == "elsewhere" else self._train()

    def _follow(self) -> None:
        for name, model in self.served.items():
            label = label_of(self._store, name)
            if label and label != self.labels[name]:
                if version := fetch(self._store, name, label):
                    model.install(version)
                if model is self.served.get(name):
                    self.labels[name] = label

    def _train(self) -> None:
        schedule = self.schedule
        for name, state in schedule.run() if schedule else ():
            if schedule is self.schedule:  # not so if the models were reloaded meanwhile
                self._numbers[name] += 1
                version = self._unsaved[name] = Version(self._numbers[name], wall_time(), state)
                if model := self.served.get(name):
                    model.install(version)
        if self._unsaved and (self._mode == "dedicated" or time.monotonic() >= self._next_save):
            self._save()
            self._next_save = time.monotonic() + SAVE_EVERY

    def _save(self) -> None:
        for name, version in list(self._unsaved.items()):
            try:
                self.labels[name] = publish(self._store, name, version, self.labels[name])
            except Conflict:
                log.warning("%s: the stored model changed under this trainer; run only one", name)
                self.labels[name] = label_of(self._store, name)
                self._numbers[name] = max(self._numbers[name], number_of(self.labels[name]))
            else:
                log.debug("%s: stored version %d", name, version.number)
            self._unsaved.pop(name, None)
