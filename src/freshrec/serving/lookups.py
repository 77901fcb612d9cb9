"""Describes one item or one user. The caller holds the runtime's lock."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from freshrec.core.times import format_duration
from freshrec.online_models.catalogue.item_row import DELETED
from freshrec.online_models.structures.slots import NOBODY
from freshrec.online_models.users.history import ENTRY
from freshrec.online_models.users.profile import FIRST_WINDOW
from freshrec.ranking.scoring import Scorer
from freshrec.recall.channels.itemcf import similarities
from freshrec.recall.request import UserState

NEIGHBOURS = 20
TAGS_A_FIELD = 20


def describe_item(scorer: Scorer, item: str) -> dict[str, Any] | None:
    models, catalogue = scorer.models, scorer.models.catalogue
    slots = catalogue.find([item])
    slot = slots[0]
    if slot == NOBODY or catalogue.items[slot]["flags"] & DELETED:
        return None
    others = models.cooccurrence.row(slot)["item"]
    with scorer.recall.open(UserState(0, np.zeros(0, ENTRY), {}), models.latest, {}) as request:
        others = others[(others != NOBODY) & request.eligibility.allows(others)]
    scored = zip(
        [catalogue.names[other] for other in others], similarities(models, slots, others)[0].tolist(), strict=True
    )
    nearest = sorted(scored, key=lambda pair: (-round(pair[1], 5), pair[0]))[:NEIGHBOURS]
    return {
        "item": item,
        "fields": models.fields.of(slot),
        "counts": catalogue.counts_of(slot),
        "first_seen": float(catalogue.items[slot]["first_seen"]),
        "neighbours": [{"item": name, "similarity": similarity} for name, similarity in nearest],
    }


def describe_user(scorer: Scorer, user: str, user_state: UserState, now: float) -> dict[str, Any]:
    """Returns the user's fields, history (oldest first) and profile. An evicted item has no id in the history."""
    models = scorer.models
    with scorer.recall.open(user_state, now, {}) as request:
        history, profile = request.history, request.profile
        profile.build(history, models.fields)
        tags, tag_amounts = profile.tags.copy(), profile.arrays.amounts[profile.tags]
    kinds = [models.kinds.name.get(code, "(other)") for code in user_state.history["kind"].tolist()]
    entries = [
        {"item": models.catalogue.names[slot] or None, "type": kind, "time": time}
        for slot, kind, time in zip(history.slots.tolist(), kinds, user_state.history["time"].tolist(), strict=True)
    ]
    buckets = {}
    for column, window in enumerate(scorer.settings.profile.windows, FIRST_WINDOW):
        amounts = tag_amounts[:, column]
        by_field: defaultdict[str, dict[str, float]] = defaultdict(dict)
        for place in np.argsort(-amounts, kind="stable")[: np.count_nonzero(amounts)]:
            name, value = models.fields.tags[tags[place]]
            if len(by_field[name]) < TAGS_A_FIELD:
                by_field[name][value] = float(amounts[place])
        activity = Counter(kind for kind, age in zip(kinds, history.ages, strict=True) if age <= window)
        buckets[format_duration(window)] = {"activity": dict(activity), "fields": dict(by_field)}
    return {"user": user, "fields": dict(user_state.fields), "history": entries, "profile": buckets}
