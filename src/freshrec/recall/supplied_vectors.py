"""The vectors that a site supplies in its items' `embedding`, kept whole and searched by cosine.

They are read from the items' fields, and never stored. Vectors of different dimensions are never compared.
"""

from collections.abc import Iterator

import msgspec
import numpy as np

from freshrec.core.settings.neural import EmbeddingSettings
from freshrec.online_models.catalogue.items import Catalogue
from freshrec.online_models.structures.vector_table import ABSENT, VectorTable
from freshrec.recall.eligibility import Eligibility
from freshrec.recall.vector_search import VectorSearch


class _Fields(msgspec.Struct):
    embedding: list[float] = []


_decode = msgspec.msgpack.Decoder(_Fields).decode


class SuppliedVectors:
    def __init__(self, catalogue: Catalogue, settings: EmbeddingSettings, repeatable: bool) -> None:
        """If `repeatable`, a search waits for the index that it needs."""
        self._catalogue, self._settings, self._repeatable = catalogue, settings, repeatable
        self.tables: dict[int, VectorTable] = {}  # by dimension
        self.searches: dict[int, VectorSearch] = {}

    def put(self, slot: int, packed: bytes | None) -> None:
        """Takes an item's vector from its fields as they are now."""
        key, vector = int(self._catalogue.slots.arrays.key[slot]), _unit_vector(packed)
        for width, table in list(self.tables.items()):
            if (row := table.row_of.get(key)) is not None:
                if np.array_equal(table.arrays.vectors[row], vector):
                    return
                table.remove(key)
                if not len(table):
                    del self.tables[width], self.searches[width]
        if width := len(vector):
            if width not in self.tables:
                self.tables[width] = VectorTable(width, self._catalogue.slots)
                self.searches[width] = VectorSearch(self.tables[width], self._settings, self._repeatable)
            self.tables[width].add(key, vector)

    def nearest(self, sources: np.ndarray, k: int, eligibility: Eligibility) -> Iterator[np.ndarray]:
        """For each dimension among the sources, the slots of the allowed items nearest to them on average."""
        for search in self.searches.values():
            if (query := search.table.mean(sources)) is not None:
                yield search.nearest(query, k, eligibility)

    def likeness(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """See `VectorTable.likeness`. Zero for a target whose vector is comparable with no source's."""
        return sum((table.likeness(sources, targets) for table in self.tables.values()), np.zeros(len(targets)))

    def cosines(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """[source, target], and NaN where the two have no comparable vectors."""
        cosines = np.full((len(sources), len(targets)), np.nan)
        for table in self.tables.values():
            rows, columns, vectors = table.rows(sources), table.rows(targets), table.arrays.vectors
            products = vectors[rows[rows != ABSENT]] @ vectors[columns[columns != ABSENT]].T
            cosines[np.ix_(rows != ABSENT, columns != ABSENT)] = products
        return cosines


def _unit_vector(packed: bytes | None) -> np.ndarray:
    """Empty for an item with no vector, or with one of zeros."""
    vector = np.array(_decode(packed).embedding if packed else [])
    if not vector.any():
        return np.zeros(0, np.float32)
    vector /= np.abs(vector).max()  # so that the squares neither overflow nor vanish
    return (vector / np.sqrt(vector @ vector)).astype(np.float32)
