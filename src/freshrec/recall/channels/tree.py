"""Tree-based Deep Match (Zhu et al. 2018): beam search down a tree of items, with an attention network as scorer.

Each level keeps the nodes with the highest preference(user, node) + log popularity(node). For an item,

    odds(j)   = popularity(j) * exp(preference(user, j))
    signal(j) = odds(j) / sum of the odds of the items that the beam reached
"""

from typing import NamedTuple

import numpy as np

from freshrec.core.settings import Settings
from freshrec.online_models.counts.click_prior import click_priors
from freshrec.online_models.counts.cohorts import context_cohorts, phase_cohort
from freshrec.online_models.neural.bags import padded
from freshrec.recall.candidates import Candidates
from freshrec.recall.channel import Channel, Signal
from freshrec.recall.request import RequestContext
from freshrec.recall.tdm.loaded import LoadedTree
from freshrec.recall.tdm.network import Users, preferences, windows


class BeamSearch:
    """Searches and scores the tree for one request."""

    def __init__(self, served: LoadedTree, request: RequestContext) -> None:
        self._models, self._dense, self.tree = served.models, served.weights.dense, served.tree
        liked = request.liked[: served.settings.tree.history]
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

    def run(self, beam: int, mass: np.ndarray) -> np.ndarray:
        """The slots of the leaves that the beam reaches."""
        slots = self._models.catalogue.slots.find(self.tree.keys[self.tree.search(self._score, beam, mass)])
        return slots[slots.nonzero()]

    def odds(self, slots: np.ndarray) -> np.ndarray:
        """Returns numbers in proportion to each item's chance of the next click."""
        models = self._models
        prior = click_priors(models.popularity.arrays, models.latest, len(models.catalogue), slots)
        return prior * np.exp(self._score(self.leaves(slots)).clip(-20, 20)) if len(slots) else prior

    def _score(self, nodes: np.ndarray) -> np.ndarray:
        self.scored += len(nodes)
        return preferences(self._dense, self._user, self.tree.vectors[nodes][None])[0]


class BeamResult(NamedTuple):
    """What the channel keeps for one request: the items that the first search reached."""

    search: BeamSearch
    slots: np.ndarray
    odds: np.ndarray


class Tree(Channel):
    name = LoadedTree.name

    @classmethod
    def signals(cls, settings: Settings) -> list[Signal]:
        return [Signal("tree", share=0.2, likeness=0.05)] if settings.tree.enabled else []

    def gather(self, request: RequestContext) -> None:
        if (served := self.models.attachments.get(self.name)) and (len(request.liked) or request.ordered):
            served.place_waiting()
            search = BeamSearch(served, request)
            slots = search.run(self.settings.tree.beam, search.tree.mass)
            request.channel_state[self.name] = BeamResult(search, slots, search.odds(slots))

    def offer(self, request: RequestContext, k: int) -> None:
        """If too few items are eligible, a second search enters only the nodes that hold an eligible item."""
        if (result := request.channel_state[self.name]) is None:
            return
        search, eligibility = result.search, request.eligibility
        allowed = eligibility.allows(result.slots)
        slots, odds = result.slots[allowed], result.odds[allowed]
        if len(slots) < k:
            pool = eligibility.pool().slots
            leaves = search.leaves(pool[eligibility.allows(pool)])
            slots = search.run(max(self.settings.tree.beam, k), search.tree.summed(leaves, search.tree.mass[leaves]))
            odds = search.odds(slots)
        request.candidate_set.offer(slots[np.argsort(-odds, kind="stable")[:k]], eligibility.arrays, self.bit)

    def score(self, request: RequestContext, candidates: Candidates) -> None:
        if result := request.channel_state[self.name]:
            chances = result.search.odds(candidates.slots) / (result.odds.sum() + 1e-30)
            candidates.signals[:, self.column] = chances.clip(max=1)
