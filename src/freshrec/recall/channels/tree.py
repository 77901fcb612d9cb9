"""Tree-based Deep Match (Zhu et al. 2018): beam search down a tree of items, with an attention network as scorer."""

import numpy as np

from freshrec.core.settings import Settings
from freshrec.online_models.counts.click_prior import click_priors
from freshrec.online_models.counts.cohorts import context_cohorts, phase_cohort
from freshrec.online_models.neural.bags import padded
from freshrec.online_models.shared import SharedModels
from freshrec.recall.candidates import Candidates, CandidateSet
from freshrec.recall.channel import Channel, Signal
from freshrec.recall.eligibility import Eligibility
from freshrec.recall.request import RequestContext, history_length
from freshrec.recall.tdm.loaded import LoadedTree
from freshrec.recall.tdm.network import Users, preferences, windows


class Walk:
    """One visit's way through the tree."""

    def __init__(self, served: LoadedTree, request: RequestContext) -> None:
        self._models, self._dense, self.tree = served.models, served.weights.dense, served.tree
        liked = request.liked[: min(served.settings.tree.history, history_length(served.settings))]
        liked = liked if len(liked) else np.zeros(1, liked.dtype)
        cohorts = [phase_cohort(request.phase), *context_cohorts(request.context, request.user_state.fields)]
        self._user = Users(
            self.tree.vectors[self.leaves(liked["slot"])][None],
            windows(liked["weight"][None], liked["age"][None]),
            served.weights.table.embed(padded(np.array([cohorts], np.uint64), np.ones((1, 1)))),
        )
        self.scored = 0  # nodes so far

    def leaves(self, slots: np.ndarray) -> np.ndarray:
        return self.tree.leaves(self._models.catalogue.slots.arrays.key[slots])

    def search(self, beam: int, mass: np.ndarray) -> np.ndarray:
        """The slots of the leaves that the beam reaches."""
        slots = self._models.catalogue.slots.find(self.tree.keys[self.tree.search(self._score, beam, mass)])
        return slots[slots.nonzero()]

    def odds(self, slots: np.ndarray) -> np.ndarray:
        """In proportion to each item's chance of the next click."""
        models = self._models
        prior = click_priors(models.popularity.arrays, models.latest, len(models.catalogue), slots)
        return prior * np.exp(self._score(self.leaves(slots)).clip(-20, 20)) if len(slots) else prior

    def _score(self, nodes: np.ndarray) -> np.ndarray:
        self.scored += len(nodes)
        return preferences(self._dense, self._user, self.tree.vectors[nodes][None])[0]


class Tree(Channel):
    name = LoadedTree.name

    def __init__(self, models: SharedModels, settings: Settings, column: int, bit: int) -> None:
        super().__init__(models, settings, column, bit)
        self.walk: Walk | None = None  # of the visit that was gathered last

    @classmethod
    def signals(cls, settings: Settings) -> list[Signal]:
        return [Signal("tree", share=0.2, likeness=0.05)] if settings.tree.enabled else []

    def gather(self, request: RequestContext, candidate_set: CandidateSet) -> None:
        self.walk = None
        if (served := self.models.attachments.get(self.name)) and (len(request.liked) or request.ordered):
            served.place_waiting()
            walk = self.walk = Walk(served, request)
            self._slots = walk.search(self.settings.tree.beam, walk.tree.mass)
            self._odds = walk.odds(self._slots)
            self._total = self._odds.sum() + 1e-30

    def offer(self, request: RequestContext, candidate_set: CandidateSet, eligibility: Eligibility, k: int) -> None:
        """If the gate leaves it short, it searches again, and enters only nodes that hold an allowed item."""
        if (walk := self.walk) is None:
            return
        allowed = eligibility.allows(self._slots)
        slots, odds = self._slots[allowed], self._odds[allowed]
        if len(slots) < k:
            pool = eligibility.pool()
            leaves = walk.leaves(pool[eligibility.allows(pool)])
            slots = walk.search(max(self.settings.tree.beam, k), walk.tree.summed(leaves, walk.tree.mass[leaves]))
            odds = walk.odds(slots)
        candidate_set.offer(slots[np.argsort(-odds, kind="stable")[:k]], eligibility.arrays, self.bit)

    def score(self, request: RequestContext, candidates: Candidates) -> None:
        if self.walk:
            candidates.signals[:, self.column] = (self.walk.odds(candidates.slots) / self._total).clip(max=1)
