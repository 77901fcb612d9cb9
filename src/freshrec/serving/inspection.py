"""Reads stored state without changing it, while its writers may be running."""

from contextlib import ExitStack
from typing import Any

from freshrec.core.clock import wall_time
from freshrec.core.settings import Settings
from freshrec.serving.lookups import describe_item, describe_user
from freshrec.streams.admin.backup import freeze, open_store
from freshrec.streams.runtime.writer import Writer


def inspect_state(settings: Settings, user: str | None, item: str | None) -> dict[str, Any] | None:
    with open_store(settings) as (store, log), ExitStack() as stack:
        pending = stack.enter_context(freeze(store, log))[1] if log else []
        writer = Writer(settings, store)
        writer.step(pending)
        scorer, models = writer.engine.scorer, writer.engine.models
        if item:
            return describe_item(scorer, item)
        if user:
            state = writer.stored_user(user, store)
            user_state = state.user_state(user, settings.limits.history)
            return describe_user(scorer, user, user_state, wall_time()) if state.exists else None
        totals = {
            family: {key[1]: count for key, count in models.counters.items() if key[0] == family}
            for family in ("events", "rejected")
        }
        return {"items": len(models.catalogue) - 1, **totals, "rejections": store.rejections()[:20]}
