"""The trainer of a scaled-out site: it follows the changelog, and publishes the models that it trains."""

import threading

from freshrec.core.clock import wall_time
from freshrec.core.ports import Store
from freshrec.core.settings import Settings
from freshrec.streams.runtime.follower import Follower
from freshrec.streams.runtime.model_manager import ModelManager
from freshrec.streams.runtime.protocol import Health
from freshrec.streams.stores.model_store import decoded
from freshrec.streams.stores.replica import Replica


class TrainerRuntime:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store, self._lock = settings, store, threading.RLock()
        self._neural = ModelManager(settings, store, self._lock, "dedicated")
        self._follower: Follower | None = None

    def run(self, stop: threading.Event) -> None:
        """Trains until `stop` is set, through outages of the store and gaps in its changelog."""
        self._follower = Follower(self._load, self._lock, stop)
        try:
            self._follower.run()
        finally:
            self._neural.close()

    def health(self) -> Health:
        if self._follower is None:
            return Health(ready=False)
        problem = self._follower.problem
        return Health(ready=self._follower.state is not None and problem is None, problem=problem)

    def metrics(self) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for name, text in list(self._neural.labels.items()):
            if text:
                label = decoded(text)
                metrics |= {f"{name}_version": label.number, f"{name}_age_seconds": wall_time() - label.time}
        for training in self._neural.schedule.trainings if self._neural.schedule else ():
            metrics[f"{training.trainer.name}_refused_versions"] = training.refused
        return metrics

    def _load(self) -> Replica:
        replica = Replica(self._settings, self._store)
        with self._lock:
            self._neural.attach(replica.models)
        return replica
