"""`freshrec serve --processes`, as real processes."""

import http.client
import json
import os
import re
import signal
import socket
import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx
import pytest

from freshrec.cli import machine
from freshrec.serving.http.limits import HELD_BYTES, MAX_BODY_BYTES
from tests.recall.test_embedding import site
from tests.serving_support import SITE, serve_command
from tests.sites import _worker
from tests.streams.runtime.test_snapshots import has_ended
from tests.support import click, item
from tools.cluster import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="followers need Linux")
ENVIRONMENT = {"FRESHREC_EMBEDDING_ENABLED": "false"}


def children(process):
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if path.read_text().rpartition(")")[2].split()[1] == str(process.pid):
                found.append(int(path.parent.name))
    return found


def holder_of(connection, pids):
    """The process that has the other end of a connection."""
    ports = f":{connection.port:04X}", f":{connection.sock.getsockname()[1]:04X}"
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    ends = {f"socket:[{row[9]}]" for row in rows if (row[1][-5:], row[2][-5:]) == ports}
    for pid in pids:
        for file in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                if str(file.readlink()) in ends:
                    return pid
    return None


class Connection(http.client.HTTPConnection):
    """One that has reached the given process."""

    def __init__(self, url, pid):
        super().__init__("127.0.0.1", httpx.URL(url).port, timeout=120)
        eventually(lambda: self.close() or (self.ask("/healthz") and holder_of(self, [pid])))

    def ask(self, path, body=None, method="POST", **headers):
        self.request("GET" if body is None else method, path, None if body is None else json.dumps(body), headers)
        response = self.getresponse()
        return response.status, response.read().decode()

    def get(self, *arguments, **options):
        status, text = self.ask(*arguments, **options)
        assert status == 200, text
        return json.loads(text)

    def metric(self, name):
        return float(re.search(rf"^freshrec_{re.escape(name)} (\S+)", self.ask("/metrics")[1], re.M)[1])


def status_beside_unfinished_bodies(follower, url, pid):
    """Bodies at another process use up the follower's budget too, unless a request comes early and displaces one."""
    with ExitStack() as stack, suppress(ConnectionError):
        for _ in range(HELD_BYTES // MAX_BODY_BYTES):
            slow = stack.enter_context(closing(Connection(url, pid))).sock
            slow.sendall(b"POST /v1/events HTTP/1.1\r\nHost: localhost\r\n")
            slow.sendall(b"Transfer-Encoding: chunked\r\n\r\n%x\r\n" % MAX_BODY_BYTES + bytes(MAX_BODY_BYTES))
        time.sleep(0.5)
        return follower.ask("/v1/trending", {})[0]


def test_two_processes_are_one_server_through_deaths_and_a_restart():
    environment = os.environ | ENVIRONMENT
    with serve_command("--data", "data", "--processes", 2, env=environment) as (main, url), ExitStack() as stack:
        [first] = children(main)
        writer, follower = (stack.enter_context(closing(Connection(url, pid))) for pid in (main.pid, first))
        assert follower.get("/v1/events", SITE)["accepted"] == len(SITE)
        for number in range(30):
            (writer, follower)[number % 2].get("/v1/events", [item(f"new{number}", n=number), click("eve", "moon")])
            listed = follower.get("/v1/trending", {"filter": {"n": number}})["items"]
            assert [entry["item"] for entry in listed] == [f"new{number}"]
        follower.get("/v1/scenarios/few", {"n": 1}, "PUT")
        main.send_signal(signal.SIGSTOP)  # which shows who answers
        try:
            result = follower.get("/v1/recommend?user=eve&scenario=few")
            assert result["known_user"] and len(result["items"]) == 1
            assert follower.get("/v1/search?text=tide")["items"][0]["item"] == "tides"
            assert follower.ask("/v1/recommend?n=many")[0] == 400
        finally:
            main.send_signal(signal.SIGCONT)
        writer.get("/v1/recommend?user=eve")

        assert follower.get("/v1/events", [click(f"u{n}", "big", context={"a": "b" * 900}) for n in range(1500)])
        assert follower.get("/v1/item?item=big")["counts"] == {"click": 1500}
        assert "<html" in follower.ask("/")[1] and follower.ask("/v1/nothing")[0] == 404
        assert follower.ask("/v1/events", [], origin="https://elsewhere.example")[0] == 403

        counted = 'stage_seconds_count{kind="recommend",stage="http"}'
        served = writer.get("/v1/status")["served"]
        assert (served["processes"], served["lists"]["recommend"], served["lists"]["trending"]) == (2, 2, 30)
        assert (writer.metric(counted), writer.metric('http_refusals_total{status="400"}')) == (2, 1)
        [queries] = [each["values"] for each in writer.get("/v1/history")["series"] if each["name"] == "queries"]
        assert sum(filter(None, queries)) == 33

        os.kill(first, signal.SIGKILL)
        eventually(lambda: writer.metric("follower_exits_total") == 1 and writer.metric("processes") == 2, 300)
        [second] = children(main)
        follower = stack.enter_context(closing(Connection(url, second)))
        assert len(follower.get("/v1/recommend?user=eve&scenario=few")["items"]) == 1
        assert writer.metric(counted) == 3
        follower.get("/v1/events", click("eve", "last"))
        main.kill()
        main.wait()
    eventually(lambda: has_ended(second))

    flags = "--data", "data", "--processes", 2, "--port", httpx.URL(url).port
    with serve_command(*flags, env=environment) as (main, url):
        [third] = children(main)
        with closing(Connection(url, third)) as follower:
            assert follower.get("/v1/item?item=last")["counts"] == {"click": 1}
            eventually(lambda: status_beside_unfinished_bodies(follower, url, main.pid) == 429)
            main.terminate()
            log = main.stderr.read()
        assert (main.wait(), has_ended(third)) == (0, True)
    assert [json.loads(line)["message"] for line in log.splitlines()] == ["stopped"]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", httpx.URL(url).port))


def test_a_process_of_its_own_trains_and_is_replaced_and_ends_with_the_server():
    environment = os.environ | {"FRESHREC_EMBEDDING_EVERY": "0s", "FRESHREC_EMBEDDING_IDLE_PASSES": "0"}

    def trainers():
        return [pid for pid in children(main) if b"folder_trainer" in Path(f"/proc/{pid}/cmdline").read_bytes()]

    with serve_command("--data", "data", "--processes", 2, env=environment) as (main, url):
        with closing(Connection(url, main.pid)) as writer:

            def version():
                return writer.get("/v1/status")["attachments"]["embedding"]["version"]

            assert writer.get("/v1/events", site(2048))["rejected"] == []
            first_version, [first] = eventually(version, 300), trainers()
            assert writer.metric("processes") == 2
            assert "libtorch" not in Path(f"/proc/{main.pid}/maps").read_text()
            os.kill(first, signal.SIGKILL)
            writer.get("/v1/events", [event | {"user": f"w{event['user']}"} for event in site(2048, described=False)])
            eventually(lambda: writer.metric("follower_exits_total") == 1)
            eventually(lambda: version() > first_version, 300)
        [second] = eventually(trainers)
        main.kill()
    eventually(lambda: has_ended(second))


def test_scaled_out_a_follower_passes_events_on_and_has_a_stored_scenario_at_once(cluster):
    flags = ["--kafka", cluster.kafka.servers, "--redis", cluster.redis.url, "--topic", cluster.kafka.topic]
    environment = os.environ | ENVIRONMENT | {"FRESHREC_REDIS_PREFIX": cluster.redis.prefix}
    with serve_command(*flags, "--processes", 2, env=environment) as (main, url), _worker(cluster):
        [child] = children(main)
        with closing(Connection(url, child)) as follower:
            assert follower.get("/v1/events", SITE)["accepted"] == len(SITE)
            eventually(lambda: len(follower.get("/v1/trending")["items"]) == 4, 300)
            for n in (1, 2, 3):
                follower.get(f"/v1/scenarios/top{n}", {"n": n}, "PUT")
                assert len(follower.get(f"/v1/trending?scenario=top{n}")["items"]) == n
            main.send_signal(signal.SIGSTOP)
            assert follower.get("/v1/recommend?user=bo")["known_user"]


@pytest.mark.parametrize(
    ("files", "cores", "memory"),
    [
        ({"cpu.max": "max 100000", "memory.max": "max"}, 16, None),
        ({"cpu.max": "300000 100000", "memory.max": "1000"}, 3, 1000),
        ({"cpu.max": "20000 100000"}, 1, None),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16, None),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2, None),
    ],
)
def test_the_default_follows_a_container_s_limits(tmp_path, monkeypatch, files, cores, memory):
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    installed = machine.usable_memory()
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert (machine.usable_cores(), machine.usable_memory()) == (cores, memory or installed)
