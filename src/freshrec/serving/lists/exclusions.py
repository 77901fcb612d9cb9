"""The step that keeps seen, capped, excluded and already served items out of a list."""

import numpy as np

from freshrec.core.errors import InputError, unknown
from freshrec.core.events import check_id
from freshrec.online_models.feedback_types import kind_code
from freshrec.online_models.users.impressions import ignored_items
from freshrec.serving.lists.context import ListContext


def exclude_items(context: ListContext, seen_for: float) -> None:
    """An item of the user's history stays out for `seen_for` seconds, unless the query's `seen` says otherwise."""
    query, request, models = context.query, context.request, context.scorer.models
    history, excluded = request.history, {}
    # Naming the `repeat` channel lets back in what the user liked.
    repeats = query.channels is not None and "repeat" in query.channels
    if query.seen or repeats:
        durations = np.where(repeats & (history.weights > 0), 0.0, seen_for)
        for kind, duration in query.seen.items():
            if kind not in models.kinds.code:
                raise InputError(f"seen: {unknown('feedback type', kind, models.kinds.code)}")
            durations[request.user_state.history["kind"] == kind_code(kind)] = duration
        excluded["seen"] = _unless_pinned(context, history.slots[history.ages < durations])
    elif seen_for:
        excluded["seen"] = _unless_pinned(context, history.slots)
    if (cap := query.frequency_cap or context.plan.options.frequency_cap) and (state := request.user_state).impressions:
        ignored = ignored_items(state.impressions(), state.history, request.now - cap.within, cap.times)
        excluded["frequency_cap"] = models.catalogue.slots.find_short(ignored)
    if query.exclude:
        excluded["exclude"] = models.catalogue.find(query.exclude)
    if len(context.served):
        excluded["after"] = models.catalogue.slots.find_short(context.served)
    for slots in excluded.values():
        request.eligibility.bar(slots)
    if context.trace:
        context.trace.excluded = excluded


def _unless_pinned(context: ListContext, seen: np.ndarray) -> np.ndarray:
    """Returns the seen slots without those that this page pins `even_if_seen`."""
    held = [check_id(pin.item) for pin in context.plan.rules.pins if pin.even_if_seen and pin.position < context.n]
    return np.setdiff1d(seen, context.scorer.models.catalogue.find(held)) if held and not context.query.after else seen
