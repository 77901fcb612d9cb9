"""Kafka and Redis themselves fail. Each test has servers of its own for that."""

import shutil
from contextlib import closing

import httpx
import pytest
import redis

from freshrec.core.errors import StateError, Unavailable
from freshrec.core.intake import check_events
from freshrec.core.queries import check_query
from freshrec.core.settings.section import Seconds
from freshrec.serving.answers import Answers
from freshrec.streams.runtime.scaled import ScaledRuntime
from tests.support import click, ids, item
from tools.cluster import Cluster, Feed, eventually, known_stream
from tools.sentinel import ReplicatedRedis
from tools.services import Kafka, Redis, free_port

COMPACTING = "tests.streams.runtime.dying_worker"


@pytest.fixture
def own_redis(cluster, compiled, tmp_path):
    with Redis(tmp_path / "redis") as server:
        cluster.redis.url = server.url
        with Cluster(cluster, tmp_path) as running:
            yield server, running


def clicks_seen_by(runtime):
    with runtime.lock:
        return runtime.scorer.models.feedback_count


def recommend(runtime, user):
    return Answers(runtime).answer(check_query("recommend", {"user": user}))


def test_while_redis_restarts_a_server_answers_unpersonalised_and_says_so(own_redis):
    server, running = own_redis
    workers = running.start(), running.start()
    running.wait_for_shares(*workers)
    with ScaledRuntime(running.settings) as runtime:
        with Feed(running, users=50, limit=20_000) as feed:
            eventually(lambda: clicks_seen_by(runtime) > 500 and recommend(runtime, "u1").known_user)
            server.kill()
            result = recommend(runtime, "u1")
            assert (result.degraded, result.known_user, len(result.items)) == (True, False, 10)
            assert "Redis" in runtime.health().problem
            feed.wait_for(1000)
            server.start()
            eventually(lambda: recommend(runtime, "u1").known_user)
        running.assert_exact(feed.sent)
        eventually(lambda: clicks_seen_by(runtime) == len(feed.sent))


def test_redis_rolled_back_to_an_earlier_state(own_redis, tmp_path):
    server, running = own_redis
    running.start(module=COMPACTING), running.start(module=COMPACTING)
    with ScaledRuntime(running.settings) as runtime:
        with Feed(running) as feed:
            eventually(lambda: clicks_seen_by(runtime) > 1000)
            shutil.copytree(server.folder, tmp_path / "earlier")
            then = clicks_seen_by(runtime)
            eventually(lambda: clicks_seen_by(runtime) > then + 3000)
            server.kill()
            shutil.rmtree(server.folder)
            shutil.copytree(tmp_path / "earlier", server.folder)
            server.start()
        running.assert_exact(feed.sent)
        eventually(
            lambda: clicks_seen_by(runtime) == len(feed.sent) and runtime._replica.position == running.store.head()
        )


def test_every_process_follows_a_failover_through_sentinel(cluster, compiled, tmp_path):
    with ReplicatedRedis(tmp_path) as servers:
        cluster.redis.url, port = servers.url, free_port()
        with Cluster(cluster, tmp_path) as running, ScaledRuntime(cluster) as runtime:
            processes = running.start(), running.start(), running.start("trainer", "--port", str(port))
            running.wait_for_shares(*processes[:2])
            with Feed(running, users=50, limit=20_000) as feed:
                eventually(lambda: clicks_seen_by(runtime) > 500)
                servers.fail_over()
                feed.limit += 1000
                feed.wait_for(1000)
            running.assert_exact(feed.sent)
            eventually(lambda: clicks_seen_by(runtime) == len(feed.sent) and recommend(runtime, "u1").known_user)
            eventually(lambda: httpx.get(f"http://127.0.0.1:{port}/readyz").status_code == 200)
            assert [process.poll() for process in processes] == [None] * 3


def test_the_trainer_outlasts_redis_and_serving_outlasts_the_trainer(own_redis):
    server, running = own_redis
    running.settings.embedding.every = Seconds(0)
    port = free_port()
    _, trainer = running.start(), running.start("trainer", "--port", str(port))
    with ScaledRuntime(running.settings) as runtime:
        towers = runtime.scorer.models.attachments["embedding"]
        running.send([item("i1", title="Tide tables for the north coast"), *known_stream(2000)])
        eventually(lambda: towers.number > 0, 300)
        server.kill()
        eventually(lambda: httpx.get(f"http://127.0.0.1:{port}/readyz").status_code == 503)
        server.start()
        before = towers.number
        running.send(known_stream(3000, start=2000))
        eventually(lambda: runtime.scorer.models.attachments["embedding"].number > before)
        assert "freshrec_embedding_age_seconds" in httpx.get(f"http://127.0.0.1:{port}/metrics").text

        trainer.kill()
        running.send([item("new", title="Tide tables for the north coast")])
        query = check_query(
            "recall", {"recent": "i1", "channels": "embedding", "filter": {"title": "Tide tables for the north coast"}}
        )
        eventually(lambda: ids(Answers(runtime).answer(query)) == ["new"])
        assert runtime.scorer.models.attachments["embedding"].status()["age_seconds"] > 0


def test_a_worker_pauses_while_redis_is_full(own_redis):
    server, running = own_redis
    worker, events = running.start(), known_stream(6000)
    running.send(events[:1000])
    running.drain()
    with closing(redis.Redis.from_url(server.url)) as client:
        client.config_set("maxmemory", client.info("memory")["used_memory"] // 2)
        running.send(events[1000:])
        eventually(lambda: "nearly full" in running.output(worker))
        assert not running.is_drained()
        client.config_set("maxmemory", 0)
    running.assert_exact(events)


def test_a_redis_that_may_evict_is_refused(own_redis):
    server, running = own_redis
    with closing(redis.Redis.from_url(server.url)) as client:
        client.config_set("maxmemory-policy", "allkeys-lru")
    with pytest.raises(StateError, match="noeviction"):
        ScaledRuntime(running.settings)
    assert running.start().wait(60) == 1


def test_a_server_paused_until_the_changelog_was_trimmed_reloads(running):
    running.start(module=COMPACTING)
    with ScaledRuntime(running.settings) as runtime:
        with Feed(running) as feed:
            eventually(lambda: clicks_seen_by(runtime) > 500)
            with runtime.lock:
                before = runtime.scorer
                far = runtime._replica.position.number + 20
                eventually(lambda: (kept := running.store.entries(0)) and kept[0].position.number > far)
        running.assert_exact(feed.sent)
        eventually(lambda: clicks_seen_by(runtime) == len(feed.sent))
        assert runtime.scorer is not before


def test_while_kafka_restarts_a_server_answers_and_acknowledges_nothing(cluster, compiled, tmp_path):
    with Kafka(tmp_path / "kafka") as broker:
        cluster.kafka.servers = broker.address
        with Cluster(cluster, tmp_path) as running, ScaledRuntime(cluster) as runtime:
            worker, events = running.start(), known_stream(4000)
            runtime.ingest(check_events(events[:2000], cluster.weights), "test")
            eventually(lambda: clicks_seen_by(runtime) == 2000)
            broker.kill()
            with pytest.raises(Unavailable, match="Kafka"):
                runtime.ingest(check_events([click("refused", "a")], cluster.weights), "test")
            assert recommend(runtime, "u1").known_user
            broker.start()
            eventually(lambda: runtime.health().problem is None)
            runtime.ingest(check_events(events[2000:], cluster.weights), "test")
            running.assert_exact(events)
            assert worker.poll() is None
