"""One interface to a site that is embedded, or scaled out on real Kafka and Redis, so that a case runs on both."""

import threading
from contextlib import ExitStack, closing, contextmanager

import msgspec
import pytest

from freshrec.core.config import make_settings
from freshrec.core.intake import check_events
from freshrec.core.methods import QueryMethods
from freshrec.core.queries import check_query
from freshrec.importing.sources.topic import topic_mappers
from freshrec.serving.answers import Answers
from freshrec.serving.http.access import Caller
from freshrec.serving.http.service import Service
from freshrec.streams.runtime.embedded import EmbeddedRuntime
from freshrec.streams.runtime.scaled import ScaledRuntime
from freshrec.streams.runtime.worker import Worker
from tools.cluster import Cluster, eventually


class Site(QueryMethods):
    """Events are taken as over HTTP, and queries reflect them on return."""

    def __init__(self, runtime, service, settle=lambda: None):
        self.runtime, self._service, self._settle, self._answers = runtime, service, settle, Answers(runtime)
        self.item, self.user = self._answers.item, self._answers.user
        service.open(self._answers)

    def ingest(self, *batches, is_admin=True):
        """Each batch has arrived before the next is sent."""
        caller = Caller(frozenset({"admin" if is_admin else "feedback"}))
        for events in batches:
            assert check_events(events, self.runtime.settings.weights).rejected == []
            receipt = self._service._ingest(msgspec.json.encode(events), caller)
            self._settle()
        return receipt

    def ingest_public(self, *batches):
        return self.ingest(*batches, is_admin=False)

    def history(self, user):
        return [entry["item"] for entry in (self.user(user) or {"history": []})["history"]]

    def _ask(self, kind, options):
        return self._answers.answer(check_query(kind, options))


@contextmanager
def _worker(settings):
    stop = threading.Event()
    thread = threading.Thread(target=Worker(settings, topic_mappers(settings), stop).run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def scaled_runtime(settings, cluster, folder):
    """Gives a server's runtime beside a worker, and a function that waits until it has every event so far."""
    settings.kafka, settings.redis = cluster.kafka, cluster.redis
    with Cluster(settings, folder) as running, _worker(settings):
        running.drain()
        with ScaledRuntime(settings) as runtime:

            def settle():
                running.drain()
                eventually(lambda: runtime._replica and runtime._replica.position == running.store.head())

            yield runtime, settle


@pytest.fixture(params=["embedded", "scaled"])
def open_site(request, tmp_path):
    """Gives a function from settings to a site."""
    cluster = request.getfixturevalue("cluster") if request.param == "scaled" else None

    def opened(**tree):
        settings = make_settings(tree)
        service = stack.enter_context(closing(Service(settings)))
        if cluster is None:
            return Site(stack.enter_context(EmbeddedRuntime(settings, tmp_path / "data")), service)
        runtime, settle = stack.enter_context(scaled_runtime(settings, cluster, tmp_path))
        return Site(runtime, service, settle)

    with ExitStack() as stack:
        yield opened
