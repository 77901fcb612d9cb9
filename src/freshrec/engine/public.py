"""Judges feedback that came with a feedback key, whose holder can make up users and dates."""

import math

import numpy as np

from freshrec.core.clock import SKEW
from freshrec.core.events import Event
from freshrec.core.times import HOUR, MINUTE
from freshrec.engine.users import Users
from freshrec.online_models.history import ENTRY
from freshrec.online_models.trust import BACKDATED, NEW_USER, PUBLIC, TRUSTED

MOST_DELAY = HOUR  # between an event's time and its arrival
PROBATION = 30 * MINUTE  # how long a user id is new


def trust_of(events: list[Event], users: Users) -> list[int]:
    """The trust of each feedback event, given the users' state before the first."""
    earliest: dict[str, float] = {}  # the time of each user's first feedback
    levels = []
    for event in events:
        user, time, arrival = event.owner, event.time or 0.0, event.public_arrival
        if user not in earliest:
            history = users.histories[user]
            earliest[user] = np.frombuffer(history, ENTRY, 1)["time"].item() if history else math.inf
        if arrival is None:
            levels.append(TRUSTED)
        else:
            is_new = earliest[user] > arrival - PROBATION
            if is_new and time < arrival - SKEW:  # an early date must not make the id look older than it is
                users.edit_notes(user).new_until = arrival + PROBATION
            is_new = is_new or (user in users.notes and arrival < users.notes[user].new_until)
            levels.append(BACKDATED if time < arrival - MOST_DELAY else NEW_USER if is_new else PUBLIC)
        earliest[user] = min(earliest[user], time)
    return levels
