"""The blend's layer of ReLUs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshrec.core.settings.models import FTRLSettings
from freshrec.online_models.linear.ftrl import FTRL
from freshrec.online_models.structures.kernels import rough_log2
from freshrec.ranking import interactions
from freshrec.ranking.interactions import UNITS, Interactions
from freshrec.ranking.user_features import ITEM_FEATURES, USER_FEATURES, one_list

VISIT = np.array([(1, 2, 5, 2, 9000.0, 4.0, 8.0)], USER_FEATURES)
LONG_VISIT = VISIT.copy()
LONG_VISIT["history"], LONG_VISIT["session"] = 40, 30
FACTS, FLAT = np.zeros(4, ITEM_FEATURES), np.full(4, -1.1)
# Neither signal, each alone, and both. The third is never seen in training.
SIGNALS = np.array([[0, 0, 0], [0.1, 0, 0], [0, 0.1, 0], [0.1, 0.1, 0]], np.float32)


def layer(names=("a", "b", "unseen"), model=None):
    model = model or FTRL(FTRLSettings(l1=0, bits=17))
    return Interactions(model, list(names)), model


def teach(network, clicks, request=VISIT):
    for clicked in clicks:
        done = network.run(one_list(request, SIGNALS, FACTS), FLAT)
        network.learn(done, FLAT + done.lifts, clicked)


def lifts(network, signals=SIGNALS, request=VISIT):
    return network.run(one_list(request, np.ascontiguousarray(signals), FACTS), FLAT).lifts


@pytest.fixture(scope="module")
def ingested():
    network, model = layer()
    for _ in range(500):
        teach(network, [1])
        teach(network, [2], LONG_VISIT)
    return network, model


def test_it_adds_nothing_before_it_has_learned():
    assert not lifts(layer()[0]).any()


def test_it_learns_that_which_signal_counts_depends_on_the_visit(ingested):
    short, long = lifts(ingested[0]), lifts(ingested[0], request=LONG_VISIT)
    assert short[1] > short[2] + 2 and long[2] > long[1] + 2


def test_a_signal_that_training_never_met_has_no_effect(ingested):
    assert (lifts(ingested[0], SIGNALS + np.float32([0, 0, 1])) == lifts(ingested[0])).all()


def test_its_weights_travel_as_steps_and_go_by_name(ingested):
    other, model = layer(["new", "b", "a"])
    model.load(ingested[1].dump())
    assert lifts(other, SIGNALS[:, ::-1]) == pytest.approx(lifts(ingested[0]), abs=1e-4)


def test_the_kernels_follow_the_formulas():
    network, model = layer()
    teach(network, [1, 2, 1, 3])
    starts, places = network._layer
    indexes = places[:, None] + np.arange(UNITS)
    learned, squares = model.arrays.weights[indexes], model.arrays.sums["n"][indexes]
    first = starts[:-1] + interactions.INPUT_PACE * learned[:-1]
    output = starts[-1] + interactions.OUTPUT_PACE * learned[-1]
    done = network.run(one_list(VISIT, SIGNALS, FACTS), FLAT)
    hidden = np.maximum(done.inputs.T @ first, 0)
    assert done.lifts == pytest.approx(hidden @ output, abs=1e-5)

    odds, share = np.exp(FLAT + done.lifts), interactions.LISTWISE
    errors = share * odds / odds.sum() + (1 - share) * odds / (1 + odds) - [0, 0, 1, 0]
    at_inputs = interactions.INPUT_GAIN * done.inputs @ (np.outer(errors, output) * (hidden > 0))
    network.learn(done, np.log(odds), 2)
    gradients = np.vstack([at_inputs, errors @ hidden])
    assert model.arrays.sums["n"][indexes] - squares == pytest.approx(gradients**2, rel=1e-3, abs=1e-8)


@given(st.floats(1e-30, 1e30), st.integers(-100, 100))
def test_the_rough_logarithm_is_near_and_exact_at_powers_of_two(value, power):
    assert rough_log2(value) == pytest.approx(np.log2(value), abs=0.087)
    assert rough_log2(2.0**power) == power
