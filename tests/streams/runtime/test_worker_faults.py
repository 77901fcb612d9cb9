"""A known stream, a fault, and then the very counts of an undisturbed run: nothing lost, nothing twice."""

import signal
from contextlib import closing
from itertools import count

import pytest
from kafka import KafkaAdminClient, TopicPartition

from tests.streams.runtime.dying_worker import STEPS
from tests.streams.runtime.test_scaled import values
from tools.cluster import Feed, eventually, freeze, known_stream, resume

DYING = "tests.streams.runtime.dying_worker"


def admin_of(running):
    return closing(KafkaAdminClient(bootstrap_servers=running.settings.kafka.servers))


@pytest.mark.parametrize("step", STEPS)
def test_kill_9_at_each_step(running, step):
    """A second worker is there where the step needs one. Either may be the one that takes snapshots."""
    with_partner = "forward" in step or "inbox" in step
    doomed = running.start(step, module=DYING)
    if with_partner:
        running.wait_for_shares(doomed, running.start())
    sent = []
    for number in count():
        sent += (events := known_stream(200, seed=number, start=len(sent)))
        running.send_plain([*events, b"not an event"])
        eventually(lambda: doomed.poll() is not None or running.is_drained())
        if doomed.poll() is not None:
            break
        assert number < 300, "the worker never reached the step"
    assert doomed.returncode == -signal.SIGKILL
    if not with_partner:
        running.start()
    running.assert_exact(sent)
    assert running.counters()["rejected", "json"] == number + 1


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_commit_fails_while_the_next_events_are_stepped(running, when):
    running.send_plain(sent := known_stream(3000))
    worker = running.start("refused commits", when, module=DYING)
    running.assert_exact(sent)
    assert "refused by the test" in running.output(worker) and worker.poll() is None


def test_a_worker_frozen_past_a_rebalance_cannot_write_what_it_held(running):
    first, second = running.start(), running.start()
    running.wait_for_shares(first, second)
    with Feed(running) as feed:
        feed.wait_for(2000)
        freeze(first)
        running.wait_for_shares(second)
        feed.wait_for(2000)
        resume(first)
        eventually(lambda: len(running.shards_of(second)) < 4)
        feed.wait_for(2000)
    running.assert_exact(feed.sent)
    assert first.poll() is None


def test_workers_join_and_leave_under_load(running):
    with Feed(running) as feed:
        first = running.start(module=DYING)
        running.wait_for_shares(first)
        second, third = running.start(module=DYING), running.start(module=DYING)
        running.wait_for_shares(first, second, third)
        first.terminate()
        running.wait_for_shares(second, third)
        second.kill()
        running.wait_for_shares(third)
    running.assert_exact(feed.sent)
    assert running.store.snapshot() is not None


def test_added_partitions_only_forward(running):
    workers = running.start(), running.start()
    running.wait_for_shares(*workers)
    events = known_stream(4000)
    running.send_plain(events[:2000])
    with admin_of(running) as admin:
        admin.create_partitions({running.settings.kafka.topic: 7})
    eventually(lambda: running.log.create_topics().partitions == 7)
    running.send_plain(events[2000:])
    running.assert_exact(events)
    assert running.store.cursors()["shards"] == "4"


def test_an_offset_that_kafka_no_longer_has_stops_the_worker_until_the_gap_is_accepted(running):
    events, worker = known_stream(30), running.start()
    running.send_plain(events[:10], partitions=running.log.create_topics() and 1)
    running.drain()
    worker.kill()
    running.send_plain(events[10:], partitions=1)
    with admin_of(running) as admin:
        admin.delete_records({TopicPartition(running.settings.kafka.topic, 0): 20})
    stopped = running.start()
    assert stopped.wait(90) == 1
    assert "Kafka no longer has the stored offset" in running.output(stopped)
    assert running.start("worker", "--accept-gap").wait(60) == 0
    running.start()
    running.assert_exact(events[:10] + events[20:])


def test_a_topic_that_was_made_anew_stops_the_worker(running):
    worker = running.start()
    running.send_plain(known_stream(10))
    running.drain()
    with admin_of(running) as admin:
        admin.delete_topics([running.settings.kafka.topic])
        eventually(lambda: running.settings.kafka.topic not in admin.list_topics())
    running.log.create_topics()
    assert worker.wait(90) == 1
    assert "freshrec worker --accept-gap" in running.output(worker)


def test_an_event_on_which_the_engine_raises_is_rejected_alone(running):
    worker, events = running.start("failing", module=DYING), known_stream(100)
    running.send([*events[:50], {"type": "user", "user": "unlucky", "fields": {"age": 1}}, *events[50:]])
    running.assert_exact(events)
    [dead], [kept] = values(running, "dead"), running.store.rejections()
    assert "unlucky" in dead["excerpt"] and dead["reason"] == kept.reason
    assert worker.poll() is None


def test_a_stalled_consumer_is_restarted(running):
    worker = running.start("stall", module=DYING)
    events = known_stream(400)
    for start in range(0, 400, 100):
        running.send_plain(events[start : start + 100])
        running.drain()
    running.assert_exact(events)
    assert "it stalled" in running.output(worker)
