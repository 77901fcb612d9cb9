"""Declared interests: a user's field with the name of an item's, such as {"genres": ["Comedy"]}.

They act after every learned stage, so that nothing learned from other users can undo them. As in calibrated
recommendation (Steck 2018), a share of the list follows them. It falls to nothing as the user's own history grows.
"""

import numpy as np

from freshrec.core.filters import Condition
from freshrec.core.queries import Explanation
from freshrec.online_models.catalogue.cells import MAX_TAGS_A_FIELD, as_text, values_of
from freshrec.ranking.scoring import DEPTH
from freshrec.recall.most_popular import most_popular
from freshrec.serving.lists.context import ListContext, Recalled, Scores
from freshrec.serving.lists.scoring_steps import ScoringStep

SHARE = 0.8  # of a new user's list
LIFT = 1.0  # the log-odds that a matching field adds in any case
FADED_AFTER = 20  # items in the user's history
MAX_FIELDS = 8
FIRST_PAGE = 10
_MARGIN = 1e-5


class Interests:
    """The declared interests of one query's user."""

    def __init__(self, context: ListContext) -> None:
        self._context, self._strength = context, 0.0
        self._conditions: list[Condition] = []  # one for each field
        user, tags_for = context.request.user_state, context.scorer.models.fields.tags_for
        if context.query.channels and "tags" not in context.query.channels:
            return
        for name, value in sorted(user.fields.items()):
            if known := tuple(each for each in values_of(value)[:MAX_TAGS_A_FIELD] if tags_for(name, as_text(each))):
                self._conditions.append(Condition(name, known))
        if self._conditions:
            self._strength = max(1 - len(np.unique(user.history["item"])) / FADED_AFTER, 0) ** 2
            del self._conditions[MAX_FIELDS if self._strength else 0 :]

    def offer(self) -> None:
        """Adds the most popular items of each interest to the candidates, and those that match all at once."""
        scorer, request, conditions = self._context.scorer, self._context.request, self._conditions
        for some in [[each] for each in conditions] + [conditions] * (len(conditions) > 1):
            narrowed = request.eligibility.narrowed(some)
            slots = most_popular(scorer.models.popularity.arrays, narrowed, max(DEPTH, self._context.n))
            request.candidate_set.offer(slots, request.eligibility.arrays, scorer.recall.bit_of("tags"))

    def steering(self, score: ScoringStep) -> ScoringStep:
        """Returns `score`, with the best matching items raised until they have their share of the list."""

        def step(context: ListContext, recalled: Recalled) -> Scores:
            scores = score(context, recalled)
            matched = np.sum([recalled.matches(context, [each]) for each in self._conditions], axis=0)
            if not matched.any():
                return scores
            logs = np.log(scores.values.clip(min=1e-30), dtype=np.float64)
            lifts = _lifts(logs, matched, self._strength, context.n)

            def explain(index: int) -> Explanation:
                explanation = scores.explain(index)
                if lifts[index]:
                    explanation.contributions["interests"] = float(lifts[index])
                return explanation

            return Scores(np.exp(logs + lifts - LIFT * self._strength * matched.max()), explain)

        return step if self._conditions else score


def _lifts(logs: np.ndarray, matched: np.ndarray, strength: float, n: int) -> np.ndarray:
    """The least lifts that give the items which match the most fields their share of the top k, for every k to n."""
    lifted = logs + LIFT * strength * matched
    wanted = matched >= max(np.sort(matched)[-min(n, FIRST_PAGE) :].min(), 1)
    order = np.argsort(-lifted, kind="stable")
    own, others = order[wanted[order]], order[~wanted[order]]
    quotas = np.rint(SHARE * strength * np.arange(n + 1))
    places = np.diff(quotas).nonzero()[0][: len(own)]  # the lowest that each of the best may have
    rivals = places - np.arange(len(places))  # the first of the others that each must pass
    rivals = others[rivals[rivals < len(others)]]
    best = own[: len(rivals)]
    lifted[best] = np.maximum(lifted[best], lifted[rivals] + _MARGIN * np.arange(len(best), 0, -1))
    return lifted - logs
