"""The parts of the neural models, each against its formula."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from freshrec.core.ports import Conflict
from freshrec.core.settings.neural import EmbeddingSettings
from freshrec.online_models.neural.bags import padded
from freshrec.online_models.neural.content import ngrams
from freshrec.online_models.neural.table import Table
from freshrec.online_models.neural.weights import Weights
from freshrec.recall.catalogue_snapshot import CatalogueSnapshot
from freshrec.recall.loaded_model import Version
from freshrec.recall.two_tower.index import Index
from freshrec.recall.two_tower.sequence import new_weights
from freshrec.streams.stores import model_store as published
from freshrec.streams.stores.sqlite_store import SqliteStore
from freshrec.training.mining import SampleWindow
from freshrec.training.samples import Samples
from freshrec.training.tape import Tape
from freshrec.training.tower_loss import towers
from tests.recall.test_embedding import site, trained
from tests.support import T0, click, impression, ingested


@given(st.text())
def test_ngrams_have_unit_length_or_none(text):
    assert (ngrams(text)["value"] ** 2).sum() == pytest.approx(min(len(ngrams(text)), 1), abs=1e-4)


@given(st.integers(0, 2**32))
def test_pooling_and_its_gradient_match_the_formula(seed):
    random, settings = np.random.default_rng(seed), EmbeddingSettings()
    rows, shares = random.integers(5, size=(3, 4), dtype=np.int32), random.random((3, 2, 4), np.float32)
    vectors = torch.from_numpy(random.random((5, 6), np.float32)).requires_grad_()
    ours = Tape(new_weights(settings, 0), settings).pool(vectors, rows, shares)
    plain = torch.from_numpy(shares) @ vectors[torch.from_numpy(rows)]
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), vectors) for each in (ours, plain)))


def test_dense_weights_follow_rmsprop_with_a_plain_mean_of_the_first_squares():
    settings, expected, squares = EmbeddingSettings(), np.array([1.0, -2.0]), 0
    weights = Weights(Table(4, 64), {"used": expected.astype(np.float32), "unused": np.ones(2, np.float32)})
    tape = Tape(weights, settings)
    for step in range(1, 151):
        tape.descend(tape.dense["used"].square().sum())
        squares += max(0.01, 1 / step) * ((2 * expected) ** 2 - squares)
        expected -= settings.dense_rate * 2 * expected / np.sqrt(squares)
    np.testing.assert_allclose(weights.dense["used"], expected, rtol=1e-5)
    assert weights.dense["unused"].tolist() == [1, 1]


def test_a_table_keeps_to_its_budget_and_to_its_latest_features():
    table, bags = Table(4, 64), padded(np.arange(1, 1001, dtype=np.uint64)[:, None], np.ones((1000, 1)))
    before = table.embed(bags)
    table.learn(bags, np.ones((1000, 4), np.float32), 0.5, 0.0)
    assert len(table.slots) <= 65
    np.testing.assert_allclose(table.embed(bags)[-1], before[-1] - 0.5 / 4.01**0.5, atol=1e-5)
    np.testing.assert_array_equal(table.embed(bags)[0], before[0])


@pytest.mark.parametrize("similarity", ["dot", "cosine"])
def test_a_server_computes_the_user_vector_that_training_does(similarity):
    recommender = trained(site(), similarity=similarity)
    recall = recommender.runtime.scorer.recall
    user_state = recommender.runtime.stored_user("u5").user_state("u5", recommender.settings.limits.history)
    with recall.open(user_state, T0 + 3100, {"device": "phone"}) as request:
        recall.gather(request)
        served = request.channel_state["embedding"].view.user.query[:-1]
    recommender.ingest([click("u5", "other", T0 + 3100, context={"device": "phone"})])
    schedule, settings = recommender.runtime._neural.schedule, recommender.settings.embedding
    schedule._absorb()
    data, weights = (
        schedule._data(schedule.trainings[0]),
        recommender.runtime.scorer.models.attachments["embedding"].space.weights,
    )
    last = data.samples.span(len(data.samples) - 1, len(data.samples))
    learned = towers(Tape(weights, settings), data, settings, last, np.zeros(0, np.int32), 0)[0]
    np.testing.assert_allclose(learned.detach()[0], served, atol=1e-4)


def drawn(events, **settings):
    """A batch, and the name of each slot."""
    recommender, samples = ingested([], "events"), Samples(4096, 10, keeps_shown=True)
    models = recommender.runtime.scorer.models
    models.listeners.append(samples.record)
    recommender.ingest(events)
    samples.absorb(*samples.take())
    window = SampleWindow(samples.span(0, len(samples)), CatalogueSnapshot(models), EmbeddingSettings(**settings))
    return window.draw(1000, np.random.default_rng(0)), np.array(models.catalogue.names)


def test_negatives_follow_a_power_of_popularity_and_hot_positives_are_thinned():
    events = [click(f"u{n}", "hot" if n % 17 else "rare", T0) for n in range(1700)]
    batch, names = drawn(events, negatives=8000, downsample=1 / 17)
    assert batch.draws[names[batch.negatives] == "rare"].sum() / 8000 == pytest.approx(7 / 8 / 9 + 1 / 16, abs=0.015)
    assert (names[batch.positives] == "rare").mean() == pytest.approx(1 / 5, abs=0.05)


@pytest.mark.parametrize(
    ("shown", "positives", "hard"),
    [("ignored", {"a"}, {"bad"}), ("negative", {"a"}, {"bad", "b"}), ("positive", {"a", "b"}, {"bad"})],
)
def test_what_was_shown_counts_only_if_so_set_and_a_deleted_user_not_at_all(shown, positives, hard):
    events = [impression("u", ["a", "b"], T0), click("u", "a", T0), click("u", "bad", T0, "dislike")]
    batch, names = drawn([*events, click("gone", "c", T0), {"type": "delete_user", "user": "gone"}], shown=shown)
    assert (set(names[batch.positives]), set(names[batch.hard])) == (positives, hard)


@pytest.mark.parametrize("kind", ["ivf", "hnsw", "lsh", "exact"])
def test_an_index_finds_what_exact_search_does_after_a_round_trip(kind):
    random = np.random.default_rng(0)
    vectors, queries = np.split(random.normal(size=(3050, 9)).astype(np.float32), [3000])
    built = Index.build(vectors, lambda: queries, EmbeddingSettings(index=kind, exact_below=256))
    found, exact = Index.loaded(built.dump(), 1).search(queries, 100), np.argsort(-queries @ vectors.T)[:, :100]
    recall = np.mean([np.isin(best, ours).mean() for best, ours in zip(exact, found, strict=True)])
    assert recall >= 0.96
    assert (built.kind, built.recall) == (kind, pytest.approx(recall, abs=0.01))


def test_versions_on_a_frozen_clock_replace_each_other_whole(monkeypatch):
    monkeypatch.setattr(published, "SNAPSHOT_CHUNK", 500)
    store = SqliteStore(None)
    first = published.publish(store, "m", Version(1, T0, {"a": np.zeros(200)}), "")
    chunks = store.count(published.TABLE)
    second = published.publish(store, "m", Version(2, T0, {"a": np.ones(200)}), first)
    assert store.count(published.TABLE) == chunks > 1
    assert published.fetch(store, "m", first) is None
    with pytest.raises(Conflict):
        published.publish(store, "m", Version(2, T0, {"a": np.zeros(200)}), first)
    assert published.fetch(store, "m", second).state["a"].sum() == 200
