"""The ranking networks on small problems whose answers are known. FTRL's log-odds are zero throughout."""

from itertools import combinations, product
from typing import get_args, get_type_hints

import numpy as np
import pytest
import torch

from freshrec.core.config import make_settings
from freshrec.core.keys import key_of, keys_of
from freshrec.core.settings.deep import DeepSettings
from freshrec.online_models.changes import EXAMPLE, LabelledList, LateClick, UserDeletion
from freshrec.online_models.linear.ftrl import FEATURE
from freshrec.online_models.linear.labelled_lists import examples_of
from freshrec.online_models.linear.quality import roc_auc
from freshrec.online_models.neural.inputs import inputs_of
from freshrec.online_models.neural.weights import Weights, under
from freshrec.online_models.shared import SharedModels
from freshrec.ranking.deep.networks import bi_interaction, embedded, logits
from freshrec.training.deep_trainer import DeepTrainer, item_counts, rarity
from freshrec.training.loop import TrainingData, TrainingLoop
from freshrec.training.replay_buffer import ReplayBuffer
from freshrec.training.tape import Tape

MODELS, POOLINGS = (get_args(get_type_hints(DeepSettings)[name]) for name in ("model", "pooling"))
QUICK = {"batch": 64, "rate": 0.3, "dense_rate": 0.01, "rarity_penalty": 0}


def labelled(key, label, values=(0,), item="item", history=(), user=1):
    """One example, with a value in each of its first families."""
    features = np.array([(key_of(f"{n} {value}") % 2**32, 1) for n, value in enumerate(values)], FEATURE)
    examples = np.array([(key_of(item), len(values), 0, 0, label)], EXAMPLE)
    arrays = keys_of(list(history)), examples, features, np.arange(len(values), dtype=np.uint8)
    return LabelledList(key, user, 0.0, *(array.tobytes() for array in arrays))


class Network:
    """Trained by the trainer's own step, and loaded from what that publishes."""

    def __init__(self, labelled_lists, batches=300, **deep):
        self.settings = make_settings({"deep": QUICK | deep})
        trainer, models = DeepTrainer(self.settings), SharedModels(self.settings)
        trainer.follow(models)
        for each in labelled_lists:
            models.apply(each)
        trainer.begin_step()
        training = TrainingLoop(trainer, None)
        training.credit = batches * self.settings.deep.batch
        state = training.run(TrainingData(None, 10**6, None, [], {}, np.random.default_rng(0)))
        self.weights = Weights.loaded(under("weights", state), self.settings.deep.features) if state else None

    def logits(self, labelled_lists):
        vectors = embedded(inputs_of(labelled_lists), self.weights.table.embed, np.asarray)
        return logits(self.weights.dense, self.settings.deep, vectors)


def auc_after(make, count=2000, **deep):
    """On examples that it has not seen. Weights that the trainer refuses have learned nothing."""
    random = np.random.default_rng(0)
    labelled_lists = [labelled(key, **make(random)) for key in range(count + 500)]
    network, unseen = Network(labelled_lists[:count], **deep), labelled_lists[count:]
    return roc_auc(network.logits(unseen), examples_of(unseen)["label"]) if network.weights else 0.5


def parity(degree):
    def make(random):
        values = random.integers(2, size=degree)
        return {"label": values.sum() % 2, "values": values}

    return make


@pytest.mark.parametrize(("model", "pooling"), list(product(MODELS, POOLINGS)))
def test_contract(model, pooling):
    """It learns from the history, repeats, scores an example alike in any company, and serves what it trained."""
    pairs = np.random.default_rng(0).integers(2, size=(400, 2))
    labelled_lists = [
        labelled(n, a == b, item=f"i{a}", history=[f"h{b}"] * (1 + n % 3)) for n, (a, b) in enumerate(pairs)
    ]
    network, again = (Network(labelled_lists, 60, model=model, pooling=pooling) for _ in range(2))
    assert roc_auc(network.logits(labelled_lists), examples_of(labelled_lists)["label"]) > 0.99
    odd = [
        *labelled_lists[:3],
        labelled(0, False, item="unknown"),
        labelled(0, False, range(20), history=["unknown"] * 30),
    ]
    served = network.logits(odd)
    assert np.isfinite(served).all() and served.tolist() == again.logits(odd).tolist()
    assert [network.logits([each])[0] for each in odd] == pytest.approx(served, abs=1e-3)
    tape = Tape(network.weights, network.settings.deep)
    in_torch = logits(tape.dense, network.settings.deep, embedded(inputs_of(odd), tape.embed, torch.from_numpy))
    assert in_torch.detach().numpy() == pytest.approx(served, abs=1e-3)


@pytest.mark.parametrize("model", ["wide_deep", "deepfm", "dcn"])
def test_layers_learn_three_fields_together_which_fm_cannot(model):
    assert auc_after(parity(3), model=model) > 0.99


def test_fm_stops_at_pairs():
    assert auc_after(parity(2), model="fm") > 0.99
    assert auc_after(parity(3), model="fm") < 0.7


def test_deepfm_learns_pairs_for_which_wide_and_deep_has_too_few_units():
    def same_group(random):
        group, other = random.integers(8), random.integers(8)
        other = group if random.random() < 0.5 else other
        return {"label": group == other, "values": [group], "item": f"i{other}"}

    assert auc_after(same_group, model="deepfm", hidden=[1]) > 0.99
    assert auc_after(same_group, model="wide_deep", hidden=[1]) < 0.85


def test_three_cross_layers_learn_four_fields_together_which_one_cannot():
    assert auc_after(parity(4), model="dcn", hidden=[1], cross_layers=3) > 0.99
    assert auc_after(parity(4), model="dcn", hidden=[1], cross_layers=1) < 0.8


def test_max_pooling_sees_that_both_kinds_are_present_in_any_proportion():
    def both(random):
        count = random.choice([0, 10, random.integers(1, 10), random.integers(1, 10)])
        return {"label": 0 < count < 10, "history": ["tea"] * count + ["jam"] * (10 - count)}

    assert auc_after(both, model="fm", pooling="max") > 0.99
    assert auc_after(both, model="fm", pooling="mean") < 0.7


def test_bi_interaction_sees_a_pair_within_the_history():
    def matching(random):
        first, second = random.integers(2, size=2)
        return {"label": first == second, "history": [f"shirt{first}", f"tie{second}"]}

    assert auc_after(matching, model="fm", pooling="bi_interaction") > 0.99
    assert auc_after(matching, model="fm", pooling="mean") < 0.8


def test_attention_finds_the_one_relevant_item_in_a_history():
    def one_among_many(random):
        drawn, label = random.permutation(40), random.random() < 0.5
        return {"label": label, "item": f"i{drawn[0 if label else -1]}", "history": [f"i{n}" for n in drawn[:12]]}

    options = {"count": 6000, "batches": 800, "model": "fm", "dimensions": 8}
    assert auc_after(one_among_many, pooling="attention", **options) > 0.95
    assert auc_after(one_among_many, pooling="mean", **options) < 0.85


def test_bi_interaction_is_the_sum_over_pairs():
    vectors = np.random.default_rng(0).normal(size=(5, 3))
    assert bi_interaction(vectors[None])[0] == pytest.approx(sum(a * b for a, b in combinations(vectors, 2)))


def test_over_one_pass_the_rarity_penalty_is_plain_l2():
    labelled_lists = [labelled(n, False, item="common", history=["common", "rare"][: 1 + (n == 0)]) for n in range(9)]
    inputs = inputs_of(labelled_lists)
    vectors = embedded(inputs, lambda bags: torch.from_numpy(np.full((len(bags.ends) - 1, 1), 3.0)), torch.from_numpy)
    vectors = vectors._replace(history=vectors.history * vectors.mask[:, :, None])
    assert rarity(vectors, inputs, item_counts(labelled_lists)).item() == pytest.approx(2 * 3**2)


def test_the_rarity_penalty_keeps_rare_items_from_learning_noise():
    labels = np.random.default_rng(0).random(600) < 0.5
    noise = [labelled(n, label, item=f"rare{n}") for n, label in enumerate(labels)][:300]
    labelled_lists = noise + [labelled(300 + n, n % 2, item=f"common{n % 2}") for n in range(600)]
    free, held = (Network(labelled_lists, model="fm", rarity_penalty=penalty) for penalty in (0, 5))
    assert np.abs(held.logits(noise)).mean() < np.abs(free.logits(noise)).mean() / 2
    assert np.diff(held.logits(labelled_lists[-2:]))[0] > 4


def test_the_memory_is_bounded_takes_late_clicks_and_forgets_a_deleted_user():
    memory = ReplayBuffer(3)
    for change in [
        *(labelled(n, False, user=n) for n in range(5)),
        LateClick(0, 0),
        LateClick(4, 0),
        UserDeletion(3, 0),
    ]:
        memory.record(change)
    assert [each.user for each in memory.copy()] == [2, 4]
    assert examples_of(memory.copy())["label"].tolist() == [False, True]
