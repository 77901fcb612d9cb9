"""Users' histories as a sparse matrix of interest in items.

    x(u, i)        = the sum of the weights of u's feedback on i, each halved with every half-life of its age
    interest(u, i) = x / (|x| + 2) / sqrt(2 + the number of u's items)

So no item counts without limit, a dislike counts against, and a long history wins only by a square root.
"""

from typing import NamedTuple

import numpy as np

from freshrec.online_models.users.history import ENTRY

HALF_INTEREST, PRIOR_ITEMS = 2.0, 2


class Weighting(NamedTuple):
    weights: np.ndarray  # by the code of a feedback type
    now: float
    half_life: float
    limit: int  # entries in a history


class Interests(NamedTuple):
    """One row for each user and item, in the order of the users."""

    users: np.ndarray  # places in the list of histories
    items: np.ndarray  # keys
    values: np.ndarray

    def take(self, rows: np.ndarray) -> "Interests":
        return Interests(self.users[rows], self.items[rows], self.values[rows])


def interests_of(histories: list[bytes], weighting: Weighting) -> Interests:
    histories = [history[-weighting.limit * ENTRY.itemsize :] for history in histories]
    entries = np.frombuffer(b"".join(histories), ENTRY)
    sizes = np.fromiter(map(len, histories), np.int64, len(histories)) // ENTRY.itemsize
    keys, numbers = np.unique(entries["item"], return_inverse=True)
    pairs, rows = np.unique(np.repeat(np.arange(len(sizes)), sizes) * len(keys) + numbers, return_inverse=True)
    users, items = np.divmod(pairs, max(len(keys), 1))
    decay = 0.5 ** ((weighting.now - entries["time"]).clip(min=0) / weighting.half_life)
    sums = np.bincount(rows, weighting.weights[entries["kind"]] * decay)
    values = sums / (np.abs(sums) + HALF_INTEREST) / np.sqrt(PRIOR_ITEMS + np.bincount(users)[users])
    return Interests(users.astype(np.int32), keys[items], values.astype(np.float32))
