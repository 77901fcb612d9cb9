"""FTRL-Proximal against Algorithm 1 of McMahan et al. (2013) and against River's optimizer."""

import math
from collections import defaultdict

import numpy as np
import pytest
from river import optim

from freshrec.core.settings.models import FTRLSettings
from freshrec.online_models.linear.ftrl import FTRL, Examples
from freshrec.online_models.linear.label_join import LabelJoin, ListExamples

RATES = [
    {"alpha": 0.1, "beta": 1.0, "l1": 0.0, "l2": 0.0},
    {"alpha": 0.5, "beta": 0.5, "l1": 0.8, "l2": 2.0},
]


def sigmoid(logit):
    return 1 / (1 + math.exp(-logit))


def stream(seed, size=400, features=30):
    """Only features 0 and 1 say anything of the label. Values are exact in 32 bits."""
    random = np.random.default_rng(seed)
    rows = [{int(i): random.integers(1, 9) / 4 for i in random.choice(features, 6, replace=False)} for _ in range(size)]
    return rows, np.array([random.random() < sigmoid(3 * row.get(0, 0) - 3 * row.get(1, 0)) for row in rows])


def model_of(rates=RATES[0]):
    return FTRL(FTRLSettings(bits=8, **rates))


class Paper:
    def __init__(self, alpha, beta, l1, l2):
        self.alpha, self.beta, self.l1, self.l2 = alpha, beta, l1, l2
        self.z, self.n = defaultdict(float), defaultdict(float)

    def weight(self, i):
        if abs(self.z[i]) <= self.l1:
            return 0.0
        return -(self.z[i] - np.sign(self.z[i]) * self.l1) / ((self.beta + math.sqrt(self.n[i])) / self.alpha + self.l2)

    def predict(self, row):
        return sigmoid(sum(self.weight(i) * x for i, x in row.items()))

    def step(self, gradients):
        for i, g in gradients.items():
            sigma = (math.sqrt(self.n[i] + g * g) - math.sqrt(self.n[i])) / self.alpha
            self.z[i] += g - sigma * self.weight(i)
            self.n[i] += g * g

    def learn(self, row, label):
        p = self.predict(row)
        self.step({i: (p - label) * x for i, x in row.items()})
        return p

    @property
    def weights(self):
        return [self.weight(i) for i in range(256)]


@pytest.mark.parametrize("rates", RATES)
def test_it_is_the_papers_algorithm(rates):
    (rows, labels), model, paper = stream(0), model_of(rates), Paper(**rates)
    assert model.learn(Examples.of(rows), labels) == pytest.approx(list(map(paper.learn, rows, labels)), abs=1e-12)
    assert model.arrays.weights == pytest.approx(paper.weights, abs=1e-12)


@pytest.mark.parametrize("rates", RATES)
def test_it_agrees_with_rivers_optimizer(rates):
    (rows, labels), optimizer, expected = stream(1), optim.FTRLProximal(**rates), []
    for row, label in zip(rows, labels, strict=True):
        # River refreshes a weight only within a step, and never back to zero.
        weights = optimizer.step(dict.fromkeys(row, 0.0), dict.fromkeys(row, 0.0))
        expected.append(p := sigmoid(sum(weights[i] * x for i, x in row.items())))
        optimizer.step(weights, {i: (p - label) * x for i, x in row.items()})
    assert model_of(rates).learn(Examples.of(rows), labels) == pytest.approx(expected, abs=1e-12)


def test_l1_leaves_useless_weights_at_exactly_zero():
    rows, labels = stream(2, size=1000)
    dense, sparse = model_of(), model_of(RATES[0] | {"l1": 25.0})
    for model in (dense, sparse):
        model.learn(Examples.of(rows), labels)
    assert np.count_nonzero(dense.arrays.weights) == 30
    assert np.flatnonzero(sparse.arrays.weights).tolist() == [0, 1]


def test_one_step_for_several_examples_takes_their_summed_gradient():
    model, paper = model_of(), Paper(**RATES[0])
    for _ in range(2):
        model.learn_together(Examples.of([{1: 1.0, 2: 0.5}, {1: 2.0, 256 + 3: 1.0}]), np.array([0.25, -0.5]))
        paper.step({1: 0.25 - 1.0, 2: 0.125, 3: -0.5})
    assert model.arrays.weights == pytest.approx(paper.weights)


def test_copies_that_swap_their_steps_agree_and_so_does_a_stored_one():
    first, second, follower, loaded = (model_of() for _ in range(4))
    for turn in range(5):
        for seed, model in enumerate((first, second), 2 * turn):
            rows, labels = stream(seed, size=40)
            model.learn(Examples.of(rows), labels)
        ours, theirs = first.take_steps(), second.take_steps()
        for model, steps in ((first, theirs), (second, ours), (follower, ours), (follower, theirs)):
            model.add_steps(steps)
    loaded.load(first.dump())
    assert first.arrays.weights[0] > 0.3 and first.take_steps() == follower.take_steps() == b""
    for other in (second, follower, loaded):
        assert other.arrays.weights == pytest.approx(first.arrays.weights, abs=1e-12)


def joined(clicks_after, lists=1500):
    """A list of one item each second. Every fifth draws a click, so many seconds later."""
    model = model_of(RATES[0] | {"alpha": 0.3})
    join = LabelJoin(model, wait=10)
    features, ends, offsets = Examples.of([{1: 1.0}])
    packed = features.tobytes(), np.diff(ends).tobytes(), offsets.tobytes()
    for now in range(lists):
        join.advance(now)
        join.show(ListExamples(1, now, [1], now, *packed, [False], ["trending"]), now)
        if now >= clicks_after and (now - clicks_after) % 5 == 0:
            assert [bool(join.click((1, now - clicks_after, 1))) for _ in range(2)] == [True, False]
    join.train()
    return sigmoid(model.arrays.weights[1]), join


def test_a_late_click_adds_the_gradient_that_its_negative_lacked():
    model, paper, row = model_of(), Paper(**RATES[0]), {1: 1.0, 2: 0.5}
    model.learn(Examples.of([row]), np.array([False]))
    model.correct(Examples.of([row]), 0)
    paper.learn(row, False)
    paper.step({1: -1.0, 2: -0.5})
    assert model.arrays.weights == pytest.approx(paper.weights)


def test_late_clicks_lead_to_the_same_click_rate_as_prompt_ones():
    (prompt, prompt_join), (late, late_join) = joined(2), joined(30)
    assert (prompt, late) == pytest.approx((0.2, 0.2), abs=0.015)
    assert np.mean(prompt_join.labels) == pytest.approx(0.2, abs=0.01) and not any(late_join.labels)
