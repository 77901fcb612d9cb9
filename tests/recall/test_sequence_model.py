"""The user tower's sequence model: its formula, its histories and its training schedule."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from freshrec import Recommender
from freshrec.core.config import make_settings
from freshrec.core.keys import keys_of
from freshrec.recall.two_tower import sequence
from freshrec.streams.stores.model_store import fetch, label_of, publish
from freshrec.training import tower_loss
from freshrec.training.loop import PATIENCE, TrainingData, TrainingLoop
from freshrec.training.samples import Samples
from freshrec.training.tape import Tape
from freshrec.training.tower_trainer import TowerTrainer
from tests.recall.test_embedding import QUICK, eventually, recalled, site, status, trained
from tests.support import T0, click, ingested


@given(st.integers(0, 2**32), st.integers(1, 30))
def test_the_user_vector_follows_the_formula(seed, size):
    random = np.random.default_rng(seed)
    layers = {name: random.normal(size=each.shape) for name, each in sequence.new_layers(4, 3, 0).items()}
    vectors, context = random.normal(size=(size, 4)), random.normal(size=(1, 4))
    weights = random.choice(np.float32([0.5, 1, 3, 5, 10]), size)
    gaps = np.sort(10 ** random.uniform(0, 7, size)).astype(np.float32)
    shares, gates = np.empty((1, 2, size), np.float32), np.empty((1, 2, size), np.int64)
    sequence.describe_history(weights[None], gaps[None], shares, gates)
    found = sequence.encode(layers, lambda factors: factors @ vectors, shares, gates, context, 0)

    table = np.exp(layers["gates"]).reshape(2, len(sequence.WEIGHTS) + 1, len(sequence.GAPS) + 1)
    gate = table[:, np.searchsorted(sequence.WEIGHTS, weights), np.searchsorted(sequence.GAPS, gaps)]
    pools = gate[0, 0] * vectors[0], (weights * gate[1] / np.arange(1, size + 1) ** sequence.DECAY) @ vectors
    x = np.concatenate([each / (each @ each + 0.03) ** 0.5 + sequence.CONTEXT_SCALE * context[0] for each in pools])
    plain = x @ layers["linear"] + np.maximum(x @ layers["hidden"] + layers["bias"], 0) @ layers["output"]
    np.testing.assert_allclose(found[0], sequence.SCALE * plain, atol=1e-3)


def last_sample(events, window):
    recommender = ingested([], "events", itemcf={"window": window}, embedding={"enabled": False})
    samples = Samples(64, 30, False, window)
    recommender.runtime.scorer.models.listeners.append(samples.record)
    for event in events:
        recommender.ingest([event])
        samples.absorb(*samples.take())
    return samples.span(len(samples) - 1, len(samples))[0]


@pytest.mark.parametrize("window", [1, 10, 40])
def test_a_history_is_as_long_whatever_the_window_of_itemcf(window):
    """The other user's clicks push the first ones out of the ring."""
    events = [
        click(user, f"{user}{n}", T0 + 10 * n, "purchase" if n == 20 else "click") for n in range(41) for user in "vu"
    ]
    sample, weights = last_sample(events, window), make_settings({}).weights
    assert sample["items"].tolist() == keys_of([f"u{n}" for n in range(39, 9, -1)]).tolist()
    assert sample["gaps"].tolist() == list(range(10, 310, 10))
    assert sample["weights"].tolist() == [weights["purchase" if n == 20 else "click"] for n in range(39, 9, -1)]


def test_a_deleted_or_disliked_item_does_not_come_back_into_a_history():
    before, after = (
        [click("u", f"a{n}", T0 + n) for n in range(8)],
        [click("u", f"b{n}", T0 + 20 + n) for n in range(6)],
    )
    for between, gone in (({"type": "delete_user", "user": "u"}, "a7"), (click("u", "a1", T0 + 10, "dislike"), "a1")):
        items = last_sample([*before, between, *after], 2)["items"].tolist()
        assert items[:5] == keys_of([f"b{n}" for n in range(4, -1, -1)]).tolist()
        assert keys_of([gone])[0] not in items


def test_it_learns_which_item_comes_next_and_not_only_which_go_together():
    starts = np.random.default_rng(0).integers(40, size=768)
    events = [
        click(f"u{u}", f"i{(start + n) % 40}", T0 + 4 * u + n) for u, start in enumerate(starts) for n in range(4)
    ]
    recommender = trained(events)
    assert [recalled(recommender, [f"i{n}"], 1) for n in range(39)] == [[f"i{n + 1}"] for n in range(39)]


def idle_steps(losses):
    """How many idle training steps follow a first one, if the held-out loss takes these values."""
    loop = TrainingLoop(TowerTrainer(make_settings({"embedding": {"idle_passes": 1000}})), None)
    pairs = iter([torch.tensor(loss) for old, new in pairwise(losses) for loss in (new, old)])
    loop.trainer.losses, loop.trainer.build = lambda *_: iter(()), lambda *_: {}
    loop.trainer.trial = lambda _: lambda _: next(pairs)
    data, steps = TrainingData(None, 1024, None, [], {}, None), 0
    loop.earn(1024, None)
    loop.run(data)
    while loop.is_improving:
        loop.run(data)
        steps += 1
    return steps


def test_idle_training_goes_on_until_the_held_out_loss_stops_falling():
    assert idle_steps([9.0] * 20) == PATIENCE
    assert idle_steps([9.0, 8.0, 7.0, 7.1, 6.0, 6.2, 6.1, 6.3, 5.0, 4.0]) == 3 + PATIENCE


def test_a_live_recommender_trains_while_it_is_idle_and_then_rests():
    recommender = ingested(site(1024), embedding=QUICK | {"idle_passes": 4}, blend={"budget": 0})
    (loop,) = recommender.runtime._neural.schedule.trainings
    eventually(lambda: status(recommender)["version"] > 1 and not loop.is_improving)
    assert loop.idle_credit < 2 * 1024
    recommender.close()


def test_a_replay_gives_idle_passes_to_sparse_logs():
    def credit(items):
        loop = TrainingLoop(TowerTrainer(make_settings({})), None)
        loop.earn(100, 100_000, items)
        return loop.idle_credit

    assert credit(10_000) == 100 * make_settings({}).embedding.idle_passes > 50 * credit(100)


def test_a_stored_user_tower_of_format_1_serves_and_is_then_retrained():
    with Recommender("data", clock="events", settings={"embedding": QUICK | {"dimensions": 32}}) as first:
        first.ingest(site(2048))
    with Recommender("data", clock="events", settings={"embedding": {"enabled": False}}) as between:
        store = between.runtime.store
        version = fetch(store, "embedding", label_of(store, "embedding"))
        del version.state["weights.dense.gates"]
        for name, shape in {"linear": (32, 128), "hidden": (32, 128), "bias": 32, "output": (32, 32)}.items():
            version.state[f"weights.dense.{name}"] = np.ones(shape, np.float32)
        publish(store, "embedding", version, label_of(store, "embedding"))
    with Recommender("data", clock="events", settings={"embedding": QUICK}) as later:
        assert recalled(later, ["sea1", "sea2"], 1)[0].startswith("sea")
        later.ingest(click(f"new{n}", "farm0", T0 + 3000) for n in range(1024))
        assert later.runtime.scorer.models.attachments["embedding"].space.width == 64
        assert recalled(later, ["sea1", "sea2"], 1)[0].startswith("sea")


def test_every_tensor_of_the_loss_is_on_the_chosen_device(monkeypatch):
    """torch's `meta` device stands in for a GPU: it computes nothing, and refuses to be mixed with the CPU."""
    recommender = trained([event | {"query": "boat"} if "user" in event else event for event in site(1024)])
    schedule = recommender.runtime._neural.schedule
    trainer, data = schedule.trainings[0].trainer, schedule._data(schedule.trainings[0])
    monkeypatch.setattr(tower_loss, "DEVICE", torch.device("meta"))
    loss = next(trainer.losses(Tape(trainer.new_weights(), recommender.settings.embedding), data, 1))
    assert loss.device.type == "meta"


def test_repeats_and_dislikes_add_nothing_to_long_run_popularity():
    events = [click("u", "once", T0), *[click("v", "often", T0 + n) for n in range(50)]]
    events += [click(f"w{n}", "often", T0 + 60, "dislike") for n in range(20)]
    space = trained(events + site(2048)).runtime.scorer.models.attachments["embedding"].space
    clicks = dict(zip(space.dump()["keys"].tolist(), space.dump()["clicks"].tolist(), strict=True))
    assert [clicks[key] for key in keys_of(["once", "often"]).tolist()] == [1, 1]
