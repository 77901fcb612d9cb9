"""The searches that skip most of a catalogue, against a plain scoring of every item."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshrec.core.filters import parse_filter
from freshrec.core.times import DAY
from freshrec.online_models.catalogue.vocabulary import terms_of
from freshrec.online_models.catalogue.word_query import ELSEWHERE, FLOOR, NEAR_BEST, WHOLE_TITLE, WINDOW
from freshrec.online_models.counts.popularity import HALF_LIVES
from freshrec.recall.eligibility import Eligibility, ExclusionMask
from freshrec.recall.most_popular import most_popular
from freshrec.recall.word_matches import word_matches
from tests.support import T0, click, ingested, item

WORDS = ["the", "red", "hat", "hats", "sun", "blue", "sunhat", "wool", "hatter", "x1", "scarf", "silk", "tweed"]
ITEMS = WINDOW + 1500
FILTERS = st.sampled_from([{}, {"price": {"lt": 50}}, {"price": 3}, {"price": {"not": {"gt": 0}}}, {"price": -1}])


@pytest.fixture(scope="module")
def models():
    random, chances = np.random.default_rng(0), 0.6 ** np.arange(len(WORDS))
    words = random.choice(WORDS, (ITEMS, 7), p=chances / chances.sum()).tolist()
    events = [
        item(n, title=" ".join(own[: 1 + n % 5]), body=" ".join(own[5:]), price=n % 97, hidden=n % 11 == 0)
        for n, own in enumerate(words)
    ]
    events += [click(n % 50, int(random.integers(ITEMS)), T0 + n) for n in range(1000)]
    return ingested(events, embedding={"enabled": False}, blend={"budget": 0}).runtime.scorer.models


def eligibility_of(models, wanted):
    return Eligibility(models, False, ExclusionMask(), T0, parse_filter(wanted))


@cache
def title_lengths(models):
    slots = range(len(models.catalogue))
    return np.array([len(set(terms_of(models.fields.of(slot).get("title", "a")))) for slot in slots])


def plain_relevance(models, text):
    """Of every slot, and zero for one that is no match."""
    index, size = models.word_index, len(models.catalogue)
    terms = index._expander.matches(terms_of(text))
    shares, asked = np.zeros(size), np.zeros(size)
    for variants in terms:
        credits, in_title = np.zeros(size), np.zeros(size)
        for postings, closeness, _ in variants[::-1]:
            np.maximum.at(credits, postings >> 1, closeness * np.where(postings & 1, 1, ELSEWHERE))
            in_title[postings[::-1] >> 1] = postings[::-1] & 1
        shares, asked = shares + index._rarity(variants) * credits, asked + in_title
    titles = title_lengths(models)
    relevance = shares / sum(map(index._rarity, terms)) * (1 - WHOLE_TITLE * (1 - (asked / titles).clip(max=1)))
    return relevance * (relevance >= max(FLOOR, NEAR_BEST * relevance.max()) - 1e-7)


@given(st.lists(st.sampled_from([*WORDS, "scraf", "zebra", "1"]), min_size=1, max_size=5), FILTERS, st.integers(1, 300))
def test_the_best_word_matches_are_those_of_a_plain_scoring(models, words, wanted, k):
    text, eligibility, nothing = " ".join(words), eligibility_of(models, wanted), np.zeros(0, np.int32)
    expected, everything = plain_relevance(models, text), np.arange(len(models.catalogue))
    allowed = expected * eligibility.allows(everything)
    slots, relevance = word_matches(models, eligibility, text, k, nothing)
    assert relevance == pytest.approx(allowed[slots], abs=1e-6)
    assert relevance == pytest.approx(np.sort(allowed[allowed > 0])[::-1][:k], abs=1e-6)

    all_slots, all_relevance = models.word_index.match(text)
    assert np.sort(all_slots).tolist() == expected.nonzero()[0].tolist()
    tied = all_slots[(all_relevance == relevance.min(initial=2)) & (allowed[all_slots] > 0)]
    popularity = models.popularity.arrays.levels[:, -1].clip(min=0)
    left_out, kept = np.setdiff1d(tied, slots), np.intersect1d(tied, slots)
    assert popularity[left_out].max(initial=0) <= popularity[kept].min(initial=np.inf) + 1e-3

    also = everything[1::40].astype(np.int32)
    found = dict(zip(*word_matches(models, eligibility, text, k, also), strict=True))
    assert [found.get(slot, 0) for slot in also] == pytest.approx(expected[also], abs=1e-6)


@given(FILTERS, st.lists(st.tuples(st.integers(1, 3000), st.none() | st.integers(0, ITEMS)), min_size=1, max_size=3))
def test_the_most_popular_items_are_those_of_a_plain_sort(models, wanted, calls):
    eligibility, everything = eligibility_of(models, wanted), np.arange(1, len(models.catalogue))
    for k, barred in calls:
        if barred is not None:
            eligibility.bar(everything[:barred])
        allowed, popularity = everything[eligibility.allows(everything)], models.popularity.arrays
        expected = allowed[np.lexsort((-allowed, -popularity.levels[allowed, HALF_LIVES.index(DAY)]))[:k]]
        assert sorted(most_popular(popularity, eligibility, k)) == sorted(expected)
