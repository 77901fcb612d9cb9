"""Finds the items whose text has no vector yet, and makes the changes that give them one."""

import threading
from collections.abc import Callable
from itertools import islice

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from freshrec.core.keys import keys_of
from freshrec.online_models.catalogue.text_vectors import STORED, probe_of
from freshrec.online_models.changes import AnyChange, ItemDeletion, ItemUpdate, TextEmbedded
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.slots import NOBODY
from freshrec.online_models.structures.vector_table import ABSENT
from freshrec.recall.text.encoder import TextEncoder
from freshrec.recall.text.encoders import TextEncoders
from freshrec.recall.text.item_text import item_text

BATCH = 32  # items in one step

Publish = Callable[[TextEmbedded], None]  # stores a change, and applies it to the models


class Embedder:
    """One process of a site has one. Make it under the lock, and call `step` from one thread."""

    def __init__(self, models: SharedModels, encoders: TextEncoders, lock: threading.RLock) -> None:
        self.models, self._encoders, self._lock = models, encoders, lock
        self._changed: dict[str, None] = {}  # oldest first
        # The catalogue as it was found, whose vectors may be missing, stale or another model's.
        self._unchecked = list(filter(None, models.catalogue.names))
        models.listeners.append(self._record)

    def step(self, publish: Publish) -> bool:
        """Embeds some items, the newest first so that an import holds up no later item. Returns whether it did any."""
        with self._lock:
            changed, unchecked = list(islice(reversed(self._changed), BATCH)), self._unchecked[-BATCH:]
            unchecked = unchecked[len(changed) // 2 :]  # so that a busy site still gets to the end of them
            for item in changed:
                del self._changed[item]
        try:
            self._embed(self._encoders.own, changed + unchecked, publish)
            if (other := self._encoders.other) and self.models.text_vectors.generation_of(other.model):
                self._embed(other, changed, publish)
        except BaseException:
            with self._lock:
                self._changed = dict.fromkeys(changed) | self._changed
            raise
        del self._unchecked[len(self._unchecked) - len(unchecked) :]
        if not self._unchecked and not self._has_one_generation():
            publish(TextEmbedded(self._encoders.own.model, is_complete=True))
        return bool(changed or unchecked)

    def _has_one_generation(self) -> bool:
        vectors = self.models.text_vectors
        return vectors.generations == [vectors.generation_of(self._encoders.own.model)]

    def _record(self, change: AnyChange) -> None:
        if isinstance(change, ItemUpdate | ItemDeletion):
            self._changed[change.item] = None
            if len(self._changed) > 2 * self.models.catalogue.slots.capacity:  # most have been evicted
                items = list(self._changed)
                known = self.models.catalogue.find(items) != NOBODY
                self._changed = {item: None for item, is_known in zip(items, known, strict=True) if is_known}

    def _embed(self, encoder: TextEncoder, items: list[str], publish: Publish) -> None:
        if not items:
            return
        keys, had = keys_of(items), np.zeros(len(items), np.uint64)
        with self._lock:
            packed = [self.models.fields.packed[slot] for slot in self.models.catalogue.slots.find(keys).tolist()]
            if generation := self.models.text_vectors.generation_of(encoder.model):
                stored, size, rows = generation.table.arrays, generation.table.size, generation.table.rows_of_keys(keys)
                had[rows != ABSENT] = stored.digests[rows[rows != ABSENT]]
        named = self._encoders.settings.fields
        texts = [item_text(msgspec.msgpack.decode(each), named) if each else "" for each in packed]
        digests = [xxh3_64_intdigest(text.encode()) if text else 0 for text in texts]
        stale = {item: new for item, new, old in zip(items, digests, had.tolist(), strict=True) if new != old}
        if not stale:
            return
        vectors = {0: np.zeros(len(probe_of(encoder.model)))}  # by digest
        if generation:
            for row in np.flatnonzero(np.isin(stored.digests[:size], np.array([*stale.values()], np.uint64))):
                vectors[int(stored.digests[row])] = stored.vectors[row]
        text_of = dict(zip(digests, texts, strict=True))
        if new := [digest for digest in dict.fromkeys(stale.values()) if digest not in vectors]:
            vectors.update(zip(new, encoder.items([text_of[digest] for digest in new]), strict=True))
        data = np.array([vectors[digest] for digest in stale.values()], STORED).tobytes()
        publish(TextEmbedded(encoder.model, list(stale), list(stale.values()), data))
