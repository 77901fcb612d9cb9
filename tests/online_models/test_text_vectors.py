"""The stored vectors against a dict, with made-up vectors."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from freshrec.core.config import make_settings
from freshrec.core.keys import key_of
from freshrec.online_models.catalogue.text_vectors import STORED
from freshrec.online_models.changes import ItemUpdate, TextEmbedded, TextModel, decode_changes, encode_changes
from freshrec.online_models.shared import SharedModels

SETTINGS = make_settings({"text": {"model": "any"}, "limits": {"items": 64}})
OLD, NEW, OTHER = (TextModel(str(n), "", "", np.eye(3, dtype="<f4")[n].tobytes()) for n in range(3))


def embed(models, model, item, digest):
    models.apply(ItemUpdate(item, {"title": "a"}, 0))
    change = TextEmbedded(model, [item], [digest], np.full(3, digest, STORED).tobytes())
    models.apply(decode_changes(encode_changes([change]))[0])


def reloaded(models):
    copy = SharedModels(SETTINGS)
    copy.load(models.dump())
    return copy


def held(generation):
    arrays = generation.table.arrays
    return {key: (arrays.digests[row], *arrays.vectors[row]) for key, row in generation.table.row_of.items()}


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 5)), min_size=100, max_size=200))
def test_each_item_in_the_catalogue_has_its_latest_vector_also_after_a_snapshot(updates):
    models, expected = SharedModels(SETTINGS), {}
    for number, digest in updates:
        embed(models, OLD, str(number), digest)
        expected[str(number)] = digest
    kept = {key_of(item): (n, n, n, n) for item, n in expected.items() if n and models.catalogue.find([item])[0]}
    assert held(models.text_vectors.serving) == held(reloaded(models).text_vectors.serving) == kept


def test_one_generation_serves_while_at_most_one_other_is_made():
    models = SharedModels(SETTINGS)
    for model in (OLD, OTHER, NEW):
        embed(models, model, "a", 1)
    models = reloaded(models)
    assert [each.model for each in models.text_vectors.generations] == [OLD, NEW]
    models.apply(TextEmbedded(NEW, is_complete=True))
    assert [each.model for each in models.text_vectors.generations] == [NEW]
    assert len(models.text_vectors.serving.table) == 1
