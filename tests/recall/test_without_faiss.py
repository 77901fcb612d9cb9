"""What runs on macOS, where Faiss must stay out of a process with torch. Here that path is forced on any system."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshrec.core.settings.neural import EmbeddingSettings
from freshrec.recall.two_tower import index
from freshrec.recall.two_tower.index import KINDS, ExactSearch, Index
from tools.cluster import ROOT

EMBEDDED = """
from freshrec import Recommender
from tests.recall.test_tree import visits
settings = {"embedding": {"batch": 128, "hard": 0.5}}
with Recommender("data", clock="events", settings=settings) as site:
    site.ingest(visits())
with Recommender("data", clock="events", settings=settings) as site:
    assert site.runtime.scorer.models.attachments["embedding"].number
    found = site.recall(recent=["5-0", "5-1"], channels=["embedding"], n=3).items
    assert [entry.item[:2] for entry in found] == ["5-"] * 3, found
"""
TRAINER = """
import threading
from freshrec.core.config import make_settings
from freshrec.core.intake import check_events
from freshrec.core.ports import Commit
from freshrec.streams.stores.redis_store import RedisStore
from freshrec.streams.runtime.trainer import TrainerRuntime
from freshrec.streams.runtime.writer import Writer
from tests.recall.test_tree import visits
from tools.cluster import eventually
settings = make_settings({"redis": {"url": sys.argv[1], "prefix": "without-faiss"}})
store, stop, events = RedisStore(settings.redis), threading.Event(), check_events(visits(), settings.weights).events
writer, trainer = Writer(settings, store), TrainerRuntime(settings, store)
writer.step(events, [event.time for event in events])
writer.write(writer.fill(Commit()))
threading.Thread(target=trainer.run, args=[stop], daemon=True).start()
eventually(lambda: trainer.metrics().get("embedding_version"), 300)
stop.set()
"""


@pytest.mark.parametrize("code", [EMBEDDED, TRAINER], ids=["embedded", "trainer"])
def test_a_process_that_trains_never_imports_faiss(code, redis_server):
    forced = "import sys, freshrec.recall.two_tower.index as index; index.USES_FAISS = False"
    forced += f"; sys.path.append({str(ROOT)!r})"
    command = [sys.executable, "-c", f"{forced}{code}print({{'torch', 'faiss'}} & set(sys.modules))", redis_server.url]
    assert subprocess.check_output(command, text=True) == "{'torch'}\n"


@given(st.integers(1, 40), st.integers(1, 50), st.integers(0, 1000))
def test_exact_search_gives_the_best_first_and_pads_with_minus_one(size, k, seed):
    random = np.random.default_rng(seed)
    vectors, queries = random.normal(size=(size, 5)), random.normal(size=(3, 5))
    for found, query in zip(ExactSearch(vectors).search(queries, k), queries, strict=True):
        assert found.tolist() == [*sorted(range(size), key=lambda place: -vectors[place] @ query), *[-1] * k][:k]


@pytest.mark.skipif(not index.USES_FAISS, reason="it builds a Faiss index in this process")
@pytest.mark.parametrize("kind", KINDS)
def test_an_index_stored_on_one_system_loads_on_the_other(kind, monkeypatch):
    vectors = np.random.default_rng(0).normal(size=(600, 9)).astype(np.float32)
    stored = Index.build(vectors, lambda: vectors[:5], EmbeddingSettings(index=kind, exact_below=256)).dump()
    with monkeypatch.context() as macos:
        macos.setattr(index, "USES_FAISS", False)
        macos.setitem(sys.modules, "faiss", None)  # so that an import fails
        stored = Index.loaded(stored, 1).dump()
    assert np.array_equal(stored["vectors"], vectors)
    assert Index.loaded(stored, 1).search(vectors[:1], 1).item() == np.argmax(vectors @ vectors[0])
