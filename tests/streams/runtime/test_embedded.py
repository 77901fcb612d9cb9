"""The embedded runtime: what was acknowledged survives, and everything is bounded."""

import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import pairwise

import pytest

from freshrec import InputError, Recommender, StateError, Unavailable
from freshrec.streams.runtime.writer import Writer
from freshrec.streams.stores import replica
from tests.support import T0, click, ids, impression, item
from tools.cluster import known_stream

# A small budget of users makes checkpoints frequent. The towers train in a thread, so their lists would differ by run.
SETTINGS = {"embedding": {"enabled": False}, "limits": {"users": 4000}}
WRITER = f"""
import json, sys
from freshrec import Recommender
recommender = Recommender(sys.argv[1], settings={SETTINGS})
for line in sys.stdin:
    print(recommender.ingest(json.loads(line)).accepted, flush=True)
"""


def view(recommender):
    lists = [
        [(entry.item, round(entry.score, 6)) for entry in recommender.recommend(f"u{n}", at=T0).items] for n in range(9)
    ]
    return lists, [recommender.item(f"i{n}")["counts"] for n in range(60)], recommender.user("u3")["history"]


def undisturbed(events, ends=()):
    """What the blend learns depends a little on where the batches end."""
    recommender = Recommender(settings=SETTINGS)
    for start, stop in pairwise([0, *ends, len(events)]):
        recommender.ingest(events[start:stop])
    return view(recommender)


def test_what_was_acknowledged_survives_kill_9(compiled, tmp_path):
    events = known_stream(3300)
    for start in range(0, 3300, 1100):
        command = [sys.executable, "-c", WRITER, tmp_path / "data"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer:
            print(json.dumps(events[start : start + 1100]), file=writer.stdin, flush=True)
            assert writer.stdout.readline() == "1100\n"
            with pytest.raises(StateError, match="in use by another writer"):
                Recommender(tmp_path / "data")
            writer.send_signal(signal.SIGKILL)
    with Recommender(tmp_path / "data", settings=SETTINGS) as recommender:
        assert view(recommender) == undisturbed(events, [1100, 2200])


def test_state_opens_the_same_from_a_snapshot_and_its_tail(monkeypatch):
    monkeypatch.setattr(replica.Replica.compaction_is_due, "__defaults__", (1,))
    events = [item(f"i{n}", T0, category=n % 3, price=n, title=f"No. {n}") for n in range(60)] + known_stream(4200)
    for start in range(0, len(events), 1500):
        with Recommender("data", settings=SETTINGS) as recommender:
            recommender.ingest(events[start : start + 1500])
    with Recommender("data", settings=SETTINGS) as recommender:
        assert recommender.runtime.store.snapshot() is not None
        assert view(recommender) == undisturbed(events, [1500, 3000])
        assert sorted(ids(recommender.trending(filter={"category": 1, "price": {"lt": 8}}))) == ["i1", "i4", "i7"]


@pytest.mark.parametrize("part", ["log", "store"])
def test_a_full_disk_refuses_events_and_loses_none(part):
    """SQLite's page limit gives the very error of a full disk."""
    events, taken = known_stream(20_000), 0
    with Recommender("data", settings=SETTINGS) as recommender:
        database = getattr(recommender.runtime, part).database
        database.query(f"PRAGMA max_page_count = {database.query('PRAGMA page_count')[0][0] + 30}")
        with pytest.raises(Unavailable, match="full"):
            while taken < len(events):
                taken += recommender.ingest(events[taken : taken + 400]).accepted
        assert recommender.recommend("u1").known_user
        database.query("PRAGMA max_page_count = 1000000")
        recommender.ingest(events[taken:])
    with Recommender("data", settings=SETTINGS) as recommender:
        assert view(recommender) == undisturbed(events, range(400, taken + 1, 400))


def test_an_interrupt_in_the_middle_of_a_batch_counts_nothing_twice(monkeypatch):
    events, step = known_stream(900), Writer.step

    def interrupted(*arguments):
        step(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(Writer, "step", interrupted)
    with pytest.raises(KeyboardInterrupt), Recommender("data", settings=SETTINGS) as recommender:
        recommender.ingest(events)
    monkeypatch.setattr(Writer, "step", step)
    with Recommender("data", settings=SETTINGS) as recommender:
        assert view(recommender) == undisturbed(events)


def test_a_deleted_user_leaves_no_trace_in_the_folder(tmp_path):
    merge = {"type": "merge", "user": "erase-me", "from": "old-cookie"}
    theirs = [click("old-cookie", "a"), merge, click("erase-me", "b"), impression("erase-me", ["a"])]
    with Recommender("data", settings=SETTINGS) as recommender:
        recommender.ingest([*theirs, {"type": "user", "user": "erase-me", "fields": {"town": "secret-town"}}])
        recommender.ingest(known_stream(600))
        recommender.ingest({"type": "delete_user", "user": "erase-me"})
        stored = b"".join(path.read_bytes() for path in (tmp_path / "data").iterdir())
        assert not any(trace in stored for trace in (b"erase-me", b"old-cookie", b"secret-town"))
        assert ids(recommender.recall(None, recent=["a"], channels=["usercf"])) == []
    with Recommender("data", settings=SETTINGS) as recommender:
        assert recommender.ingest(click("erase-me", "a", T0)).accepted == 0
        assert recommender.user("erase-me") is None
        recommender.ingest(click("erase-me", "c"))
        assert [entry["item"] for entry in recommender.user("erase-me")["history"]] == ["c"]


def test_memory_and_store_level_off_under_ever_new_users_and_items(monkeypatch):
    monkeypatch.setattr(replica.Replica.compaction_is_due, "__defaults__", (1,))
    limits = {"users": 1000, "items": 300, "user_cache_megabytes": 1, "log_megabytes": 1}
    sizes = []
    with Recommender("data", settings=SETTINGS | {"limits": limits, "usercf": {"visitors": 500}}) as recommender:
        recommender.ingest([item("recalled", hidden=True), {"type": "delete_item", "item": "removed"}])
        for day in range(30):
            events = known_stream(2000, seed=day, users=500, items=100, start=day * 86_400)
            recommender.ingest([e | {"user": f"{day}{e['user']}", "item": f"{day}{e['item']}"} for e in events])
            runtime, models = recommender.runtime, recommender.runtime.scorer.models
            sizes.append(
                [
                    len(models.dump()),
                    runtime.store.size()[0],
                    runtime.log.database.size(),
                    len(runtime._writer.engine.users.histories),
                ]
            )
            assert runtime.store.count("recent") <= 1000
            assert len(models.catalogue) <= 301
        assert recommender.user("0u1") is None
        assert recommender.item("0i1") is None
        assert recommender.user("29u1") is not None
        recommender.ingest([click(f"fan{n}", name) for n in range(99) for name in ("recalled", "removed")])
        assert not {"recalled", "removed"} & set(ids(recommender.trending(n=300)))
    for series in zip(*sizes, strict=True):
        assert max(series[20:]) <= 1.25 * max(series[:20])


def test_a_long_history_is_bounded_and_a_click_rewrites_little():
    settings = SETTINGS | {"limits": {"history": 100}}
    for start in range(0, 900, 150):
        with Recommender("data", settings=settings) as recommender:
            recommender.ingest(click("u", f"i{n}", T0 + n) for n in range(start, start + 150))
    with Recommender("data", settings=settings) as recommender:
        assert [entry["item"] for entry in recommender.user("u")["history"]] == [f"i{n}" for n in range(800, 900)]
        assert len(recommender.runtime.store.read(["recent"], ["u"])[0][0]) < 1000


def test_a_newer_format_and_another_layout_are_refused():
    Recommender("data", settings=SETTINGS).close()
    with pytest.raises(StateError, match=r"built with ranker\.bits = 20"):
        Recommender("data", settings={"ranker": {"bits": 10}})
    with closing(sqlite3.connect("data/state.db")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(StateError, match=r"state\.db has format 99.*upgrade"):
        Recommender("data")


def test_a_file_in_place_of_the_folder_is_named(tmp_path):
    (tmp_path / "data").touch()
    with pytest.raises(InputError, match=r"^data: "):
        Recommender("data")
