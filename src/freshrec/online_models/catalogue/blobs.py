"""A list of byte strings that leaves them in the arrays of a snapshot, so that loading makes no object for each."""

from collections.abc import Iterator
from copy import copy
from typing import Any, Self, overload

import numpy as np

from freshrec.online_models.structures.slots import State

_STORED: Any = object()  # stands for a value that is still in the arrays


class Blobs:
    """An empty value is None."""

    def __init__(self, capacity: int) -> None:
        self._values: list[bytes | None] = [None] * capacity
        self._data = self._starts = self._ends = memoryview(b"")

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[bytes | None]:
        return map(self.__getitem__, range(len(self)))

    @overload
    def __getitem__(self, place: int) -> bytes | None: ...

    @overload
    def __getitem__(self, place: slice) -> Self: ...

    def __getitem__(self, place: Any) -> Any:
        """A slice is a copy. It has no step, and like an index it does not count from the end."""
        value = self._values[place]
        if value is _STORED:
            return self._data[self._starts[place] : self._ends[place]].tobytes() or None
        if type(place) is slice:
            part = copy(self)
            part._values, part._starts, part._ends = self._values[place], self._starts[place], self._ends[place]
            return part
        return value

    def __setitem__(self, place: int, value: bytes | None) -> None:
        self._values[place] = value

    def keep(self, stay: np.ndarray, capacity: int) -> None:
        """Keeps the values at some places, which are in rising order."""
        is_whole = stay[-1] == len(stay) - 1
        self._values = self._values[: len(stay)] if is_whole else [self[place] for place in stay.tolist()]
        self._values += [None] * (capacity - len(stay))

    def dump(self, name: str, size: int) -> State:
        data, bounds = bytearray(), np.zeros(size + 1, np.int64)
        for place, value in enumerate(self[:size], 1):
            data += value or b""
            bounds[place] = len(data)
        return {f"{name}_data": np.frombuffer(data, np.uint8), f"{name}_bounds": bounds}

    def load(self, name: str, state: State, capacity: int) -> None:
        bounds = state[f"{name}_bounds"].data
        self._data, self._starts, self._ends = state[f"{name}_data"].data, bounds[:-1], bounds[1:]
        self._values = [_STORED] * len(self._ends) + [None] * (capacity - len(self._ends))
