"""`freshrec serve`, as a real process."""

import json
import os
import re
import subprocess
import sys
import time

import httpx
import pytest
from click.testing import CliRunner

from freshrec import Client, FreshrecError, Recommender
from freshrec.cli import main
from tests.serving_support import SITE, freshrec, serve_command
from tests.support import click, ids


def test_what_was_acknowledged_survives_kill_9_and_a_second_writer_is_refused(tmp_path):
    with serve_command("--data", tmp_path / "data") as (process, url), Client(url) as client:
        second = subprocess.run(
            freshrec("serve", "--data", "data", "--port", 0, "--processes", 1), capture_output=True, text=True
        )
        assert second.returncode == 1
        assert "in use by another writer" in second.stderr and "Traceback" not in second.stderr
        for number in range(20):
            assert client.ingest([click(f"u{number}", "tides"), click(f"u{number}", "moon")]).accepted == 2
        process.kill()
        process.wait()
    with Recommender(tmp_path / "data") as recommender:
        assert recommender.item("tides")["counts"] == recommender.item("moon")["counts"] == {"click": 20}


def test_sigterm_closes_the_home_and_the_log_holds_no_key(tmp_path):
    with serve_command("--data", "data", env=os.environ | {"FRESHREC_KEY": "hunter2"}) as (process, url):
        assert httpx.get(f"{url}/readyz").status_code == 200
        with Client(url) as stranger, pytest.raises(FreshrecError, match="401"):
            stranger.trending()
        with Client(url, "hunter2") as client:  # its idle connection must not hold the stop up
            client.ingest(click("ann", "tides"))
            process.terminate()
            log = process.stderr.read()
        assert process.wait() == 0
    assert [json.loads(line)["message"] for line in log.splitlines()] == ["stopped"]
    assert not list((tmp_path / "data").glob("*-wal"))  # SQLite removes these on closing


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ("--redis redis://127.0.0.1:1", "go together"),
        ("--data d --kafka 127.0.0.1:1 --redis redis://127.0.0.1:1", "either --data"),
        ("--key é", "--key: a key or token secret must be ASCII"),
        ("--port 70000", "server.port"),
    ],
)
def test_flags_that_cannot_work_are_refused(arguments, error):
    result = CliRunner().invoke(main, ["serve", *arguments.split()])
    assert (result.exit_code, error in result.output) == (1, True)


def test_scaled_out_a_click_comes_back_through_kafka_a_worker_and_redis(cluster):
    flags = ["--kafka", cluster.kafka.servers, "--redis", cluster.redis.url, "--topic", cluster.kafka.topic]
    environment = os.environ | {"FRESHREC_REDIS_PREFIX": cluster.redis.prefix}
    with serve_command(*flags, env=environment) as (process, url), Client(url) as client:
        assert client.ingest([*SITE, click("bo", "moon", type="clik")]).accepted == len(SITE)
        with subprocess.Popen(freshrec("worker", *flags), env=environment) as worker:
            try:
                while 'freshrec_events_total{type="click"} 8.0' not in httpx.get(f"{url}/metrics").text:
                    assert worker.poll() is None
                    time.sleep(0.1)
            finally:
                worker.kill()
        metrics = httpx.get(f"{url}/metrics").text  # the last one may have read the delay just before the clicks came
        assert "freshrec_delay_seconds " in metrics and 'freshrec_rejected_events_total{reason="type"} 1.0' in metrics
        assert set(ids(client.recommend("bo", n=2))) == {"moon", "a,b"}
        assert httpx.get(f"{url}/v1/status").json()["rejections"][0]["reason"].startswith("type:")
        process.terminate()
        log = process.stderr.read()
        assert (process.wait(), json.loads(log.splitlines()[-1])["message"]) == (0, "stopped")


def test_warming_leaves_no_kernel_for_a_request_to_wait_for():
    code = """
import gc
from numba.core.dispatcher import Dispatcher
from freshrec import Recommender
from freshrec.core.config import make_settings
from freshrec.serving.warming import warm_up
from freshrec.simulator import Simulator

def compiled():
    kernels = [each for each in gc.get_objects() if isinstance(each, Dispatcher)]
    return {(kernel.__name__, str(types)) for kernel in kernels for types in kernel.signatures}

settings = make_settings({"embedding": {"enabled": False}})
warm_up(settings)
warm, site, recommender = compiled(), Simulator(), Recommender(clock="events", settings=settings)
for chunk in (*site.catalogue(), *site.stream(1000, impressions=True)):
    recommender.ingest(chunk)
recommender.recommend("u999", filter={"category": "sea"}, explain=True)
recommender.similar(["a1", "a2"])
print(sorted(name for name, _ in compiled() - warm))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_the_demo_shows_a_click_changing_a_list_and_ends_by_itself():
    shown = subprocess.run(freshrec("demo", "--port", 0, "--seconds", 1), capture_output=True, text=True)
    assert (shown.returncode, shown.stderr) == (0, "")
    assert "\n  + " in shown.stdout
    assert re.search(r"over HTTP: [\d.]+ ms.*Dashboard: http://127.0.0.1:\d+.*simulated visits", shown.stdout, re.S)
