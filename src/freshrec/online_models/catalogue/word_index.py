"""An inverted index of item text. Each item event changes it at once, and it is stored with the snapshot."""

import math
from functools import lru_cache

import msgspec
import numpy as np

from freshrec.core.events import Fields
from freshrec.core.settings.search import SearchSettings
from freshrec.online_models.catalogue.fields import RESERVED, ItemFields, as_text, values_of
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

    def update(self, slot: int, fields: Fields) -> None:
        """Call just before the item's fields are replaced with these."""
        old, new = self._texts(self._fields.of(slot)) if self._title_terms[slot] else _NO_TEXT, self._texts(fields)
        if old != new:
            self._replace(slot, old, new)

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
            for slot in np.flatnonzero(self._fields.digests).tolist():
                self._replace(slot, _NO_TEXT, self._texts(self._fields.of(slot)))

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
                others += [
                    value
                    for value in values_of(fields[name])
                    if isinstance(value, str) and not value.startswith(("http://", "https://"))
                ]
        title = " ".join(map(as_text, values_of(fields.get("title"))))
        return title[:MAX_CHARACTERS], " ".join(sorted(others, key=len))[:MAX_CHARACTERS]

    def _replace(self, slot: int, old_texts: tuple[str, str], new_texts: tuple[str, str]) -> None:
        vocabulary, (added, in_title) = self._vocabulary, _postings(slot, *new_texts)
        self._items += bool(added) - bool(self._title_terms[slot])
        self._title_terms[slot] = bool(added) + in_title
        if old_texts != _NO_TEXT:
            old, new = _postings(slot, *old_texts)[0].items(), added.items()
            gone, added = dict(old - new), dict(pair for pair in new if pair not in old)
            vocabulary.postings.remove(vocabulary.numbers(list(gone)), np.fromiter(gone.values(), np.int32))
        vocabulary.postings.add(vocabulary.add(list(added)), np.fromiter(added.values(), np.int32))


@lru_cache(256)
def _searched(names: tuple[str, ...]) -> list[str]:
    return sorted(set(names) - RESERVED)


def _postings(slot: int, title: str, others: str) -> tuple[dict[str, int], int]:
    """The posting of each term and of each part of one, and the number of whole terms in the title."""
    postings: dict[str, int] = {}
    title_words = terms_of(title)
    for words, posting in ((title_words, 2 * slot + 1), (terms_of(others), 2 * slot)):
        for term in words + [part for word in words if not word.isalpha() for part in parts_of(word)]:
            if term not in postings and len(postings) < MAX_ITEM_TERMS:
                postings[term] = posting
    return postings, min(len(set(title_words)), MAX_ITEM_TERMS)
