"""A neural model's weights in NumPy arrays, so that a server needs no torch to use them."""

from typing import Self

import numpy as np

from freshrec.online_models.neural.table import Table
from freshrec.online_models.structures.slots import State


def prefixed(prefix: str, state: State) -> State:
    return {f"{prefix}.{name}": array for name, array in state.items()}


def under(prefix: str, state: State) -> State:
    return {name.removeprefix(f"{prefix}."): array for name, array in state.items() if name.startswith(f"{prefix}.")}


class Weights:
    """An embedding table, and dense arrays by name."""

    def __init__(self, table: Table, dense: State) -> None:
        self.table, self.dense = table, dense

    @classmethod
    def loaded(cls, state: State, budget: int) -> Self:
        """Shares no memory with other weights that were loaded from `state`."""
        table = Table(state["table.vectors"].shape[1], budget)
        table.load(under("table", state))
        return cls(table, {name: array.copy() for name, array in under("dense", state).items()})

    def dump(self) -> State:
        return prefixed("table", self.table.dump()) | prefixed("dense", self.dense)

    def copy(self) -> Self:
        return self.loaded(self.dump(), self.table.slots.budget)

    def are_finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self.dump().values() if array.dtype.kind == "f")
