"""Several stores read the same topics under the same prefix, as staging and production might."""

import copy
from contextlib import ExitStack, closing

import pytest
import redis

from freshrec.serving.agent import ServingAgent
from freshrec.serving.answers import Answers
from freshrec.streams.admin.backup import back_up, restore
from freshrec.streams.kafka.deployment import deployment_id
from freshrec.streams.runtime.scaled import ScaledRuntime
from tests.streams.runtime.test_scaled import values
from tests.support import item
from tools.cluster import Cluster, eventually, known_stream


@pytest.fixture
def second(cluster, tmp_path):
    settings = copy.deepcopy(cluster)
    settings.redis.url += "/1"
    (tmp_path / "second").mkdir()
    with Cluster(settings, tmp_path / "second") as started:
        yield started


@pytest.mark.parametrize("origin", ["empty", "a backup", "Redis's own copy"])
def test_each_store_counts_every_event(running, second, tmp_path, origin):
    events = known_stream(2000)
    running.start()
    running.send(events[:500])
    running.drain()
    if origin == "a backup":
        back_up(running.settings, tmp_path / "state.zip")
        restore(second.settings, tmp_path / "state.zip")
        assert deployment_id(second.store) != deployment_id(running.store)
    elif origin == "Redis's own copy":
        with closing(redis.Redis.from_url(running.settings.redis.url)) as client, client.pipeline() as copying:
            for key in client.keys(f"{running.settings.redis.prefix}:*"):
                copying.copy(key, key, destination_db=1)
            copying.execute()
    worker = second.start()
    eventually(lambda: second.shards_of(worker))
    running.send(events[500:])
    running.assert_exact(events)
    second.assert_exact(events)


def test_the_older_store_answers_a_shared_request_topic(running, second, caplog):
    def ask(numbers):
        running.send_plain([{"id": n, "user": "u"} for n in numbers], running.settings.kafka.requests)
        eventually(lambda: {each["id"] for each in values(running, "replies")} >= set(numbers))
        return [len(each["items"]) for each in values(running, "replies") if each["id"] in numbers]

    running.start()
    running.send([item("a")])
    running.drain()
    with ExitStack() as stack:
        runtimes = [stack.enter_context(ScaledRuntime(each.settings)) for each in (running, second)]
        stack.enter_context(ServingAgent(second.settings, Answers(runtimes[1])))
        assert ask(range(8)) == [0] * 8
        stack.enter_context(ServingAgent(running.settings, Answers(runtimes[0])))
        eventually(lambda: any("kafka.request_topic" in getattr(each, "cause", "") for each in caplog.records))
        eventually(lambda: len(running.log.group_clients(running.settings.kafka.sibling_topic("servers"))) == 1)
        assert ask(range(8, 16)) == [1] * 8
