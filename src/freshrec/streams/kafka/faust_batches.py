"""Every use of Faust's and aiokafka's private API, which is why their versions are pinned.

Faust spends about 50 µs on a message, and seeks to Kafka's committed offsets. The consumer here hands its agent a
whole fetch as one message, and reads from the offsets that the store holds.
"""

import asyncio
import logging
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, Protocol

import faust
from aiokafka.client import ConnectionGroup
from aiokafka.consumer.fetcher import READ_COMMITTED
from aiokafka.errors import KafkaError, NoOffsetForPartitionError, OffsetOutOfRangeError
from aiokafka.structs import ConsumerRecord, TopicPartition
from faust.transport.drivers.aiokafka import Consumer
from faust.types import TP

from freshrec.streams.kafka.admin import Partition
from freshrec.streams.kafka.offsets import Fetched

WAIT_SECONDS = 0.2
UNWATCHED_SECONDS = 5  # a partition that was not polled for this long may have changed its leader and back


class App(faust.App):
    logger = logging.getLogger("faust.app")  # by default it is named after this module, and so escapes Faust's level

    def _create_directories(self) -> None:
        """They are for tables, which we have none of, and the working directory may be read-only."""


class BatchHandler(Protocol):
    """What a batch app calls: a worker."""

    def offsets(self, assigned: Collection[Partition], interrupted: Collection[Partition]) -> Mapping[Partition, int]:
        """Returns the offsets to read from, or none to pause. `interrupted` partitions may have been truncated."""

    def process(self, fetched: Mapping[Partition, Fetched]) -> None: ...

    def between_batches(self) -> None:
        """Called every few milliseconds, while no batch is being processed."""


class _BatchConsumer(Consumer):
    """Fetches again only once the agent is done, and seeks wherever the agent did not end up past the last fetch."""

    logger = App.logger
    handler: BatchHandler

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.agent_is_idle = asyncio.Event()
        self._positions: dict[Partition, int] = {}
        self._assignment: Any = None
        self._reported = 0.0
        self._polls: dict[Partition, tuple[object, float]] = {}  # the latest of each: its connection and its time
        self._interrupted: set[Partition] = set()

    async def seek_to_committed(self) -> Mapping[TP, int]:
        return {}

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust's check for stalls knows only its own acknowledgements. The worker has one of its own."""

    async def _getmany(self, active_partitions: Any, timeout: float) -> Any:
        if not self.agent_is_idle.is_set():
            with suppress(TimeoutError):  # a rebalance drops messages on their way to the agent
                async with asyncio.timeout(WAIT_SECONDS):
                    await self.agent_is_idle.wait()
        interrupted, self._interrupted = self._interrupted, set()
        offsets = dict(self.handler.offsets({(tp.topic, tp.partition) for tp in active_partitions}, interrupted))
        if not offsets:
            await asyncio.sleep(WAIT_SECONDS)
            return {}
        thread: Any = self._thread
        fetched = await thread.call_thread(self._fetch, thread._ensure_consumer(), offsets)
        if not fetched:
            return {}
        self.agent_is_idle.clear()
        self._read_offset.clear()  # or Faust drops what it has seen before, even after a seek
        partition = next(iter(fetched))
        return {TP(*partition): [ConsumerRecord(*partition, offsets[partition], 0, 0, None, fetched, None, 0, 0, ())]}

    async def _fetch(self, consumer: Any, offsets: dict[Partition, int]) -> dict[Partition, Fetched]:
        """Runs in the consumer's thread. A rebalance resets aiokafka's positions, so what it interrupts is dropped."""
        assignment = _assignment_of(consumer)
        if assignment is None or not assignment.active or not assignment.tps >= offsets.keys():
            await asyncio.sleep(0.02)
            return {}
        if assignment is not self._assignment:
            self._assignment, self._positions, self._polls = assignment, {}, {}
            consumer._fetcher._isolation_level = READ_COMMITTED  # Faust reads aborted transactions too
            self._interrupted |= assignment.tps
            return {}
        wanted = {TopicPartition(*partition): offset for partition, offset in offsets.items()}
        for tp, offset in wanted.items():
            if self._positions.get(tp) != offset:
                consumer.seek(tp, offset)
                self._positions[tp] = offset
            if tp not in self._polls:
                self._polls[tp] = _leader_connection(consumer, tp), time.monotonic()
        if time.monotonic() > self._reported + 1:
            self._reported = time.monotonic()
            self._reporting = asyncio.ensure_future(_report(consumer, wanted))
        consumer.resume(*wanted)
        try:
            found = await consumer.getmany(*wanted, timeout_ms=WAIT_SECONDS * 1000)
        except NoOffsetForPartitionError:
            self._positions = {}
            return {}
        except OffsetOutOfRangeError as error:
            for tp in error.args[0]:
                self._positions.pop(tp, None)
            return {(tp.topic, tp.partition): Fetched(at, at, [], True) for tp, at in error.args[0].items()}
        if not assignment.active:
            return {}
        fetched = {}
        for tp, start in wanted.items():
            if self._was_interrupted(consumer, tp):
                self._interrupted.add(tp)
                del self._positions[tp], self._polls[tp]
                continue
            self._positions[tp] = stop = assignment.state_value(tp).position
            if stop > start:
                fetched[tp.topic, tp.partition] = Fetched(start, stop, found.get(tp, []))
        # aiokafka fetches ahead at once. With no backlog, that would get a few records and hold up all later ones.
        if fetched and all(at >= (consumer.highwater(tp) or 0) for tp, at in self._positions.items()):
            consumer.pause(*wanted)
        return fetched

    def _was_interrupted(self, consumer: Any, tp: TopicPartition) -> bool:
        """A log is truncated only when its leader changes or restarts. aiokafka reads on without a check."""
        connection, polled = self._polls[tp]
        self._polls[tp] = latest = _leader_connection(consumer, tp), time.monotonic()
        return latest[0] is not connection or latest[1] > polled + UNWATCHED_SECONDS


def _leader_connection(consumer: Any, tp: TopicPartition) -> object:
    client = consumer._client
    return client._conns.get((client.cluster.leader_for_partition(tp), ConnectionGroup.DEFAULT))


def _assignment_of(consumer: Any) -> Any:
    subscription = consumer._subscription.subscription
    return subscription and subscription.assignment


async def _report(consumer: Any, offsets: dict[TopicPartition, int]) -> None:
    """Kafka's own offsets trail the store's, for lag tools. No worker resumes from them."""
    with suppress(KafkaError):
        await consumer.commit(offsets)


class BatchApp(App):
    logger = App.logger

    def _new_transport(self) -> Any:
        transport: Any = super()._new_transport()
        transport.Consumer = _BatchConsumer
        return transport
