"""The steps that score a list's candidates."""

from collections.abc import Callable

import numpy as np

from freshrec.core.queries import Explanation
from freshrec.ranking.scoring import Scored
from freshrec.recall.dislikes import dislike_penalties
from freshrec.recall.search import SOURCES, search_scores
from freshrec.serving.lists.context import ListContext, Recalled, Scores
from freshrec.serving.lists.explanations import explain
from freshrec.serving.lists.recall_steps import named_channels

ScoringStep = Callable[[ListContext, Recalled], Scores]


def by_blend(context: ListContext, recalled: Recalled) -> Scores:
    """Scores by the blend's probability."""
    return _probabilities(context, _scored(context, recalled, use_ranker=False))


def by_ranker(context: ListContext, recalled: Recalled) -> Scores:
    """Scores by the ranker's click rate, or by the blend until the ranker is ready."""
    return _probabilities(context, _scored(context, recalled, use_ranker=True))


def by_relevance(context: ListContext, recalled: Recalled) -> Scores:
    """Scores the matches of a search by their relevance, which the ranker adjusts."""
    scored, relevance = _scored(context, recalled, use_ranker=True), recalled.relevance
    assert relevance is not None

    def explain_match(index: int) -> Explanation:
        explanation = _explanation(context, scored, index)
        by_source = zip(SOURCES, relevance[index].tolist(), strict=True)
        explanation.contributions |= {source: value for source, value in by_source if value}
        return explanation

    return Scores(search_scores(relevance, scored.logits, context.scorer.settings.search.ranking), explain_match)


def by_likeness(context: ListContext, recalled: Recalled) -> Scores:
    """Scores by the signals' fixed weights for `similar`."""
    return _weighted_sum(context, recalled, context.scorer.recall.likeness)


def by_mixture(context: ListContext, recalled: Recalled) -> Scores:
    """Scores by the blend's mixture of the signals alone, without its regression."""
    scorer, candidates = context.scorer, recalled.candidates
    mixture = _weighted_sum(context, recalled, scorer.shares(context.request))
    lifts = candidates.signals @ scorer.blend.prior.lifts
    # The items of `repeat` need no guess from dislikes, and `fresh` has applied the penalties itself.
    if any(channel.is_padded for channel in named_channels(context)):
        lifts -= dislike_penalties(scorer.models, context.request.dislikes, candidates.slots)
    return Scores((mixture.values + 1e-12) * np.exp(lifts), mixture.explain)


def _scored(context: ListContext, recalled: Recalled, use_ranker: bool) -> Scored:
    scorer, candidates = context.scorer, recalled.candidates
    scored = scorer.blended(context.request, candidates, recalled.keys, scorer.item_features(candidates))
    if use_ranker and scorer.ranker_is_ready:
        scorer.rank(scored)
    if context.query.kind == "recommend":
        scorer.explore(scored)
    scorer.apply_dislikes(scored)
    return scored


def _probabilities(context: ListContext, scored: Scored) -> Scores:
    return Scores(1 / (1 + np.exp(-scored.logits)), lambda index: _explanation(context, scored, index))


def _explanation(context: ListContext, scored: Scored, index: int) -> Explanation:
    terms = context.scorer.contributions(scored, index)
    return explain(context.scorer.models, context.request, int(scored.candidates.slots[index]), terms)


def _weighted_sum(context: ListContext, recalled: Recalled, weights: np.ndarray) -> Scores:
    scorer, candidates = context.scorer, recalled.candidates

    def explain_sum(index: int) -> Explanation:
        names = [signal.name for signal in scorer.recall.signals]
        terms = dict(zip(names, (candidates.signals[index] * weights).tolist(), strict=True))
        return explain(scorer.models, context.request, int(candidates.slots[index]), terms)

    return Scores(candidates.signals @ weights, explain_sum)
