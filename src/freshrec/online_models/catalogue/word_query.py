"""Scores items for a query's terms, and skips those that cannot reach a given relevance.

    relevance = the share of the query's rarity that the item has * (1 - WHOLE_TITLE * the title's share not asked for)

The skipping is MaxScore (Turtle and Flood 1995), on one window of slots at a time.
"""

from typing import NamedTuple

import numpy as np

from freshrec.online_models.catalogue.postings import Postings, first_at_least
from freshrec.online_models.catalogue.query_terms import Match
from freshrec.online_models.catalogue.slot_sets import all_slots, has_slot
from freshrec.online_models.structures.kernels import inner_kernel, kernel
from freshrec.online_models.structures.slots import NOBODY

ELSEWHERE = 0.6  # a term outside the title, against one in it
WHOLE_TITLE = 0.25  # the part of the relevance that goes by how much of the title was asked for
FLOOR, NEAR_BEST = 0.05, 0.2  # a match has this relevance, and this share of the best one's
WINDOW = 8192  # slots whose scores stay in the CPU's cache
_LOOKUP_COST = 16  # of a binary search, in postings that are read in order
_ROUNDING = 1e-5

# One for each variant of each term, the rarest term first. `left` is the most that it and the later terms can add.
_LIST = np.dtype([("start", "i8"), ("stop", "i8"), ("term", "i4"), ("is_own", "i4"), ("worth", "f4"), ("left", "f4")])
_SCORE = np.dtype([("total", "f4"), ("credit", "f4"), ("term", "i2"), ("in_title", "i2")])


class _Lists(NamedTuple):
    lists: np.ndarray
    stored: np.ndarray  # the postings of the index
    own: np.ndarray  # those of phrases, which were found for this query
    title_terms: np.ndarray


class _Needed(NamedTuple):
    """The relevance below which an item is skipped."""

    wanted: np.ndarray  # a bitmap of slots
    if_wanted: float
    otherwise: float


class _Window(NamedTuple):
    scores: np.ndarray  # by a slot's place in the window
    found: np.ndarray  # the slots that have a score


class WordQuery:
    def __init__(self, terms: list[tuple[float, list[Match]]], postings: Postings, title_terms: np.ndarray) -> None:
        """`terms` has the rarity and the variants of each term, the rarest first."""
        total = sum(rarity for rarity, _ in terms)
        most = [rarity / total * max((each.closeness for each in variants), default=0) for rarity, variants in terms]
        rows, own = [], [np.zeros(0, np.int32)]
        for term, (rarity, variants) in enumerate(terms):
            for slots, closeness, number in variants:
                start = sum(map(len, own)) if number == NOBODY else postings.arrays.starts[number]
                worth = rarity / total * closeness
                rows.append((start, start + len(slots), term + 1, number == NOBODY, worth, sum(most[term:])))
                own += [slots] * (number == NOBODY)
        self._lists = _Lists(np.array(rows, _LIST), postings.arrays.cells, np.concatenate(own), title_terms)
        self._window = _Window(np.zeros(WINDOW, _SCORE), np.empty(WINDOW, np.int32))
        self._postings = sum(stop - start for start, stop, *_ in rows)

    def scan(self, slots: range, wanted: np.ndarray, least: float, best: float) -> tuple[np.ndarray, np.ndarray]:
        """Slots and their relevance: those in the bitmap `wanted` that reach `least`, and any that pass `best`."""
        size = min(len(slots), self._postings)
        found, relevance = np.empty(size, np.int32), np.empty(size, np.float32)
        needed = _Needed(wanted, float(least) - _ROUNDING, max(float(best), least) + _ROUNDING)
        size = _scan(self._lists, slots.start, slots.stop, needed, self._window, found, relevance)
        return found[:size], relevance[:size]

    def all_matches(self) -> tuple[np.ndarray, np.ndarray]:
        size = len(self._lists.title_terms)
        slots, relevance = self.scan(range(size), all_slots(size), FLOOR, 1)
        kept = relevance >= least_relevance(relevance.max(initial=0))
        return slots[kept], relevance[kept]

    def relevance(self, slots: np.ndarray) -> np.ndarray:
        """Of any items, however low it is."""
        relevance = np.empty(len(slots), np.float32)
        _score_each(self._lists, slots.astype(np.int32), np.zeros(len(slots), _SCORE), relevance)
        return relevance


def least_relevance(best: float) -> float:
    """That of a match, given the best in the catalogue."""
    return max(FLOOR, NEAR_BEST * float(best))


@inner_kernel
def _credit(score: np.void, variant: np.void, in_title: int) -> None:
    """An item gets the credit of its best variant of each term."""
    if score["term"] != variant["term"]:
        score["term"], score["credit"] = variant["term"], 0
        score["in_title"] += in_title
    credit = variant["worth"] * np.float32(1 if in_title else ELSEWHERE)
    if credit > score["credit"]:
        score["total"] += credit - score["credit"]
        score["credit"] = credit


@inner_kernel
def _look_up(postings: np.ndarray, slot: int, score: np.void, variant: np.void) -> None:
    place = first_at_least(postings, 0, len(postings), 2 * slot)
    while place < len(postings) and postings[place] >> 1 == slot:
        _credit(score, variant, postings[place] & 1)
        place += 1


@inner_kernel
def _relevance(query: _Lists, score: np.void, slot: int) -> float:
    asked = min(np.float32(score["in_title"]) / np.float32(max(query.title_terms[slot] - 1, 1)), np.float32(1))
    return score["total"] * (np.float32(1 - WHOLE_TITLE) + np.float32(WHOLE_TITLE) * asked)


@inner_kernel
def _is_enough(needed: _Needed, slot: int, relevance: float) -> bool:
    return relevance >= (needed.if_wanted if has_slot(needed.wanted, slot) else needed.otherwise)


@inner_kernel
def _drop_hopeless(window: _Window, first: int, size: int, needed: _Needed, left: float) -> int:
    kept = 0
    for slot in window.found[:size]:
        score = window.scores[slot - first]
        if _is_enough(needed, slot, score["total"] + left):
            window.found[kept] = slot
            kept += 1
        else:
            score["total"] = score["term"] = score["in_title"] = 0
    return kept


@inner_kernel
def _score_window(query: _Lists, first: int, stop: int, needed: _Needed, window: _Window) -> int:
    """Returns the number of slots found. Once the terms that are left cannot lift an item enough, none is added."""
    size = term = 0
    for number in range(len(query.lists)):
        variant = query.lists[number]
        admits = variant["left"] >= needed.if_wanted
        if not admits and variant["term"] != term:
            size, term = _drop_hopeless(window, first, size, needed, variant["left"]), variant["term"]
        if not admits and not size:
            break
        postings = (query.own if variant["is_own"] else query.stored)[variant["start"] : variant["stop"]]
        start = first_at_least(postings, 0, len(postings), 2 * first)
        postings = postings[start : first_at_least(postings, start, min(start + 2 * WINDOW, len(postings)), 2 * stop)]
        if not admits and size * _LOOKUP_COST < len(postings):
            for slot in window.found[:size]:
                _look_up(postings, slot, window.scores[slot - first], variant)
            continue
        for posting in postings:
            score = window.scores[np.uint32((posting >> 1) - first)]
            if not score["term"]:
                if not admits or not _is_enough(needed, posting >> 1, variant["left"]):
                    continue
                window.found[size] = posting >> 1
                size += 1
            _credit(score, variant, posting & 1)
    return size


@kernel
def _scan(
    query: _Lists, start: int, stop: int, needed: _Needed, window: _Window, slots: np.ndarray, relevance: np.ndarray
) -> int:
    count = 0
    for first in range(start, stop, WINDOW):
        size = _score_window(query, first, min(first + WINDOW, stop), needed, window)
        for slot in window.found[:size]:
            score = window.scores[slot - first]
            slots[count], relevance[count] = slot, _relevance(query, score, slot)
            count += _is_enough(needed, slot, relevance[count])
            score["total"] = score["term"] = score["in_title"] = 0
    return count


@kernel
def _score_each(query: _Lists, slots: np.ndarray, scores: np.ndarray, relevance: np.ndarray) -> None:
    for number in range(len(query.lists)):
        variant = query.lists[number]
        postings = (query.own if variant["is_own"] else query.stored)[variant["start"] : variant["stop"]]
        for place, slot in enumerate(slots):
            _look_up(postings, slot, scores[place], variant)
    for place, slot in enumerate(slots):
        relevance[place] = _relevance(query, scores[place], slot)
