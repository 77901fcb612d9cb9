"""One short use of each dependency, through public interfaces. `make lowest` runs it on the oldest versions allowed."""

import json
import pkgutil
import random
import subprocess
import sys
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import httpx
import polars as pl
import pytest

import freshrec
from freshrec import Client, Recommender
from tools.services import HOST, Server, wait_until

pytestmark = pytest.mark.slow
TOPICS = ["sea", "hill", "town", "farm"]
ITEMS = [
    {"type": "item", "item": f"{topic}{n}", "time": 1.7e9, "fields": {"title": f"{topic} news", "price": n}}
    for topic in TOPICS
    for n in range(79)
]
# Each user keeps to one topic.
CLICKS = [
    {"type": "click", "user": f"u{n % 600}", "item": f"{TOPICS[n % 4]}{choice}", "time": 1.7e9 + n}
    for n, choice in enumerate(random.Random(0).choices(range(79), k=9000))
]


def run(*arguments):
    done = subprocess.run([sys.executable, "-m", "freshrec", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def read(url):
    return httpx.get(url, timeout=60).raise_for_status()


class Command(Server):
    def __init__(self, *arguments):
        super().__init__(arguments[0])
        self.arguments = arguments

    def prepare(self):
        return [sys.executable, "-m", "freshrec", *self.arguments, "--port", str(self.port)]

    def is_ready(self):
        return b" 200 " in self.ask(b"GET /readyz HTTP/1.0\r\nHost: localhost\r\n\r\n")


@contextmanager
def serve(*arguments):
    with Command("serve", *arguments) as server, Client(f"http://{HOST}:{server.port}") as client:
        yield client, f"http://{server.address}"


def test_every_module_imports():
    names = [module.name for module in pkgutil.walk_packages(freshrec.__path__, "freshrec.")]
    for name in names:
        if name != "freshrec.__main__":
            import_module(name)
    assert {"faust", "kafka", "litestar", "polars", "redis", "torch"} <= set(sys.modules)


def test_it_learns_and_answers_again_from_its_folder():
    def check(recommender):
        for result in (
            recommender.recall("u0", n=20, channels=["embedding"]),
            recommender.recommend("u0", n=20, filter={"price": {"lte": 70}}),
        ):
            assert sum(entry.item.startswith("sea") for entry in result.items) >= 14  # chance gives 5
        assert recommender.search("sea").items[0].item == "sea0"

    # The towers must learn topics from clicks, since titles do not give them away, and they need a Faiss index.
    settings = {"embedding": {"batch": 128, "every": "0s", "exact_below": 256}}
    untitled = [event | {"fields": {"price": event["fields"]["price"]}} for event in ITEMS[1:]]
    with Recommender("data", clock="events", settings=settings) as recommender:
        assert recommender.ingest([ITEMS[0], *untitled, *CLICKS]).rejected == []
        check(recommender)
    with Recommender("data", clock="events", settings=settings) as recommender:
        check(recommender)


def test_files_are_imported_and_served_over_http():
    pl.DataFrame(CLICKS[:100]).write_csv("clicks.csv")
    pl.DataFrame(CLICKS[100:200]).write_parquet("clicks.parquet")
    assert "200 accepted, 0 rejected" in run("replay", "clicks.csv", "clicks.parquet", "--to", "data")
    with serve("--data", "data") as (client, url):
        assert client.ingest(ITEMS).accepted == len(ITEMS)
        assert [entry["item"] for entry in client.user("u0")["history"]] == [CLICKS[0]["item"]]
        assert len(client.trending(5).items) == 5
        assert client.ingest(CLICKS[200:3000]).rejected == []  # enough for the blend to report its loss, through River
        assert "freshrec_log_loss{" in read(f"{url}/metrics").text
        assert "/v1/events" in read(f"{url}/openapi.json").json()["paths"]


def test_events_go_through_kafka_and_redis(kafka, redis_server):
    Path("freshrec.toml").write_text('[kafka]\ntopic = "smoke.events"\npartitions = 2\n[redis]\nprefix = "smoke"\n')
    Path("clicks.jsonl").write_text(json.dumps(CLICKS[0]))
    services = ["--kafka", kafka.address, "--redis", redis_server.url]
    with Command("worker", *services), serve(*services) as (client, _):
        assert client.ingest(CLICKS[1:]).accepted == len(CLICKS) - 1
        assert "1 accepted" in run("replay", "clicks.jsonl", "--to", f"kafka://{kafka.address}")
        assert wait_until(lambda: len((client.user("u0") or {}).get("history", [])) == len(CLICKS[::600]), 120)
