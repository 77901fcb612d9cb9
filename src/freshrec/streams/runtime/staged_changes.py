"""The changes that wait for a writer's next commit."""

from collections import defaultdict

import numpy as np

from freshrec.online_models.changes import AnyChange, WeightSteps
from freshrec.online_models.linear.ftrl import STEP

SUMMED_BYTES = 16 << 20  # of one model's steps, below which they wait to be summed


class StagedChanges:
    """Steps of weights are summed, since each small batch touches many of the same weights."""

    def __init__(self) -> None:
        self._changes: list[AnyChange] = []
        self._steps: defaultdict[str, bytearray] = defaultdict(bytearray)  # by model
        self._summed: dict[str, int] = {}  # how many bytes at the start of each have no weight twice

    def add(self, changes: list[AnyChange]) -> None:
        self._changes += [change for change in changes if type(change) is not WeightSteps]
        for change in [change for change in changes if type(change) is WeightSteps]:
            steps = self._steps[change.model]
            steps += change.steps
            if len(steps) > max(SUMMED_BYTES, 2 * self._summed.setdefault(change.model, len(steps))):
                self._sum(change.model)

    def all(self) -> list[AnyChange]:
        for model in self._steps:
            self._sum(model)
        return [*self._changes, *(WeightSteps(model, bytes(steps)) for model, steps in self._steps.items())]

    def _sum(self, model: str) -> None:
        if len(self._steps[model]) > self._summed[model]:
            steps = np.frombuffer(self._steps[model], STEP)
            z, n = (np.bincount(steps["index"], steps[name]) for name in ("z", "n"))
            used = np.flatnonzero(n)
            self._steps[model] = bytearray(np.rec.fromarrays([used, z[used], n[used]], STEP).tobytes())
            self._summed[model] = len(self._steps[model])
