"""Lets a store go on from what Kafka still has, once an operator accepts that events are missing."""

from collections.abc import Mapping
from contextlib import closing

from freshrec.core.errors import StateError
from freshrec.core.ports import Commit, Store
from freshrec.core.settings import Settings
from freshrec.streams.kafka.admin import Partition
from freshrec.streams.kafka.catalogue_topic import CatalogueTopic
from freshrec.streams.kafka.log import KafkaLog
from freshrec.streams.kafka.offsets import Fingerprint, fingerprint_cursor
from freshrec.streams.kafka.topics import input_topics, offset_cursor, register_topics
from freshrec.streams.runtime.shard_writer import COMMIT_BYTES
from freshrec.streams.runtime.writer import Writer
from freshrec.streams.stores.redis_store import RedisStore
from freshrec.streams.stores.replica import check_restored


def accept_gap(settings: Settings) -> dict[Partition, int]:
    """Moves each offset that Kafka no longer has, and returns those. Items come back from the catalogue topic."""
    with closing(RedisStore(settings.redis)) as store, closing(KafkaLog(settings.kafka)) as log:
        check_restored(store)
        try:
            register_topics(settings, store, log)
        except StateError:
            return _begin_partial_rebuild(settings, store, log)
        cursors, infos = store.cursors(), log.describe(input_topics(settings))
        starts, ends = log.offsets(infos, latest=False), log.offsets(infos, latest=True)
        moved = {}
        for partition, start in starts.items():
            if infos[partition[0]].replaces(cursors[f"topic:{partition[0]}"]):
                moved[partition] = start
            elif (offset := _next_offset(log, cursors, partition, range(start, ends[partition]))) is not None:
                moved[partition] = offset
        if moved:
            _load_catalogue(settings, store, log)
        updates = {offset_cursor(partition): str(offset) for partition, offset in moved.items()}
        updates |= dict.fromkeys(map(fingerprint_cursor, moved), "")
        store.commit(Commit(cursors=updates | {f"topic:{name}": info.identity for name, info in infos.items()}))
        return moved


def begin_rebuild(settings: Settings, partial: bool) -> None:
    """Prepares an empty store for workers to fill."""
    with closing(RedisStore(settings.redis)) as store, closing(KafkaLog(settings.kafka)) as log:
        check_restored(store)
        if "shards" in store.cursors():
            raise StateError(f"the prefix {settings.redis.prefix!r} holds state; rebuild under a new `redis.prefix`")
        try:
            register_topics(settings, store, log)
        except StateError:
            if not partial:
                raise StateError("Kafka lacks the first events; --partial rebuilds from what it has") from None
            _begin_partial_rebuild(settings, store, log)


def _begin_partial_rebuild(settings: Settings, store: Store, log: KafkaLog) -> dict[Partition, int]:
    _load_catalogue(settings, store, log)  # first, so that workers still refuse the store if this is interrupted
    register_topics(settings, store, log, partial=True)
    cursors = store.cursors()
    partitions = log.offsets(log.describe(input_topics(settings)), latest=False)
    return {each: offset for each in partitions if (offset := int(cursors.get(offset_cursor(each), 0)))}


def _next_offset(log: KafkaLog, cursors: Mapping[str, str], partition: Partition, held: range) -> int | None:
    """Returns the offset to go on from, or None if there is no gap."""
    stored, last = int(cursors.get(offset_cursor(partition), 0)), Fingerprint.stored(cursors, partition)
    if stored < held.start:
        return held.start
    if stored <= held.stop and not (last and last.offset in held and _is_replaced(log, partition, last)):
        return None
    # The log was truncated. Where the broker dates records, those written since are the later ones.
    first_new = log.offset_after(partition, last.appended) if last and last.appended else None
    return min(stored, held.stop if first_new is None else first_new)


def _is_replaced(log: KafkaLog, partition: Partition, last: Fingerprint) -> bool:
    fetches = list(log.records_in({partition: range(last.offset, last.offset + 1)}))
    return any(last.contradicts(record) for fetch in fetches for record in fetch.get(partition, ()))


def _load_catalogue(settings: Settings, store: Store, log: KafkaLog) -> None:
    catalogue, writer = CatalogueTopic(log), Writer(settings, store)
    catalogue.create()
    for events in catalogue.read(COMMIT_BYTES):
        writer.step(events)
        writer.write(writer.fill(Commit()))
