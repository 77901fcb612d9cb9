"""The scaled-out runtime on real Kafka and Redis, with nothing going wrong."""

import json
from collections import Counter
from contextlib import closing

import pytest
from kafka import KafkaAdminClient, KafkaProducer

from freshrec.core.intake import check_events
from freshrec.core.queries import check_query
from freshrec.core.settings.sources import SourceSettings
from freshrec.serving.agent import ServingAgent
from freshrec.serving.answers import Answers
from freshrec.streams.admin.export import export_events
from freshrec.streams.kafka.deployment import deployment_id, worker_group
from freshrec.streams.runtime.scaled import ScaledRuntime
from tests.support import click, ids, impression, ingested, item
from tools.cluster import T0, eventually, expected_counts, known_stream, send_each, stored_counts


def values(running, topic):
    fetches = running.log.records([running.settings.kafka.sibling_topic(topic)])
    return [json.loads(record.value) for fetched in fetches for records in fetched.values() for record in records]


def test_both_runtimes_give_the_same_counts_and_the_same_itemcf(running):
    events = known_stream(5000)
    workers = running.start(), running.start()
    running.wait_for_shares(*workers)
    for start in range(0, len(events), 500):
        running.send(events[start : start + 500])
    running.assert_exact(events)
    embedded = ingested(events)
    with ScaledRuntime(running.settings) as runtime:
        answers = Answers(runtime)
        for name in {event["item"] for event in events}:
            here, there = embedded.item(name), answers.item(name)
            assert there["counts"] == here["counts"]
            scores = [{each["item"]: each["similarity"] for each in side["neighbours"][:10]} for side in (here, there)]
            assert scores[1] == pytest.approx(scores[0], rel=1e-4)
        assert answers.user("u7")["history"] == embedded.user("u7")["history"]


def test_a_click_sent_through_a_server_changes_its_next_list(running):
    running.start()
    with ScaledRuntime(running.settings) as runtime:
        answers = Answers(runtime)
        events = [click(f"{name}{n}", each) for n in range(5) for name in "AB" for each in (name, f"near {name}")]
        assert runtime.ingest(check_events(events, running.settings.weights), "test").accepted == 20
        for name in "AB":
            runtime.ingest(check_events([click(name, name)], running.settings.weights), "test")
            query = check_query("recommend", {"user": name, "n": 1})
            eventually(lambda name=name, query=query: ids(answers.answer(query)) == [f"near {name}"])
        assert eventually(lambda: runtime.health().lag == 0)
        assert runtime.health().delay > 0


def test_events_with_no_key_reach_their_owners_and_a_merge_crosses_workers(running):
    events = known_stream(3000)
    workers = running.start(), running.start()
    running.wait_for_shares(*workers)
    running.send_plain(events)
    running.assert_exact(events)

    running.send([{"type": "merge", "user": "u0", "from": f"u{n}"} for n in range(1, 9)])
    merged = [event | {"user": "u0"} if int(event["user"][1:]) < 9 else event for event in events]
    running.assert_exact(merged)


def test_bad_records_are_rejected_alone_counted_and_kept(running):
    good = known_stream(4)
    lines = json.dumps(good[0]).encode() + b'\n{"type": "click"}\n' + json.dumps(good[1]).encode()
    bad = [
        b"\xff\xfe",
        b"[" * 100_000,
        b"7",
        json.dumps(click("u", "i", "soon")).encode(),
        b'{"type":"(handover)","user":"u"}',
    ]
    worker = running.start()
    running.send_plain([lines, *bad, None, b" ", good[2], good[3]], partitions=running.log.create_topics() and 1)
    running.assert_exact(good)
    dead = values(running, "dead")
    assert [each["reason"].partition(":")[0] for each in dead] == ["user", "json", "json", "event", "time", "type"]
    assert dead[0]["place"].endswith("/0 offset 0 #1")
    assert len(running.store.rejections()) == 6
    with ScaledRuntime(running.settings) as runtime:
        assert runtime.scorer.models.counters["rejected", "json"] == 2
    assert worker.poll() is None


def test_compressed_messages_are_read_and_aborted_transactions_are_not(running):
    kafka, events = running.settings.kafka, known_stream(50)
    running.log.create_topics()
    for start, codec in zip(range(0, 40, 10), ("gzip", "snappy", "lz4", "zstd"), strict=True):
        with closing(KafkaProducer(bootstrap_servers=kafka.servers, compression_type=codec, linger_ms=50)) as producer:
            send_each(producer, kafka.topic, events[start : start + 10], 1)
    with closing(KafkaProducer(bootstrap_servers=kafka.servers, transactional_id=kafka.topic)) as producer:
        producer.init_transactions()
        for sent, end in ((events[40:], producer.commit_transaction), (events, producer.abort_transaction)):
            producer.begin_transaction()
            send_each(producer, kafka.topic, sent, 2)
            end()
    running.start()
    running.assert_exact(events)
    assert len(b"".join(export_events(running.settings)).splitlines()) == 50


def test_the_least_recently_active_users_leave_redis_at_the_budget(running):
    running.settings.limits.users = 1000
    running.wait_for_shares(running.start(), running.start())
    for day in range(8):
        running.send([click(f"{day}-{n}", "a") for n in range(400)])
        running.drain()
        eventually(lambda: running.store.count("recent") <= 1000)
    days = Counter(user[0] for page in running.store.scan("recent") for user in page)
    assert days["7"] > 350
    assert days["0"] < 40


def test_an_existing_topic_is_read_through_its_mapping_from_its_start_offset(running):
    topic = running.settings.kafka.sibling_topic("site")
    with closing(KafkaAdminClient(bootstrap_servers=running.settings.kafka.servers)) as admin:
        admin.create_topics({topic: {"num_partitions": 1}}, wait_for_metadata=True)
    mapping = {"user": "who.id", "item": "page", "time": "at"}
    running.settings.sources = {
        "site": SourceSettings(topic=topic, type="click", map=mapping, where="bot = false", start=1)
    }
    rows = [{"who": {"id": n}, "page": "p", "at": T0 + n, "bot": n == 2} for n in range(4)]
    running.send_plain(rows, topic, partitions=1)
    running.start()
    running.assert_exact([click(str(n), "p", T0 + n) for n in (1, 3)])


def test_the_serving_agent_answers_on_the_reply_topic(running):
    running.start()
    running.send([item("a"), item("b"), click("u", "a"), click("v", "a"), click("v", "b"), impression("v", ["a"])])
    running.send([item("c"), {"type": "purchase", "user": "w", "items": ["b", "c"]}])
    running.drain()
    requests = [
        {"id": 1, "user": "u", "n": 1},
        {"id": "two", "kind": "recall", "user": "u", "channels": ["itemcf"]},
        {"id": 3, "n": -1},
        {"id": 4, "kind": "together", "item": "b", "n": 1},
        b"{",
    ]
    with ScaledRuntime(running.settings) as runtime, ServingAgent(running.settings, Answers(runtime)):
        running.send_plain(requests, running.settings.kafka.sibling_topic("requests"))
        eventually(lambda: len(values(running, "replies")) == 5)
    replies = {each["id"]: each for each in values(running, "replies")}
    assert [entry["item"] for entry in replies[1]["items"]] == ["b"]
    assert replies["two"]["items"][0]["channels"] == ["itemcf"]
    assert replies[3]["error"].startswith("n: must be")
    assert [entry["item"] for entry in replies[4]["items"]] == ["c"]
    assert replies[None]["error"].startswith("json:")


def test_a_deleted_user_is_gone_from_rows_and_exports_and_a_delayed_event_does_not_bring_them_back(running):
    running.start()
    kept = [click("other", "a", T0)]
    merge = {"type": "merge", "user": "gone", "from": "cookie", "time": T0 + 1}
    running.send([*kept, click("cookie", "a", T0), merge, click("gone", "b", T0 + 2)])
    running.drain()
    running.send([{"type": "delete_user", "user": "gone", "time": T0 + 9}, click("gone", "c", T0 + 5)])
    running.drain()
    assert stored_counts(running.settings)[1] == expected_counts(kept)[1]
    assert [json.loads(line)["user"] for line in b"".join(export_events(running.settings)).splitlines()] == ["other"]


def test_a_worker_stops_cleanly_and_leaves_its_offsets_for_lag_tools_and_no_files(running, tmp_path):
    worker = running.start()
    running.send_plain(known_stream(100))
    running.drain()
    group = worker_group(running.settings, deployment_id(running.store))
    with closing(KafkaAdminClient(bootstrap_servers=running.settings.kafka.servers)) as admin:
        eventually(lambda: sum(each.offset for each in admin.list_group_offsets(group)[group].values()) == 100)
    worker.terminate()
    assert worker.wait(30) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["process-0.log"]
