"""Finds the items that answer each term of a query: as typed, in another form, joined, split, or by a synonym."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from freshrec.online_models.catalogue.postings import first_at_least
from freshrec.online_models.catalogue.vocabulary import PART, SYMBOLS, Vocabulary, terms_of
from freshrec.online_models.structures.kernels import kernel
from freshrec.online_models.structures.slots import NOBODY

RESPELLED, SYNONYM = 0.9, 0.8  # the closeness of words that are joined or split, and of a synonym
MAX_JOINED, MAX_SPLIT = 3, 4  # words
SAMPLED_ITEMS = 100  # whose text is read to confirm a phrase; if most have it, all that have its words count


class Match(NamedTuple):
    postings: np.ndarray  # in rising order: 2 * slot + whether the term is in the title
    closeness: float
    number: int = NOBODY  # of the term, if these are all of its postings


class QueryExpander:
    """`terms_of_item` takes a slot, and gives the item's terms in order."""

    def __init__(
        self, vocabulary: Vocabulary, synonyms: Sequence[Sequence[str]], terms_of_item: Callable[[int], list[str]]
    ) -> None:
        self._vocabulary, self._terms_of_item = vocabulary, terms_of_item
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
            matches += [Match(self._vocabulary.postings[number], closeness, number) for number, closeness in variants]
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
        pieces = [word[start:stop] for stop in range(len(word) + 1) for start in range(stop)]
        known = self._vocabulary.known(pieces + [PART + piece for piece in pieces])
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
        each = [[self._vocabulary.postings[number] for number in self._vocabulary.forms(term)] for term in phrase]
        if not all(each):
            return np.zeros(0, np.int32)
        rarest, *others = sorted(each, key=lambda forms: sum(map(len, forms)))
        common = rarest[0] if len(rarest) == 1 else _distinct(np.concatenate(rarest))
        for forms in others:
            is_held = np.zeros(len(common), np.bool_)
            for postings in forms:
                _mark_held(common, postings, is_held)
            common = common[is_held]
        if len(phrase) == 1 or not len(common):
            return common
        sample, text, stems = common[-SAMPLED_ITEMS:], "".join(phrase), "".join(self._stems(phrase))
        items = map(self._terms_of_item, (sample >> 1).tolist())
        confirmed = sample[[text in "".join(terms) or stems in "".join(self._stems(terms)) for terms in items]]
        return np.concatenate([common[:-SAMPLED_ITEMS], confirmed]) if 2 * len(confirmed) > len(sample) else confirmed

    def _stems(self, terms: list[str]) -> tuple[str, ...]:
        return tuple(map(self._vocabulary.stem, terms))


def _distinct(postings: np.ndarray) -> np.ndarray:
    """As `np.unique`, but a stable sort merges the runs that are already in order."""
    postings.sort(kind="stable")
    return postings[np.diff(postings, prepend=-1) > 0]


@kernel
def _mark_held(wanted: np.ndarray, postings: np.ndarray, is_held: np.ndarray) -> None:
    """Marks each of `wanted` whose item is among `postings`, by a galloping search."""
    place = 0
    for index in range(len(wanted)):
        least, step = wanted[index] & ~1, 1
        while place + step < len(postings) and postings[place + step] < least:
            place, step = place + step, 2 * step
        place = first_at_least(postings, place, min(place + step, len(postings)), least)
        is_held[index] |= place < len(postings) and postings[place] >> 1 == least >> 1
