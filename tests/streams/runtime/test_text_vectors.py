"""Text vectors are made once and stored, and give way to another model's only when those are whole."""

import shutil
import threading
from pathlib import Path

import pytest
from msgspec.structs import replace

from freshrec import Recommender
from freshrec.core.config import make_settings
from freshrec.core.errors import Unavailable
from freshrec.core.settings.text import TextSettings
from freshrec.online_models.shared import SharedModels
from freshrec.recall.text.encoder import TextEncoder
from freshrec.serving.http.service import Service
from freshrec.streams.admin.backup import back_up, restore
from freshrec.streams.runtime.scaled import ScaledRuntime
from freshrec.streams.runtime.text_manager import TextOutput
from tests.recall.text.test_meaning import SHOP, shop, wait_for_vectors
from tests.sites import Site, _worker
from tests.support import ids, item, model_folder
from tools.cluster import eventually

COUCH = ["shirt", "sofa", "armchair"]


class Embedded(list):
    """The texts of items that have been embedded. Those of a model with a prefix wait for `gate`."""

    gate: threading.Event


@pytest.fixture
def embedded(monkeypatch):
    texts, items = Embedded(), TextEncoder.items
    texts.gate = threading.Event()

    def noting(encoder, batch):
        if hasattr(encoder, "unrelated"):  # it has loaded
            if encoder.model.item_prefix:
                assert texts.gate.wait(300)
            texts.extend(batch)
        return items(encoder, batch)

    monkeypatch.setattr(TextEncoder, "items", noting)
    yield texts
    texts.gate.set()


def status(site):
    return site.runtime.scorer.models.attachments["text"].status()


def fill(folder, model):
    with Recommender(folder, settings={"text": {"model": model}}) as site:
        site.ingest(shop())
        wait_for_vectors(site, len(SHOP))


def test_each_text_is_embedded_once_through_restarts_and_backups(text_model, embedded):
    settings = {"text": {"model": text_model}}
    fill("data", text_model)
    with Recommender("data") as plain:
        assert ids(plain.search("couch")) == ["shirt"]
        plain.ingest(item("added", title="Teapot"))
    back_up(make_settings({"data": "data"}), Path("backup"))
    restore(make_settings({"data": "copy"}), Path("backup"))
    for folder in ("data", "copy"):
        with Recommender(folder, settings=settings) as site:
            assert ids(site.search("couch")) == COUCH
            site.ingest([item("sofa", price=9), item("twin", title=SHOP["tea"])])
            wait_for_vectors(site, len(SHOP) + 2)
    assert sorted(embedded) == sorted([*SHOP.values(), "Teapot", "Teapot"])


def test_vectors_reach_the_store_of_a_site_that_stays_open(text_model, monkeypatch):
    monkeypatch.setattr("freshrec.streams.runtime.text_manager.SAVE_SECONDS", 0.2)

    def is_in_a_backup():
        shutil.rmtree("copy", ignore_errors=True)
        back_up(make_settings({"data": "data"}), Path("backup"))
        restore(make_settings({"data": "copy"}), Path("backup"))
        with Recommender("copy") as copy:
            return [len(each.table) for each in copy.runtime.scorer.models.text_vectors.generations] == [len(SHOP)]

    with Recommender("data", settings={"text": {"model": text_model}}) as site:
        site.ingest(shop())
        eventually(is_in_a_backup)


def test_ingest_and_queries_do_not_wait_for_the_model(text_model, embedded):
    with Recommender(settings={"text": {"model": text_model, "item_prefix": "item: "}}) as site:
        site.ingest(shop())
        assert ids(site.search("couch")) == ["shirt"] and not embedded
        embedded.gate.set()
        eventually(lambda: "sofa" in ids(site.search("couch")))


def test_the_old_vectors_serve_until_the_new_model_is_through(text_model, embedded):
    fill("data", text_model)
    folder = str(model_folder(text_model, "model"))
    settings = {"text": {"model": folder, "item_prefix": "item: ", "query_prefix": "item: "}}
    with Recommender("data", settings=settings) as site:
        assert ids(site.search("couch")) == COUCH and ids(site.similar("sofa"))[0] == "armchair"
        assert status(site)["model"] == text_model
        embedded.gate.set()
        eventually(lambda: status(site) == {"model": folder, "items": len(SHOP)})
        assert "sofa" in ids(site.search("couch"))
        eventually(lambda: site.runtime.scorer.models.attachments["text"].other is None)
    assert sorted(embedded) == sorted(2 * [*SHOP.values()])


def test_without_the_old_model_search_goes_by_words_meanwhile(text_model, embedded, caplog):
    fill("data", str(model_folder(text_model, "model")))
    shutil.rmtree("model")
    with Recommender("data", settings={"text": {"model": text_model, "item_prefix": "item: "}}) as site:
        assert ids(site.search("couch")) == ["shirt"] and ids(site.similar("sofa"))[0] == "armchair"
        assert "model is gone" in caplog.text
        embedded.gate.set()
        eventually(lambda: "sofa" in ids(site.search("couch")))


def test_a_change_of_fields_embeds_only_the_texts_that_change(text_model, embedded):
    with Recommender("data", clock="events", settings={"text": {"model": text_model}}) as site:
        site.ingest([item("a", title="Oslo", kind="sofa"), item("b", title="Tea")])
        assert ids(site.search("couch")) == ["a"]
    with Recommender("data", clock="events", settings={"text": {"model": text_model, "fields": []}}) as site:
        assert ids(site.search("couch")) == []
    assert embedded == ["Oslo. sofa", "Tea", "Oslo"]


def test_items_are_embedded_again_if_their_vectors_were_refused(text_model):
    with Recommender(settings={"text": {"model": text_model}}) as site:
        manager, refused = site.runtime._neural.text, []
        output = manager.output

        def refuse(change):
            refused.extend(change.items)
            raise Unavailable("the store is down")

        manager.output = TextOutput(refuse)
        site.ingest(shop())
        eventually(lambda: set(refused) == set(SHOP))
        manager.output = output
        wait_for_vectors(site, len(SHOP))


def test_the_old_copy_of_the_models_answers_while_a_reloaded_one_is_prepared(text_model):
    with Recommender(clock="events", settings={"text": {"model": text_model}}) as site:
        site.ingest(shop())
        site.runtime._neural.text.attach(SharedModels(site.settings))
        assert ids(site.search("couch")) == COUCH


def test_scaled_out_one_worker_embeds_and_redis_keeps_the_vectors(cluster, text_model, embedded):
    settings = replace(cluster, text=TextSettings(text_model))
    with ScaledRuntime(settings) as runtime:
        site = Site(runtime, Service(settings))
        with _worker(settings), _worker(settings):
            site.ingest(shop())
            eventually(lambda: ids(site.search("couch")) == COUCH and status(site)["items"] == len(SHOP))
        back_up(settings, Path("backup"))
        restore(make_settings({"data": "copy"}), Path("backup"))
        with Recommender("copy", settings={"text": {"model": text_model}}) as copy:
            assert ids(copy.search("couch")) == COUCH
        assert set(embedded) == set(SHOP.values())

        embedded.clear()
        folder = str(model_folder(text_model, "model"))
        with _worker(replace(cluster, text=TextSettings(folder, item_prefix="item: "))):
            assert ids(site.search("couch")) == COUCH
            embedded.gate.set()
            eventually(lambda: status(site) == {"model": folder, "items": len(SHOP)})
            eventually(lambda: "sofa" in ids(site.search("couch")))  # the server has loaded the workers' model
        assert sorted(embedded) == sorted(SHOP.values())
