"""Finds the eligible items of a `VectorTable` that are nearest to a query, through an index once they are many."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from freshrec.core.settings.neural import EmbeddingSettings
from freshrec.online_models.structures.slots import NOBODY
from freshrec.online_models.structures.vector_table import ABSENT, VectorRows, VectorTable
from freshrec.recall.eligibility import Eligibility
from freshrec.recall.two_tower.index import Index
from freshrec.recall.two_tower.space import as_queries

REINDEX_SHARE = 16  # the index is built again once one vector in this many came after it
SEARCH_DEPTH = 6  # results asked of the index for each that is wanted, so that most filters leave enough
NARROW = 8  # behind a filter that keeps less than one item in this many, each is looked up
TUNING_QUERIES = 64


class _Indexed(NamedTuple):
    finder: Index
    keys: np.ndarray  # of the item at each place in the index
    added: int  # the table's count of additions when it was built


class VectorSearch:
    def __init__(self, table: VectorTable, settings: EmbeddingSettings, repeatable: bool) -> None:
        """If `repeatable`, a search waits for the index that it needs."""
        self.table, self._settings, self._repeatable = table, settings, repeatable
        self._indexed: _Indexed | None = None
        self._building: Future[_Indexed] | None = None

    def nearest(self, query: np.ndarray, k: int, eligibility: Eligibility) -> np.ndarray:
        """The slots of the k nearest eligible items. If the index finds too few, it scores them all."""
        self._reindex()
        table = self.table
        if indexed := self._indexed:
            later = np.arange(table.arrays.serials[: table.size].searchsorted(indexed.added), table.size)
            places = indexed.finder.search(as_queries(query[None], 1), SEARCH_DEPTH * k)[0]
            found = table.rows_of_keys(indexed.keys[places[places >= 0]])
            if len(rows := self._allowed(np.setdiff1d(found, later), eligibility)) >= k:
                return self._best(np.concatenate([rows, self._allowed(later, eligibility)]), query, k)
        is_narrow = NARROW * len(pool := eligibility.pool().slots) < table.size
        rows = table.rows(pool) if is_narrow else np.arange(table.size)
        return self._best(self._allowed(rows, eligibility), query, k)

    def _allowed(self, rows: np.ndarray, eligibility: Eligibility) -> np.ndarray:
        slots = self.table.slots_of(rows := rows[rows != ABSENT])
        return rows[(slots != NOBODY) & eligibility.allows(slots)]

    def _best(self, rows: np.ndarray, query: np.ndarray, k: int) -> np.ndarray:
        if len(rows) > k:
            rows = rows[np.argpartition(-self.table.products(rows, query), k)[:k]]
        return self.table.slots_of(rows)

    def _reindex(self) -> None:
        """Only a search starts a build, so a process that answers none holds no index."""
        table = self.table
        unindexed = table.added - (self._indexed.added if self._indexed else 0)
        if len(table) >= self._settings.exact_below and REINDEX_SHARE * unindexed >= len(table) and not self._building:
            builder = ThreadPoolExecutor(1, "vector-index")
            self._building = builder.submit(_build, table.frozen(), table.added, self._settings)
            builder.shutdown(wait=self._repeatable)
        if (building := self._building) and building.done():
            self._building = None
            self._indexed = building.result()


def _build(table: VectorRows, added: int, settings: EmbeddingSettings) -> _Indexed:
    """An index takes its last column for popularity, which is zero here."""
    rows = table.keys.nonzero()[0]
    vectors = as_queries(table.vectors[rows], 0)
    typical = vectors[np.random.default_rng(0).integers(len(rows), size=TUNING_QUERIES), :-1]
    return _Indexed(Index.build(vectors, lambda: as_queries(typical, 1), settings), table.keys[rows], added)
