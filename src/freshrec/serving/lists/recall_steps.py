"""The steps that find a list's candidates."""

from collections.abc import Callable

import numpy as np

from freshrec.core.keys import keys_of
from freshrec.online_models.catalogue.list_fields import ListFields
from freshrec.online_models.feedback_types import kind_code
from freshrec.online_models.users.history import ENTRY
from freshrec.recall.candidates import Candidates
from freshrec.recall.channel import Channel
from freshrec.recall.search import find_matches
from freshrec.serving.lists.context import ListContext, Recalled
from freshrec.serving.rules.reserved_slots import ReservedSlots

RecallStep = Callable[[int], Recalled]  # takes the number of candidates that each source should offer


def named_channels(context: ListContext) -> list[Channel]:
    """Returns the channels that the query names, if any."""
    return context.scorer.recall.named(context.query.channels) if context.query.channels else []


def offering_channels(context: ListContext) -> list[Channel]:
    """Returns the named channels, or else the defaults.

    `repeat` joins those if `seen` may let items back in, and `rate` once the ranker is there to score its items.
    `text` joins them for `similar`.
    """
    recall = context.scorer.recall
    joins = {"repeat": bool(context.query.seen), "rate": context.scorer.ranker_is_ready and context.request.ordered}
    joins["text"] = "text" in recall.channels and not context.request.ordered
    return named_channels(context) or recall.defaults + [recall.channels[name] for name in joins if joins[name]]


def start_from_items(context: ListContext, items: list[str]) -> None:
    """Makes the channels read a set of items in place of the user's history. The items stay out of the list."""
    request = context.request
    request.set_user_state(request.user_state._replace(key=0, history=as_clicks(items, request.now)))
    request.ordered = context.personal = False
    request.eligibility.bar(request.history.slots)


def from_channels(
    context: ListContext, channels: list[Channel], reserved: ReservedSlots, pad: bool = True
) -> RecallStep:
    """Recalls the channels' offers and the pinned items. With `pad`, the fallback fills a short list."""
    recall, request = context.scorer.recall, context.request
    if request.eligibility.is_narrow():
        request.eligibility.pool()  # the channels will check thousands of items

    def step(depth: int) -> Recalled:
        if reserved.pins:
            recall.pin(request, reserved.pinned_slots)
        candidates = recall.offer(request, channels, depth)
        if pad and len(candidates.slots) < context.n and recall.fallback not in channels:
            candidates = recall.pad(request, channels, depth)
        return Recalled(candidates, _keys(context, candidates))

    return step


def from_matches(context: ListContext, reserved: ReservedSlots) -> RecallStep:
    """Recalls the best matches of a search and the pinned items."""
    recall, request = context.scorer.recall, context.request

    def step(depth: int) -> Recalled:
        matches = find_matches(context.scorer.models, recall, request, depth)
        candidates, relevance = matches.candidates(recall, request, depth, reserved.pinned_slots)
        return Recalled(candidates, _keys(context, candidates), relevance=relevance)

    return step


def from_caller(context: ListContext) -> RecallStep:
    """Takes the query's own items. An unknown item has no slot to exclude, so it is excluded by its id."""
    query, request, models, fields = context.query, context.request, context.scorer.models, None
    names, excluded = list(dict.fromkeys(query.items)), set(query.exclude)
    keys = keys_of(names)
    slots = models.catalogue.slots.find(keys)
    if query.ordered or query.item_fields:
        fields = ListFields(models.fields, slots, [query.item_fields.get(name, {}) for name in names])
        allowed = request.eligibility.for_list(fields).allows_given(np.arange(len(names)))
    else:
        allowed = request.eligibility.allows_given(slots)
    allowed &= ~models.catalogue.is_withdrawn(keys, request.now)
    if excluded:
        allowed &= np.array([name not in excluded for name in names], np.bool_)
    if len(context.served):
        allowed &= ~np.isin(keys.astype(np.uint32), context.served)
    kept = allowed.nonzero()[0]
    return lambda _: Recalled(
        context.scorer.recall.describe(request, slots[kept]),
        keys[kept],
        [names[index] for index in kept.tolist()],
        fields=fields.only(kept) if fields else None,
        given=kept if query.ordered else None,
    )


def as_clicks(items: list[str], now: float) -> np.ndarray:
    """Returns history entries for a click on each item."""
    entries = np.zeros(len(items), ENTRY)
    entries["item"], entries["time"], entries["kind"] = keys_of(items), now, kind_code("click")
    return entries


def _keys(context: ListContext, candidates: Candidates) -> np.ndarray:
    return context.scorer.models.catalogue.slots.arrays.key.take(candidates.slots)
