"""The tree that a process serves, kept in step with new items and with popularity between versions."""

import threading
from collections import deque
from typing import Any

import numpy as np

from freshrec.core.keys import key_of
from freshrec.core.settings import Settings
from freshrec.online_models import changes
from freshrec.online_models.counts.click_prior import click_priors
from freshrec.online_models.neural.weights import Weights, under
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.slots import NOBODY
from freshrec.recall.catalogue_snapshot import ItemContent
from freshrec.recall.loaded_model import REQUEST_ITEMS, LoadedModel, Version
from freshrec.recall.tdm.item_tree import ItemTree
from freshrec.recall.tdm.network import new_tree_weights
from freshrec.recall.two_tower.towers import item_sums

MAX_WAITING = 1 << 16  # changes; an item that is pushed out gets its leaf with the next version
REWEIGH_SHARE = 16  # popularity is summed up the tree after one click for this many items


class LoadedTree(LoadedModel):
    name = "tree"

    def __init__(self, models: SharedModels, settings: Settings, lock: threading.RLock, repeatable: bool) -> None:
        super().__init__(models, settings, lock, repeatable)
        self.weights, self.tree = self._prepared(None)
        self._waiting: deque[changes.Feedback | str] = deque(maxlen=MAX_WAITING)  # a text names an item
        self._weighed = 0  # the count of feedback when popularity was last summed

    def record(self, change: changes.AnyChange) -> None:
        if isinstance(change, changes.Feedback):
            self._waiting.append(change)
        elif isinstance(change, changes.ItemUpdate):
            self._waiting.append(change.item)

    def refresh(self) -> bool:
        self.place_waiting()
        if REWEIGH_SHARE * (self.models.feedback_count - self._weighed) > len(self.tree.leaf_of):
            self._weigh()
        return bool(self._waiting)

    def place_waiting(self) -> None:
        """An item that a click brings goes beside the one that its user took before."""
        for _ in range(len(self._waiting) if self.repeatable else min(len(self._waiting), REQUEST_ITEMS)):
            waiting = self._waiting.popleft()
            if isinstance(waiting, str):
                self._place(key_of(waiting), 0)
                continue
            rows = np.frombuffer(waiting.rows, changes.FEEDBACK_ROW)
            for row in np.flatnonzero(self.tree.leaves(rows["item"]) == 0).tolist():
                before = np.frombuffer(waiting.preceding, changes.PRECEDING)["item"][rows["preceding"][:row].sum() :]
                self._place(int(rows["item"][row]), int(before[0]) if rows["preceding"][row] else 0)

    def install(self, version: Version | None) -> None:
        weights, tree = self._prepared(version)
        with self.lock:
            catalogue = self.models.catalogue
            self.weights, self.tree = weights, tree
            known = np.zeros(len(catalogue), np.bool_)
            known[catalogue.slots.find(tree.keys[tree.width :])] = known[NOBODY] = True
            self._waiting += [catalogue.names[slot] for slot in np.flatnonzero(~known).tolist()]
            self._weigh()
            if version:
                self.number, self.time = version.number, version.time

    def status(self) -> dict[str, Any]:
        tree = self.tree
        details = {"items": len(tree.leaf_of), "depth": tree.width.bit_length() - 1, "waiting": len(self._waiting)}
        return super().status() | details

    def _prepared(self, version: Version | None) -> tuple[Weights, ItemTree]:
        settings = self.settings.tree
        if version is None:
            none = np.zeros(0, np.int64)
            tree = ItemTree(2, none, none, np.zeros((0, settings.dimensions)), np.zeros(0))
            return new_tree_weights(settings, self.settings.seed), tree
        state = version.state
        weights = Weights.loaded(under("weights", state), settings.features)
        tree = ItemTree(int(state["width"]), state["leaves"], state["keys"], state["vectors"], state["mass"])
        tree.add_learned(weights.table)
        return weights, tree

    def _place(self, key: int, beside: int) -> None:
        """Evicted items keep their leaves until the next version, so the tree may hold two catalogues."""
        keys = np.array([key], np.uint64)
        slot = self.models.catalogue.slots.find(keys)[0]
        if slot != NOBODY and len(self.tree.leaf_of) < 2 * self.settings.limits.items:
            vectors = item_sums(self.weights, keys, ItemContent.of(self.models, np.array([slot])).cells())
            self.tree.place(key, vectors[0], beside)

    def _weigh(self) -> None:
        models, tree = self.models, self.tree
        slots = models.catalogue.slots.find(tree.keys[tree.width :])
        held = np.flatnonzero(slots)
        mass = click_priors(models.popularity.arrays, models.latest, len(models.catalogue), slots[held])
        tree.mass, self._weighed = tree.summed(tree.width + held, mass), models.feedback_count
