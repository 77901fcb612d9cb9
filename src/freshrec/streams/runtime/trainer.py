"""The trainer of a scaled-out site: it follows the store's stream of changes, and publishes what it learns."""

import logging
import threading

from freshrec.core.clock import wall_time
from freshrec.core.errors import Unavailable
from freshrec.core.ports import Store
from freshrec.core.settings import Settings
from freshrec.streams.runtime.model_manager import ModelManager
from freshrec.streams.runtime.protocol import Health
from freshrec.streams.stores.model_store import decoded
from freshrec.streams.stores.replica import Drift, Replica

WAIT = 0.25
RETRY = 1.0

log = logging.getLogger(__name__)


class TrainerRuntime:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store, self._lock = settings, store, threading.RLock()
        self._neural = ModelManager(settings, store, self._lock, "dedicated")
        self._replica: Replica | None = None
        self._problem: str | None = None

    def run(self, stop: threading.Event) -> None:
        """Outlasts a store that is down, and reloads after a gap in its stream."""
        try:
            while not stop.is_set():
                try:
                    self._follow()
                    self._problem = None
                except Drift:
                    log.warning("the stream has a gap, so the shared models are loaded again")
                    self._replica = None
                except Unavailable as error:
                    if self._problem is None:
                        log.warning("waiting for the store: %s", error)
                    self._problem = str(error)
                    stop.wait(RETRY)
        finally:
            self._neural.close()

    def health(self) -> Health:
        return Health(ready=self._replica is not None and self._problem is None, problem=self._problem)

    def metrics(self) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for name, text in list(self._neural.labels.items()):
            if text:
                label = decoded(text)
                metrics |= {f"{name}_version": label.number, f"{name}_age_seconds": wall_time() - label.time}
        for training in self._neural.schedule.trainings if self._neural.schedule else ():
            metrics[f"{training.trainer.name}_refused_versions"] = training.refused
        return metrics

    def _follow(self) -> None:
        if (replica := self._replica) is None:
            replica = Replica(self._settings, self._store)
            with self._lock:
                self._neural.attach(replica.models)
            self._replica = replica
        replica.follow(self._lock, WAIT)
