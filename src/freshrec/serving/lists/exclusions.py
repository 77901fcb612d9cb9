"""The step that keeps seen, excluded and already served items out of a list."""

import numpy as np

from freshrec.core.errors import InputError, unknown
from freshrec.online_models.feedback_types import kind_code
from freshrec.serving.lists.context import ListContext


def exclude_items(context: ListContext, seen_for: float) -> None:
    """An item of the user's history stays out for `seen_for` seconds, unless the query's `seen` says otherwise."""
    query, request, models = context.query, context.request, context.scorer.models
    eligibility, history = request.eligibility, request.history
    # Naming the `repeat` channel lets back in what the user liked.
    repeats = query.channels is not None and "repeat" in query.channels
    if query.seen or repeats:
        durations = np.where(repeats & (history.weights > 0), 0.0, seen_for)
        for kind, duration in query.seen.items():
            if kind not in models.kinds.code:
                raise InputError(f"seen: {unknown('feedback type', kind, models.kinds.code)}")
            durations[request.user_state.history["kind"] == kind_code(kind)] = duration
        eligibility.bar(history.slots[history.ages < durations])
    elif seen_for:
        eligibility.bar(history.slots)
    if query.exclude:
        eligibility.bar(models.catalogue.find(query.exclude))
    if len(context.served):
        eligibility.bar(models.catalogue.slots.find_short(context.served))
