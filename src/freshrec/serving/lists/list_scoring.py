"""The step that scores a caller's list, if it is ordered or has fields of its own."""

import numpy as np

from freshrec.core.queries import Explanation
from freshrec.online_models.catalogue.list_fields import ListFields
from freshrec.online_models.structures.ragged import ends_of, joined, ragged
from freshrec.online_models.users.history import UserHistories
from freshrec.ranking.listwise.features import order_prior
from freshrec.ranking.listwise.inputs import ListInputs, ListSources, context_labels, gather_inputs
from freshrec.ranking.listwise.ranker import ListRanker, softmax
from freshrec.ranking.scoring import Scored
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
    inputs = _inputs(context, scored, recalled.fields, given)
    scores = ranker.score(inputs)
    scored.logits = scores.logits
    scorer.apply_dislikes(scored)

    def explain_entry(index: int) -> Explanation:
        terms = scorer.contributions(scored, index) | ranker.explain(inputs, scores, index)
        return explain(scorer.models, context.request, int(candidates.slots[index]), terms)

    return Scores(softmax(scored.logits), explain_entry)


def _inputs(context: ListContext, scored: Scored, fields: ListFields, given: np.ndarray | None) -> ListInputs:
    request, state, ranked = context.request, context.request.user_state, scored.ranked
    assert ranked is not None
    histories = UserHistories.of([state.key], [request.now], [state.history])
    labels = context_labels(request.context, context.query.scenario)
    shown, codes = joined([state.shown.tobytes()], np.uint64), ragged([sorted(fields.codes)], np.int64)
    sources = ListSources(histories, context.scorer.models.kinds.weight, shown, fields.arrays, fields.rows, codes)
    inputs = gather_inputs(ranked, ends_of([len(scored.keys)]), scored.logits, ragged([labels], np.uint64), sources)
    if given is None:
        inputs.lists["ordered"] = False
    else:
        inputs.items["given"] = given
    return inputs


def _as_given(given: np.ndarray) -> Scores:
    prior = order_prior(given)
    return Scores(softmax(prior), lambda index: Explanation([], {"given order": float(prior[index])}))
