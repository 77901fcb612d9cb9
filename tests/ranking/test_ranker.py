"""What the ranker learns from simulated impressions."""

import numpy as np
import pytest

from tests.support import T0, click, ids, impression, ingested, item

RANKER = {"alpha": 0.1, "beta": 1, "l1": 0, "budget": 100_000, "wait": "5s"}


def visits(count, make_list, chance, clicks_first=False):
    """Each by a new user, on a phone or at a desk in turn. `chance` takes an item, its position and the device."""
    random, events = np.random.default_rng(0), []
    for number in range(count):
        user, time, device = f"u{number}", T0 + 10 * number, ("phone", "desk")[number % 2]
        shown = make_list(random, number)
        clicked = [name for place, name in enumerate(shown) if random.random() < chance(name, place, device)]
        both = [
            [impression(user, shown, time, request="r", context={"device": device})],
            [click(user, name, time, request="r") for name in clicked],
        ]
        events += both[clicks_first] + both[not clicks_first]
    return events


def trained(events, **ranker):
    return ingested(events, clock="events", ranker=RANKER | ranker)


def rates(recommender, items, device="phone"):
    scores = {entry.item: entry.score for entry in recommender.rank("new", items, context={"device": device}).items}
    return [scores[name] for name in items]


def suits(name, place, device):
    return 0.5 if name.startswith("short") == (device == "phone") else 0.1


def test_it_learns_a_context_field_that_only_impressions_carry():
    recommender = trained(visits(800, lambda random, _: random.permutation(["short", "long"]).tolist(), suits))
    assert rates(recommender, ["short", "long"], "phone") == pytest.approx([0.5, 0.1], abs=0.12)
    assert rates(recommender, ["short", "long"], "desk") == pytest.approx([0.1, 0.5], abs=0.12)


def test_a_configured_cross_carries_over_to_items_never_shown():
    catalogue = [item(f"{length}{n}", T0, length=length) for length in ("short", "long") for n in range(601)]
    events = catalogue + visits(600, lambda random, n: random.permutation([f"short{n}", f"long{n}"]).tolist(), suits)
    crossed, plain = trained(events, crosses=[["context.device", "item.length"]]), trained(events, crosses=[])
    novel = ["short600", "long600"]
    assert np.subtract(*rates(crossed, novel, "phone")) > 0.2 and np.subtract(*rates(crossed, novel, "desk")) < -0.2
    assert max(abs(np.subtract(*rates(plain, novel, device))) for device in ("phone", "desk")) < 0.1


def test_it_is_not_misled_by_position():
    """The worse item mostly stands first, and so draws more clicks than the better one."""

    def make_list(random, _):
        first, last = ["worse", "better"][:: 1 if random.random() < 0.8 else -1]
        return [first, "filler", "padding", last]

    def chance(name, place, _):
        return {"worse": 0.4, "better": 0.7}.get(name, 0.2) / (1 + 3 * place)

    recommender = trained(visits(2500, make_list, chance))
    assert recommender.item("worse")["counts"]["click"] > 1.4 * recommender.item("better")["counts"]["click"]
    assert ids(recommender.rank("new", ["worse", "better"])) == ["better", "worse"]


@pytest.mark.parametrize("clicks_first", [False, True])
def test_random_clicks_cannot_be_predicted_even_if_they_arrive_before_their_list(clicks_first):
    def make_list(random, _):
        return [f"i{n}" for n in random.choice(400, 5, replace=False)]

    models = trained(visits(900, make_list, lambda *_: 0.2, clicks_first)).runtime.scorer.models
    quality = models.quality["ranker"].report()
    assert quality["outcomes"] > 4400 and models.counters["picked",] == models.counters["events", "click"]
    assert quality["auc"] == pytest.approx(0.5, abs=0.04)
