"""Reads stored state without changing it, while its writers may be running."""

from typing import Any

from freshrec.core.settings import Settings
from freshrec.serving.lookups import describe_item, describe_user
from freshrec.streams.admin.stored_state import open_stored_state


def inspect_state(settings: Settings, user: str | None, item: str | None) -> dict[str, Any] | None:
    with open_stored_state(settings, neural=False) as stored:
        scorer, models = stored.scorer, stored.scorer.models
        if item:
            return describe_item(scorer, item)
        if user:
            state = stored.stored_user(user)
            user_state = state.user_state(user, settings.limits.history)
            return describe_user(scorer, user, user_state, stored.now()) if state.exists else None
        totals = {
            family: {key[1]: count for key, count in models.counters.items() if key[0] == family}
            for family in ("events", "rejected")
        }
        return {"items": len(models.catalogue) - 1, **totals, "rejections": stored.store.rejections()[:20]}
