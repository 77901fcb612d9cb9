"""The step that runs recall and scoring, applies the rules, and builds the page."""

import time

import numpy as np

from freshrec.core.queries import Entry
from freshrec.core.request_ids import new_request
from freshrec.ranking.scoring import DEPTH
from freshrec.recall.candidates import Candidates
from freshrec.serving.lists.context import ListContext, Outcome, Page, Recalled, Scores
from freshrec.serving.lists.interests import Interests
from freshrec.serving.lists.objective_steps import with_objective
from freshrec.serving.lists.recall_steps import RecallStep, named_channels
from freshrec.serving.lists.scoring_steps import ScoringStep
from freshrec.serving.rules.arrangement import arrange
from freshrec.serving.rules.plugin import rerank
from freshrec.serving.rules.reserved_slots import ReservedSlots

MAX_DEPTH = 8000
RERANKED_PER_ENTRY, FEWEST_RERANKED = 4, 40  # the candidates that plug-in rules get at first


def reserve_slots(context: ListContext, for_fresh: bool = False) -> ReservedSlots:
    """Pins belong to the first page. Fresh items get no slots where their channel is left out, or is alone."""
    reserved = ReservedSlots(context.scorer, context.request, context.plan.rules, context.n)
    if not context.query.after:
        reserved.reserve_pins()
    if for_fresh:
        named = named_channels(context)
        if not named or (context.scorer.recall.fresh in named and len(named) > 1):
            reserved.reserve_fresh()
    return reserved


def select(
    context: ListContext,
    reserved: ReservedSlots,
    recall: RecallStep,
    score: ScoringStep,
    max_depth: int = MAX_DEPTH,
    padding_last: bool = False,
    interests: Interests | None = None,
) -> Page:
    """Recalls deeper while caps or plug-in rules leave the list short.

    With `padding_last`, the fallback's items go below those of the channels that the query names.
    """
    depth = max(DEPTH, context.n)
    recall, score = with_objective(context, recall, score)
    score = interests.steering(score) if interests else score
    while True:
        recalled = recall(depth)
        recall_end = time.perf_counter()
        scores, slots = score(context, recalled), recalled.candidates.slots
        for conditions, factor in context.plan.boosts:
            scores.values[recalled.matches(context, conditions)] *= factor
        if padding_last:
            _demote_padding(context, recalled.candidates, scores.values)
        scoring_end = time.perf_counter()
        order = _apply_rules(context, reserved, recalled, scores.values)
        if not len(order) < context.n <= len(slots) or depth >= min(max_depth, len(context.scorer.models.catalogue)):
            break
        depth = min(8 * depth, max_depth)
    if context.trace:
        context.trace.outcome = Outcome(context, recalled, scores.values, order)
    entries, given = _entries(context, recalled, scores, order), recalled.given
    request_id = new_request(context.served, recalled.keys[order], None if given is None else given[order])
    seconds = recall_end - context.started, scoring_end - recall_end, time.perf_counter() - scoring_end
    return Page(request_id, entries, context.personal, seconds)


def _demote_padding(context: ListContext, candidates: Candidates, scores: np.ndarray) -> None:
    named, fallback = named_channels(context), context.scorer.recall.fallback
    if named and fallback not in named:
        padding = candidates.offers == fallback.bit
        if padding.any() and not padding.all():
            scores[padding] *= min(1, 0.5 * scores[~padding].min() / max(scores[padding].max(), 1e-30))


def _apply_rules(context: ListContext, reserved: ReservedSlots, recalled: Recalled, scores: np.ndarray) -> list[int]:
    """Returns the indexes of the candidates to show, in order. Plug-in rules may change `scores`."""
    count = max(RERANKED_PER_ENTRY * context.n, FEWEST_RERANKED)
    while context.scorer.plugin_rules and (kept := _reranked(context, reserved, recalled, scores, count)) is not None:
        indexes = np.fromiter(kept, np.int64)
        # The later rules go by score, so they get the plug-ins' scores sorted into the plug-ins' order.
        falling = np.sort(list(kept.values()))[::-1].clip(min=0)
        order = _arranged(context, reserved, recalled, falling, indexes)
        if len(order) >= context.n or count >= len(scores):
            scores[indexes] = list(kept.values())
            return indexes[order].tolist()
        count *= 8
    return _arranged(context, reserved, recalled, scores)


def _reranked(
    context: ListContext, reserved: ReservedSlots, recalled: Recalled, scores: np.ndarray, count: int
) -> dict[int, float] | None:
    """Gives the plug-in rules the best `count` candidates and the fresh ones. A pinned item stays in any case."""
    scorer, candidates = context.scorer, recalled.candidates

    def entry_of(index: int, score: float) -> Entry:
        slot, channels = candidates.slots[index], scorer.recall.names_of(int(candidates.offers[index]))
        item = recalled.names[index] if recalled.names else scorer.models.catalogue.names[slot]
        return Entry(item, score, channels, recalled.fields_of(context, index))

    order = np.argsort(-scores, kind="stable")
    best = order[(np.arange(len(order)) < count) | (candidates.offers[order] & scorer.recall.fresh.bit > 0)]
    given = dict(zip(best.tolist(), scores[best].tolist(), strict=True))
    if (kept := rerank(scorer.plugin_rules, scorer.models, context.request, given, entry_of)) is not None:
        for index in np.flatnonzero(np.isin(candidates.slots, reserved.pinned_slots)).tolist():
            kept.setdefault(index, float(scores[index]))
        if context.trace:
            context.trace.removed = given.keys() - kept.keys()
    return kept


def _arranged(
    context: ListContext,
    reserved: ReservedSlots,
    recalled: Recalled,
    scores: np.ndarray,
    only: np.ndarray | None = None,
) -> list[int]:
    """With `only`, it arranges those candidates, and both `scores` and the result refer to them."""
    candidates = recalled.candidates if only is None else Candidates(*(each[only] for each in recalled.candidates))

    def cells_of(index: int) -> np.ndarray:
        return recalled.cells_of(context, index if only is None else only[index])

    assigned = reserved.assign(candidates, scores)
    if context.trace:
        context.trace.reserved = [index if only is None else int(only[index]) for index in assigned.values()]
    return arrange(context.scorer.models, context.plan.rules, candidates.slots, scores, context.n, assigned, cells_of)


def _entries(context: ListContext, recalled: Recalled, scores: Scores, order: list[int]) -> list[Entry]:
    models, places = context.scorer.models, np.array(order, np.intp)
    slots = recalled.candidates.slots[places].tolist()
    names = models.catalogue.names
    items = [recalled.names[index] for index in order] if recalled.names else [names[slot] for slot in slots]
    channels = map(context.scorer.recall.names_of, recalled.candidates.offers[places].tolist())
    entries = list(map(Entry, items, scores.values[places].tolist(), channels))
    if wanted := context.query.fields:
        for entry, fields in zip(entries, [recalled.fields_of(context, index) for index in order], strict=True):
            entry.fields = {name: fields[name] for name in wanted if name in fields}
    if context.query.explain:
        for entry, index in zip(entries, order, strict=True):
            entry.explanation = scores.explain(index)
    return entries
