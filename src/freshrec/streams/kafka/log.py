"""The event log when scaled out: Kafka's topics, a producer, and a plain reader. Workers consume through Faust."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import msgspec
from kafka import KafkaConsumer, TopicPartition

from freshrec.core.events import Event
from freshrec.core.intake import Rejection, encode_events
from freshrec.core.keys import shards_of
from freshrec.core.settings.cluster import KafkaSettings
from freshrec.streams.kafka.admin import KafkaAdmin, Partition
from freshrec.streams.kafka.connection import TIMEOUT_MS, kafka_errors
from freshrec.streams.kafka.producer import Message, Producer

MESSAGE_BYTES = 256 << 10  # events are packed into messages of about this size


class KafkaLog(KafkaAdmin):
    """Events go to the partition of their owner's shard. A longer `send_timeout_ms` waits out a producer quota."""

    def __init__(self, settings: KafkaSettings, send_timeout_ms: int = TIMEOUT_MS) -> None:
        super().__init__(settings)
        self.shards: int | None = None
        self.producer = Producer(self._options, send_timeout_ms)

    def append(self, events: list[Event]) -> None:
        if self.shards is None:
            self.shards = self.create_topics().partitions
        by_shard = defaultdict(list)
        for event, shard in zip(events, shards_of([event.owner for event in events], self.shards), strict=True):
            by_shard[shard].append(event)
        messages = [Message(shard, value) for shard, own in by_shard.items() for value in pack_events(own)]
        self.producer.send(self.settings.topic, messages)

    def send_dead(self, rejections: list[Rejection]) -> None:
        if rejections:
            if self.shards is None:
                self.shards = self.create_topics().partitions
            messages = [Message(0, msgspec.json.encode(each)) for each in rejections]
            self.producer.send(self.settings.sibling_topic("dead"), messages)

    def records(self, topics: Sequence[str]) -> Iterator[dict[Partition, list[Any]]]:
        """All that the topics hold now, a fetch at a time."""
        infos = self.describe(topics)
        starts, ends = self.offsets(infos, latest=False), self.offsets(infos, latest=True)
        return self.records_in({partition: range(starts[partition], end) for partition, end in ends.items()})

    def records_in(self, offsets: Mapping[Partition, range]) -> Iterator[dict[Partition, list[Any]]]:
        unread = {TopicPartition(*partition) for partition, span in offsets.items() if span}
        if not unread:
            return
        self.check_access("Read", topics := sorted({tp.topic for tp in unread}))
        options = self._options | {"auto_offset_reset": "earliest", "isolation_level": "read_committed"}
        with kafka_errors("Read", f"the topics {', '.join(topics)}"), closing(KafkaConsumer(**options)) as consumer:
            consumer.assign(list(unread))
            for tp in unread:
                consumer.seek(tp, offsets[tp].start)
            while unread:
                fetched = consumer.poll(timeout_ms=500, max_records=20_000)
                yield {
                    (tp.topic, tp.partition): [record for record in found if record.offset in offsets[tp]]
                    for tp, found in fetched.items()
                }
                unread -= (done := {tp for tp in unread if consumer.position(tp) >= offsets[tp].stop})
                consumer.pause(*done)

    def close(self) -> None:
        super().close()
        self.producer.close()


def pack_events(events: list[Event]) -> Iterator[bytes]:
    """Messages of JSON Lines."""
    lines, start = encode_events(events), 0
    while start < len(lines):
        end = lines.find(b"\n", start + MESSAGE_BYTES) + 1 or len(lines)
        yield lines[start:end]
        start = end
