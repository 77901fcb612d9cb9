"""Finds the items that answer each term of a query: as typed, in another form, joined, split, or by a synonym."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from freshrec.online_models.catalogue.vocabulary import PART, SYMBOLS, Vocabulary, terms_of

RESPELLED, SYNONYM = 0.9, 0.8  # the closeness of words that are joined or split, and of a synonym
MAX_JOINED, MAX_SPLIT = 3, 4  # words
SAMPLED_ITEMS = 100  # whose text is read to confirm a phrase; if most have it, all that have its words count


class Match(NamedTuple):
    postings: np.ndarray  # in rising order: 2 * slot + whether the term is in the title
    closeness: float


class QueryExpander:
    """`postings_of` takes a term's number. `terms_of_item` takes a slot, and gives the item's terms in order."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        synonyms: Sequence[Sequence[str]],
        postings_of: Callable[[int], np.ndarray],
        terms_of_item: Callable[[int], list[str]],
    ) -> None:
        self._vocabulary, self._postings_of, self._terms_of_item = vocabulary, postings_of, terms_of_item
        self._synonyms: dict[tuple[str, ...], list[list[str]]] = {}  # by the stems of a phrase
        for group in synonyms:
            phrases = [terms for text in group if (terms := terms_of(text))]
            for phrase in phrases:
                self._synonyms.setdefault(self._stems(phrase), []).extend(each for each in phrases if each != phrase)
        self._longest = max([MAX_JOINED, *map(len, self._synonyms)])

    def matches(self, terms: list[str]) -> list[list[Match]]:
        """The matches of each distinct term. A match of several terms together counts for each of them."""
        found: dict[str, list[Match]] = {term: [] for term in terms}
        for start in range(len(terms)):
            for stop in range(start + 1, min(start + self._longest, len(terms)) + 1):
                for match in self._rewritten(terms[start:stop]):
                    for term in terms[start:stop]:
                        found[term].append(match)
        for term, matches in found.items():
            variants = self._vocabulary.variants(term, may_be_typo=not matches)
            if not variants and not matches and term.rstrip(SYMBOLS) != term:
                variants = self._vocabulary.variants(term.rstrip(SYMBOLS))
            matches += [Match(self._postings_of(number), closeness) for number, closeness in variants]
        return list(found.values())

    def _rewritten(self, words: list[str]) -> Iterator[Match]:
        options = [(phrase, SYNONYM) for phrase in self._synonyms.get(self._stems(words), ())]
        if 1 < len(words) <= MAX_JOINED:
            options.append((["".join(words)], RESPELLED))
        elif len(words) == 1:
            options += [(parts, RESPELLED) for parts in self._splits(words[0])]
        for phrase, closeness in options:
            if len(postings := self._phrase_postings(phrase)):
                yield Match(postings, closeness)

    def _splits(self, word: str) -> list[list[str]]:
        """The ways to write a word as two known terms, or failing that as the fewest."""
        known = self._vocabulary.number_of
        ways: list[list[str]] = [[word]]
        for _ in range(MAX_SPLIT - 1):
            ways = [
                [*way[:-1], head, way[-1][len(head) :]]
                for way in ways
                for head in (way[-1][:length] for length in range(1, len(way[-1])))
                if head in known or PART + head in known
            ]
            if whole := [way for way in ways if way[-1] in known or PART + way[-1] in known]:
                return whole[:2]
        return []

    def _phrase_postings(self, phrase: list[str]) -> np.ndarray:
        """The items that have these terms, in any of their forms, one after another."""
        each = [[self._postings_of(number) for number in self._vocabulary.forms(term)] for term in phrase]
        if not all(each):
            return np.zeros(0, np.int32)
        merged = sorted((own[0] if len(own) == 1 else np.unique(np.concatenate(own)) for own in each), key=len)
        common = merged[0]
        for other in merged[1:]:
            places = other.searchsorted(common & ~1).clip(max=len(other) - 1)
            common = common[other[places] >> 1 == common >> 1]
        if len(phrase) == 1:
            return common
        sample, text, stems = common[-SAMPLED_ITEMS:], "".join(phrase), "".join(self._stems(phrase))
        items = map(self._terms_of_item, (sample >> 1).tolist())
        confirmed = sample[[text in "".join(terms) or stems in "".join(self._stems(terms)) for terms in items]]
        return np.concatenate([common[:-SAMPLED_ITEMS], confirmed]) if 2 * len(confirmed) > len(sample) else confirmed

    def _stems(self, terms: list[str]) -> tuple[str, ...]:
        return tuple(map(self._vocabulary.stem, terms))
