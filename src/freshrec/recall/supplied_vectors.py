"""The vectors that a site supplies in its items' `embedding`, kept whole and searched by cosine.

They are read from the items' fields, and never stored. Vectors of different dimensions are never compared.
"""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import msgspec
import numpy as np

from freshrec.core.settings.neural import EmbeddingSettings
from freshrec.online_models.catalogue.items import Catalogue
from freshrec.online_models.structures.kernels import kernel, resized
from freshrec.online_models.structures.slots import NOBODY
from freshrec.recall.eligibility import Eligibility
from freshrec.recall.two_tower.index import Index
from freshrec.recall.two_tower.space import as_queries
from freshrec.recall.two_tower.towers import dot

ABSENT = -1  # the row of an item that has no vector
REINDEX_SHARE = 16  # the index is built again once one vector in this many came after it
SEARCH_DEPTH = 6  # results asked of the index for each that is wanted, so that most filters leave enough
NARROW = 8  # behind a filter that keeps less than one item in this many, each is looked up
TUNING_QUERIES = 64
PRIOR_VECTORS = 10  # of zeros, in the mean vector, so that a few vectors are not taken for the whole space


class _Fields(msgspec.Struct):
    embedding: list[float] = []


_decode = msgspec.msgpack.Decoder(_Fields).decode


class _Indexed(NamedTuple):
    finder: Index
    keys: np.ndarray  # of the item at each place in the index
    added: int  # the table's count of additions when it was built


class VectorTable:
    """Unit vectors of one dimension. Rows are only appended, so that a thread can index them without the lock."""

    def __init__(self, width: int, catalogue: Catalogue, settings: EmbeddingSettings, repeatable: bool) -> None:
        self._catalogue, self._settings, self._repeatable = catalogue, settings, repeatable
        self.row_of: dict[int, int] = {}  # by the item's key
        self.vectors = np.zeros((0, width), np.float32)
        self._keys = np.zeros(0, np.uint64)  # zero for a row that was replaced or removed
        self._serials = np.zeros(0, np.int64)  # the count of additions before each row
        self._size = self._added = 0
        self._sum = np.zeros(width)
        self._indexed: _Indexed | None = None
        self._building: Future[_Indexed] | None = None

    def add(self, key: int, vector: np.ndarray) -> None:
        if self._size == len(self._keys):
            self._make_room()
        row = self.row_of[key] = self._size
        self.vectors[row], self._keys[row], self._serials[row] = vector, key, self._added
        self._sum += vector
        self._size, self._added = row + 1, self._added + 1

    def remove(self, key: int) -> None:
        row = self.row_of.pop(key)
        self._keys[row] = 0
        self._sum -= self.vectors[row]

    def rows(self, keys: np.ndarray) -> np.ndarray:
        return np.array([self.row_of.get(key, ABSENT) for key in keys.tolist()], np.int64)

    def products(self, rows: np.ndarray, query: np.ndarray) -> np.ndarray:
        products = np.empty(len(rows))
        _multiply(self.vectors, rows, query, products)
        return products

    def mean_product(self, query: np.ndarray) -> float:
        return float(self._sum @ query) / (len(self.row_of) + PRIOR_VECTORS)

    def nearest(self, query: np.ndarray, k: int, eligibility: Eligibility) -> np.ndarray:
        """The slots of the k nearest eligible items. If the index finds too few, it scores them all."""
        self._reindex()
        if indexed := self._indexed:
            later = np.arange(self._serials[: self._size].searchsorted(indexed.added), self._size)
            places = indexed.finder.search(as_queries(query[None], 1), SEARCH_DEPTH * k)[0]
            rows = self._allowed(np.setdiff1d(self.rows(indexed.keys[places[places >= 0]]), later), eligibility)
            if len(rows) >= k:
                return self._best(np.concatenate([rows, self._allowed(later, eligibility)]), query, k)
        is_narrow = NARROW * len(pool := eligibility.pool()) < self._size
        rows = self.rows(self._catalogue.slots.arrays.key[pool]) if is_narrow else np.arange(self._size)
        return self._best(self._allowed(rows, eligibility), query, k)

    def _slots(self, rows: np.ndarray) -> np.ndarray:
        return self._catalogue.slots.find(self._keys[rows])

    def _allowed(self, rows: np.ndarray, eligibility: Eligibility) -> np.ndarray:
        slots = self._slots(rows := rows[rows != ABSENT])
        return rows[(slots != NOBODY) & eligibility.allows(slots)]

    def _best(self, rows: np.ndarray, query: np.ndarray, k: int) -> np.ndarray:
        if len(rows) > k:
            rows = rows[np.argpartition(-self.products(rows, query), k)[:k]]
        return self._slots(rows)

    def _make_room(self) -> None:
        """Drops the rows that were replaced, and those of items that have left the catalogue."""
        stay = np.flatnonzero(self._slots(np.arange(self._size)) != NOBODY)
        self._size, capacity = len(stay), len(stay) * 3 // 2 + 16
        arrays = self.vectors, self._keys, self._serials
        self.vectors, self._keys, self._serials = (resized(array[stay], capacity) for array in arrays)
        self.row_of = {key: row for row, key in enumerate(self._keys[: self._size].tolist())}
        self._sum = self.vectors[: self._size].sum(axis=0, dtype=np.float64)

    def _reindex(self) -> None:
        """Only a search starts a build, so a process that answers no `similar` holds no index."""
        unindexed = self._added - (self._indexed.added if self._indexed else 0)
        is_due = len(self.row_of) >= self._settings.exact_below and REINDEX_SHARE * unindexed >= len(self.row_of)
        if is_due and not self._building:
            builder, rows = ThreadPoolExecutor(1, "vector-index"), slice(self._size)
            keys = self._keys[rows].copy()
            self._building = builder.submit(_build, self.vectors[rows], keys, self._added, self._settings)
            builder.shutdown(wait=self._repeatable)
        if (building := self._building) and building.done():
            self._building = None
            self._indexed = building.result()


class SuppliedVectors:
    def __init__(self, catalogue: Catalogue, settings: EmbeddingSettings, repeatable: bool) -> None:
        """If `repeatable`, a search waits for the index that it needs."""
        self._catalogue, self._settings, self._repeatable = catalogue, settings, repeatable
        self.tables: dict[int, VectorTable] = {}  # by dimension

    def put(self, slot: int, packed: bytes | None) -> None:
        """Takes an item's vector from its fields as they are now."""
        key, vector = int(self._catalogue.slots.arrays.key[slot]), _unit_vector(packed)
        for width, table in list(self.tables.items()):
            if (row := table.row_of.get(key)) is not None:
                if np.array_equal(table.vectors[row], vector):
                    return
                table.remove(key)
                if not table.row_of:
                    del self.tables[width]
        if width := len(vector):
            if width not in self.tables:
                self.tables[width] = VectorTable(width, self._catalogue, self._settings, self._repeatable)
            self.tables[width].add(key, vector)

    def nearest(self, sources: np.ndarray, k: int, eligibility: Eligibility) -> Iterator[np.ndarray]:
        """For each dimension among the sources, the slots of the allowed items nearest to them on average."""
        return (table.nearest(query, k, eligibility) for table, query in self._queries(sources))

    def likeness(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Rises with the mean cosine: just above 0 up to that of the average item, and about 1 at most.

        Zero for a target whose vector is comparable with no source's.
        """
        likeness, keys = np.zeros(len(targets)), self._catalogue.slots.arrays.key[targets]
        for table, query in self._queries(sources):
            rows, usual = table.rows(keys), table.mean_product(query)
            cosines = table.products(rows[rows != ABSENT], query)
            likeness[rows != ABSENT] = 0.99 * (cosines - usual).clip(min=0) / (1 - usual) + 0.004 * (1.5 + cosines)
        return likeness

    def cosines(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """[source, target], and NaN where the two have no comparable vectors."""
        cosines, keys = np.full((len(sources), len(targets)), np.nan), self._catalogue.slots.arrays.key
        for table in self.tables.values():
            rows, columns = table.rows(keys[sources]), table.rows(keys[targets])
            products = table.vectors[rows[rows != ABSENT]] @ table.vectors[columns[columns != ABSENT]].T
            cosines[np.ix_(rows != ABSENT, columns != ABSENT)] = products
        return cosines

    def _queries(self, sources: np.ndarray) -> Iterator[tuple[VectorTable, np.ndarray]]:
        for table in self.tables.values():
            rows = table.rows(self._catalogue.slots.arrays.key[sources])
            if len(rows := rows[rows != ABSENT]):
                yield table, table.vectors[rows].mean(axis=0)


def _unit_vector(packed: bytes | None) -> np.ndarray:
    """Empty for an item with no vector, or with one of zeros."""
    vector = np.array(_decode(packed).embedding if packed else [])
    if not vector.any():
        return np.zeros(0, np.float32)
    vector /= np.abs(vector).max()  # so that the squares neither overflow nor vanish
    return (vector / np.sqrt(vector @ vector)).astype(np.float32)


def _build(vectors: np.ndarray, keys: np.ndarray, added: int, settings: EmbeddingSettings) -> _Indexed:
    """An index takes its last column for popularity, which is zero here."""
    rows = keys.nonzero()[0]
    vectors = as_queries(vectors[rows], 0)
    typical = vectors[np.random.default_rng(0).integers(len(rows), size=TUNING_QUERIES), :-1]
    return _Indexed(Index.build(vectors, lambda: as_queries(typical, 1), settings), keys[rows], added)


@kernel
def _multiply(vectors: np.ndarray, rows: np.ndarray, query: np.ndarray, products: np.ndarray) -> None:
    for place in range(len(rows)):
        products[place] = dot(query, vectors[rows[place]])
