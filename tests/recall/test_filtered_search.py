"""A search of the index among the items that pass a filter."""

import numpy as np
import pytest

from freshrec.core.settings.neural import EmbeddingSettings
from freshrec.online_models.catalogue.slot_sets import add_slots, no_slots
from freshrec.online_models.structures.slots import Slots
from freshrec.recall.channels import embedding
from freshrec.recall.pools import Pool
from freshrec.recall.two_tower.index import Index, IndexPartition
from freshrec.recall.two_tower.sequence import new_weights
from freshrec.recall.two_tower.space import Space
from tests.recall.test_embedding import TOPICS, recalled, site, trained
from tests.support import T0, item


@pytest.mark.parametrize("exact_below", [256, 30_000])
def test_it_finds_the_best_eligible_items_also_after_slots_are_renumbered(exact_below):
    random, settings = np.random.default_rng(0), EmbeddingSettings(exact_below=exact_below, index_recall=1.0)
    keys, vectors = random.integers(1, 2**63, 1500, np.uint64), random.normal(size=(1500, 9)).astype(np.float32)
    query = random.normal(size=(1, 9)).astype(np.float32)
    space, catalogue = Space(new_weights(settings, 0), settings, 2000), Slots(2000)
    for name, part in (("warm", slice(0, 700)), ("cold", slice(700, 1400))):  # no index has the last hundred
        space.partitions[name] = IndexPartition(Index.build(vectors[part], lambda: query, settings), keys[part])
    catalogue.load({"key": np.append(np.uint64(0), random.permutation(keys)), "active": np.zeros(1501, np.int64)})
    for _ in range(2):
        eligible = np.arange(1, len(catalogue), 3, dtype=np.int32)
        add_slots(bits := no_slots(len(catalogue)), eligible)
        for name, among in space.bitmaps(catalogue, Pool(bits, True)).items():
            own = np.isin(keys, space.partitions[name].keys) & np.isin(keys, catalogue.arrays.key[eligible])
            expected = keys[own][np.argsort(-vectors[own] @ query[0])[:10]]
            assert space.partitions[name].nearest(query, 10, among)[0].tolist() == expected.tolist()
        catalogue.keep(np.arange(0, len(catalogue), 2))


def test_a_filtered_list_needs_no_fallback_to_popular_items(monkeypatch):
    cold = [item(f"{TOPICS[n % 4]} x{n}", T0, topic=TOPICS[n % 4], shelf=f"s{n % 11}") for n in range(4400)]
    recommender = trained(cold + site())
    monkeypatch.setattr(embedding, "MOST_SCORED", 100)
    monkeypatch.setattr(embedding, "most_popular", lambda *_: pytest.fail("it fell back"))
    found = recalled(recommender, ["sea1"], filter={"shelf": "s7"})
    assert len(found) == 10
    assert all(name.startswith("sea x") and int(name.removeprefix("sea x")) % 11 == 7 for name in found)
