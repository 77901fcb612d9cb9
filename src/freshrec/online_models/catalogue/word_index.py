"""An inverted index of item text. It is made from the fields when first asked, and is never stored."""

import math
from array import array
from bisect import bisect_left, insort

import numpy as np

from freshrec.core.events import Fields
from freshrec.core.settings.search import SearchSettings
from freshrec.online_models.catalogue.fields import RESERVED, ItemFields, as_text, values_of
from freshrec.online_models.catalogue.query_terms import Match, QueryExpander
from freshrec.online_models.catalogue.vocabulary import PART, Vocabulary, parts_of, terms_of
from freshrec.online_models.structures.kernels import kernel, resized

MAX_CHARACTERS = 1000  # of the title, and of the other fields together
MAX_ITEM_TERMS, MAX_QUERY_TERMS = 128, 32
ELSEWHERE = 0.6  # a term outside the title, against one in it
WHOLE_TITLE = 0.25  # the part of the relevance that goes by how much of the title was asked for
FLOOR, NEAR_BEST = 0.05, 0.2  # a match has this relevance, and this share of the best one's
EMPTY_SLOT_COST = 0.01  # of passing over a slot with no fields, against indexing an item

_MATCH = np.dtype([("total", "f4"), ("credit", "f4"), ("term", "i2"), ("in_title", "i2")])


class WordIndex:
    """The index holds nothing until its build begins, and until then a change of fields costs nothing."""

    def __init__(self, fields: ItemFields, settings: SearchSettings) -> None:
        self._fields, self._settings = fields, settings
        self.reset()

    def reset(self) -> None:
        """Call once the fields have been loaded or renumbered."""
        self.is_built, self._items = False, 0
        self._next_slot = 0  # while it is being built, the slots below this one are indexed
        self._vocabulary = Vocabulary(self._settings.language)
        self._expander = QueryExpander(
            self._vocabulary, self._settings.synonyms, self._postings_of, self._terms_of_item
        )
        self._postings: list[array[int]] = []  # for each term, in rising order: 2 * slot + whether it is in the title
        self._title_terms = np.zeros(0, np.uint8)
        self._spare_matches: list[np.ndarray] = []  # arrays of zeros by slot, which each search borrows one of

    def build(self, most: float = math.inf) -> None:
        """Indexes at most that many more items. Fields may change between calls, so a caller can release its lock."""
        packed = self._fields.packed
        while not self.is_built and most > 0:
            if packed[slot := self._next_slot]:
                self._replace(slot, {}, self._terms(self._fields.of(slot)))
            most -= 1 if packed[slot] else EMPTY_SLOT_COST
            self._next_slot += 1
            self.is_built = self._next_slot == len(packed)

    def update(self, slot: int, fields: Fields) -> None:
        """Call just before the item's fields are replaced with these."""
        if self.is_built or slot < self._next_slot:
            self._replace(slot, self._terms(self._fields.of(slot)), self._terms(fields))

    def match(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        """The slots that match, and the relevance of each: up to 1, the share of the query's rarity that it has."""
        self.build()
        asked_for = self._expander.matches(terms_of(text)[:MAX_QUERY_TERMS])
        terms = sorted(((self._rarity(variants), variants) for variants in asked_for), key=lambda pair: -pair[0])
        by_slot = self._borrow_matches()
        found, size, best = np.empty(len(by_slot), np.int32), 0, 0.0
        total = left = sum(rarity for rarity, _ in terms)
        for place, (rarity, variants) in enumerate(terms, 1):
            # The terms that are left may be too common to make a match of an item that has none of the rarer ones.
            admits = left >= max(FLOOR * total, NEAR_BEST * (1 - WHOLE_TITLE) * best)
            for postings, closeness in variants:
                size, best = _credit(postings, place, rarity * closeness, admits, by_slot, found, size, best)
            left -= rarity
        slots = found[:size]
        matches, by_slot[slots] = by_slot[slots], 0
        self._spare_matches.append(by_slot)
        asked = (matches["in_title"] / self._title_terms[slots].clip(min=1)).clip(max=1)
        relevance = matches["total"] / (total or 1) * (1 - WHOLE_TITLE * (1 - asked))
        kept = relevance >= max(FLOOR, NEAR_BEST * relevance.max(initial=0))
        return slots[kept], relevance[kept]

    def _borrow_matches(self) -> np.ndarray:
        try:
            return self._spare_matches.pop()
        except IndexError:
            return np.zeros(len(self._title_terms), _MATCH)

    def _rarity(self, variants: list[Match]) -> float:
        holders = min(sum(len(each.postings) for each in variants), self._items)
        return math.log(1 + (self._items - holders + 0.5) / (max(holders, 1) + 0.5))  # as in BM25

    def _postings_of(self, number: int) -> np.ndarray:
        return np.asarray(self._postings[number])

    def _terms_of_item(self, slot: int) -> list[str]:
        title, others = self._words(self._fields.of(slot))
        return title + others

    def _terms(self, fields: Fields) -> dict[str, bool]:
        """Maps each term, and each part of one, to whether it is in the title."""
        terms: dict[str, bool] = {}
        for words, in_title in zip(self._words(fields), (True, False), strict=True):
            for term in [*words, *(part for word in words for part in parts_of(word))]:
                if len(terms) < MAX_ITEM_TERMS:
                    terms.setdefault(term, in_title)
        return terms

    def _words(self, fields: Fields) -> tuple[list[str], list[str]]:
        """The terms of the title and of the other fields. A number is text only in a field that the settings name."""
        named = self._settings.fields
        others = [
            as_text(value)
            for name in (sorted(fields.keys() - RESERVED) if named is None else named)
            for value in values_of(fields.get(name))
            if named or (isinstance(value, str) and not value.startswith(("http://", "https://")))
        ]
        title = " ".join(map(as_text, values_of(fields.get("title"))))
        return terms_of(title[:MAX_CHARACTERS]), terms_of(" ".join(sorted(others, key=len))[:MAX_CHARACTERS])

    def _replace(self, slot: int, old: dict[str, bool], new: dict[str, bool]) -> None:
        vocabulary = self._vocabulary
        for term, in_title in new.items():
            if old.get(term) != in_title:
                if (number := vocabulary.number_of.get(term)) is None:
                    number = vocabulary.add(term)
                if number == len(self._postings):
                    self._postings.append(array("i"))
                insort(self._postings[number], 2 * slot + in_title)
        for term, in_title in old.items():
            if new.get(term) != in_title:
                postings = self._postings[vocabulary.number_of[term]]
                del postings[bisect_left(postings, 2 * slot + in_title)]
                if not postings:
                    vocabulary.remove(term)
        if slot >= len(self._title_terms):
            self._title_terms, self._spare_matches = resized(self._title_terms, 2 * slot), []
        self._title_terms[slot] = sum(in_title for term, in_title in new.items() if not term.startswith(PART))
        self._items += bool(new) - bool(old)


@kernel
def _credit(
    postings: np.ndarray,
    term: int,
    worth: float,
    admits: bool,
    matches: np.ndarray,
    found: np.ndarray,
    size: int,
    best: float,
) -> tuple[int, float]:
    """An item gets the credit of its best variant of each term. Returns the items found so far, and the best total."""
    for posting in postings:
        match, in_title = matches[posting >> 1], posting & 1
        if match["term"] == 0:
            if not admits:
                continue
            found[size] = posting >> 1
            size += 1
        if match["term"] != term:
            match["term"], match["credit"] = term, 0
            match["in_title"] += in_title
        credit = max(worth if in_title else worth * ELSEWHERE, match["credit"])
        match["total"] += credit - match["credit"]
        match["credit"], best = credit, max(best, match["total"])
    return size, best
