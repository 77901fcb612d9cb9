"""The `embedding` channel, through the public interface."""

import gc
import os
import subprocess
import sys
import threading
import time
from contextlib import closing

import numpy as np
import pytest

from freshrec import Recommender
from freshrec.core.config import make_settings
from freshrec.core.intake import check_events
from freshrec.core.ports import Commit
from freshrec.streams.runtime.model_manager import ModelManager
from freshrec.streams.runtime.trainer import TrainerRuntime
from freshrec.streams.runtime.writer import Writer
from freshrec.streams.stores.model_store import fetch, label_of
from freshrec.streams.stores.redis_store import RedisStore
from freshrec.streams.stores.replica import Replica
from freshrec.training.tower_trainer import TowerTrainer
from tests.support import T0, click, ids, ingested, item

TOPICS = ["sea", "hill", "town", "farm"]
QUICK = {"batch": 128, "every": "0s"}


def site(clicks=3072, described=True):
    """Each user keeps to one topic of 20 items."""
    random = np.random.default_rng(0)
    events = [item(f"{topic}{n}", T0, topic=topic) for topic in TOPICS for n in range(20)] if described else []
    users, picks = random.integers(600, size=clicks), random.integers(20, size=clicks)
    pairs = enumerate(zip(users, picks, strict=True))
    return events + [click(f"u{user}", f"{TOPICS[user % 4]}{n}", T0 + at) for at, (user, n) in pairs]


def trained(events, **embedding):
    return ingested(events, "events", embedding=QUICK | embedding, blend={"budget": 0})


def recalled(recommender, recent, n=10, **options):
    return ids(recommender.recall(None, recent=recent, n=n, channels=["embedding"], **options))


def status(recommender):
    return recommender.runtime.scorer.models.attachments["embedding"].status()


def eventually(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    "choice",
    [{}, {"loss": "bpr"}, {"loss": "hinge"}, {"similarity": "cosine"}, {"hard": 0.01, "downsample": 0.01}],
    ids=str,
)
def test_learns_topics_from_clicks_alone(choice):
    found = recalled(trained(site(described=False), passes=4, **choice), ["sea1", "sea2"])
    assert sum(name.startswith("sea") for name in found) >= 9


def test_an_item_with_no_clicks_reaches_its_readers_at_once():
    recommender = trained(site())
    recommender.ingest([item("new", topic="hill")])
    assert "new" in recalled(recommender, ["hill1"], n=25)
    assert "new" not in recalled(recommender, ["sea1"], n=15)


@pytest.mark.parametrize(
    ("source", "near", "far"),
    [
        ({"title": "Tide tables"}, {"title": "tides, tabled"}, {"title": "Quiz show"}),
        ({"title": "北京天气预报"}, {"title": "上海天气预报"}, {"title": "足球比赛结果"}),
        ({"embedding": [1, 0, 0.1] * 50}, {"embedding": [2, 0.1, 0] * 50}, {"embedding": [0, 1, 0] * 50}),
    ],
)
def test_content_makes_items_similar_before_any_training(source, near, far):
    recommender = trained([item("a", **source), item("b", **near), item("c", **far)])
    assert ids(recommender.similar("a", n=1)) == ["b"]


def test_context_and_a_supplied_vector_steer_a_user_with_no_history():
    events = [{"type": "user", "user": f"v{n}", "fields": {"embedding": [1, (-1) ** n]}} for n in range(1002)]
    for n in range(1000):
        events += [click(f"v{n}", f"{TOPICS[n % 2]}{n // 2 % 5}", T0 + n)]
        events += [click(f"c{n}", f"{TOPICS[2 + n % 2]}{n // 2 % 5}", T0 + n, context={"place": n % 2})]
    with Recommender("data", clock="events", settings={"embedding": QUICK | {"passes": 8}}) as first:
        first.ingest(events[:1002])
    with Recommender("data", clock="events", settings=first.settings) as recommender:
        recommender.ingest(events[1002:] + events[:100])
        for side in (0, 1):
            by_vector = ids(recommender.recall(f"v{1000 + side}", n=3, channels=["embedding"]))
            assert {name[:-1] for name in by_vector} == {TOPICS[side]}
            assert {name[:-1] for name in recalled(recommender, [], 3, context={"place": side})} == {TOPICS[2 + side]}


def test_hidden_items_leave_and_a_narrow_filter_fills_the_list():
    others = [item(f"x{n}", T0, topic="misc", shelf=f"s{n % 100}") for n in range(1500)]
    recommender = trained(others + site(), exact_below=256)
    assert status(recommender)["index"] == "ivf"
    first, second = recalled(recommender, ["sea1"], 2)
    recommender.ingest([item(first, hidden=True), {"type": "delete_item", "item": second}])
    assert not {first, second} & set(recalled(recommender, ["sea1"], 50))
    assert set(recalled(recommender, ["sea1"], 15, filter={"shelf": "s7"})) == {f"x{n}" for n in range(7, 1500, 100)}


def test_a_replay_repeats_whatever_the_batch_size_and_the_queries():
    events, whole, pieces = site(), trained(site()), trained([])
    for start in range(0, len(events), 333):
        pieces.ingest(events[start : start + 333])
        recalled(pieces, ["sea1"])
    assert status(whole)["version"] > 0
    assert whole.recall("u5", channels=["embedding"]).items == pieces.recall("u5", channels=["embedding"]).items


@pytest.mark.parametrize("damage", [np.nan, -30.0])
def test_a_broken_or_worse_model_is_not_published(monkeypatch, damage):
    recommender = trained(site())
    before = status(recommender)["version"]

    def harm(self, tape, data, batches):
        tape.weights.dense["linear"] *= damage
        return iter(())

    monkeypatch.setattr(TowerTrainer, "losses", harm)
    recommender.ingest([event | {"user": f"w{event['user']}"} for event in site(described=False)])
    assert status(recommender)["version"] == before
    assert recalled(recommender, ["sea1"], 1)[0].startswith("sea")


def test_the_model_survives_a_restart():
    with Recommender("data", clock="events", settings={"embedding": QUICK}) as recommender:
        recommender.ingest(site())
        before = status(recommender)["version"], recalled(recommender, ["sea1"])
    with Recommender("data", clock="events") as recommender:
        assert (status(recommender)["version"], recalled(recommender, ["sea1"])) == before


def test_a_restart_makes_up_the_training_that_an_import_outran():
    with Recommender("data", clock="events", settings={"embedding": QUICK}) as early:
        early.ingest(site())
        version = status(early)["version"]
    with Recommender("data", settings={"embedding": {"enabled": False}}) as bulk:
        bulk.ingest(click(f"late{n % 300}", f"new{n % 7}") for n in range(900))
    with Recommender("data", settings={"embedding": QUICK}) as later:
        eventually(lambda: status(later)["version"] > version)
        assert status(later)["items"] == 87


def test_training_in_the_background_ends_with_its_recommender():
    before = set(threading.enumerate())
    recommender = ingested(site(), embedding=QUICK, blend={"budget": 0})
    threads = set(threading.enumerate()) - before
    served = recommender.runtime.scorer.models.attachments["embedding"]
    eventually(lambda: served.number > 0)
    assert recalled(recommender, ["sea1"], 1)[0].startswith("sea")
    del recommender
    eventually(lambda: gc.collect() >= 0 and not any(thread.is_alive() for thread in threads))


def test_a_late_trainer_learns_from_the_store_and_a_server_loads_its_version():
    with Recommender("data", settings={"embedding": {"enabled": False}, "blend": {"budget": 0}}) as writer:
        writer.ingest(site())
    with Recommender("data", settings=writer.settings) as idle:
        settings, store, stop = make_settings({"embedding": QUICK}), idle.runtime.store, threading.Event()
        models, server = Replica(settings, store).models, ModelManager(settings, store, threading.RLock(), "elsewhere")
        server.attach(models)
        trainer = TrainerRuntime(settings, store)
        thread = threading.Thread(target=trainer.run, args=[stop])
        thread.start()
        try:
            eventually(lambda: models.attachments["embedding"].number > 0)
        finally:
            stop.set()
            thread.join()
            server.close()
    assert models.attachments["embedding"].status()["items"] == 80
    assert trainer.metrics()["embedding_version"] >= 1


def test_torch_and_faiss_are_not_imported_until_there_is_work():
    code = "import sys, freshrec; freshrec.Recommender().close(); print({'torch', 'faiss'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_the_trainer_command_publishes_through_redis_and_stops_on_sigterm(redis_server):
    settings = make_settings({"redis": {"url": redis_server.url, "prefix": "towers"}, "blend": {"budget": 0}})
    command = [sys.executable, "-m", "freshrec", "trainer", "--redis", redis_server.url]
    with (
        closing(RedisStore(settings.redis)) as store,
        subprocess.Popen(command, env=os.environ | {"FRESHREC_REDIS_PREFIX": "towers"}) as process,
    ):
        try:
            writer, events = Writer(settings, store), check_events(site(), frozenset(settings.weights)).events
            writer.step(events, [event.time for event in events])
            writer.write(writer.fill(Commit()))
            eventually(lambda: label_of(store, "embedding") or process.poll() is not None)
        finally:
            process.terminate()
        assert process.wait() == 0
        assert np.count_nonzero(fetch(store, "embedding", label_of(store, "embedding")).state["keys"]) == 80
