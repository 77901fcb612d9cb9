"""Wrote format-1.zip from simulated events. It runs only with the code of commit c98b58f:

python write_format_1.py format-1.zip
"""

import json
import random
import sys
import tempfile
import zipfile
from itertools import chain
from pathlib import Path

import msgspec
import redis
from freshrec.streams.backup import back_up
from freshrec.streams.redis_store import RedisStore
from freshrec.streams.writer import Writer

from freshrec import Recommender
from freshrec.core.config import make_settings
from freshrec.core.intake import check_events
from freshrec.core.ports import FORMAT, Commit
from freshrec.simulator import Simulator, World
from tools.services import Redis

assert FORMAT == 1
T0 = 1_700_000_000
SETTINGS = {"embedding": {"enabled": False}, "limits": {"items": 64}, "blend": {"bits": 10}, "ranker": {"bits": 10}}

simulator = Simulator(World(seed=1, users=30, items=40, new_items_per_hour=0, start=T0))
events = list(chain(*simulator.catalogue(), *simulator.stream(500, impressions=True)))
for start in range(100, len(events) - 40, 60):  # some arrive late
    events[start : start + 40] = random.Random(start).sample(events[start : start + 40], 40)
first = [{"type": "item", "item": "evicted", "fields": {"hidden": True}, "time": T0}]
first += [{"type": "click", "user": "crowd", "item": f"passing {n}", "time": T0} for n in range(70)]
last = [
    {"type": "item", "item": "a1", "fields": {"price": 8}, "time": T0 + 20},
    {"type": "item", "item": "a1", "fields": {"price": 10}, "time": T0 + 10},
    {"type": "delete_item", "item": "a2", "time": T0 + 20},
    {"type": "user", "user": "u1", "fields": {"town": "Faro"}, "time": T0 + 20},
    {"type": "merge", "user": "u1", "from": "u2", "time": T0 + 9000},
    {"type": "delete_user", "user": "u3", "time": T0 + 9000},
]
halves = [first + events[:300], events[300:] + last]  # the first is in the snapshot, the second in the changelog

with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(sys.argv[1], "w", zipfile.ZIP_LZMA) as archive:
    data = Path(scratch, "data")
    with Recommender(data, clock="events", settings=SETTINGS) as recommender:
        recommender.ingest(halves[0])
        recommender.home._commit()
        recommender.home.store.fold(*recommender.home._writer.replica.take_snapshot())
        recommender.ingest(halves[1])
    with Recommender(data, clock="events", settings=SETTINGS) as recommender:
        items = {f"a{n}": recommender.item(f"a{n}") for n in range(40)}
        users = {f"u{n}": recommender.user(f"u{n}") for n in range(30)}
    archive.writestr("expected.json", json.dumps({"settings": SETTINGS, "items": items, "users": users}))
    back_up(make_settings(SETTINGS | {"data": str(data)}), Path(scratch, "backup.zip"))
    for name in ("data/state.db", "data/events.db", "backup.zip"):
        archive.write(Path(scratch, name), name)

    with Redis(Path(scratch, "redis")) as server:
        settings = make_settings(SETTINGS | {"redis": {"url": server.url}})
        writer, client = Writer(settings, store := RedisStore(settings.redis)), redis.Redis.from_url(server.url)
        for half in halves:
            writer.step(check_events(half, settings.weights).events)
            writer.write(writer.fill(Commit()))
            if half is halves[0]:
                store.fold(*writer.replica.take_snapshot())
        read = {b"hash": client.hgetall, b"list": lambda key: client.lrange(key, 0, -1), b"stream": client.xrange}
        keys = [
            (key.removeprefix(b"freshrec:"), client.type(key), read[client.type(key)](key))
            for key in client.scan_iter()
        ]
        archive.writestr("redis.msgpack", msgspec.msgpack.encode(keys))
