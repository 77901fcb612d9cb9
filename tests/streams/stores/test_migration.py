"""What the released format 1 stored opens whole, and moves to today's format with its first commit."""

import json
import signal
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
import redis

from freshrec import Recommender
from freshrec.core.config import make_settings
from freshrec.core.intake import check_events
from freshrec.core.ports import FORMAT, Commit
from freshrec.serving.inspection import inspect_state
from freshrec.streams.admin.backup import back_up, restore
from freshrec.streams.runtime.writer import Writer
from freshrec.streams.stores.redis_store import RedisStore
from tests.support import T0, click, ids, impression, item

SAMPLE = Path(__file__).parents[2] / "data" / "format-1.zip"
DYING = """
import json, os, signal, sys
from freshrec import Recommender
from freshrec.streams.stores import sqlite_store

def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)

setattr(sqlite_store if sys.argv[2] == "_write_rows" else sqlite_store.SqliteStore, sys.argv[2], die)
with Recommender("data", clock="events", settings=json.loads(sys.argv[1])) as recommender:
    recommender.ingest({"type": "click", "user": "new", "item": "new"})
"""


@pytest.fixture
def released():
    """Unpacks the sample into the working folder."""
    with zipfile.ZipFile(SAMPLE) as archive:
        archive.extractall()
    return json.loads(Path("expected.json").read_text())


def assert_whole(item_of, user_of, released):
    for name, expected in released["items"].items():
        found = item_of(name)
        assert (found is None) == (expected is None)
        if expected:
            neighbours = [{each["item"]: each["similarity"] for each in one["neighbours"]} for one in (found, expected)]
            assert neighbours[0] == pytest.approx(neighbours[1], rel=1e-3)
            assert found | {"neighbours": None} == expected | {"neighbours": None}
    for name, expected in released["users"].items():
        assert (user_of(name) or {}) | {"profile": None} == (expected or {}) | {"profile": None}


def opened(released, folder="data"):
    return Recommender(folder, clock="events", settings=released["settings"])


def test_a_folder_opens_whole_and_again_after_its_upgrade(released):
    for stored in (1, FORMAT):
        with opened(released) as recommender:
            assert recommender.runtime.store.cursors()["format"] == str(stored)
            assert_whole(recommender.item, recommender.user, released)
            recommender.runtime._checkpointer.commit()
            recommender.runtime.store.compact(*recommender.runtime._writer.replica.take_snapshot())


def test_an_upgraded_folder_follows_event_time_and_keeps_its_marks(released):
    times = {name: [entry["time"] for entry in user["history"]] for name, user in released["users"].items() if user}
    unordered = next(name for name, own in times.items() if own != sorted(own))
    with opened(released) as recommender:
        recommender.ingest(
            [item("a1", T0 + 40, price=7), item("a1", T0 + 30, price=9), click(unordered, "evicted", T0)]
        )
        recommender.ingest([impression("u1", ["a1"], T0 + 9001), click("u3", "a1", T0)])
    with opened(released) as recommender:
        assert recommender.item("a1")["fields"]["price"] == 7
        assert [entry["time"] for entry in recommender.user(unordered)["history"]] == sorted([T0, *times[unordered]])
        assert recommender.user("u3") is None
        assert not {"evicted", "a2"} & set(ids(recommender.trending(n=100)))


@pytest.mark.parametrize("step", ["cursors", "_write_rows", "close"])
def test_a_kill_during_the_upgrade_loses_nothing(released, compiled, step):
    dying = subprocess.run([sys.executable, "-c", DYING, json.dumps(released["settings"]), step])
    assert dying.returncode == -signal.SIGKILL
    with opened(released) as recommender:
        assert_whole(recommender.item, recommender.user, released)
        assert (recommender.user("new") is None) == (step == "cursors")  # that kill comes before the event


def test_a_backup_restores_whole_and_so_does_a_new_backup_of_the_old_folder(released):
    back_up(make_settings(released["settings"] | {"data": "data"}), Path("new.zip"))
    for backup in ("backup.zip", "new.zip"):
        restore(make_settings(released["settings"] | {"data": f"from {backup}"}), Path(backup))
        with opened(released, f"from {backup}") as recommender:
            assert_whole(recommender.item, recommender.user, released)


def test_a_redis_state_opens_whole_and_again_after_its_upgrade(released, redis_server):
    settings = make_settings(released["settings"] | {"redis": {"url": redis_server.url, "prefix": "format-1"}})
    with closing(redis.Redis.from_url(redis_server.url)) as client:
        for name, kind, content in msgspec.msgpack.decode(Path("redis.msgpack").read_bytes()):
            key = b"format-1:" + name
            if kind == b"hash":
                client.hset(key, mapping=content)
            elif kind == b"list":
                client.rpush(key, *content)
            else:
                for number, fields in content:
                    client.xadd(key, fields, number)
    with closing(RedisStore(settings.redis)) as store:
        for stored in (1, FORMAT):
            assert store.cursors()["format"] == str(stored)
            looks = (
                (lambda name: inspect_state(settings, None, name)),
                (lambda name: inspect_state(settings, name, None)),
            )
            assert_whole(*looks, released)
            writer = Writer(settings, store)
            writer.step(check_events([{"type": "user", "user": "new", "time": T0}], {}).events)
            writer.write(writer.fill(Commit()))
            store.compact(*writer.replica.take_snapshot())
