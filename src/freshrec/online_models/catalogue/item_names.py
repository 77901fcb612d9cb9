"""Each slot's item id. Those of a snapshot stay in its arrays, so that loading makes no object for each."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from freshrec.online_models.catalogue.blobs import Blobs
from freshrec.online_models.structures.slots import State


class ItemNames(Sequence[str]):
    def __init__(self, names: list[str]) -> None:
        self._stored, self._first, self._later = Blobs(0), 0, names

    def __len__(self) -> int:
        return self._first + len(self._later)

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, slot: Any) -> Any:
        if type(slot) is slice:
            return [self[each] for each in range(len(self))[slot]]
        return self._later[slot - self._first] if slot >= self._first else (self._stored[slot] or b"").decode()

    def extend(self, names: list[str]) -> None:
        self._later += names

    def keep(self, stay: np.ndarray) -> None:
        if len(stay) < len(self):
            self._stored, self._first, self._later = Blobs(0), 0, [self[slot] for slot in stay.tolist()]

    def dump(self) -> State:
        encoded = Blobs(len(self))
        for slot, name in enumerate(self):
            encoded[slot] = name.encode()
        return encoded.dump("names", len(self))

    def load(self, state: State) -> None:
        self._stored.load("names", state, 0)
        self._first, self._later = len(self._stored), []
