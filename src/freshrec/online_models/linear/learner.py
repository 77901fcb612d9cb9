"""An FTRL model as one of the shared models."""

import numpy as np

from freshrec.core.settings.models import FTRLSettings
from freshrec.online_models.changes import AnyChange, WeightSteps
from freshrec.online_models.linear.ftrl import FTRL
from freshrec.online_models.model import Model
from freshrec.online_models.structures.slots import State


class Learner(Model):
    """Stores the weights under a name, and adds the steps that writers send under that name."""

    applies = (WeightSteps,)

    def __init__(self, name: str, settings: FTRLSettings) -> None:
        self.stored_name, self.ftrl = name, FTRL(settings)

    def apply(self, change: AnyChange) -> None:
        if isinstance(change, WeightSteps) and change.model == self.stored_name:
            self.ftrl.add_steps(change.steps)

    def dump(self, size: int) -> State:
        return self.ftrl.dump()

    def load(self, state: State, capacity: int) -> None:
        for part in np.array_split(state["steps"], 16):  # other threads run between these
            self.ftrl.load({"steps": part})
