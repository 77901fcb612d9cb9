"""How well items with no feedback suit a user, by title words, tags and vectors. It needs no training.

This is Rocchio's method: the share of the user's items that have a term, against the share of the catalogue that has.
A short history lacks many of its topic's terms, so it borrows those of items that go with it or match it.
"""

import math
from typing import Any, NamedTuple

import msgspec
import numpy as np

from freshrec.core.keys import keys_of
from freshrec.online_models.catalogue.fields import as_text, values_of
from freshrec.online_models.catalogue.vocabulary import terms_of
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.arena import ArenaArrays
from freshrec.online_models.structures.kernels import inner_kernel, kernel, mix
from freshrec.online_models.structures.slots import NOBODY
from freshrec.recall.background import background
from freshrec.recall.loaded_model import LoadedTowers

NEIGHBOURS = 16  # of the latest item, by ItemCF; together they weigh as much as it does
BORROWINGS, MATCHED_WEIGHT = 2, 2.0  # rounds; the weight in each of the sample's matching items against the user's
MAX_CHARACTERS = 160
RARE = 0.02  # a term on less than this share of the catalogue counts little more than one on this share
VECTOR_WEIGHT = 3.0  # of a cosine, against the terms
_BUCKETS = 1 << 16
_CACHED_TITLES = 1 << 13
_USER, _CATALOGUE = range(2)


class _Title(msgspec.Struct):
    title: Any = None


_decode = msgspec.msgpack.Decoder(_Title).decode
_title_words: dict[int, bytes] = {}  # by the digest of an item's fields


class Documents(NamedTuple):
    """Items with the buckets of their title words. Their tags are in the cells of their fields."""

    slots: np.ndarray
    words: np.ndarray
    ends: np.ndarray


def content_matches(models: SharedModels, liked: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Returns each slot's match, above zero if it is more like the user's items than like the catalogue."""
    sources, weights = _with_neighbours(models, liked)
    sample, cells = _documents(models, background(len(models.catalogue))), models.fields.cells.arrays
    shares, size = np.zeros((_BUCKETS, 2), np.float32), len(sample.slots)
    _add_shares(_documents(models, sources), cells, weights, shares, _USER)
    _add_shares(sample, cells, np.full(size, 1 / size), shares, _CATALOGUE)
    for _ in range(BORROWINGS):
        _match(sample, cells, shares, matched := np.zeros(size))
        if (matched := np.sqrt(matched.clip(min=0))).any():
            _add_shares(sample, cells, MATCHED_WEIGHT * (matched / matched.sum() - 1 / size), shares, _USER)
    matches = np.zeros(len(slots))
    _match(_documents(models, slots), cells, shares, matches)
    if (served := models.attachments.get(LoadedTowers.name)) and served.supplied.tables:
        matches += VECTOR_WEIGHT * served.supplied.likeness(sources, slots)
    if text := models.text_vectors.serving:
        matches += VECTOR_WEIGHT * text.table.likeness(sources, slots)
    return matches


def _with_neighbours(models: SharedModels, liked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the slots of the liked items and of their neighbours, with weights that add up to 1."""
    cells = models.cooccurrence.row(liked["slot"][0])
    cells = cells[(cells["item"] != NOBODY) & (cells["together"] > 0)]
    cells = cells[np.argsort(-cells["together"], kind="stable")[:NEIGHBOURS]]
    lent = liked["weight"][0] * cells["together"] / cells["together"].sum()
    weights = np.concatenate([liked["weight"], lent], dtype=np.float64)
    return np.concatenate([liked["slot"], cells["item"]], dtype=np.int32), weights / weights.sum()


def _documents(models: SharedModels, slots: np.ndarray) -> Documents:
    digests = models.fields.digests[slots].tolist()
    if len(_title_words) > _CACHED_TITLES:
        _title_words.clear()
    words: list[Any] = list(map(_title_words.get, digests))
    for place in [place for place, each in enumerate(words) if each is None] if None in words else ():
        words[place] = _title_words[digests[place]] = _read_title(models.fields.packed[slots[place]])
    ends = np.fromiter(map(len, [b"", *words]), np.int64).cumsum() // 2
    return Documents(slots, np.frombuffer(b"".join(words), np.uint16), ends)


def _read_title(packed: bytes | None) -> bytes:
    title = " ".join(map(as_text, values_of(_decode(packed).title))) if packed else ""
    return keys_of(sorted(set(terms_of(title[:MAX_CHARACTERS])))).astype(np.uint16).tobytes()


@inner_kernel
def _count_terms(documents: Documents, fields: ArenaArrays, index: int) -> int:
    return documents.ends[index + 1] - documents.ends[index] + fields.heads[documents.slots[index]]["size"]


@inner_kernel
def _term(documents: Documents, fields: ArenaArrays, index: int, place: int) -> int:
    """The bucket of an item's word or, past those, of its cell. It is -1 for a cell that is no tag."""
    words = documents.ends[index + 1] - documents.ends[index]
    if place < words:
        return int(np.int64(documents.words[documents.ends[index] + place]))
    cell = fields.cells[fields.heads[documents.slots[index]]["start"] + place - words]
    return int(np.int64(mix(cell["field"], np.int64(cell["value"])) % np.uint64(_BUCKETS))) if cell["tag"] >= 0 else -1


@kernel
def _add_shares(
    documents: Documents, fields: ArenaArrays, weights: np.ndarray, shares: np.ndarray, column: int
) -> None:
    for index in range(len(documents.slots)):
        for place in range(_count_terms(documents, fields, index)):
            term = _term(documents, fields, index, place)
            if term >= 0:
                shares[term, column] += weights[index]


@kernel
def _match(documents: Documents, fields: ArenaArrays, shares: np.ndarray, matches: np.ndarray) -> None:
    for index in range(len(documents.slots)):
        total, terms = 0.0, 0
        for place in range(_count_terms(documents, fields, index)):
            term = _term(documents, fields, index, place)
            if term >= 0:
                total += (shares[term, _USER] - shares[term, _CATALOGUE]) / math.sqrt(shares[term, _CATALOGUE] + RARE)
                terms += 1
        matches[index] = total / math.sqrt(max(terms, 1))
