"""The contract of each port, on all its adapters."""

from contextlib import closing

import pytest

from freshrec.core.events import Event
from freshrec.core.intake import Rejection, decode_events
from freshrec.core.ports import KEPT_REJECTIONS, SNAPSHOT_CHUNK, Commit, Conflict, Position
from freshrec.streams.kafka.log import KafkaLog
from freshrec.streams.stores.redis_store import RedisStore
from freshrec.streams.stores.sqlite_log import SqliteLog
from freshrec.streams.stores.sqlite_store import SqliteStore


@pytest.fixture(params=["sqlite", "redis"])
def open_store(request, tmp_path):
    """Each call gives another connection to one store."""
    settings = request.getfixturevalue("cluster") if request.param == "redis" else None
    opened = []

    def connect():
        opened.append(RedisStore(settings.redis) if settings else SqliteStore(tmp_path / "state.db"))
        return opened[-1]

    yield connect
    for store in opened:
        store.close()


@pytest.fixture
def store(open_store):
    return open_store()


def test_a_commit_is_whole_or_nothing(store):
    store.commit(Commit(expected={"offset": ""}, cursors={"offset": "1"}))
    stale = Commit({"offset": "0"}, {"offset": "2"}, {"recent": {"u": b"x"}}, b"change", {0: b"forwarded"})
    with pytest.raises(Conflict):
        store.commit(stale)
    assert (store.cursors(), store.count("recent"), store.head(), store.inboxes([0])) == (
        {"offset": "1"},
        0,
        Position(),
        {},
    )
    stale.expected = {"offset": "1"}
    assert store.commit(stale) == store.head()
    assert (store.cursors(), store.read(["recent"], ["u"]), store.inboxes([0])) == (
        {"offset": "2"},
        [[b"x"]],
        {0: [b"forwarded"]},
    )


def test_rows_hold_any_key_and_any_bytes(store):
    rows = {key: bytes([n % 256, 0, 255]) for n, key in enumerate(["a:b", "a\0b", "书", "*", *map(str, range(9000))])}
    store.commit(Commit(rows={"recent": dict(rows), "notes": {"a:b": b""}}))
    store.commit(Commit(rows={"recent": {"*": None}}))
    del rows["*"]
    assert store.read(["recent", "notes"], ["a:b", "*", "书"]) == [[rows["a:b"], None, rows["书"]], [b"", None, None]]
    assert {key: value for page in store.scan("recent") for key, value in page.items()} == rows
    assert store.count("recent") == len(rows)
    lowest = store.lowest("recent", 100)
    assert len(lowest) == 100
    assert max(rows[key][0] for key in lowest) < 64


def test_each_entry_names_the_one_before_and_a_compaction_trims_them(store):
    positions = [store.commit(Commit(changes=bytes([n]))) for n in range(3)]
    assert [tuple(entry) for entry in store.entries(1)] == [
        (positions[n], positions[n - 1].token, bytes([n])) for n in (1, 2)
    ]
    assert store.entries(3, wait=0.01) == []
    snapshot = b"ab" * SNAPSHOT_CHUNK + b"c"
    store.compact(positions[1], snapshot)
    store.compact(positions[0], b"an older one")
    assert store.snapshot() == (positions[1], snapshot)
    assert [entry.position for entry in store.entries(2)] == positions[2:]
    store.compact(positions[2], b"the next")
    kept = [entry.position for entry in store.entries(0)]
    assert kept == (positions[2:] if isinstance(store, RedisStore) else [])  # Redis keeps a margin for its readers


def test_inboxes_keep_their_order_and_rejections_are_bounded(store):
    for message in (b"1", b"2", b"3"):
        store.commit(Commit(forwarded={5: message}))
    rejections = [Rejection(str(n), "user: is missing", "{}") for n in range(KEPT_REJECTIONS + 5)]
    store.commit(Commit(consumed={5: 2}, forwarded={5: b"4"}, rejections=rejections[:9]))
    store.commit(Commit(rejections=rejections[9:]))
    assert store.inboxes([4, 5]) == {5: [b"3", b"4"]}
    assert store.rejections() == rejections[:4:-1]


def test_a_frozen_store_ignores_later_commits(open_store):
    reader, writer = open_store(), open_store()
    head = writer.commit(
        Commit({}, {"shards": "1"}, {"recent": {"kept": b"1", "changed": b"2", "a:b": b"3"}}, b"", {0: b"m"})
    )
    with reader.freeze() as frozen:
        for value in (b"4", b"5"):
            writer.commit(
                Commit({}, {"later": "1"}, {"recent": {"changed": value, "a:b": None, "new": value}}, b"", {0: b"n"})
            )
        rows = {key: value for page in frozen.rows for key, value in page.get("recent", {}).items()}
    assert (frozen.cursors, frozen.head, frozen.inbox_messages) == ({"shards": "1"}, head, [b"m"])
    assert {key: value for key, value in rows.items() if value} == {"kept": b"1", "changed": b"2", "a:b": b"3"}


@pytest.mark.parametrize("adapter", ["sqlite", "kafka"])
def test_a_log_keeps_each_owner_s_events_in_order(request, tmp_path, adapter):
    events = [Event("click", f"u{n % 7}", f"i{n}", float(n), context={"note": "x" * 200}) for n in range(25_000)]
    settings = request.getfixturevalue("cluster").kafka if adapter == "kafka" else None
    with closing(KafkaLog(settings) if settings else SqliteLog(tmp_path / "events.db")) as log:
        log.append(events[:10])
        log.append(events[10:])
        if settings:
            records = [r for fetched in log.records([settings.topic]) for records in fetched.values() for r in records]
            read = decode_events(b"".join(record.value for record in records))
        else:
            read = [event for batch in log.replay() for event in batch]
    assert sorted(read, key=lambda event: event.user) == sorted(events, key=lambda event: event.user)
