"""A deep ranker in the engine, on simulated impressions: the shadow, the last stage, and the stream."""

import subprocess
import sys

import numpy as np
import pytest

from freshrec import Client, Recommender
from freshrec.core.config import make_settings
from freshrec.core.keys import key_of
from freshrec.online_models.changes import EXAMPLE, LabelledList, LateClick
from freshrec.ranking.deep.comparison import OnlineComparison
from tests.support import T0, click, ids, impression, ingested
from tools.cluster import Cluster, eventually
from tools.services import free_port

DEEP = {"enabled": True, "model": "fm", "batch": 128, "passes": 4, "rate": 0.3, "dense_rate": 0.01, "window": 200}
QUICK = {"deep": DEEP, "blend": {"budget": 0}, "ranker": {"wait": "1s"}}
CITIES, ITEMS = 24, [f"i{n}" for n in range(48)]


def visits(start, stop, liked=1):
    """Even cities like even items, and odd ones odd, or the reverse. City n is never shown items 2n and 2n + 1."""
    random, events = np.random.default_rng(start), []
    for number in range(start, stop):
        city, user, time = int(random.integers(CITIES)), f"u{number}", T0 + 10 * number
        shown = random.choice([n for n in range(len(ITEMS)) if n // 2 != city], 6, replace=False)
        events.append(impression(user, [ITEMS[n] for n in shown], time, request="r", context={"city": f"c{city}"}))
        clicked = [n for n in shown if random.random() < (0.7 if (n + city) % 2 != liked else 0.05)]
        events += [click(user, ITEMS[n], time, request="r") for n in clicked]
    return events


def margins(recommender):
    """For each city, the click rate of the unseen item that suits it, less that of the one that does not."""
    found = []
    for city in range(CITIES):
        result = recommender.rank("new", ITEMS, context={"city": f"c{city}"})
        rates = {entry.item: entry.score for entry in result.items}
        found.append(rates[ITEMS[2 * city + city % 2]] - rates[ITEMS[2 * city + 1 - city % 2]])
    return np.array(found)


def serving(recommender):
    return recommender.runtime.scorer.deep.status()["serving"]


@pytest.fixture(scope="module")
def ahead():
    return ingested(visits(0, 1500), "events", **QUICK)


def test_fm_ranks_a_pair_never_seen_together_which_ftrl_cannot(ahead):
    assert margins(ahead).min() > 0.1
    assert abs(margins(ingested(visits(0, 1500), "events", **QUICK | {"deep": {}})).mean()) < 0.05


def test_it_is_scored_beside_ftrl_and_named_in_explanations(ahead):
    quality = {name: model.report() for name, model in ahead.runtime.scorer.models.quality.items()}
    assert quality["deep"]["outcomes"] == quality["ranker"]["outcomes"]
    assert quality["deep"]["log_loss"] < quality["ranker"]["log_loss"]
    entry = ahead.rank("new", ["i0"], context={"city": "c0"}, explain=True).items[0]
    assert entry.explanation.contributions["deep"] > 0.1
    assert ahead.rank("new", []).items == []


def test_it_serves_only_while_it_is_ahead():
    recommender, plain = (ingested(visits(0, 200), "events", **QUICK | {"deep": deep}) for deep in (DEEP, {}))

    def is_ftrl_after(events):
        for each in (recommender, plain):
            each.ingest(events)
        same = margins(recommender).tolist() == margins(plain).tolist()
        assert serving(recommender) == ("ftrl" if same else "fm")
        return same

    assert is_ftrl_after([])
    assert not is_ftrl_after(visits(200, 1200))
    assert is_ftrl_after(visits(1200, 1280, liked=0))  # tastes turn round


def test_only_the_top_of_the_order_is_scored_again():
    recommender = ingested(visits(0, 1200), "events", **QUICK | {"deep": DEEP | {"depth": 4}})
    result = recommender.rank("new", ITEMS, context={"city": "c0"}, explain=True)
    lifts = {round(entry.explanation.contributions.get("deep", 0), 5) for entry in result.items} - {0}
    assert len(lifts) == 4 + 1


def test_a_replay_repeats_in_any_batches_and_forgets_a_deleted_user():
    events = [*visits(0, 900), {"type": "delete_user", "user": "u899", "time": T0 + 9000}, *visits(901, 1500)]
    whole, in_parts = ingested(events, "events", **QUICK), ingested([], "events", **QUICK)
    recorded = []
    in_parts.runtime.scorer.models.listeners.append(recorded.append)
    for start in range(0, len(events), 37):
        in_parts.ingest(events[start : start + 37])
    assert serving(whole) == "fm" and margins(whole).tolist() == margins(in_parts).tolist()
    users = {change.user for change in recorded if isinstance(change, LabelledList)}
    assert key_of("u898") in users and key_of("u899") not in users


def test_a_restart_keeps_the_weights_and_the_verdict_unless_the_network_changes():
    settings = QUICK | {"embedding": {"enabled": False}}
    with Recommender("data", clock="events", settings=settings) as first:
        first.ingest(visits(0, 1500))
        before = margins(first)
    with Recommender("data", clock="events", settings=settings) as second:
        assert serving(second) == "fm" and margins(second) == pytest.approx(before, abs=1e-6)
    with Recommender("data", clock="events", settings=settings | {"deep": DEEP | {"model": "dcn"}}) as third:
        assert serving(third) == "ftrl" and len(third.rank("new", ITEMS).items) == len(ITEMS)


def test_a_late_click_follows_its_examples():
    recommender, recorded = ingested([], "events", **QUICK), []
    recommender.runtime.scorer.models.listeners.append(recorded.append)
    recommender.ingest([impression("ann", ["a", "b"], T0, request="r"), click("ann", "b", T0 + 60, request="r")])
    labelled, late = (change for change in recorded if isinstance(change, LabelledList | LateClick))
    assert late == LateClick(labelled.key, 1) and not np.frombuffer(labelled.examples, EXAMPLE)["label"].any()


def test_the_shadow_counts_late_clicks_and_wants_a_good_order_too():
    def is_ahead(wide, lifts, late):
        comparison = OnlineComparison(100)
        examples = np.array([(0, 0, *pair, False) for pair in zip(wide, lifts, strict=True)], EXAMPLE)
        for key in range(150):
            comparison.record(LabelledList(key, 0, 0.0, b"", examples.tobytes(), b"", b""))
            if late:
                comparison.record(LateClick(key, 0))
        return comparison.is_ahead

    assert is_ahead([0, 0], [1, 0], late=True) and not is_ahead([0, 0], [1, 0], late=False)
    assert not is_ahead([5, 4], [-5.1, -4], late=True)  # better calibrated, but in the wrong order


def test_when_it_is_off_no_example_is_made():
    recommender, recorded = ingested([], "events"), []
    recommender.runtime.scorer.models.listeners.append(recorded.append)
    recommender.ingest(visits(0, 20))
    assert recorded and not any(isinstance(change, LabelledList) for change in recorded)
    assert recommender.runtime.scorer.deep is None


def test_serving_needs_no_torch():
    code = (
        "import sys, freshrec.ranking.deep.ranker, freshrec.streams.runtime.model_manager as models;"
        "assert models.MODELS and 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_worker_a_trainer_and_a_server_bring_it_into_service(cluster, tmp_path):
    cluster.deep = make_settings({"deep": DEEP | {"every": "0s"}}).deep
    cluster.kafka.partitions, cluster.embedding.enabled, cluster.blend.budget = 2, False, 0
    port, starts = free_port(), iter(range(0, 30_000, 100))
    with Cluster(cluster, tmp_path) as running, Client(f"http://127.0.0.1:{port}") as client:
        for command in (["worker"], ["trainer"], ["serve", "--port", str(port), "--processes", "1"]):
            running.start(*command)

        def is_served():
            start = next(starts)
            running.send(visits(start, start + 100))
            running.drain()
            return margins(client).mean() > 0.15

        eventually(lambda: client.trending() is not None, 300, "the server answering")
        eventually(is_served, 120, "the deep ranker serving")
        assert ids(client.rank("new", ["i1", "i0"], context={"city": "c0"})) == ["i0", "i1"]
