"""What the store records of Kafka: the number of shards, each topic's identity, and each partition's next offset."""

from collections.abc import Mapping

from freshrec.core.errors import StateError
from freshrec.core.ports import Commit, Conflict, Store
from freshrec.core.settings import Settings
from freshrec.streams.kafka.admin import Partition
from freshrec.streams.kafka.catalogue_topic import CatalogueTopic
from freshrec.streams.kafka.log import KafkaLog
from freshrec.streams.stores.replica import check_restored

ACCEPT_GAP = "to go on, stop the workers and run `freshrec worker --accept-gap`"


def input_topics(settings: Settings) -> list[str]:
    """The topics that workers read: the main one, and each that a source names."""
    return list(
        dict.fromkeys([settings.kafka.topic, *(each.topic for each in settings.sources.values() if each.topic)])
    )


def offset_cursor(partition: Partition) -> str:
    return f"offset:{partition[0]}:{partition[1]}"


def register_topics(settings: Settings, store: Store, log: KafkaLog, partial: bool = False) -> int:
    """Creates the topics, and records those that are new to the store. Returns the number of shards.

    A new store is refused if it would lack the first events, unless `partial`.
    """
    check_restored(store)
    log.create_topics()
    while True:
        try:
            log.shards = _register(settings, store, log, partial)
        except Conflict:  # another process was first
            continue
        return log.shards


def _register(settings: Settings, store: Store, log: KafkaLog, partial: bool) -> int:
    main, stored = settings.kafka.topic, store.cursors()
    starts = {main: "earliest"} | {s.topic: s.start for s in settings.sources.values() if s.topic}
    new = {name: info for name, info in log.describe(list(starts)).items() if f"topic:{name}" not in stored}
    if not new:
        return int(stored["shards"])
    offsets: dict[Partition, int] = {}
    for name, info in new.items():
        start, found = starts[name], log.offsets({name: info}, latest=starts[name] == "latest")
        offsets |= dict.fromkeys(found, start) if isinstance(start, int) else found
    cursors = {offset_cursor(partition): str(offset) for partition, offset in offsets.items()}
    cursors |= {f"topic:{name}": info.identity for name, info in new.items()}
    if main in new:
        cursors["shards"] = str(new[main].partitions)
        late = {each: at for each, at in offsets.items() if at and not isinstance(starts[each[0]], int)}
        if late and not partial:
            _refuse_partial_rebuild(settings, store, log, late)
    store.commit(Commit(expected={f"topic:{name}": "" for name in new}, cursors=cursors))
    return int((stored | cursors)["shards"])


def _refuse_partial_rebuild(settings: Settings, store: Store, log: KafkaLog, late: Mapping[Partition, int]) -> None:
    """A source's topic is older than freshrec's use of it, so the first store of all may begin in its middle."""
    main = settings.kafka.topic
    is_rebuild = CatalogueTopic(log).has_records()
    if f"topic:{main}" in store.cursors():
        raise Conflict
    for (topic, number), offset in late.items():
        if is_rebuild or topic == main:
            raise StateError(
                f"Redis holds no offsets under the prefix {settings.redis.prefix!r}, and {topic}/{number} would be "
                f"read from offset {offset}, so the state would lack the earlier events. If Redis was emptied, "
                f"restore a backup into it. Otherwise, {ACCEPT_GAP}"
            )


def measure_lag(cursors: Mapping[str, str], log: KafkaLog, topics: list[str]) -> dict[Partition, int]:
    """The records of each partition that the store does not reflect. Refuses a topic that was made anew."""
    infos = log.describe(topics)
    for name, info in infos.items():
        if info.replaces(cursors.get(f"topic:{name}", info.identity)):
            raise StateError(
                f"the topic {name} was deleted and made again, so the stored offsets mean nothing in it; {ACCEPT_GAP}"
            )
    ends = log.offsets(infos, latest=True)
    return {each: max(end - int(cursors.get(offset_cursor(each), 0)), 0) for each, end in ends.items()}
