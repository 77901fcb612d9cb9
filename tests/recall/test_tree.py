"""The `tree` channel. `tests/recall/test_channels.py` holds it to the contract of every channel."""

import numpy as np
import pytest

from freshrec import Recommender
from freshrec.core.errors import InputError
from freshrec.core.keys import keys_of
from freshrec.recall.tdm.item_tree import ItemTree, arrange
from tests.support import T0, click, ids, ingested, item

TOPICS, ITEMS = 16, 16
SETTINGS = {"embedding": {"enabled": False}, "blend": {"budget": 0}, "tree": {"enabled": True, "beam": 16}}


def visits(clicks=8192):
    """Each simulated user keeps to one topic."""
    random = np.random.default_rng(0)
    pairs = enumerate(zip(random.integers(1200, size=clicks), random.integers(ITEMS, size=clicks), strict=True))
    return [click(f"u{user}", f"{user % TOPICS}-{n}", T0 + at) for at, (user, n) in pairs]


def recalled(site, recent, n=10, **options):
    return ids(site.recall(None, recent=recent, n=n, channels=["tree"], **options))


def served(site):
    return site.runtime.scorer.models.attachments["tree"]


def leaves(site, names):
    return served(site).tree.leaves(keys_of(names))


@pytest.fixture(scope="module")
def site():
    return ingested(visits(), "events", **SETTINGS)


def test_it_is_off_by_default_and_holds_nothing():
    site = ingested([click("u", "a")])
    assert "tree" not in site.runtime.scorer.models.attachments
    with pytest.raises(InputError, match="tree"):
        recalled(site, ["a"])


def test_a_narrow_beam_finds_the_users_topic(site):
    found = [name.startswith(f"{n}-") for n in range(TOPICS) for name in recalled(site, [f"{n}-0", f"{n}-1"])]
    assert np.mean(found) > 0.9


def test_items_of_one_history_get_near_leaves(site):
    width = served(site).tree.width
    subtrees = [leaves(site, [f"{topic}-{n}" for n in range(ITEMS)]) * TOPICS // width for topic in range(TOPICS)]
    assert np.mean([np.bincount(each).max() for each in subtrees]) > 0.6 * ITEMS  # by chance, about 0.2


def test_the_beam_keeps_the_best_of_a_full_scan(site):
    everything = [set(recalled(site, [f"{n}-3"], n=1000)[:10]) for n in range(TOPICS)]
    assert np.mean([len(best & set(recalled(site, [f"{n}-3"]))) for n, best in enumerate(everything)]) >= 9


def test_it_learns_what_no_inner_product_with_a_pooled_history_can():
    """The next item is the exclusive or of the last two, so no sum of a term for each of them predicts it."""
    cases = [([f"a{a}", f"b{b}"], f"c{a ^ b}") for a in (0, 1) for b in (0, 1)]
    paths = [cases[n] for n in np.random.default_rng(0).choice(4, 4000, p=[0.4, 0.25, 0.25, 0.1])]
    events = [click(user, name, T0 + user) for user, (before, last) in enumerate(paths) for name in (*before, last)]
    site = ingested(events, "events", **SETTINGS | {"tree": {"enabled": True, "dense_rate": 0.01}})
    for before, last in cases:
        best, second = site.recall(None, 2, recent=before, channels=["tree"]).items
        assert best.item == last and best.score > 3 * second.score


def test_a_new_item_gets_a_leaf_before_the_next_version():
    site = ingested(visits(4096), "events", **SETTINGS)
    version = served(site).number
    site.ingest([click("v", "3-3"), click("v", "clicked"), item("described", kind="new")])
    assert recalled(site, ["3-3"], filter={"kind": "new"}) == ["described"]
    new, old = leaves(site, ["clicked", "3-3"])
    assert served(site).number == version > 0 and new != old and new // 4 == old // 4


def test_the_stored_tree_serves_after_a_restart(tmp_path):
    with Recommender(tmp_path, clock="events", settings=SETTINGS) as site:
        site.ingest(visits(4096))
        before = recalled(site, ["5-0"])
    with Recommender(tmp_path, clock="events", settings=SETTINGS) as site:
        assert served(site).number > 0 and recalled(site, ["5-0"]) == before


def test_a_replay_repeats_whatever_the_batch_size():
    events = visits(3000)
    whole, pieces = ingested(events, "events", **SETTINGS), ingested([], "events", **SETTINGS)
    for start in range(0, len(events), 170):
        pieces.ingest(events[start : start + 170])
        recalled(pieces, ["1-1"])
    lists = [site.recall("u7", 50, channels=["tree"]).items for site in (whole, pieces)]
    assert lists[0] == lists[1] and len(lists[0]) == 50


def built(size):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(size, 4)).astype(np.float32)
    found, width = arrange(vectors, random.random(size))
    return ItemTree(width, found, np.arange(1, size + 1, dtype=np.uint64), vectors, np.ones(size))


def test_the_tree_is_balanced_and_deepens_when_it_is_full():
    tree = built(100)
    assert np.abs(tree.mass[2::2] - tree.mass[3::2]).max() == 1
    for key in range(101, 301):
        tree.place(key, np.ones(4, np.float32), key % 3)
    assert tree.width == 512 and tree.keys[tree.leaves(np.arange(1, 301))].tolist() == list(range(1, 301))


def test_each_doubling_of_the_catalogue_scores_two_beams_more():
    def scored(size):
        tree, counts = built(size), []
        tree.search(lambda nodes: counts.append(len(nodes)) or np.zeros(len(nodes)), 16, tree.mass)
        return sum(counts)

    assert np.diff([scored(size) for size in (1000, 2000, 4000, 8000)]).tolist() == [32, 32, 32]
