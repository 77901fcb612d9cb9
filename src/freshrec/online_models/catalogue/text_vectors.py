"""The vectors that a pretrained model has made of the items' text. They are stored, as they are slow to make."""

from dataclasses import dataclass

import msgspec
import numpy as np
from msgspec.structs import replace
from xxhash import xxh32_intdigest

from freshrec.core.keys import keys_of
from freshrec.core.settings.text import TextSettings
from freshrec.online_models.changes import AnyChange, TextEmbedded, TextModel
from freshrec.online_models.model import Model
from freshrec.online_models.structures.slots import NOBODY, Slots, State
from freshrec.online_models.structures.vector_table import VectorTable

STORED = np.dtype("<f2")  # of each number, in a change or a snapshot
SAME_MODEL = 0.9999  # the least cosine between two probes


def probe_of(model: TextModel) -> np.ndarray:
    return np.frombuffer(model.probe, "<f4")


def is_same_model(first: TextModel, second: TextModel) -> bool:
    """It goes by what the models give, so a moved folder is the same model, and new weights in one are another."""
    return len(first.probe) == len(second.probe) and float(probe_of(first) @ probe_of(second)) >= SAME_MODEL


@dataclass(eq=False)
class Generation:
    """The vectors of one model. The table's digests are those of the texts."""

    model: TextModel
    table: VectorTable
    kind: int  # tells its features from another generation's


class TextVectors(Model):
    """It keeps the vectors whatever the settings are, so that a backup made without the config has them."""

    stored_name = "text"
    applies = (TextEmbedded,)

    def __init__(self, settings: TextSettings, slots: Slots) -> None:
        self._is_on, self._slots = settings.model is not None, slots
        self.generations: list[Generation] = []  # the one that serves, then any that is being made to replace it

    @property
    def serving(self) -> Generation | None:
        """None unless a model is named, as only then are the vectors kept up to date."""
        return self.generations[0] if self._is_on and self.generations else None

    def generation_of(self, model: TextModel) -> Generation | None:
        return next((each for each in self.generations if is_same_model(each.model, model)), None)

    def apply(self, change: AnyChange) -> None:
        assert isinstance(change, TextEmbedded)
        if (generation := self.generation_of(change.model)) is None:
            generation = self._new_generation(change.model)
            self.generations = [*self.generations[:1], generation]
        # A folder may have moved. The probe stays, as the features are named after it.
        generation.model, keys = replace(change.model, probe=generation.model.probe), keys_of(change.items)
        vectors = np.frombuffer(change.vectors, STORED).reshape(len(keys), len(probe_of(change.model)))
        known = self._slots.find(keys) != NOBODY
        for key, digest, vector, is_known in zip(keys.tolist(), change.digests, vectors, known, strict=True):
            if digest and is_known:
                generation.table.add(key, vector.astype(np.float32), digest)
            else:
                generation.table.remove(key)
        if change.is_complete:
            self.generations = [generation]

    def renumber(self, new_slot: np.ndarray) -> None:
        for generation in self.generations:
            keys = generation.table.frozen().keys
            for key in keys[(keys != 0) & (self._slots.find(keys) == NOBODY)].tolist():
                generation.table.remove(key)

    def dump(self, size: int) -> State:
        state = {"models": np.frombuffer(msgspec.msgpack.encode([each.model for each in self.generations]), np.uint8)}
        for number, generation in enumerate(self.generations):
            rows = generation.table.frozen()
            kept = rows.keys != 0
            state[f"keys{number}"], state[f"digests{number}"] = rows.keys[kept], rows.digests[kept]
            state[f"vectors{number}"] = rows.vectors.astype(STORED)[kept]
        return state

    def load(self, state: State, capacity: int) -> None:
        for number, model in enumerate(msgspec.msgpack.decode(state["models"].data, type=list[TextModel])):
            self.generations.append(generation := self._new_generation(model))
            generation.table.fill(*(state[f"{name}{number}"] for name in ("keys", "vectors", "digests")))

    def _new_generation(self, model: TextModel) -> Generation:
        return Generation(model, VectorTable(len(probe_of(model)), self._slots), xxh32_intdigest(model.probe))
