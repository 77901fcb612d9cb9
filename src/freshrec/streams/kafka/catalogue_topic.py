"""A compacted topic with each item's whole state, so that the catalogue outlives the retention of the event log.

A record's key is `DEPLOYMENT/PART/ITEM`, and its value is the item's state as events with their own times. Each
deployment has its own keys, or one that lags, such as a rebuild, would overwrite a newer state with an older one.
Applying the records of all deployments, in any order, gives the newest state.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

import msgspec

from freshrec.core.errors import StateError
from freshrec.core.events import Event
from freshrec.core.intake import cut, decode_events
from freshrec.online_models.shared import SharedModels
from freshrec.streams.kafka.connection import MAX_MESSAGE_BYTES
from freshrec.streams.kafka.log import KafkaLog, pack_events
from freshrec.streams.kafka.producer import Message

ITEMS_PER_SEND = 1024  # bounds the memory that writing a whole catalogue takes


class CatalogueTopic:
    def __init__(self, log: KafkaLog) -> None:
        self._log, self.name = log, log.settings.sibling_topic("catalogue")
        # Items that were written for a commit that may have failed. Such a write can hide a newer one of the
        # shard's next owner, so it is repeated from the reloaded models.
        self.uncommitted: set[str] = set()

    def create(self) -> str:
        """Creates the topic if it is missing, and returns its identity."""
        self._log.create({self.name: 1}, {"cleanup.policy": "compact"})
        self._log.check_access("Write", [self.name])
        info = self._log.describe([self.name])[self.name]
        if "DESCRIBE_CONFIGS" in (info.operations or ()) and self._log.cleanup_policy(self.name) != "compact":
            raise StateError(f"the topic {self.name} would drop old items; set its cleanup.policy to compact")
        return info.identity

    def has_records(self) -> bool:
        """Whether any worker has ever run on these topics."""
        self.create()
        return any(self._log.offsets(self._log.describe([self.name]), latest=True).values())

    def announce(self, deployment: str) -> None:
        """Writes a record with no events, which tells a later store that it is not the first."""
        self._log.producer.send(self.name, [Message(0, b"", deployment.encode())])

    def write(self, deployment: str, models: SharedModels, items: Iterable[str]) -> None:
        remaining = iter(items)
        while page := list(islice(remaining, ITEMS_PER_SEND)):
            messages = [
                Message(0, value, f"{deployment}/{part}/{item}".encode())
                for item in page
                for part, value in enumerate(_pack(models.item_events(item)))
            ]
            self._log.producer.send(self.name, messages)

    def read(self, batch_bytes: int) -> Iterator[list[Event]]:
        for fetch in self._log.records([self.name]):
            values = [record.value for found in fetch.values() for record in found if record.value]
            for span in cut(list(map(len, values)), batch_bytes):
                yield decode_events(b"".join(values[span]))


def _pack(events: list[Event]) -> Iterator[bytes]:
    """Fields that were set at one time can add up to more than a message holds. Those go one by one."""
    for value in pack_events(events):
        if len(value) < MAX_MESSAGE_BYTES // 2:
            yield value
            continue
        for event in decode_events(value):
            singles = [msgspec.structs.replace(event, fields=dict([pair])) for pair in (event.fields or {}).items()]
            yield from pack_events(singles or [event])
