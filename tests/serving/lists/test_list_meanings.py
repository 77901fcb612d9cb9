"""Lists keep to their meaning on a whole site, embedded and scaled out."""

import time

import numpy as np

from tests.support import click, ids, item


def test_a_dislike_lowers_its_neighbours_and_buy_again_holds_only_what_was_bought(open_site):
    site, tastes = open_site(), [("x", "sequel")] * 11 + [("y", "rival")] * 9
    site.ingest([click(f"fan {n}", name, type="like") for n, own in enumerate(tastes) for name in ("film 0", *own)])
    site.ingest([click("a", "film 0", type="like"), click("b", "film 0", type="like"), click("b", "x", type="dislike")])
    assert [ids(site.rank(user, ["sequel", "rival"]))[0] for user in "ab"] == ["sequel", "rival"]
    assert ids(site.recommend("b", channels=["repeat"])) == ["film 0"]


def test_supplied_vectors_decide_similar(open_site):
    site, vectors = open_site(), np.random.default_rng(0).normal(size=(200, 384))
    site.ingest([item(f"i{n}", embedding=vector.tolist()) for n, vector in enumerate(vectors)])
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    assert set(ids(site.similar("i0"))) == {f"i{n}" for n in np.argsort(-units @ units[0])[1:11]}


def test_the_slot_for_a_new_item_follows_the_readers_topic(open_site):
    site, topics, now = open_site(), ("football league goal", "pasta sauce oven"), time.time()
    site.ingest(
        [item(f"{t} {n}", title=f"{words} {n}", published=0) for t, words in enumerate(topics) for n in range(40)]
    )
    site.ingest([click(f"u{n}", f"{n % 2} {(3 * n + 7 * step) % 40}") for n in range(100) for step in range(5)])
    site.ingest([item(f"new {t}", title=f"{words} today", published=now) for t, words in enumerate(topics)])
    lists = [ids(site.recommend(f"u{n}")) for n in range(100)]
    assert sum(f"new {n % 2}" in own and f"new {1 - n % 2}" not in own for n, own in enumerate(lists)) >= 80
