"""A user's history: their latest feedback as packed entries, in time order. Seen items and profiles derive from it."""

from typing import NamedTuple

import numpy as np

from freshrec.online_models.structures.kernels import inner_kernel
from freshrec.online_models.structures.ragged import joined

# `mark` is 16 bits of the request that drew the feedback, or zero.
ENTRY = np.dtype([("item", "u8"), ("time", "f8"), ("id", "u8"), ("mark", "u2"), ("kind", "u2")])
NO_ID = 0


class UserHistories(NamedTuple):
    """For each of some events, its user's history just before it."""

    users: np.ndarray  # their keys
    times: np.ndarray  # of the events
    spans: np.ndarray  # [event, 2]: where its history starts and stops in `entries`
    entries: np.ndarray

    @classmethod
    def of(cls, users: list[int], times: list[float], histories: list[np.ndarray]) -> "UserHistories":
        entries, ends = joined([each.tobytes() for each in histories], ENTRY)
        return cls(
            np.array(users, np.uint64), np.array(times, np.float64), np.column_stack([ends[:-1], ends[1:]]), entries
        )

    def only(self, numbers: list[int]) -> "UserHistories":
        return UserHistories(self.users[numbers], self.times[numbers], self.spans[numbers], self.entries)


@inner_kernel
def latest_items(history: np.ndarray, weights: np.ndarray, time: float, skip: np.uint64, latest: np.ndarray) -> int:
    """Fills `latest` with distinct items, newest first, each with its largest weight. Returns their number.

    A dislike hides what came before it on the same item, and is listed itself with its weight below zero.
    """
    count = 0
    for place in range(len(history) - 1, max(-1, len(history) - 1 - 4 * len(latest)), -1):
        entry = history[place]
        weight = weights[entry["kind"]]
        if weight == 0 or entry["item"] == skip:
            continue
        known = 0
        while known < count and latest[known]["item"] != entry["item"]:
            known += 1
        if known < count:
            if latest[known]["weight"] > 0:
                latest[known]["weight"] = max(latest[known]["weight"], weight)
        elif count < len(latest):
            found = latest[count]
            found["item"], found["gap"], found["weight"] = entry["item"], time - entry["time"], weight
            count += 1
        else:
            break
    return count
