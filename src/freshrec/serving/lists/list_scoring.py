"""The step that scores a caller's list, if it is ordered or has fields of its own."""

import numpy as np

from freshrec.core.queries import Explanation
from freshrec.ranking.listwise.features import order_prior
from freshrec.ranking.listwise.inputs import gather_inputs
from freshrec.ranking.listwise.ranker import ListRanker, softmax
from freshrec.serving.lists.context import ListContext, Recalled, Scores
from freshrec.serving.lists.explanations import explain


def by_list_ranker(context: ListContext, recalled: Recalled) -> Scores:
    """Scores by the chance that a click on the list falls on the item."""
    scorer, candidates, given = context.scorer, recalled.candidates, recalled.given
    ranker = ListRanker(scorer.models)
    if not len(recalled.keys):
        return _as_given(np.zeros(0))
    if given is not None and not ranker.beats_given_order:
        return _as_given(given)
    assert recalled.fields is not None
    scored = scorer.blended(context.request, candidates, recalled.keys, scorer.item_features(candidates))
    scored.list_fields = recalled.fields
    scorer.rank(scored)
    inputs = gather_inputs(scored, scored.logits, recalled.fields, given, context.query.scenario)
    scores = ranker.score(inputs)
    scored.logits = scores.logits
    scorer.apply_dislikes(scored)

    def explain_entry(index: int) -> Explanation:
        terms = scorer.contributions(scored, index) | ranker.explain(inputs, scores, index)
        return explain(scorer.models, context.request, int(candidates.slots[index]), terms)

    return Scores(softmax(scored.logits), explain_entry)


def _as_given(given: np.ndarray) -> Scores:
    prior = order_prior(given)
    return Scores(softmax(prior), lambda index: Explanation([], {"given order": float(prior[index])}))
