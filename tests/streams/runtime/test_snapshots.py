"""Checkpoints and snapshots of a folder: beside serving, and safe at every step."""

import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from freshrec import Recommender, StateError
from freshrec.core.config import make_settings
from freshrec.core.keys import key_of
from freshrec.streams.admin.backup import back_up, restore
from freshrec.streams.runtime import checkpoints, child_process, compactor
from freshrec.streams.stores.replica import Replica
from tests.streams.runtime.test_embedded import SETTINGS, undisturbed, view
from tests.support import T0, click
from tools.cluster import eventually, known_stream

DYING = f"""
import json, os, signal, sys
from freshrec import Recommender
from freshrec.streams.runtime import checkpoints, compactor
from freshrec.streams.stores import replica, sqlite_store

def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)

replica.Replica.compaction_is_due = lambda *_, **__: True
recommender, step = Recommender("data", settings={SETTINGS}), sys.argv[1]
checkpoints.SMALL_STORE_BYTES = 0 if step == "beside" else 1 << 40
recommender.ingest(json.load(sys.stdin))
if step == "beside":  # while a child writes the snapshot
    recommender.runtime._checkpointer._finish_job()
    print(recommender.runtime._checkpointer._compaction._child.pid)
    sys.stdout.flush()
    die()
setattr(os if step == "fsync" else sqlite_store.SqliteStore, step, die)
recommender.close()
"""


def snapshots():
    return sorted(Path("data").glob("state.db-snapshot-*"))


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.fixture
def always_compacting(monkeypatch):
    monkeypatch.setattr(Replica, "compaction_is_due", lambda *_, **__: True)


@pytest.fixture
def in_background(monkeypatch):
    monkeypatch.setattr(checkpoints, "SMALL_STORE_BYTES", 0)


def test_a_kill_at_any_step_of_a_snapshot_loses_nothing(compiled):
    steps, events = ["beside", "fsync", "_compact", "delete_unused_snapshots"], known_stream(4 * 600)
    for number, step in enumerate(steps):
        own = json.dumps(events[600 * number : 600 * (number + 1)])
        dying = subprocess.run([sys.executable, "-c", DYING, step], input=own, stdout=subprocess.PIPE, text=True)
        assert dying.returncode == -signal.SIGKILL
        if step == "beside":
            eventually(lambda pid=int(dying.stdout): has_ended(pid))
        else:
            assert len(snapshots()) == 2
    with Recommender("data", settings=SETTINGS) as recommender:
        assert len(snapshots()) == 1
        assert view(recommender) == undisturbed(events, [600, 1200, 1800])


def test_a_child_writes_the_snapshot_while_events_go_on(compiled, always_compacting, in_background):
    events = known_stream(1400)
    with Recommender("data", settings=SETTINGS) as recommender:
        for start in range(0, len(events), 200):
            recommender.ingest(events[start : start + 200])
        store = recommender.runtime.store
        eventually(lambda: store.snapshot_file() and store.cursors()["position"] == "1000", 300)
        back_up(make_settings(SETTINGS | {"data": "data"}), Path("backup.zip"))
    restore(make_settings(SETTINGS | {"data": "again"}), Path("backup.zip"))
    assert len(snapshots()) == 1
    # A restore takes the events past the checkpoint as one batch.
    for folder, last_batch in (("data", 1200), ("again", 1000)):
        with Recommender(folder, settings=SETTINGS) as recommender:
            assert view(recommender) == undisturbed(events, range(200, last_batch + 1, 200))


def test_the_writer_itself_writes_the_snapshot_if_the_child_fails(
    always_compacting, in_background, other_processes, monkeypatch, caplog
):
    failing = lambda _, *more, **options: child_process.start_child("no_such_module", *more, **options)  # noqa: E731
    monkeypatch.setattr(compactor, "start_child", failing)
    with Recommender("data", settings=SETTINGS) as recommender:
        recommender.ingest(known_stream(500))
        eventually(lambda: "the snapshot was not stored" in caplog.text)
        recommender.ingest(known_stream(500, start=500))
        assert recommender.runtime.store.snapshot_file()


def test_events_and_queries_go_on_while_a_checkpoint_is_written(in_background):
    events, settings = known_stream(900), SETTINGS | {"limits": {"users": 4000, "user_cache_megabytes": 1}}
    with Recommender("data", settings=settings) as recommender:
        runtime = recommender.runtime
        with runtime.store.database.transaction():  # which holds the checkpoint's thread up
            recommender.ingest(events[:500])
            runtime._writer.engine.users.forget()
            assert recommender.ingest([*events[500:], {"type": "click"}]).accepted == 400
            assert runtime.store.count("recent") == 0
            assert view(recommender) == undisturbed(events)
        eventually(lambda: runtime.store.count("recent") and runtime.store.rejections())


def test_an_eviction_in_the_background_spares_a_user_who_returns_meanwhile(in_background):
    settings = SETTINGS | {"limits": {"users": 80}}
    with Recommender("data", settings=settings) as recommender:
        runtime, resume = recommender.runtime, threading.Event()
        lowest = runtime.store.lowest
        recommender.ingest([click("returns", "a"), click("leaves", "a"), *[click("returns", "b")] * 8])
        runtime.store.lowest = lambda *arguments: resume.wait(60) and lowest(*arguments)
        recommender.ingest(click(f"u{n}", "a") for n in range(80))
        recommender.ingest(click("returns", "c"))
        resume.set()
        recommender.ingest(click("last", "a") for _ in range(20))
    with Recommender("data", settings=settings) as recommender:
        assert recommender.user("leaves") is None
        assert [entry["item"] for entry in recommender.user("returns")["history"]] == ["a", *"b" * 8, "c"]


def test_a_deleted_user_s_visits_leave_the_snapshot_even_after_a_crash(monkeypatch):
    def count():
        return b"".join(path.read_bytes() for path in Path("data").iterdir()).count(
            key_of("gone").to_bytes(8, "little")
        )

    with monkeypatch.context() as patch:
        patch.setattr(Replica, "compaction_is_due", lambda *_, **__: True)
        with Recommender("data", settings=SETTINGS) as recommender:
            recommender.ingest([click("gone", "a", T0), click("stays", "a", T0)])
    with Recommender("data", settings=SETTINGS) as recommender:
        recommender.ingest({"type": "delete_user", "user": "gone"})
        recommender.runtime._interrupted = True  # so that it closes with no checkpoint
    assert count()
    Recommender("data", settings=SETTINGS).close()
    assert not count()


def test_a_missing_snapshot_is_named(always_compacting):
    Recommender("data", settings=SETTINGS).close()
    snapshots()[0].unlink()
    with pytest.raises(StateError, match=r"its snapshot state\.db-snapshot-\w+ is missing"):
        Recommender("data", settings=SETTINGS)
