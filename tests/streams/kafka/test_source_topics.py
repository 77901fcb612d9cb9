"""A compacted Avro topic, from real Kafka and Apicurio through a worker to Redis."""

import json
from contextlib import closing

import httpx
import pytest
from kafka import KafkaAdminClient

from freshrec.core.settings.sources import SourceSettings
from freshrec.importing.sources.topic import topic_mappers
from freshrec.streams.admin.export import export_events
from freshrec.streams.stores.replica import Replica
from tests.conftest import serving
from tests.registry_support import T0, Gateway, avro, avro_record, framed
from tests.support import click
from tools.cluster import eventually, expected_counts, plain_producer, stored_counts
from tools.registry import Apicurio
from tools.services import HOST, free_port

KEY, VALUE = avro_record("shop.Key", sku="string"), avro_record("shop.Product", sku="string", name="string")


@pytest.fixture
def registry(tmp_path):
    yield from serving(Apicurio(tmp_path / "apicurio"))


def test_a_failing_registry_pauses_only_its_topic_and_then_nothing_is_lost(running, registry, monkeypatch):
    settings, port = running.settings, free_port()
    topic = settings.kafka.sibling_topic("products")
    with closing(KafkaAdminClient(bootstrap_servers=settings.kafka.servers)) as admin:
        compacted = {"num_partitions": 1, "configs": {"cleanup.policy": "compact"}}
        admin.create_topics({topic: compacted}, wait_for_metadata=True)
    key_id, value_id = registry.register("key", json.dumps(KEY)), registry.register("value", json.dumps(VALUE))
    values = {sku: avro(value_id, VALUE, {"sku": sku, "name": "Tea"}) for sku in "abc"}
    records = [("a", values["a"]), ("b", values["b"]), ("x", framed(999, b"")), ("a", None), ("c", values["c"])]
    with closing(plain_producer(settings)) as producer:
        for sku, value in records:
            producer.send(topic, value, key=avro(key_id, KEY, {"sku": sku})).get()

    def catalogue():
        return sorted(Replica(settings, running.store).models.catalogue.visible())

    monkeypatch.setenv("REGISTRY_PASSWORD", "hunter2")
    with Gateway(registry.url, b"me:hunter2") as gateway:
        settings.sources = {
            "products": SourceSettings(
                topic=topic,
                type="item",
                map={"item": "sku", "fields.title": "name"},
                registry=gateway.url,
                registry_username="me",
                registry_password_variable="REGISTRY_PASSWORD",
            )
        }
        gateway.status = 503
        worker = running.start("worker", "--port", str(port))
        eventually(lambda: "answers 503" in running.output(worker), what="the pause")
        clicks = [click("u", "other", T0)]
        running.send(clicks)
        eventually(lambda: stored_counts(settings) == expected_counts(clicks), what="reading the other topic")
        assert catalogue() == [] and not running.is_drained()
        assert "answers 503" in httpx.get(f"http://{HOST}:{port}/readyz").text

        gateway.status = None
        running.assert_exact(clicks)
        assert catalogue() == ["b", "c"]
        eventually(lambda: httpx.get(f"http://{HOST}:{port}/readyz").is_success, what="being ready")
        exported = [
            json.loads(line) for line in b"".join(export_events(settings, topic_mappers(settings))).splitlines()
        ]

    changes = [(event["type"], event["item"]) for event in exported if event["type"] != "click"]
    assert changes == [("item", "a"), ("item", "b"), ("delete_item", "a"), ("item", "c")]
    dead = [settings.kafka.sibling_topic("dead")]
    (rejection,) = (json.loads(r.value) for page in running.log.records(dead) for own in page.values() for r in own)
    assert rejection["place"] == f"{topic}/0 offset 2 #0"
    assert "hunter2" not in running.output(worker) and "reloading" not in running.output(worker)
