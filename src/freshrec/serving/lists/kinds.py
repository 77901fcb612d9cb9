"""The kinds of query. Each is a function over the shared steps, with a line in `KINDS`."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from freshrec.core.objectives import check_objective
from freshrec.core.queries import Query
from freshrec.ranking.scoring import Scorer
from freshrec.recall.request import UserState
from freshrec.serving.lists import recall_steps, scoring_steps
from freshrec.serving.lists.context import ListContext, Page, Trace
from freshrec.serving.lists.exclusions import exclude_items
from freshrec.serving.lists.interests import Interests
from freshrec.serving.lists.list_scoring import by_list_ranker
from freshrec.serving.lists.paging import served_before
from freshrec.serving.lists.query_rules import with_query_rules
from freshrec.serving.lists.scenarios import Plan
from freshrec.serving.lists.selection import reserve_slots, select
from freshrec.serving.lists.together import Together


def recommend(context: ListContext) -> Page:
    exclude_items(context, seen_for=math.inf)
    context.scorer.recall.gather(context.request)
    reserved = reserve_slots(context, for_fresh=True)
    (interests := Interests(context)).offer()
    recalled = recall_steps.from_channels(context, recall_steps.offering_channels(context), reserved)
    return select(context, reserved, recalled, scoring_steps.by_ranker, padding_last=True, interests=interests)


def recall(context: ListContext) -> Page:
    """The candidates before the ranker. Named channels are scored by their own signals alone."""
    exclude_items(context, seen_for=math.inf)
    named = recall_steps.named_channels(context)
    context.scorer.recall.gather(context.request, named)
    reserved = reserve_slots(context, for_fresh=True)
    (interests := Interests(context)).offer()
    recalled = recall_steps.from_channels(context, recall_steps.offering_channels(context), reserved, pad=False)
    score = scoring_steps.by_mixture if named else scoring_steps.by_blend
    return select(context, reserved, recalled, score, interests=interests)


def rank(context: ListContext) -> Page:
    exclude_items(context, seen_for=0)
    context.scorer.recall.gather(context.request)
    recalled = recall_steps.from_caller(context)
    has_details = context.query.ordered or context.query.item_fields
    score: scoring_steps.ScoringStep = by_list_ranker if has_details else scoring_steps.by_ranker
    interests = None if context.query.ordered else Interests(context)
    return select(context, reserve_slots(context), recalled, score, max_depth=0, interests=interests)


def similar(context: ListContext) -> Page:
    exclude_items(context, seen_for=math.inf)
    recall_steps.start_from_items(context, context.query.items)
    context.scorer.recall.gather(context.request)
    reserved = reserve_slots(context)
    recalled = recall_steps.from_channels(context, recall_steps.offering_channels(context), reserved)
    return select(context, reserved, recalled, scoring_steps.by_likeness, padding_last=True)


def together(context: ListContext) -> Page:
    exclude_items(context, seen_for=math.inf)
    recall_steps.start_from_items(context, context.query.items)
    context.scorer.recall.gather(context.request, [context.scorer.recall.fallback])
    reserved = reserve_slots(context)
    steps = Together(context, reserved)
    return select(context, reserved, steps.recall, steps.score)


def trending(context: ListContext) -> Page:
    exclude_items(context, seen_for=math.inf)
    recall_steps.start_from_items(context, [])
    channels = context.scorer.recall.named(["trending"])
    context.scorer.recall.gather(context.request, channels)
    reserved = reserve_slots(context)
    recalled = recall_steps.from_channels(context, channels, reserved)
    return select(context, reserved, recalled, scoring_steps.by_mixture, padding_last=True)


def search(context: ListContext) -> Page:
    exclude_items(context, seen_for=0)
    context.scorer.recall.gather(context.request)
    reserved = reserve_slots(context)
    return select(context, reserved, recall_steps.from_matches(context, reserved), scoring_steps.by_relevance)


class QueryKind(NamedTuple):
    make: Callable[[ListContext], Page]
    default_n: int = 10


KINDS = {
    "recommend": QueryKind(recommend),
    "recall": QueryKind(recall, default_n=200),
    "rank": QueryKind(rank, default_n=1000),
    "similar": QueryKind(similar),
    "together": QueryKind(together),
    "trending": QueryKind(trending),
    "search": QueryKind(search),
}


def make_list(
    scorer: Scorer,
    query: Query,
    plan: Plan,
    user_state: UserState,
    now: float,
    trace: Trace | None = None,
    prepared: Mapping[str, Any] | None = None,
) -> Page:
    """Answers one query. Several may run at once, but the models must not change meanwhile."""
    started, kind, served = time.perf_counter(), KINDS[query.kind], served_before(query.after)
    check_objective(query.objective, scorer.models.kinds.code)
    query, plan = with_query_rules(scorer.models, query, plan)
    if query.channels and query.kind != "search":
        scorer.recall.named(query.channels)  # raises for an unknown name, even where no channel offers
    if query.recent:
        clicks = recall_steps.as_clicks(query.recent, user_state.history["time"].max(initial=now))
        user_state = user_state._replace(history=np.concatenate([user_state.history, clicks]))
    with scorer.recall.open(user_state, now, query.context, query.filter) as request:
        request.kind, request.user, request.text = query.kind, query.user, query.text
        request.prepared = prepared or {}
        n, personal = kind.default_n if query.n is None else query.n, len(user_state.history) > 0
        return kind.make(ListContext(scorer, query, plan, request, n, served, started, personal, trace))
