"""Finds an item's audience: item-based filtering (Sarwar et al. 2001), read from the item's side.

    score(u) = the sum over u's items i of interest(u, i) * likeness(i)

An index gives candidates. Each is then read again and scored from their present history, so an index that has aged
can miss a user, but cannot name one who is deleted or has seen the item.
"""

import threading
import time

import numpy as np

from freshrec.core.audience import Audience, AudienceQuery, Member
from freshrec.core.keys import key_of
from freshrec.serving.audience.index import UserIndex, all_histories
from freshrec.serving.audience.interests import Weighting, interests_of
from freshrec.serving.audience.likeness import Likeness, in_key_order, like_items
from freshrec.streams.runtime.protocol import Runtime

ROWS_READ, ROWS_A_MEMBER = 200_000, 200  # of the index, for one query
CANDIDATES_A_MEMBER, SPARE_CANDIDATES = 2, 200
PAGE = 500  # candidates scored at a time
FEW_USERS = 20_000  # an index of up to this many is built again whenever there is new feedback
REBUILD_SECONDS = 60.0  # and a larger one this often at most
KEPT_SECONDS = 600.0  # after which an index is dropped, with the ids in it


class AudienceFinder:
    """Costs nothing until its first query. Threads may share it, and must not hold the runtime's lock."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._building = threading.Lock()
        self._held: list[UserIndex] = []  # which the timer empties
        self._timer: threading.Timer | None = None
        self._version, self._built_at = (0, 0), 0.0

    def find(self, query: AudienceQuery) -> Audience:
        """Raises `Unavailable` while the store is down."""
        (likeness, weighting), item = self.prepare(query.item), key_of(query.item)
        index = self._index(weighting)
        candidates = index.candidates(item, likeness, ROWS_READ + ROWS_A_MEMBER * query.n)
        wanted, start = CANDIDATES_A_MEMBER * query.n + SPARE_CANDIDATES, 0
        found: dict[str, float] = {}
        while len(found) < wanted and start < len(candidates):
            users = index.names[candidates[start : start + min(PAGE, wanted)]].tolist()
            scores = scores_of([self._runtime.stored_user(user).history for user in users], item, likeness, weighting)
            found |= {user: score for user, score in zip(users, scores.tolist(), strict=True) if score > 0}
            start += len(users)
        best = sorted(found, key=lambda user: (-found[user], user))[: query.n]
        return Audience([Member(user, found[user]) for user in best])

    def prepare(self, item: str) -> tuple[Likeness, Weighting]:
        """Returns all that a score needs of the shared models."""
        runtime, settings = self._runtime, self._runtime.settings
        with runtime.lock:
            models = runtime.scorer.models
            like, weights, latest = like_items(models, item), models.kinds.weight, models.latest
        return in_key_order(*like), Weighting(weights, latest, settings.itemcf.slow_half_life, settings.limits.history)

    def _index(self, weighting: Weighting) -> UserIndex:
        with self._building:
            models = self._runtime.scorer.models
            version = models.feedback_count, models.counters["events", "merge"]
            for index in self._held[:]:
                is_recent = len(index.names) > FEW_USERS and time.monotonic() < self._built_at + REBUILD_SECONDS
                if version == self._version or is_recent:
                    return index
                del index
            if self._timer:
                self._timer.cancel()
            self._held.clear()
            index = UserIndex(all_histories(self._runtime), weighting)
            self._held, self._version, self._built_at = [index], version, time.monotonic()
            self._timer = threading.Timer(KEPT_SECONDS, self._held.clear)
            self._timer.daemon = True
            self._timer.start()
            return index


def scores_of(histories: list[bytes], item: int, likeness: Likeness, weighting: Weighting) -> np.ndarray:
    """The exact score of each history for the item with this key. It is zero for one that holds the item."""
    users, items, values = interests_of(histories, weighting)
    scores = np.bincount(users, values * likeness.of(items), len(histories))
    scores[users[items == np.uint64(item)]] = 0
    return scores
