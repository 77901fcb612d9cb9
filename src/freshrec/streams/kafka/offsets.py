"""Where a worker reads each partition from, and the check that the log is still the one that it read before.

After an unclean leader election, Kafka gives the offsets of lost records to new ones. So the store keeps a fingerprint
of the last record beside each offset, and whenever reading was interrupted it resumes at that record and compares.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

from xxhash import xxh3_64_intdigest

from freshrec.core.errors import StateError
from freshrec.streams.kafka.admin import KafkaAdmin, Partition
from freshrec.streams.kafka.topics import ACCEPT_GAP, offset_cursor

_LOG_APPEND_TIME = 1  # a record's `timestamp_type`


class Fetched(NamedTuple):
    start: int  # the consumer's position before these records
    stop: int  # and after: transactions leave offsets that hold no record
    records: Sequence[Any]
    is_out_of_range: bool = False  # Kafka does not have the offset `start`


class Fingerprint(NamedTuple):
    offset: int
    appended: int  # by the broker's clock, in milliseconds; 0 if the producer dated the record
    digest: int

    @classmethod
    def of(cls, record: Any) -> Self:
        appended = record.timestamp if record.timestamp_type == _LOG_APPEND_TIME else 0
        digest = xxh3_64_intdigest(record.key or b"", max(record.timestamp or 0, 0))
        return cls(record.offset, appended, xxh3_64_intdigest(record.value or b"", digest))

    @classmethod
    def stored(cls, cursors: Mapping[str, str], partition: Partition) -> Self | None:
        text = cursors.get(fingerprint_cursor(partition))
        return cls(*map(int, text.split())) if text else None

    def contradicts(self, record: Any) -> bool:
        """A record at another offset does not: compaction may have removed this one."""
        return record.offset == self.offset and self.of(record).digest != self.digest


def fingerprint_cursor(partition: Partition) -> str:
    return f"fingerprint:{partition[0]}:{partition[1]}"


class Offsets:
    def __init__(self, kafka: KafkaAdmin, cursors: Mapping[str, str], partitions: Collection[Partition]) -> None:
        self._kafka = kafka
        self._next = {each: int(cursors.get(offset_cursor(each), 0)) for each in partitions}
        self._last = {each: last for each in partitions if (last := Fingerprint.stored(cursors, each))}
        self._unverified = dict(self._last)

    def positions(self) -> dict[Partition, int]:
        return self._next | {partition: last.offset for partition, last in self._unverified.items()}

    def verify_again(self, partitions: Collection[Partition]) -> None:
        self._unverified |= {each: self._last[each] for each in partitions if each in self._last}

    def unread(self, fetched: Mapping[Partition, Fetched]) -> dict[Partition, Fetched]:
        """Leaves out records that the store already reflects, and any that come after a gap."""
        new = {}
        for partition, (start, stop, records, is_out_of_range) in fetched.items():
            if partition not in self._next:
                continue
            last, offset = self._unverified.get(partition), self._next[partition]
            if start != (last.offset if last else offset):
                continue
            if is_out_of_range and not (last and self._has_expired(partition, last)):
                raise StateError(
                    f"Kafka no longer has the stored offset {offset} of {partition[0]}/{partition[1]}; {ACCEPT_GAP}"
                )
            if last and records and last.contradicts(records[0]):
                raise StateError(
                    f"Kafka's log of {partition[0]}/{partition[1]} was truncated and has grown again, as after an "
                    f"unclean leader election: offset {last.offset} now holds another record; {ACCEPT_GAP}"
                )
            self._unverified.pop(partition, None)
            if stop > offset:
                new[partition] = Fetched(offset, stop, [r for r in records if r.offset >= offset] if last else records)
        return new

    def advance(self, taken: Mapping[Partition, Fetched]) -> dict[str, str]:
        """Returns the cursors to commit with these records."""
        cursors = {}
        for partition, fetched in taken.items():
            self._next[partition] = fetched.stop
            cursors[offset_cursor(partition)] = str(fetched.stop)
            if fetched.records:
                self._last[partition] = last = Fingerprint.of(fetched.records[-1])
                cursors[fingerprint_cursor(partition)] = " ".join(map(str, last))
        return cursors

    def _has_expired(self, partition: Partition, last: Fingerprint) -> bool:
        return self._kafka.offsets(self._kafka.describe([partition[0]]), latest=False)[partition] > last.offset
