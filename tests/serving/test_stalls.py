"""Slow work holds up only the query that needs it. Each test stops that work half way, and asks something else."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import httpx
import pytest

from freshrec.core.config import make_settings
from freshrec.core.intake import check_events
from freshrec.core.ports import Commit
from freshrec.recall.loaded_model import LoadedTowers
from freshrec.serving.answers import Answers
from freshrec.serving.http import service
from freshrec.serving.http.server import Server
from freshrec.streams.runtime import scaled
from freshrec.streams.runtime.writer import Writer
from freshrec.streams.stores.redis_store import RedisStore
from tests.serving_support import SITE
from tests.support import T0
from tools.cluster import eventually
from tools.sentinel import client_of
from tools.services import HOST, Redis, free_port


@pytest.fixture
def threads():
    with ThreadPoolExecutor() as threads:
        yield threads


@pytest.fixture
def scaled_site(redis_server, tmp_path, monkeypatch):
    """A server on a Redis of its own. Queries need no Kafka."""
    monkeypatch.setattr(scaled, "USER_TIMEOUT", 300)
    with ExitStack() as stack:
        redis = stack.enter_context(Redis(tmp_path / "redis"))
        settings = make_settings(
            {"redis": {"url": redis.url}, "kafka": {"servers": f"{HOST}:{free_port()}"}, "server": {"port": 0}}
        )
        writer = Writer(settings, stack.enter_context(closing(RedisStore(settings.redis))))
        writer.step(events := check_events(SITE, settings.weights).events, [T0] * len(events))
        writer.write(writer.fill(Commit()))
        runtime, server = stack.enter_context(scaled.ScaledRuntime(settings)), stack.enter_context(Server(settings))
        server.service.open(Answers(runtime))
        http = stack.enter_context(httpx.Client(base_url=server.url, timeout=120))
        assert http.get("/v1/recommend?user=bo").json()["known_user"]
        yield redis, runtime, http


def test_a_slow_read_from_redis_holds_up_no_other_query(scaled_site, threads, monkeypatch):
    redis, _, http = scaled_site
    monkeypatch.setattr(service, "USER_TIMEOUT", 300)
    with client_of(redis) as client:
        client.execute_command("CLIENT", "PAUSE", 300_000, "WRITE")  # which holds scripts, such as a user's read
        try:
            waiting = threads.submit(http.get, "/v1/recommend?user=bo")
            eventually(lambda: any(each["cmd"] == "eval" and "b" in each["flags"] for each in client.client_list()))
            assert http.get("/v1/trending").json()["items"] and not waiting.done()
            monkeypatch.setattr(service, "USER_TIMEOUT", 0.05)
            assert http.get("/v1/recommend?user=ann").json()["degraded"]
        finally:
            client.execute_command("CLIENT", "UNPAUSE")
    assert waiting.result().json()["known_user"]


def test_a_server_stays_ready_and_personal_while_it_reloads(scaled_site, monkeypatch):
    _, runtime, http = scaled_site
    assert http.get("/v1/search?text=tide").json()["items"]
    before, install, begun, resume = runtime.scorer, LoadedTowers.install, threading.Event(), threading.Event()

    def slow_install(*arguments):
        begun.set()
        resume.wait(300)
        install(*arguments)

    monkeypatch.setattr(LoadedTowers, "install", slow_install)
    runtime._replica = None
    try:
        assert begun.wait(60)
        assert http.get("/v1/recommend?user=bo").json()["known_user"]
        assert (http.get("/readyz").status_code, runtime.health().problem) == (200, "the models are being reloaded")
    finally:
        resume.set()
    eventually(lambda: runtime.scorer is not before)
    assert http.get("/v1/search?text=tide").json()["items"]
