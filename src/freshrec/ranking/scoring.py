"""The scorer: the path from recall to features to scores, for one request. `examples` has it for a batch."""

from dataclasses import dataclass

import numpy as np

from freshrec.core.plugins import load_plugins
from freshrec.core.settings import Settings
from freshrec.online_models.catalogue.list_fields import ListFields
from freshrec.online_models.shared import SharedModels
from freshrec.ranking.blend import Blend, Blended
from freshrec.ranking.deep.ranker import LoadedDeepRanker
from freshrec.ranking.exposure import fatigue_terms, optimism_terms
from freshrec.ranking.features import FeatureMatrix
from freshrec.ranking.ranker import SERVING_POSITION, RankedItems, Ranker
from freshrec.ranking.user_features import item_features_of, one_list, user_features_of
from freshrec.recall.candidates import Candidates
from freshrec.recall.dislikes import dislike_penalties
from freshrec.recall.request import RequestContext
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
    ranked: RankedItems | None = None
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

    def item_features(self, candidates: Candidates) -> np.ndarray:
        return item_features_of(candidates.slots, self.models.catalogue, self.models.latest)

    def shares(self, request: RequestContext) -> np.ndarray:
        return self.blend.shares(user_features_of(request, self.models.catalogue))[0]

    def blended(
        self, request: RequestContext, candidates: Candidates, keys: np.ndarray, item_features: np.ndarray
    ) -> Scored:
        user = user_features_of(request, self.models.catalogue)
        blended = self.blend.run(one_list(user, candidates.signals, item_features))
        return Scored(request, candidates, keys, item_features, blended, blended.logits)

    def rank(self, scored: Scored, positions: np.ndarray | None = None) -> None:
        """Ranks by FTRL, and then by a deep ranker over the top of that order, if one is ahead of FTRL."""
        matrix = self.rank_wide(scored, positions)
        if (deep := self.deep) and deep.serves and len(scored.keys):
            scored.lifts = deep.lift_top(scored.request.liked, scored.keys, matrix, scored.logits)
            scored.logits = scored.logits + scored.lifts

    def rank_wide(self, scored: Scored, positions: np.ndarray | None = None) -> FeatureMatrix:
        """Replaces the blend's log-odds with FTRL's. Position is held constant unless it is given."""
        if positions is None:
            positions = np.full(len(scored.keys), SERVING_POSITION)
        items = scored.ranked = RankedItems(
            scored.candidates, scored.keys, scored.item_features, scored.logits, positions
        )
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
