"""An inverted index from items to their users, built from a scan of the store and kept only in memory.

The shared models know users by key alone, and so cannot name them. The store has their ids.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from freshrec.engine.users import TABLES, unpack
from freshrec.serving.audience.interests import Interests, Weighting, interests_of
from freshrec.serving.audience.likeness import Likeness
from freshrec.streams.runtime.protocol import Runtime

ITEMS_A_USER = 200  # those of the strongest interest
PART_USERS = 2000


def all_histories(runtime: Runtime) -> Iterator[tuple[str, bytes]]:
    """Every user's packed history. A user may come twice, if Redis resizes its table meanwhile."""
    cached = runtime.cached_histories()  # first, since a commit may move them to the store
    yield from cached.items()
    for page in runtime.store.scan(TABLES[0]):
        users = [user for user in page if user not in cached]
        rows = [*runtime.store.read(TABLES[:2], users), [None for _ in users]]
        yield from ((user, unpack(rows, place).history) for place, user in enumerate(users))  # type: ignore[arg-type]


class UserIndex:
    def __init__(self, histories: Iterable[tuple[str, bytes]], weighting: Weighting) -> None:
        names, parts, count = [np.array([], np.dtypes.StringDType())], [interests_of([], weighting)], 0
        pairs = iter(histories)
        while part := dict(islice(pairs, PART_USERS)):
            interests = _strongest(interests_of(list(part.values()), weighting))
            parts.append(interests._replace(users=interests.users + count))
            names.append(np.array(list(part), np.dtypes.StringDType()))
            count += len(part)
        self.names = np.concatenate(names)
        whole = Interests(*map(np.concatenate, zip(*parts, strict=True)))
        del parts
        self._users, items, self._values = whole.take(whole.items.argsort())
        self._keys, self._starts, self._sizes = np.unique(items, return_index=True, return_counts=True)

    def candidates(self, item: int, likeness: Likeness, budget: int) -> np.ndarray:
        """Reads the users of the items most like one, until `budget` rows are read. Returns their places, best first.

        Those whom the index lists under the item itself are left out.
        """
        values = likeness.of(self._keys)
        like = np.argsort(-values, kind="stable")[: np.count_nonzero(values)]
        like = like[: 1 + self._sizes[like].cumsum().searchsorted(budget)]
        rows = self._rows(like)
        users, numbers = np.unique(self._users[rows], return_inverse=True)
        scores = np.bincount(numbers, self._values[rows] * np.repeat(values[like], self._sizes[like]))
        kept = (scores > 0) & ~np.isin(users, self._users[self._rows(np.flatnonzero(self._keys == np.uint64(item)))])
        return users[kept][np.argsort(-scores[kept], kind="stable")]

    def _rows(self, items: np.ndarray) -> np.ndarray:
        sizes = self._sizes[items]
        return np.arange(sizes.sum()) + np.repeat(self._starts[items] - (sizes.cumsum() - sizes), sizes)


def _strongest(interests: Interests) -> Interests:
    order = np.lexsort((-np.abs(interests.values), interests.users))
    places = np.arange(len(order)) - interests.users.searchsorted(interests.users)
    return interests.take(order[places < ITEMS_A_USER])
