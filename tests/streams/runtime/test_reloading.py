"""A reload replaces all the shared models, and servers and workers seldom collect garbage by themselves."""

import gc
import threading
import weakref
from contextlib import closing

import pytest

from freshrec.streams.runtime.model_manager import ModelManager
from freshrec.streams.runtime.scaled import ScaledRuntime
from freshrec.streams.runtime.worker import Worker
from tools.cluster import eventually


@pytest.fixture(autouse=True)
def no_collections():
    gc.disable()
    yield
    gc.enable()


def test_a_server_frees_the_models_that_it_replaces(cluster):
    with ScaledRuntime(cluster) as runtime:
        first = weakref.ref(runtime.scorer.models)

        def reloads_and_is_freed():
            runtime._replica = None
            return first() is None

        eventually(reloads_and_is_freed, 10)


def test_a_worker_frees_the_models_that_it_replaces(cluster):
    worker = Worker(cluster, {}, threading.Event())
    worker._neural = ModelManager(cluster, worker.store, threading.RLock(), "elsewhere")
    with closing(worker.store), closing(worker._log), closing(worker._neural):
        first = weakref.ref(eventually_loaded(worker).writer.replica.models)

        def reloads_and_is_freed():
            worker._reloader.state = None
            eventually_loaded(worker)
            return first() is None

        eventually(reloads_and_is_freed, 10)


def eventually_loaded(worker):
    eventually(worker._loaded)
    return worker._shards
