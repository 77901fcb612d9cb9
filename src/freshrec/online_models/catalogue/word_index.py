"""An inverted index of item text. Each item event changes it at once, and it is stored with the snapshot."""

import math
from functools import lru_cache
from itertools import chain, filterfalse, islice
from typing import NamedTuple

import msgspec
import numpy as np

from freshrec.core.events import Fields
from freshrec.core.settings.search import SearchSettings
from freshrec.online_models.catalogue.cells import RESERVED, as_text, values_of
from freshrec.online_models.catalogue.fields import INDEXED_AT_ONCE, ItemFields
from freshrec.online_models.catalogue.query_terms import Match, QueryExpander
from freshrec.online_models.catalogue.vocabulary import Vocabulary, parts_of, terms_of
from freshrec.online_models.catalogue.word_query import WordQuery
from freshrec.online_models.model import Model
from freshrec.online_models.structures.array_file import with_room
from freshrec.online_models.structures.kernels import resized
from freshrec.online_models.structures.slots import State

MAX_CHARACTERS = 1000  # of the title, and of the other fields together
MAX_ITEM_TERMS, MAX_QUERY_TERMS = 128, 32
_NO_TEXT = "", ""


class _Postings(NamedTuple):
    terms: list[str]
    values: list[int]  # one for each of `terms`


class WordIndex(Model):
    """A posting is 2 * slot + whether the term is in the title."""

    stored_name = "words"

    def __init__(self, fields: ItemFields, settings: SearchSettings) -> None:
        self._fields, self._settings = fields, settings
        self._vocabulary = Vocabulary(settings.language)
        self._expander = QueryExpander(self._vocabulary, settings.synonyms, self._terms_of_item)
        self._title_terms = np.zeros(len(fields.packed), np.uint8)  # by slot: 1 + their number, or 0 with no terms
        self._items = 0  # with any term
        self._made_with = np.frombuffer(msgspec.msgpack.encode([settings.fields, settings.language]), np.uint8)

    def update(self, items: dict[int, Fields]) -> None:
        """Call just before the fields of the items in these slots are replaced."""
        gone, added = _Postings([], []), _Postings([], [])
        for slot, fields in items.items():
            old = self._texts(self._fields.of(slot)) if self._title_terms[slot] else _NO_TEXT
            if old != (new := self._texts(fields)):
                self._compare(slot, old, new, gone, added)
        vocabulary = self._vocabulary
        if gone.terms:
            vocabulary.postings.remove(vocabulary.numbers(gone.terms), np.array(gone.values, np.int32))
        if added.terms:
            vocabulary.postings.add(vocabulary.add(added.terms), np.array(added.values, np.int32))

    def query(self, text: str) -> WordQuery:
        """It holds until the next change."""
        terms = [(self._rarity(each), each) for each in self._expander.matches(terms_of(text)[:MAX_QUERY_TERMS])]
        return WordQuery(sorted(terms, key=lambda pair: -pair[0]), self._vocabulary.postings, self._title_terms)

    def match(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        """Every slot that matches, and the relevance of each."""
        return self.query(text).all_matches()

    def keep(self, stay: np.ndarray, capacity: int) -> None:
        self._title_terms = resized(self._title_terms[stay], capacity)
        self._items = int(np.count_nonzero(self._title_terms))

    def renumber(self, new_slot: np.ndarray) -> None:
        self._vocabulary.postings.renumber(new_slot, shift=1)

    def dump(self, size: int) -> State:
        return self._vocabulary.dump() | {"title_terms": self._title_terms[:size], "made_with": self._made_with}

    def load(self, state: State, capacity: int) -> None:
        """Follows the fields' `load`. It indexes them afresh if `state` is empty, or comes from other settings."""
        if np.array_equal(state.get("made_with", ()), self._made_with):
            self._vocabulary.load(state)
            self._title_terms = with_room(state["title_terms"], capacity)
            self._items = int(np.count_nonzero(self._title_terms))
        else:
            self._title_terms = np.zeros(capacity, np.uint8)
            slots = np.flatnonzero(self._fields.digests).tolist()
            for start in range(0, len(slots), INDEXED_AT_ONCE):
                self.update({slot: self._fields.of(slot) for slot in slots[start : start + INDEXED_AT_ONCE]})

    def _rarity(self, variants: list[Match]) -> float:
        holders = min(sum(len(each.postings) for each in variants), self._items)
        return math.log(1 + (self._items - holders + 0.5) / (max(holders, 1) + 0.5))  # as in BM25

    def _terms_of_item(self, slot: int) -> list[str]:
        title, others = self._texts(self._fields.of(slot))
        return terms_of(title) + terms_of(others)

    def _texts(self, fields: Fields) -> tuple[str, str]:
        """The title, and the other fields together. A number is text only in a field that the settings name."""
        others: list[str] = []
        if (named := self._settings.fields) is not None:
            others = [as_text(value) for name in named for value in values_of(fields.get(name))]
        else:
            for name in _searched(tuple(fields)):
                others += values_of(fields[name])
            others = [each for each in others if isinstance(each, str) and not each.startswith(("http://", "https://"))]
        title = " ".join(map(as_text, values_of(fields.get("title"))))
        return title[:MAX_CHARACTERS], " ".join(sorted(others, key=len))[:MAX_CHARACTERS]

    def _compare(
        self, slot: int, old_texts: tuple[str, str], new_texts: tuple[str, str], gone: _Postings, added: _Postings
    ) -> None:
        """Counts the item's new terms, and adds to `gone` and `added` what differs from the old ones."""
        new, in_title = _postings(slot, *new_texts)
        self._items += bool(new) - bool(self._title_terms[slot])
        self._title_terms[slot] = bool(new) + in_title
        if old_texts != _NO_TEXT:
            for term, posting in _postings(slot, *old_texts)[0].items():
                if new.get(term) == posting:
                    del new[term]
                else:
                    gone.terms.append(term)
                    gone.values.append(posting)
        added.terms.extend(new)
        added.values.extend(new.values())


@lru_cache(256)
def _searched(names: tuple[str, ...]) -> list[str]:
    return sorted(set(names) - RESERVED)


def _postings(slot: int, title: str, others: str) -> tuple[dict[str, int], int]:
    """The posting of each term and of each part of one, and the number of whole terms in the title."""
    title_words = terms_of(title)
    in_title = _with_parts(title_words)
    postings = dict.fromkeys(in_title + _with_parts(terms_of(others)), 2 * slot) | dict.fromkeys(in_title, 2 * slot + 1)
    if len(postings) > MAX_ITEM_TERMS:
        postings = dict(islice(postings.items(), MAX_ITEM_TERMS))
    return postings, min(len(set(title_words)), MAX_ITEM_TERMS)


def _with_parts(words: list[str]) -> list[str]:
    return words + list(chain.from_iterable(map(parts_of, filterfalse(str.isalpha, words))))
