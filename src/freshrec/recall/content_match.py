"""How well items with no feedback suit a user, by title words, tags and vectors. It needs no training.

This is Rocchio's method: the share of the user's items that have a term, against the share of the catalogue that has.
A short history lacks many of its topic's terms, so it borrows those of items that go with it or match it.
"""

import math
from typing import Any, NamedTuple

import msgspec
import numpy as np

from freshrec.core.keys import keys_of
from freshrec.online_models.catalogue.cells import as_text, values_of
from freshrec.online_models.catalogue.fields import ItemFields
from freshrec.online_models.catalogue.vocabulary import terms_of
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.kernels import kernel, mix
from freshrec.online_models.structures.slots import NOBODY
from freshrec.recall.background import background
from freshrec.recall.loaded_model import LoadedTowers
from freshrec.recall.request import RequestContext

NEIGHBOURS = 16  # of the latest item, by ItemCF; together they weigh as much as it does
BORROWINGS, MATCHED_WEIGHT = 2, 2.0  # rounds; the weight in each of the sample's matching items against the user's
MAX_CHARACTERS = 160
RARE = 0.02  # a term on less than this share of the catalogue counts little more than one on this share
VECTOR_WEIGHT = 3.0  # of a cosine, against the terms
_BUCKETS = 1 << 16
_CACHED_ITEMS, _CACHED_GROUPS = 1 << 13, 8
_USER, _CATALOGUE = range(2)


class _Title(msgspec.Struct):
    title: Any = None


class Documents(NamedTuple):
    """The terms of some items: the buckets of each one's title words and tags."""

    terms: np.ndarray
    ends: np.ndarray


_decode = msgspec.msgpack.Decoder(_Title).decode
_item_terms: dict[int, bytes] = {}  # by the digest of an item's fields
_groups: dict[bytes, Documents] = {}  # by the digests of all their items


def content_matches(models: SharedModels, request: RequestContext, group: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Returns the match of each chosen item, above zero if it is more like the user's items than like the catalogue.

    `chosen` holds indexes into `group`, a set of slots that many requests ask about.
    """
    sources, weights = _with_neighbours(models, request.liked)
    own, sample = _documents(models, sources), _group(models, background(len(models.catalogue)))
    documents, everyone, matches = _group(models, group), np.arange(size := len(sample.ends) - 1), np.empty(len(chosen))
    shares = request.scratch.array("term shares", 2 * _BUCKETS, np.float32).reshape(_BUCKETS, 2)
    try:
        _add_shares(own, weights, shares, _USER)
        _add_shares(sample, np.full(size, 1 / size), shares, _CATALOGUE)
        for _ in range(BORROWINGS):
            _match(sample, everyone, shares, matched := np.empty(size))
            if total := (matched := np.sqrt(np.maximum(matched, 0))).sum():
                _add_shares(sample, MATCHED_WEIGHT * (matched / total - 1 / size), shares, _USER)
        _match(documents, chosen, shares, matches)
    finally:
        _clear(own, shares)
        _clear(sample, shares)
    if (served := models.attachments.get(LoadedTowers.name)) and served.supplied.tables:
        matches += VECTOR_WEIGHT * served.supplied.likeness(sources, group[chosen])
    if text := models.text_vectors.serving:
        matches += VECTOR_WEIGHT * text.table.likeness(sources, group[chosen])
    return matches


def _with_neighbours(models: SharedModels, liked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the slots of the liked items and of their neighbours, with weights that add up to 1."""
    cells = models.cooccurrence.row(liked["slot"][0])
    cells = cells[(cells["item"] != NOBODY) & (cells["together"] > 0)]
    cells = cells[np.argsort(-cells["together"], kind="stable")[:NEIGHBOURS]]
    lent = liked["weight"][0] * cells["together"] / cells["together"].sum()
    weights = np.concatenate([liked["weight"], lent], dtype=np.float64)
    return np.concatenate([liked["slot"], cells["item"]], dtype=np.int32), weights / weights.sum()


def _group(models: SharedModels, slots: np.ndarray) -> Documents:
    digests = models.fields.digests[slots].tobytes()
    if (documents := _groups.get(digests)) is None:
        if len(_groups) >= _CACHED_GROUPS:
            _groups.clear()
        documents = _groups[digests] = _documents(models, slots)
    return documents


def _documents(models: SharedModels, slots: np.ndarray) -> Documents:
    digests = models.fields.digests[slots].tolist()
    if len(_item_terms) > _CACHED_ITEMS:
        _item_terms.clear()
    terms: list[Any] = list(map(_item_terms.get, digests))
    for place in [place for place, each in enumerate(terms) if each is None] if None in terms else ():
        terms[place] = _item_terms[digests[place]] = _read_terms(models.fields, slots[place])
    ends = np.fromiter(map(len, [b"", *terms]), np.int64).cumsum() // 2
    return Documents(np.frombuffer(b"".join(terms), np.uint16), ends)


def _read_terms(fields: ItemFields, slot: int) -> bytes:
    packed, cells = fields.packed[slot], fields.cells.row(slot)
    title = " ".join(map(as_text, values_of(_decode(packed).title))) if packed else ""
    words, tags = keys_of(sorted(set(terms_of(title[:MAX_CHARACTERS])))), np.empty(len(cells), np.uint64)
    return np.concatenate([words, tags[: _hash_tags(cells.copy(), tags)]]).astype(np.uint16).tobytes()


@kernel
def _hash_tags(cells: np.ndarray, hashes: np.ndarray) -> int:
    count = 0
    for place in range(len(cells)):
        if cells[place]["tag"] >= 0:
            hashes[count] = mix(cells[place]["field"], np.int64(cells[place]["value"]))
            count += 1
    return count


@kernel
def _add_shares(documents: Documents, weights: np.ndarray, shares: np.ndarray, column: int) -> None:
    for index in range(len(weights)):
        for term in documents.terms[documents.ends[index] : documents.ends[index + 1]]:
            shares[term, column] += weights[index]


@kernel
def _clear(documents: Documents, shares: np.ndarray) -> None:
    for term in documents.terms:
        shares[term, _USER] = shares[term, _CATALOGUE] = 0


@kernel
def _match(documents: Documents, chosen: np.ndarray, shares: np.ndarray, matches: np.ndarray) -> None:
    for place, index in enumerate(chosen):
        total, terms = 0.0, documents.terms[documents.ends[index] : documents.ends[index + 1]]
        for term in terms:
            total += (shares[term, _USER] - shares[term, _CATALOGUE]) / math.sqrt(shares[term, _CATALOGUE] + RARE)
        matches[place] = total / math.sqrt(max(len(terms), 1))
