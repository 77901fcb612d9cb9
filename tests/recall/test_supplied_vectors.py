"""`similar` follows the cosine of the vectors that a site supplies."""

import time

import numpy as np
import pytest

from freshrec import Recommender
from tests.support import click, ids, ingested, item

RANDOM = np.random.default_rng(0)
VECTORS = RANDOM.normal(size=(1000, 384)) * RANDOM.lognormal(0, 2, (1000, 1))


def described(vectors, start=0):
    fields = [{"title": f"Part {n}", "shelf": f"s{n % 7}", "price": n % 100} for n in range(start + len(vectors))]
    return [item(n, embedding=vector.tolist(), **fields[n]) for n, vector in enumerate(vectors, start)]


def nearest(vectors, cart, allowed=lambda n: True):
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    order = np.argsort(-units @ units[cart].sum(axis=0)).tolist()
    return [str(n) for n in order if n not in cart and allowed(n)][:10]


def site(events, clock="wall", **embedding):
    return ingested(events, clock, embedding=embedding)


@pytest.mark.parametrize("clock", ["wall", "events"])
@pytest.mark.parametrize("offset", [0, 2], ids=["spread", "in a narrow cone"])
def test_the_nearest_by_cosine_come_in_order_at_once_and_after_a_restart(clock, offset):
    vectors = VECTORS + offset * VECTORS.std(axis=1, keepdims=True)
    for events in (described(vectors), []):
        with Recommender("data", clock=clock) as recommender:
            recommender.ingest(events)
            for cart in ([0], [999], [3, 500, 71]):
                assert ids(recommender.similar(cart)) == nearest(vectors, cart)
            assert ids(recommender.similar(5, filter={"shelf": "s3"})) == nearest(vectors, [5], lambda n: n % 7 == 3)
            cheap = recommender.similar(5, filter={"price": {"lt": 2}})
            assert ids(cheap) == nearest(vectors, [5], lambda n: n % 100 < 2)


def test_changed_removed_and_deleted_vectors_count_at_once():
    with site(described(VECTORS[:200])) as recommender:
        first, second, third, *rest = nearest(VECTORS[:200], [0])
        recommender.ingest([item(first, embedding=None, partition=None, title=None), item(third, price=3)])
        recommender.ingest([{"type": "delete_item", "item": second}, item(second), item("twin", embedding=[1] * 384)])
        for scale in range(1, 400):
            recommender.ingest(item("twin", embedding=(VECTORS[0] * 1e200 + VECTORS[1] * 1e199 / scale).tolist()))
        assert ids(recommender.similar(0, n=9)) == ["twin", third, *rest]
        assert len(recommender.runtime.scorer.models.attachments["embedding"].supplied.tables[384].arrays.keys) < 400


def test_each_dimension_is_a_space_of_its_own():
    short = VECTORS[300:600, :100]
    with site([*described(VECTORS[:300]), *described(short, 300), item("zeros", embedding=[0, 0])]) as recommender:
        assert ids(recommender.similar(0, n=5)) == nearest(VECTORS[:300], [0])[:5]
        assert ids(recommender.similar(300, n=5)) == [str(300 + int(n)) for n in nearest(short, [0])[:5]]
        assert len(recommender.similar("zeros").items) == 10


def test_feedback_adds_to_the_vectors_and_an_item_with_none_goes_by_its_tags():
    events = [*described(VECTORS[:300]), item(0, brand="acme"), item("plain", brand="acme", partition="s0")]
    events += [click(user, name) for user in "abcde" for name in (0, 77)]
    with site(events) as recommender:
        found = ids(recommender.similar(0))
        assert found[0] == "77" and "plain" in found
        assert [name for name in found[1:] if name != "plain"] == nearest(VECTORS[:300], [0], lambda n: n != 77)[:8]
        assert ids(recommender.similar("plain"))[0] == "0"


def test_evicted_items_leave_the_table():
    with ingested(described(VECTORS), limits={"items": 64}, embedding={}) as recommender:
        assert ids(recommender.similar(999)) == nearest(VECTORS, [999], lambda n: recommender.item(n) is not None)
        assert len(recommender.runtime.scorer.models.attachments["embedding"].supplied.tables[384].arrays.keys) < 200


@pytest.mark.parametrize("clock", ["wall", "events"])
def test_a_large_catalogue_is_searched_through_an_index(clock, monkeypatch):
    random = np.random.default_rng(1)
    vectors = random.normal(size=(30, 48))[random.integers(30, size=3100)] + random.normal(0, 0.7, (3100, 48))
    with site(described(vectors[:3000]), clock, exact_below=256) as recommender:
        search = recommender.runtime.scorer.models.attachments["embedding"].supplied.searches[48]
        table, deadline = search.table, time.time() + 300
        while recommender.similar(0) and not search._indexed:
            assert time.time() < deadline
        recommender.ingest(described(vectors[3000:], 3000))
        scanned, products = [], table.products
        monkeypatch.setattr(table, "products", lambda rows, query: scanned.append(len(rows)) or products(rows, query))
        for partitions in (range(7), [1, 2, 3], [4]):
            wanted, allowed = {"shelf": [f"s{n}" for n in partitions]}, {n for n in range(3100) if n % 7 in partitions}
            found = [set(ids(recommender.similar(n, filter=wanted))) for n in range(30)]
            assert sum(len(found[n] & set(nearest(vectors, [n], allowed.__contains__))) for n in range(30)) >= 285
            assert max(scanned) < 1500
