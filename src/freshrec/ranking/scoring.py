"""The scorer: the path from recall to features to scores. Training and serving share it, so they cannot skew."""

from dataclasses import dataclass

import numpy as np

from freshrec.core.events import Event
from freshrec.core.plugins import load_plugins
from freshrec.core.settings import Settings
from freshrec.online_models.catalogue.list_fields import ListFields
from freshrec.online_models.shared import SharedModels
from freshrec.ranking.blend import Blend, Blended
from freshrec.ranking.deep.ranker import LoadedDeepRanker
from freshrec.ranking.exposure import fatigue_terms, optimism_terms
from freshrec.ranking.features import FeatureMatrix
from freshrec.ranking.ranker import SERVING_POSITION, RankedItems, Ranker
from freshrec.ranking.user_features import item_features_of, user_features_of
from freshrec.recall.candidates import Candidates
from freshrec.recall.dislikes import dislike_penalties
from freshrec.recall.request import RequestContext, UserState
from freshrec.recall.retriever import Retriever

DEPTH = 50  # the candidates that each channel offers for a short list
RANKER_MINIMUM = 100  # impressions that drew feedback before the ranker is used


@dataclass(slots=True)
class Scored:
    """A request's candidates, with the result of each stage of scoring so far."""

    request: RequestContext
    candidates: Candidates
    keys: np.ndarray
    item_features: np.ndarray
    blended: Blended
    logits: np.ndarray  # of the latest stage
    ranker_features: FeatureMatrix | None = None
    lifts: np.ndarray | None = None  # what a deep ranker added to FTRL's log-odds
    exploration: np.ndarray | None = None  # what `explore` added to them
    penalties: np.ndarray | None = None  # what the user's dislikes took from them
    list_fields: ListFields | None = None  # the items' fields, where the list has some of its own


class Scorer:
    def __init__(self, settings: Settings, models: SharedModels) -> None:
        self.settings, self.models = settings, models
        self.recall = Retriever(models, settings)
        self.blend = Blend(models.learners, self.recall.signals)
        self.ranker = Ranker(settings.ranker, models, self.recall.signals)
        self.plugin_rules = load_plugins(settings).rules

    @property
    def ranker_is_ready(self) -> bool:
        return self.settings.ranker.budget > 0 and self.models.counters["picked",] >= RANKER_MINIMUM

    @property
    def deep(self) -> LoadedDeepRanker | None:
        return self.models.attachments.get(LoadedDeepRanker.name)

    def open_example(self, user_state: UserState, event: Event) -> RequestContext:
        """Returns the request context of a training example, for a `with` block. Every channel has gathered."""
        request = self.recall.open(user_state, event.time or 0.0, event.context or {})
        request.user, request.text = event.user, event.query
        self.recall.gather(request)
        return request

    def describe(self, request: RequestContext, keys: np.ndarray) -> tuple[Candidates, np.ndarray]:
        """Returns the signals and the item features of the given items, known or not."""
        candidates = self.recall.describe(request, self.models.catalogue.slots.find(keys))
        return candidates, self.item_features(candidates)

    def item_features(self, candidates: Candidates) -> np.ndarray:
        return item_features_of(candidates.slots, self.models.catalogue, self.models.latest)

    def shares(self, request: RequestContext) -> np.ndarray:
        return self.blend.shares(user_features_of(request, self.models.catalogue))

    def blended(
        self, request: RequestContext, candidates: Candidates, keys: np.ndarray, item_features: np.ndarray
    ) -> Scored:
        blended = self.blend.run(user_features_of(request, self.models.catalogue), candidates.signals, item_features)
        return Scored(request, candidates, keys, item_features, blended, blended.logits)

    def rank(self, scored: Scored, positions: np.ndarray | None = None) -> None:
        """Ranks by FTRL, and then by a deep ranker over the top of that order, if one is ahead of FTRL."""
        matrix = self.rank_wide(scored, positions)
        if (deep := self.deep) and deep.serves and len(scored.keys):
            scored.lifts = deep.lift_top(scored.request, scored.keys, matrix, scored.logits)
            scored.logits = scored.logits + scored.lifts

    def rank_wide(self, scored: Scored, positions: np.ndarray | None = None) -> FeatureMatrix:
        """Replaces the blend's log-odds with FTRL's. Position is held constant unless it is given."""
        if positions is None:
            positions = np.full(len(scored.keys), SERVING_POSITION)
        items = RankedItems(scored.candidates, scored.keys, scored.item_features, scored.logits, positions)
        list_fields = scored.list_fields.arrays if scored.list_fields else None
        matrix = scored.ranker_features = self.ranker.matrix(scored.request, items, list_fields)
        scored.logits = self.ranker.model.logits(matrix.examples)
        return matrix

    def explore(self, scored: Scored) -> None:
        """Adds optimism to the ranker's log-odds, or fatigue to the blend's."""
        if scored.ranker_features is not None:
            scored.exploration = optimism_terms(scored.request, scored.candidates.slots)
        elif scored.request.user_state.exposure:
            scored.exploration = fatigue_terms(scored.request, scored.keys)
        if scored.exploration is not None:
            scored.logits = scored.logits + scored.exploration

    def apply_dislikes(self, scored: Scored) -> None:
        """Subtracts the dislike penalties. Call it after the last learned stage, so that none can undo it."""
        if len(scored.request.dislikes):
            scored.penalties = dislike_penalties(self.models, scored.request.dislikes, scored.candidates.slots)
            scored.logits = scored.logits - scored.penalties

    def learn_blend(self, user_state: UserState, event: Event, key: np.ndarray) -> None:
        """Trains the blend on one click. Call it with the shared models as they stood just before the click."""
        with self.open_example(user_state, event) as request:
            request.eligibility.bar(request.history.slots)
            candidates = self.recall.offer(request, self.recall.defaults, DEPTH)
        clicked = (candidates.slots == self.models.catalogue.slots.find(key)[0]).nonzero()[0]
        if len(clicked) and len(candidates.slots) > 1:
            user_features = user_features_of(request, self.models.catalogue)
            self.blend.learn(user_features, candidates.signals, self.item_features(candidates), int(clicked[0]))

    def main_channels(self, scored: Scored) -> list[str]:
        """For each candidate, the channel with the largest part of its mixture."""
        parts = scored.candidates.signals * scored.blended.shares
        owners, has_any = self.recall.owners, parts.any(axis=1).tolist()
        return [
            owners[best] if any_ else "none" for best, any_ in zip(parts.argmax(axis=1).tolist(), has_any, strict=True)
        ]

    def contributions(self, scored: Scored, index: int) -> dict[str, float]:
        terms = self.blend.explain(scored.blended, scored.candidates.signals, index)
        if scored.ranker_features is not None:
            terms = self.ranker.explain(scored.ranker_features, index, terms)
        if scored.lifts is not None:
            terms[LoadedDeepRanker.name] = float(scored.lifts[index])
        if scored.exploration is not None:
            terms["exploration"] = float(scored.exploration[index])
        if scored.penalties is not None:
            terms["dislikes"] = -float(scored.penalties[index])
        return terms
