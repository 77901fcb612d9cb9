"""The one path from recall to features to scores. Learning and serving share it, so neither can skew."""

from dataclasses import dataclass

import numpy as np

from freshrec.core.events import Event
from freshrec.core.settings import Settings
from freshrec.engine.blend import Blend, Blended
from freshrec.engine.deep_ranker import ServedDeep
from freshrec.engine.features import Sheet
from freshrec.engine.ranker import SERVING_POSITION, Ranker, Shelf
from freshrec.engine.situation import facts_of, situation_of
from freshrec.online_models.shared import SharedModels
from freshrec.recall.channels import Recall
from freshrec.recall.dislikes import dislike_penalties
from freshrec.recall.tally import Candidates
from freshrec.recall.visit import Person, Visit, make_visit

DEPTH = 50  # the candidates that each channel offers for a short list
RANKER_MINIMUM = 100  # impressions that drew feedback before the ranker has a say


@dataclass(slots=True)
class Scored:
    """Candidates on their way through the stages. It holds until the scorer's next list."""

    visit: Visit
    candidates: Candidates
    keys: np.ndarray
    facts: np.ndarray
    blended: Blended
    logits: np.ndarray  # of the latest stage
    ranker_sheet: Sheet | None = None
    lifts: np.ndarray | None = None  # what a deep ranker added to FTRL's log-odds
    penalties: np.ndarray | None = None  # what the user's dislikes took from them


class Scorer:
    def __init__(self, settings: Settings, models: SharedModels) -> None:
        self.settings, self.models = settings, models
        self.recall = Recall(models, settings)
        self.blend = Blend(models.learners, self.recall.signals)
        self.ranker = Ranker(settings.ranker, models, self.recall.signals)

    @property
    def ranker_is_ready(self) -> bool:
        return self.settings.ranker.budget > 0 and self.models.tallies["picked",] >= RANKER_MINIMUM

    @property
    def deep(self) -> ServedDeep | None:
        return self.models.attachments.get(ServedDeep.name)

    def begin(self, person: Person, event: Event) -> Visit:
        """Gathers what every channel knows for the user of an event."""
        visit = make_visit(self.models, person, event.time or 0.0, event.context or {})
        visit.text = event.query
        self.recall.gather(visit, self.recall.everyone)
        return visit

    def describe(self, keys: np.ndarray) -> tuple[Candidates, np.ndarray]:
        """The signals and facts of given items, known or not, for the visit that was gathered last."""
        candidates = self.recall.describe(self.models.catalogue.slots.find(keys))
        return candidates, self.facts(candidates)

    def facts(self, candidates: Candidates) -> np.ndarray:
        return facts_of(candidates.slots, self.models.catalogue, self.models.latest)

    def shares(self, visit: Visit) -> np.ndarray:
        return self.blend.shares(situation_of(visit, self.models.catalogue))

    def blended(self, visit: Visit, candidates: Candidates, keys: np.ndarray, facts: np.ndarray) -> Scored:
        blended = self.blend.run(situation_of(visit, self.models.catalogue), candidates.signals, facts)
        return Scored(visit, candidates, keys, facts, blended, blended.logits)

    def rank(self, scored: Scored, positions: np.ndarray | None = None) -> None:
        """FTRL, and then a deep ranker over the top of its order, if one is ahead."""
        sheet = self.rank_wide(scored, positions)
        if (deep := self.deep) and deep.serves and len(scored.keys):
            scored.lifts = deep.lift_top(scored.visit, scored.keys, sheet, scored.logits)
            scored.logits = scored.logits + scored.lifts

    def rank_wide(self, scored: Scored, positions: np.ndarray | None = None) -> Sheet:
        """Replaces the blend's log-odds with FTRL's. Position is held constant unless it is given."""
        if positions is None:
            positions = np.full(len(scored.keys), SERVING_POSITION)
        shelf = Shelf(scored.candidates, scored.keys, scored.facts, scored.logits, positions)
        sheet = scored.ranker_sheet = self.ranker.sheet(scored.visit, self.recall.profile.arrays, shelf)
        scored.logits = self.ranker.model.logits(sheet.examples)
        return sheet

    def apply_dislikes(self, scored: Scored) -> None:
        """Call after the last stage that has learned, so that none can undo it."""
        if len(scored.visit.dislikes):
            scored.penalties = dislike_penalties(self.models, scored.visit.dislikes, scored.candidates.slots)
            scored.logits = scored.logits - scored.penalties

    def teach_blend(self, person: Person, event: Event, key: np.ndarray) -> None:
        """Call with the shared models as they stood just before the feedback."""
        visit, recall = self.begin(person, event), self.recall
        recall.gate.open(visit.now)
        recall.gate.bar(visit.trail.slots)
        candidates = recall.offer(recall.defaults, DEPTH)
        clicked = (candidates.slots == self.models.catalogue.slots.find(key)[0]).nonzero()[0]
        if len(clicked) and len(candidates.slots) > 1:
            situation = situation_of(visit, self.models.catalogue)
            self.blend.learn(situation, candidates.signals, self.facts(candidates), int(clicked[0]))

    def main_channels(self, scored: Scored) -> list[str]:
        """For each candidate, the channel with the largest part of its mixture."""
        parts = scored.candidates.signals * scored.blended.shares
        owners, has_any = self.recall.owners, parts.any(axis=1).tolist()
        return [
            owners[best] if any_ else "none" for best, any_ in zip(parts.argmax(axis=1).tolist(), has_any, strict=True)
        ]

    def contributions(self, scored: Scored, index: int) -> dict[str, float]:
        terms = self.blend.explain(scored.blended, scored.candidates.signals, index)
        if scored.ranker_sheet is not None:
            terms = self.ranker.explain(scored.ranker_sheet, index, terms)
        if scored.lifts is not None:
            terms[ServedDeep.name] = float(scored.lifts[index])
        if scored.penalties is not None:
            terms["dislikes"] = -float(scored.penalties[index])
        return terms
