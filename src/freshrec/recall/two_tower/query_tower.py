"""The query tower of embedding-based retrieval (Huang et al. 2020), in the towers' own table and space.

A query's vector is the sum of its words' and character n-grams' vectors, plus a part of the user tower's, which
brings the history, the context and the user's fields. Its product with an item's vector, less `BIAS`, is the
log-odds that the item answers the query.
"""

import numpy as np

from freshrec.core.keys import keys_of
from freshrec.online_models.catalogue.vocabulary import terms_of
from freshrec.online_models.neural.bags import cells_of, unpacked
from freshrec.online_models.neural.content import ngrams
from freshrec.online_models.structures.slots import NOBODY
from freshrec.recall.two_tower.space import SLIGHT, Space, as_queries

BIAS = 4.0  # so a query answers to nothing until clicks have trained it
PERSONAL = 0.25  # the part of the user's vector
FAMILIAR = 0.4  # the share of a query's features that must have been trained
NEAR_BEST = 3.0  # a match is within this of the best one's log-odds
SEARCHED = 200  # results from each index
_SALT = np.uint64(0x5EA2C4)  # keeps a query's n-grams apart from those of item text


def query_cells(text: str) -> np.ndarray:
    terms = terms_of(text)
    cells = ngrams(" ".join(terms))
    cells = np.concatenate([cells, cells_of(keys_of(terms), 0.5 / max(len(terms), 1) ** 0.5)])
    cells["key"] ^= _SALT
    return cells


def learned_matches(space: Space, text: str, user: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Item keys, and the relevance of each, up to 1. The text alone decides what matches, and the user how well."""
    table, cells = space.weights.table, query_cells(text)
    cells = cells[trained := table.slots.find(cells["key"]) != NOBODY]
    if not len(cells) or trained.mean() < FAMILIAR:
        return np.zeros(0, np.uint64), np.zeros(0)
    plain = table.embed(unpacked([cells.tobytes()]))[0] / np.float32(trained.mean())  # making up for a typo's n-grams
    personal = plain + PERSONAL * user
    query, arrays = as_queries(personal[None], SLIGHT), space.arrays
    found = [keys[index.search(query, SEARCHED)[0]] for index, keys in space.partitions.values()]
    keys = np.unique(np.concatenate([*found, arrays.slots.key[space.late.held]]))
    vectors = space.vectors_of(keys)
    logits = vectors @ plain - BIAS
    matches = logits > logits.max(initial=NEAR_BEST) - NEAR_BEST
    logits = vectors[matches] @ personal - BIAS
    return keys[matches], np.exp((logits - logits.max(initial=0)) / NEAR_BEST)
