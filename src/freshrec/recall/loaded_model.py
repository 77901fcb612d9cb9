"""What a process keeps of a trained model, in `SharedModels.attachments` under the model's name."""

import threading
from typing import Any, ClassVar, NamedTuple

import numpy as np

from freshrec.core.clock import wall_time
from freshrec.core.keys import key_of
from freshrec.core.settings import Settings
from freshrec.online_models import changes
from freshrec.online_models.neural.weights import Weights, under
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.slots import State
from freshrec.recall.catalogue_snapshot import CatalogueSnapshot, ItemContent
from freshrec.recall.supplied_vectors import SuppliedVectors
from freshrec.recall.two_tower.sequence import new_layers, new_weights
from freshrec.recall.two_tower.space import Space

REFRESH_ITEMS, REQUEST_ITEMS = 64, 8  # embedded in one hold of the lock, and at most in one request
OPENING_ITEMS = 1 << 14  # embedded before a live process answers; any more follow in the background


class Version(NamedTuple):
    number: int  # rises by one with each version; 0 before the first
    time: float  # when it was built, by the wall clock
    state: State  # the weights under "weights.", and whatever the model builds from them


class LoadedModel:
    """A new kind of model has a subclass of this, and one of `training.loop.Trainer`."""

    name: ClassVar[str]

    def __init__(self, models: SharedModels, settings: Settings, lock: threading.RLock, repeatable: bool) -> None:
        """If `repeatable`, no thread calls `refresh`, and a request must see all that has been applied."""
        self.models, self.settings, self.lock, self.repeatable = models, settings, lock, repeatable
        self.number, self.time = 0, wall_time()

    def record(self, change: changes.AnyChange) -> None:
        """On the ingest path: it queues any work that is not slight."""

    def refresh(self) -> bool:
        """Does a little of what is queued, under the lock. Returns whether more is."""
        return False

    def install(self, version: Version | None) -> None:
        """Prepares without the lock, then swaps under it. None stands for an untrained model."""
        raise NotImplementedError

    def status(self) -> dict[str, Any]:
        return {"version": self.number, "age_seconds": max(wall_time() - self.time, 0)}


class LoadedTowers(LoadedModel):
    name = "embedding"

    def __init__(self, models: SharedModels, settings: Settings, lock: threading.RLock, repeatable: bool) -> None:
        super().__init__(models, settings, lock, repeatable)
        self.space = self._untrained()
        self.changed: dict[str, None] = {}  # items that wait to be embedded, oldest first
        self.replayed: list[tuple[int, bytes | None]] = []  # or in a replay, the key and the fields at each change
        self._backlog = np.zeros(0, np.uint64)  # the keys of those that the first version lacked, which wait behind
        self._is_opening = not repeatable
        self._meanwhile: dict[str, None] | None = None  # those that changed while a version was being prepared
        self.supplied = SuppliedVectors(models.catalogue, settings.embedding, repeatable)
        for slot, packed in enumerate(models.fields.packed if models.fields.has_embeddings else ()):
            if packed and b"embedding" in packed:
                self.supplied.put(slot, packed)

    def record(self, change: changes.AnyChange) -> None:
        """A supplied vector is taken at once: it costs less than the change itself did."""
        has_vector = isinstance(change, changes.ItemUpdate) and "embedding" in change.fields
        if isinstance(change, changes.ItemUpdate | changes.ItemDeletion) and (has_vector or self.supplied.tables):
            slot = self.models.catalogue.find([change.item])[0]
            self.supplied.put(slot, self.models.fields.packed[slot])
        if isinstance(change, changes.ItemUpdate):
            self._queue(change.item)
        elif isinstance(change, changes.TextEmbedded):
            for item in change.items:
                self._queue(item)

    def _queue(self, item: str) -> None:
        if self.repeatable:
            self.replayed.append((key_of(item), self.models.fields.packed[self.models.catalogue.find([item])[0]]))
        elif len(self.changed) < self.settings.limits.items:
            self.changed[item] = None
            if self._meanwhile is not None:
                self._meanwhile[item] = None

    def refresh(self, most: int = REFRESH_ITEMS) -> bool:
        """The newest first, so that a bulk import does not hold up an item that is published after it."""
        if self.replayed:
            self._embed_replayed()
        count = min(len(self.changed), most)
        if count or len(self._backlog):
            catalogue = self.models.catalogue
            if count:
                slots = catalogue.find([self.changed.popitem()[0] for _ in range(count)])
            else:
                slots, self._backlog = (
                    catalogue.slots.find(self._backlog[-most:]),
                    self._backlog[:-most],
                )
            slots = slots[slots.nonzero()]
            self.space.put(catalogue.slots.arrays.key[slots], ItemContent.of(self.models, slots))
        return bool(self.changed or len(self._backlog))

    def _embed_replayed(self) -> None:
        """Takes each change in order, so that the result is the same whenever a query calls for it."""
        keys, packed = np.array([key for key, _ in self.replayed], np.uint64), [each for _, each in self.replayed]
        content, self.replayed = ItemContent.of(self.models, self.models.catalogue.slots.find(keys)), []
        self.space.put(keys, content._replace(packed=packed))

    def install(self, version: Version | None) -> None:
        settings = self.settings
        if version is None:
            space = self._untrained()
        else:
            weights = Weights.loaded(under("weights", version.state), settings.embedding.features)
            if "gates" not in weights.dense:  # a user tower of format 1: its item vectors serve until it is retrained
                weights.dense = new_layers(weights.table.arrays.vectors.shape[1], 1, settings.seed)
            space = Space(weights, settings.embedding, settings.limits.items).load(version.state)
        with self.lock:
            catalogue, self._meanwhile = CatalogueSnapshot(self.models), {}
        backlog = space.catch_up(catalogue, OPENING_ITEMS if self._is_opening else None)
        with self.lock:
            space, self.space = self.space, space  # the old one is freed once the lock is released
            self.changed, self.replayed, self._meanwhile = self._meanwhile, [], None
            self._backlog, self._is_opening = backlog, False
            if version:
                self.number, self.time = version.number, version.time

    def status(self) -> dict[str, Any]:
        space = self.space
        largest = max(space.partitions.values(), key=lambda partition: len(partition.keys), default=None)
        kind, recall = (largest.finder.kind, largest.finder.recall) if largest else ("exact", 1.0)
        waiting = len(self.changed) + len(self.replayed) + len(self._backlog)
        facts = {"items": len(space), "index": kind, "index_recall": recall, "waiting": waiting}
        return super().status() | facts

    def _untrained(self) -> Space:
        settings = self.settings
        return Space(new_weights(settings.embedding, settings.seed), settings.embedding, settings.limits.items)
