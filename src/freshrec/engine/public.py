"""Decides how far to trust feedback that came with a feedback key, whose holder can make up users and dates."""

import math

import numpy as np

from freshrec.core.clock import SKEW
from freshrec.core.events import Event
from freshrec.core.times import HOUR, MINUTE
from freshrec.engine.user_cache import Users
from freshrec.engine.users import Notes
from freshrec.online_models.structures.field_times import NEVER
from freshrec.online_models.trust import BACKDATED, NEW_USER, NEW_USER_POPULARITY, PUBLIC, TRUSTED
from freshrec.online_models.users.history import ENTRY

MOST_DELAY = HOUR  # between an event's time and its arrival
PROBATION = 30 * MINUTE  # how long a user id is new
_NO_NOTES = Notes()


def trust_levels(events: list[Event], users: Users) -> list[tuple[int, float]]:
    """For each feedback event its trust, and the time up to which its user's history may be made up."""
    earliest: dict[str, float] = {}  # the time of each user's first feedback
    levels = []
    for event in events:
        user = event.owner
        if user not in earliest:
            history = users.histories[user]
            earliest[user] = np.frombuffer(history, ENTRY, 1)["time"].item() if history else math.inf
        arrival, time = event.public_arrival, event.time or 0.0
        levels.append((TRUSTED, NEVER) if arrival is None else _trust_level(users, user, time, arrival, earliest[user]))
        earliest[user] = min(earliest[user], time)
    return levels


def _trust_level(users: Users, user: str, time: float, arrival: float, earliest: float) -> tuple[int, float]:
    is_new = earliest > arrival - PROBATION
    if is_new and time < arrival - SKEW:  # an early date must not make the id look older than it is
        users.edit_notes(user).new_until = arrival + PROBATION
    if time < arrival - MOST_DELAY:
        notes = users.edit_notes(user)
        notes.backdated_until = max(notes.backdated_until, time)
        return BACKDATED, time
    notes = users.notes.get(user, _NO_NOTES)
    return NEW_USER if is_new or arrival < notes.new_until else PUBLIC, notes.backdated_until


def impression_weight(event: Event, history: np.ndarray, notes: Notes) -> float:
    """The share that an impression and its clicks have in the click rates."""
    if (arrival := event.public_arrival) is None:
        return 1.0
    if (event.time or 0.0) < arrival - MOST_DELAY:
        return 0.0
    is_new = not len(history) or history["time"][0] > arrival - PROBATION or arrival < notes.new_until
    return NEW_USER_POPULARITY if is_new else 1.0
