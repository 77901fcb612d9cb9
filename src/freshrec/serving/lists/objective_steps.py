"""Turns the steps that recall and score for clicks into steps for the query's objective."""

import math

import numpy as np

from freshrec.core.objectives import CLICK
from freshrec.core.queries import Explanation
from freshrec.ranking.objectives import best_items, per_click
from freshrec.recall.search import search_scores
from freshrec.serving.lists.context import ListContext, Recalled, Scores
from freshrec.serving.lists.recall_steps import RecallStep
from freshrec.serving.lists.scoring_steps import ScoringStep

DEEPER = 3  # the channels order their offers by clicks, so an item that earns may lie far down
_OPEN_KINDS = ("recommend", "recall", "trending")  # those whose list may hold any item


def with_objective(context: ListContext, recall: RecallStep, score: ScoringStep) -> tuple[RecallStep, ScoringStep]:
    query, request, scorer = context.query, context.request, context.scorer
    if (objective := query.objective) is None or objective == CLICK:
        return recall, score

    def recall_more(depth: int) -> Recalled:
        if query.kind in _OPEN_KINDS and not query.channels:
            best = best_items(scorer.models, objective, request.eligibility, depth)
            request.candidate_set.offer(best, request.eligibility.arrays, scorer.recall.bit_of("objective"))
        return recall(DEEPER * depth)

    def score_outcome(context: ListContext, recalled: Recalled) -> Scores:
        clicks, factors = score(context, recalled), per_click(scorer.models, objective, recalled.candidates.slots)
        if query.kind == "search":  # relevance comes first, so the objective only orders near ties
            factors = search_scores(np.ones((len(factors), 1)), np.log(factors), scorer.settings.search.ranking)

        def explain(index: int) -> Explanation:
            explanation = clicks.explain(index)
            explanation.contributions["objective"] = math.log(factors[index])
            return explanation

        return Scores(clicks.values * factors, explain)

    return recall_more, score_outcome
