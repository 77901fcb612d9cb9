"""`freshrec replay` to a server and to Kafka."""

import json
import logging
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import httpx
import pytest
from click.testing import CliRunner
from kafka import KafkaAdminClient
from kafka.protocol.admin import AlterClientQuotasRequest

from freshrec.cli import main
from freshrec.core.intake import check_events, read_json
from freshrec.importing import http_target
from freshrec.streams.kafka import admin as kafka_admin
from freshrec.streams.kafka.log import KafkaLog
from tests.support import item
from tools.services import Server, wait_until

KEY = "admin0key0for0this0test"


class Serve(Server):
    def prepare(self):
        command = [sys.executable, "-m", "freshrec", "serve", "--data", self.folder / "data", "--port", str(self.port)]
        command += ["--processes", "1"]
        return ["env", f"FRESHREC_SERVER_ADMIN_KEYS={KEY}", *command]

    def is_ready(self):
        return b" 200 " in self.ask(b"GET /readyz HTTP/1.0\r\nHost: localhost\r\n\r\n")


@pytest.fixture(autouse=True)
def clicks(empty_working_folder):
    Path("clicks.csv").write_text(
        "type,user,item,time\nclick,u,a,1600000001\nclick,u,a,1600000001\nclick,u,,1600000000\nx\n"
    )


def replay(*arguments):
    return CliRunner().invoke(main, ["replay", *arguments], catch_exceptions=False).output


def test_a_server_counts_each_row_once_and_gets_all_again_after_a_wipe():
    with Serve("first") as server:
        url = f"http://{server.address}"
        assert "--key" in replay("clicks.csv", "--to", url)
        send = partial(replay, "--to", url, "--key", KEY)
        output = send("clicks.csv")
        assert "2 accepted, 2 rejected" in output and "item: is missing (first at clicks.csv:4)" in output
        assert "1 files sent before" in send("clicks.csv")
        assert "0 accepted, 2 rejected, 2 duplicates" in send("clicks.csv", "--again")
        for items, hidden in (("a\nb\nc\n", "3 accepted, 0 rejected\n"), ("a\n", "2 items hidden")):
            Path("items.csv").write_text("item\n" + items)
            assert hidden in send("items.csv", "--type", "item", "--snapshot")
    with Serve("second", server.port):
        assert "2 accepted" in send("clicks.csv")


@pytest.fixture
def answers(monkeypatch):
    """A stand-in for a server: it gives the queued answers, then receipts. `bodies` are what it was sent."""

    class Answers(list):
        def __call__(self, request):
            self.bodies.append(request.content)
            intake = check_events(read_json(request.content), {"click"})
            receipt = {"accepted": len(intake.events), "rejected": intake.rejected}
            return self.pop(0) if self else httpx.Response(200 if intake.events else 422, json=receipt)

    answers = Answers()
    answers.bodies = []
    monkeypatch.setattr(httpx, "Client", partial(httpx.Client, transport=httpx.MockTransport(answers)))
    monkeypatch.setattr(http_target, "WAITS", (0, 0))
    return answers


def test_a_busy_server_is_sent_the_very_same_batch(answers):
    answers += [httpx.Response(429, headers={"Retry-After": "0"}), httpx.Response(503)]
    assert "2 accepted, 2 rejected" in replay("clicks.csv", "--to", "http://localhost")
    assert len(answers.bodies) == 3 and len(set(answers.bodies)) == 1


@pytest.mark.parametrize("failures", [[httpx.Response(503)] * 3, [httpx.Response(200, json={"ok": True})]])
def test_what_was_not_acknowledged_is_sent_by_the_next_run(answers, failures):
    answers += failures
    assert "Error: http://localhost" in replay("clicks.csv", "--to", "http://localhost")
    assert "2 accepted, 2 rejected" in replay("clicks.csv", "--to", "http://localhost")


def test_a_large_batch_is_split(answers, monkeypatch):
    monkeypatch.setattr(http_target, "BODY_BYTES", 120)
    assert "2 accepted, 2 rejected" in replay("clicks.csv", "--to", "http://localhost")
    assert len(answers.bodies) == 3


@pytest.mark.parametrize("protocol", [None, (2, 7)], ids=["with topic ids", "with none"])
def test_kafka_gets_each_row_once_and_all_again_on_a_new_topic(cluster, monkeypatch, protocol):
    monkeypatch.setattr(kafka_admin, "KafkaAdminClient", partial(KafkaAdminClient, api_version=protocol))
    topic, dead = cluster.kafka.topic, cluster.kafka.sibling_topic("dead")
    send = partial(replay, "clicks.csv", "--to", f"kafka://{cluster.kafka.servers}/{topic}")
    assert "2 accepted, 2 rejected" in send()
    assert "1 files sent before" in send()
    with closing(KafkaLog(cluster.kafka)) as log:
        assert (log.create_topics().identity == kafka_admin.NO_TOPIC_ID) == bool(protocol)
        events, rejections = (
            [
                json.loads(line)
                for fetch in log.records([name])
                for found in fetch.values()
                for record in found
                for line in record.value.splitlines()
            ]
            for name in (topic, dead)
        )
    assert len({event["id"] for event in events}) == len(events) == 2
    assert [rejection["place"] for rejection in rejections] == ["clicks.csv:4", "clicks.csv:5"]
    with closing(KafkaAdminClient(bootstrap_servers=cluster.kafka.servers)) as admin:
        admin.delete_topics([topic])
        assert wait_until(lambda: topic not in admin.list_topics(), 30)
    assert "2 accepted" in send()
    assert "give --redis" in send("--snapshot")


def test_a_replay_waits_out_a_producer_quota(cluster, caplog, monkeypatch):
    def set_quota(remove):
        entry = AlterClientQuotasRequest.EntryData
        change = entry(
            entity=[entry.EntityData(entity_type="user", entity_name="ANONYMOUS")],
            ops=[entry.OpData(key="producer_byte_rate", value=60_000.0, remove=remove)],
        )
        with closing(KafkaAdminClient(bootstrap_servers=cluster.kafka.servers)) as admin:
            answer = admin._manager.run(
                admin._manager.send, AlterClientQuotasRequest(entries=[change], validate_only=False)
            )
        assert answer.entries[0].error_code == 0

    Path("items.jsonl").write_text("\n".join(json.dumps(item(f"i{n}", text="x" * 5000)) for n in range(300)))
    monkeypatch.setattr(logging.getLogger("kafka"), "handlers", [caplog.handler])  # the command replaces the root's
    set_quota(remove=False)
    try:
        output = replay("items.jsonl", "--to", f"kafka://{cluster.kafka.servers}/{cluster.kafka.topic}")
    finally:
        set_quota(remove=True)
    assert "300 accepted" in output
    assert "throttled by broker" in caplog.text
