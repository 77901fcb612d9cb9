"""Scenarios and experiments that were stored while the site ran, with their earlier versions.

They are a shared model, so they reach every process through the changelog, and are part of snapshots and backups.
"""

from copy import copy
from typing import Any

import msgspec
import numpy as np

from freshrec.core.settings import Settings
from freshrec.core.settings.scenarios import Scenario
from freshrec.online_models.changes import AnyChange, Defined
from freshrec.online_models.model import Model
from freshrec.online_models.structures.slots import State

KEPT_VERSIONS = 20  # of each name
KEPT_DELETED = 200  # names whose versions are kept after their deletion


class Version(msgspec.Struct):
    version: int
    time: float
    definition: dict[str, Any] | None  # None for a deletion


Versions = dict[str, dict[str, list[Version]]]  # by table and name


class Definitions(Model):
    """`settings` are the config's with the stored definitions laid over them. A change replaces that object."""

    stored_name = "definitions"
    applies = (Defined,)

    def __init__(self, config: Settings) -> None:
        self.config = self.settings = config
        self.versions: Versions = {"scenarios": {}, "experiments": {}}
        self.revision = 0  # the number of changes so far

    def stored(self, table: str) -> dict[str, Any]:
        latest = {name: versions[-1].definition for name, versions in self.versions[table].items()}
        return {name: definition for name, definition in latest.items() if definition is not None}

    def apply(self, change: AnyChange) -> None:
        assert isinstance(change, Defined)
        names = self.versions[change.table]
        earlier = names.pop(change.name, [])
        version = Version(
            earlier[-1].version + 1 if earlier else 1, change.time, msgspec.json.decode(change.definition)
        )
        names[change.name] = [*earlier, version][-KEPT_VERSIONS:]
        for name in [name for name, versions in names.items() if versions[-1].definition is None][:-KEPT_DELETED]:
            del names[name]
        self.revision += 1
        self._merge()

    def dump(self, size: int) -> State:
        return {"json": np.frombuffer(msgspec.json.encode([self.revision, self.versions]), np.uint8)}

    def load(self, state: State, capacity: int) -> None:
        self.revision, self.versions = msgspec.json.decode(state["json"].data, type=tuple[int, Versions])
        self._merge()

    def _merge(self) -> None:
        """A stored name hides the config's scenario or experiment of that name."""
        scenarios, experiments = self.stored("scenarios"), self.stored("experiments")
        merged = copy(self.config)
        merged.scenarios = {name: each for name, each in merged.scenarios.items() if name not in experiments}
        merged.scenarios |= {name: msgspec.convert(each, Scenario, strict=False) for name, each in scenarios.items()}
        merged.experiments = {name: each for name, each in merged.experiments.items() if name not in scenarios}
        merged.experiments |= experiments
        self.settings = merged
