"""A user's declared interests."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshrec import Recommender
from freshrec.serving.lists.interests import SHARE, _lifts
from tests.sites import open_site  # noqa: F401

QUIET = {"embedding": {"enabled": False}}


def films():
    """Everyone watches the 100 dramas, and nobody the 40 comedies."""
    chance = random.Random(0)
    catalogue = [(f"drama-{n}", "Drama", n) for n in range(100)] + [(f"comedy-{n}", "Comedy", n) for n in range(40)]
    events = [
        {"type": "item", "item": item, "fields": {"genres": [genre], "year": n, "language": "pt" if n % 4 else "en"}}
        for item, genre, n in catalogue
    ]
    return events + [click(chance.randrange(200), f"drama-{int(100 * chance.random() ** 2)}") for _ in range(1500)]


def click(user, item):
    return {"type": "click", "user": user, "item": item}


def declares(user, **fields):
    return {"type": "user", "user": user, "fields": fields}


def comedies(result):
    return sum(entry.item.startswith("comedy") for entry in result.items)


@pytest.fixture(scope="module")
def recommender():
    with Recommender(settings=QUIET) as recommender:
        recommender.ingest([*films(), declares("fan", genres=["Comedy"], country="PT")])
        yield recommender


def test_a_new_user_gets_mostly_what_they_declared(open_site):  # noqa: F811
    site = open_site(**QUIET)
    site.ingest([*films(), declares("fan", genres=["Comedy"])])
    assert comedies(site.recommend("nobody")) == 0
    assert comedies(site.recommend("fan")) >= 8
    assert comedies(site.recall("fan", n=10)) >= 8
    assert comedies(site.rank("fan", [f"{genre}-{n}" for genre in ("drama", "comedy") for n in range(20)], n=10)) >= 8
    assert site.recommend("fan", explain=True).items[0].explanation.contributions["interests"] > 0


def test_it_fades_as_the_history_grows(recommender):
    counts = [comedies(recommender.recommend("fan", recent=[f"drama-{n}" for n in range(k)])) for k in (1, 5, 10, 20)]
    assert counts == [7, 4, 2, 0]


def test_filters_and_a_given_order_still_hold(recommender):
    result = recommender.recommend("fan", filter={"year": {"lt": 6}}, exclude=["comedy-0"], fields=["year"])
    assert (len(result.items), comedies(result)) == (10, 5)
    assert all(entry.fields["year"] < 6 for entry in result.items)
    assert comedies(recommender.recommend("fan", filter={"genres": "Drama"})) == 0
    assert recommender.rank("fan", ["drama-1", "comedy-1"], ordered=True).items[0].item == "drama-1"


def test_an_objective_does_not_undo_them():
    recommender = Recommender(settings=QUIET)
    purchases = [click(user, f"drama-{user % 20}") | {"type": "purchase"} for user in range(200)]
    recommender.ingest([*films(), *purchases, declares("fan", genres=["Comedy"])])
    assert comedies(recommender.recommend("fan", objective="purchase")) >= 8


def test_items_that_match_every_field_come_first(recommender):
    recommender.ingest(declares("both", genres="Comedy", language=["en"]))
    result = recommender.recommend("both", fields=["genres", "language"])
    assert [entry.fields for entry in result.items].count({"genres": ["Comedy"], "language": "en"}) >= 8


def test_a_field_or_value_that_no_item_has_does_nothing(recommender):
    recommender.ingest(declares("other", country="PT", genres=["Opera"], year=3))
    ours, plain = ([entry.item for entry in recommender.recommend(user).items] for user in ("other", "nobody"))
    assert ours == plain


@given(st.lists(st.tuples(st.floats(-30, 0), st.booleans()), min_size=1, max_size=30), st.integers(0, 40))
def test_every_prefix_has_its_share(candidates, n):
    logs, matched = np.array(candidates).T
    order = np.argsort(-(logs + _lifts(logs, matched, 1.0, n)))
    for k in range(1, n + 1):
        assert matched[order[:k]].sum() >= min(round(SHARE * k), matched.sum())


@pytest.mark.parametrize("spelling", ["comedy", " COMEDY "])
def test_an_interest_matches_in_any_case_as_a_filter_does(recommender, spelling):
    recommender.ingest(declares(spelling, genres=[spelling]))
    assert comedies(recommender.recommend(spelling)) == comedies(recommender.recommend("fan")) > 5
