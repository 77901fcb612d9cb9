"""A worker's commits are bounded in bytes."""

from contextlib import closing
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st
from kafka import KafkaProducer

from freshrec.streams.kafka.offsets import Fetched
from freshrec.streams.runtime.shard_writer import split_fetch
from freshrec.streams.stores.replica import Replica
from tests.streams.runtime.test_scaled import values
from tests.streams.runtime.test_worker_faults import DYING
from tests.support import item
from tools.cluster import send_each

RECORDS = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 5)), max_size=12)  # each one's size and time


@given(st.lists(RECORDS, min_size=1, max_size=4), st.integers(1, 60))
def test_the_parts_of_a_fetch_are_bounded_and_follow_on(partitions, limit):
    fetched = {}
    for number, own in enumerate(partitions):
        records = [SimpleNamespace(offset=2 * n, value=b"x" * size, timestamp=at) for n, (size, at) in enumerate(own)]
        fetched["topic", number] = Fetched(0, 2 * len(own) + 1, records)
    joined = dict.fromkeys(fetched, Fetched(0, 0, []))
    for part in split_fetch(fetched, limit):
        sizes = [len(record.value) for own in part.values() for record in own.records]
        assert sum(sizes) <= limit or len(sizes) == 1
        for partition, own in part.items():
            assert own.start == joined[partition].stop
            joined[partition] = Fetched(0, own.stop, joined[partition].records + own.records)
    assert joined == fetched


def test_a_compressed_fetch_is_taken_in_small_commits_and_a_huge_record_is_rejected(running):
    """The workers have limits of 50 kB a commit and 100 kB a record, and one forwards to the other."""
    running.wait_for_shares(running.start("small commits", module=DYING), running.start("small commits", module=DYING))
    events = [item(f"i{n}", text="x" * 14_000) for n in range(300)]
    events.insert(150, item("huge", text="x" * 200_000))
    options = {"compression_type": "zstd", "linger_ms": 200, "batch_size": 1 << 20}
    with closing(KafkaProducer(bootstrap_servers=running.settings.kafka.servers, **options)) as producer:
        send_each(producer, running.settings.kafka.topic, events, 1)
    running.drain()
    names = Replica(running.settings, running.store).models.catalogue.names
    assert set(filter(None, names)) == {f"i{n}" for n in range(300)}
    assert running.store.head().number >= 100
    [dead] = values(running, "dead")
    assert dead["place"].endswith("/0 offset 150") and "the limit is 100000" in dead["reason"]
