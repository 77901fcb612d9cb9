"""A model that is added to `SharedModels` takes part in applying, evicting, saving and loading."""

import numpy as np
import pytest

from freshrec.core.settings import Settings
from freshrec.core.settings.models import Limits
from freshrec.online_models.changes import SHOWN_LIST, Shown, ShownLists
from freshrec.online_models.model import Model
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.kernels import resized


class LastShown(Model):
    stored_name, applies = "last_shown", (ShownLists,)

    def __init__(self, catalogue):
        self.catalogue, self.times = catalogue, np.zeros(catalogue.slots.capacity)

    def apply(self, change):
        self.times[self.catalogue.find(change.items)] = np.frombuffer(change.lists, SHOWN_LIST)["time"]

    def keep(self, stay, capacity):
        self.times = resized(self.times[stay], capacity)

    def dump(self, size):
        return {"times": self.times[:size]}

    def load(self, state, capacity):
        self.times = resized(state["times"], capacity)


def new_models():
    return SharedModels(Settings(limits=Limits(items=1000)))


def extended():
    models = new_models()
    return models, models.add(LastShown(models.catalogue))


def show(models, count):
    for number in range(count):
        models.apply(Shown(1, [str(number)], float(number), []))


def test_a_model_follows_its_items_through_evictions_and_a_snapshot():
    (models, _), (loaded, model) = extended(), extended()
    show(models, 1500)
    loaded.load(models.dump())
    names = loaded.catalogue.names[1:]
    assert "0" not in names
    assert "1499" in names
    assert model.times[loaded.catalogue.find(names)].tolist() == list(map(float, names))


def test_a_model_that_a_snapshot_lacks_starts_empty_with_room_for_every_item():
    older, (models, model) = new_models(), extended()
    show(older, 900)
    models.load(older.dump())
    models.apply(Shown(1, ["899"], 5.0, []))
    assert [models.catalogue.names[slot] for slot in model.times.nonzero()[0]] == ["899"]


def test_two_models_cannot_share_a_stored_name():
    models, _ = extended()
    with pytest.raises(ValueError, match="last_shown"):
        models.add(LastShown(models.catalogue))
