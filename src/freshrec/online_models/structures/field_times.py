"""Fields that follow event time: each keeps the time of the event that last set or removed it.

This is a last-writer-wins map, so the result does not depend on the order in which events arrive.
"""

import math
from typing import Any, NamedTuple

from freshrec.core.events import MAX_FIELDS, Fields

NEVER = -math.inf  # the time of what was never set, or was stored in format 1

Times = dict[str, float]  # by field; a removed field keeps its time, so that an older event cannot bring it back


class Moment(NamedTuple):
    """When an event happened."""

    time: float
    horizon: float  # a stored time beyond this came from a wrong clock, and protects nothing

    def overrides(self, stored: Any) -> Any:
        """Whether the event replaces what was written at a stored time. It also takes an array of times."""
        return (stored <= self.time) | (stored > self.horizon)


BY_ARRIVAL = Moment(NEVER, NEVER)  # overrides everything, and is overridden by anything


def newer_part(times: Times, update: Fields, moment: Moment) -> Fields:
    """The fields of an update that no later event has set or removed."""
    if max(times.values(), default=NEVER) <= moment.time:
        return update
    return {name: value for name, value in update.items() if moment.overrides(times.get(name, NEVER))}


def updated(fields: Fields, times: Times, update: Fields, time: float) -> tuple[Fields, Times]:
    """`None` removes a field. Past the limit on their number, the fields that were set longest ago leave."""
    times = times | dict.fromkeys(update, time)
    kept = {name: value for name, value in fields.items() if name not in update} | update
    if None in kept.values():
        kept = {name: value for name, value in kept.items() if value is not None}
    if len(kept) > MAX_FIELDS or len(times) > 2 * MAX_FIELDS:
        kept = {name: kept[name] for name in sorted(kept, key=lambda name: times.get(name, NEVER))[-MAX_FIELDS:]}
        removed = sorted((name for name in times if name not in kept), key=times.__getitem__)[-MAX_FIELDS:]
        times = {name: times.get(name, NEVER) for name in [*removed, *kept]}
    return kept, times


def split(fields: Fields, times: Times, moment: Moment) -> tuple[tuple[Fields, Times], tuple[Fields, Times]]:
    """The fields and times from before a moment, and those from after it."""
    later = {name: time for name, time in times.items() if not moment.overrides(time)}
    return (
        ({n: v for n, v in fields.items() if n not in later}, {n: t for n, t in times.items() if n not in later}),
        ({n: v for n, v in fields.items() if n in later}, later),
    )
