"""The search among the items that an index lacks, against a plain matrix product."""

import numpy as np
import pytest

from freshrec.online_models.structures.heap import EMPTY
from freshrec.recall.two_tower.late_items import MAX_LATE, LateItems, add_late


@pytest.mark.parametrize("size", [0, 3, 33, 100, MAX_LATE + 50])
def test_it_finds_the_best_of_the_latest_items(size):
    random, late = np.random.default_rng(size), LateItems.empty(5)
    vectors, queries = random.normal(size=(size, 5)).astype(np.float32), random.normal(size=(7, 6)).astype(np.float32)
    for row, vector in enumerate(vectors):
        add_late(late, row, vector)
    rows = np.arange(size)[-MAX_LATE:]
    for query, heap in zip(queries, late.nearest(queries, 10), strict=True):
        assert set(heap["id"]) - {EMPTY} == set(rows[np.argsort(-vectors[rows] @ query[:5])[:10]])
