"""Kafka or Redis loses events. Workers stop until the gap is accepted, and the catalogue survives."""

import shutil
from contextlib import closing

import pytest
import redis
from kafka import TopicPartition

from freshrec.core.errors import StateError
from freshrec.core.events import Event
from freshrec.core.ports import Commit
from freshrec.core.settings.sources import SourceSettings
from freshrec.streams.admin.gaps import accept_gap, begin_rebuild
from freshrec.streams.kafka.catalogue_topic import CatalogueTopic
from freshrec.streams.kafka.topics import register_topics
from freshrec.streams.runtime.writer import Writer
from freshrec.streams.stores.replica import Replica
from tests.streams.runtime.test_worker_faults import admin_of
from tools.cluster import T0, Cluster, eventually, freeze, known_stream, resume
from tools.services import Kafka


def expire(running, topic=None):
    """As retention would."""
    ends = running.log.offsets(running.log.describe([topic or running.settings.kafka.topic]), latest=True)
    with admin_of(running) as admin:
        admin.delete_records({TopicPartition(*partition): end for partition, end in ends.items()})


def flush(running):
    with closing(redis.Redis.from_url(running.settings.redis.url)) as client:
        client.delete(*client.keys(f"{running.settings.redis.prefix}:*"))


def assert_stops(running, worker, cause):
    assert worker.wait(90) == 1
    assert cause in running.output(worker)
    assert "freshrec worker --accept-gap" in running.output(worker)


def test_a_log_that_was_truncated_and_has_grown_again_stops_the_worker(cluster, compiled, tmp_path):
    """The broker comes back with an earlier copy of its data, as a replica that lagged would."""
    cluster.kafka.partitions, events = 1, known_stream(50)
    with Kafka(tmp_path / "kafka") as broker:
        cluster.kafka.servers = broker.address
        with Cluster(cluster, tmp_path) as running:
            worker = running.start()
            running.send_plain(events[:10])
            running.drain()
            shutil.copytree(broker.folder / "data", tmp_path / "earlier")
            running.send_plain(events[10:20])
            running.drain()
            freeze(worker)
            broker.kill()
            shutil.rmtree(broker.folder / "data")
            shutil.copytree(tmp_path / "earlier", broker.folder / "data")
            broker.start()
            eventually(running.log.create_topics)
            running.send_plain(events[20:])
            resume(worker)
            assert_stops(running, worker, "was truncated")
            assert_stops(running, running.start(), "was truncated")
            assert accept_gap(cluster) == {(cluster.kafka.topic, 0): 10}
            running.start()
            running.assert_exact(events)


def test_an_emptied_redis_is_filled_again_only_while_kafka_has_every_event(running):
    events, worker = known_stream(300), running.start()
    running.send(events[:100])
    running.drain()
    flush(running)
    running.send(events[100:200])
    running.assert_exact(events[:200])
    expire(running)
    flush(running)
    assert_stops(running, worker, "would lack the earlier events")
    running.send(events[200:])
    assert_stops(running, running.start(), "would lack the earlier events")
    assert running.start("worker", "--accept-gap").wait(90) == 0
    running.start()
    running.assert_exact(events[200:])


def test_retention_of_records_that_were_read_is_no_gap(running):
    events, worker = known_stream(200), running.start()
    running.send(events[:100])
    running.drain()
    worker.kill()
    expire(running)
    running.send(events[100:])
    assert accept_gap(running.settings) == {}
    running.start()
    running.assert_exact(events)


def test_only_the_first_store_may_begin_in_the_middle_of_a_source(running):
    topic = running.settings.kafka.sibling_topic("site")
    running.log.create({topic: 1})
    running.send_plain(known_stream(5), topic, partitions=1)
    running.settings.sources = {"site": SourceSettings(topic=topic, start="latest")}
    worker = running.start()
    eventually(lambda: "catalogue:0" in running.store.cursors())
    worker.kill()
    worker.wait()
    flush(running)
    with pytest.raises(StateError, match=f"{topic}/0 would be read from offset 5"):
        register_topics(running.settings, running.store, running.log)


def test_the_catalogue_survives_a_rebuild_after_retention(running):
    """The item "old" is in the store before any worker has written the catalogue topic, as after an upgrade."""

    def catalogue():
        models = Replica(running.settings, running.store).models
        return {name: models.item_events(name) for name in models.catalogue.names if name}

    writer = Writer(running.settings, running.store)
    writer.step([Event("item", item="old", time=T0, fields={"title": "Old"})])
    writer.write(writer.fill(Commit()))
    worker = running.start()
    for events in (
        [{"type": "item", "item": name, "time": T0, "fields": {"title": name, "price": 1}} for name in "ab"],
        [{"type": "item", "item": "a", "time": T0 + 1, "fields": {"price": 2}}],
        [{"type": "delete_item", "item": "b", "time": T0 + 2}],
        [{"type": "item", "item": "wide", "time": T0, "fields": {f"f{n}": "x" * 250_000}} for n in range(18)],
    ):
        running.send(events)
        running.drain()
    worker.kill()
    worker.wait()
    before = catalogue()
    assert before.keys() == {"old", "a", "b", "wide"} and all(before.values())
    assert running.log.cleanup_policy(CatalogueTopic(running.log).name) == "compact"
    with pytest.raises(StateError, match="holds state"):
        begin_rebuild(running.settings, partial=True)
    expire(running)
    flush(running)
    with pytest.raises(StateError, match="--partial"):
        begin_rebuild(running.settings, partial=False)
    assert running.start("rebuild", "--partial").wait(90) == 0
    assert catalogue() == before


def test_a_catalogue_topic_that_is_not_compacted_is_refused(running):
    catalogue = CatalogueTopic(running.log)
    running.log.create({catalogue.name: 1})
    with pytest.raises(StateError, match=r"cleanup\.policy"):
        catalogue.create()
