"""A worker's step, from fetched records to one commit.

The order, each step with a test that kills the worker there:

1. Apply what other workers have committed, and read this worker's inboxes.
2. Decode the records, and step the engine on the events of this worker's shards. Until 4, that exists only in memory.
3. Send bad events to the dead-letter topic, and changed items to the catalogue topic (both at least once).
4. Commit in one script: users' rows, shared changes, events for other shards' inboxes, and the next offsets, provided
   that the stored offsets and this worker's shard stamps are still those that it started from.
5. Later, tell Kafka the offsets, for lag tools.

A large fetch takes several commits, and step 4 of each runs beside the engine's work for the next.

After any failure the memory may be ahead of the store, so this object is dropped and a new one loads.
"""

import heapq
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat, zip_longest
from typing import Any

from freshrec.core.clock import wall_time
from freshrec.core.events import ITEM_TYPES, Event
from freshrec.core.intake import EXCERPT_CHARACTERS, Rejection, cut, decode_events, encode_events
from freshrec.core.keys import shard_of_key, shards_of
from freshrec.core.ports import INBOX_PAGE, Commit, Store
from freshrec.core.settings import Settings
from freshrec.online_models.changes import Arrival, TextEmbedded
from freshrec.streams.kafka.admin import Partition
from freshrec.streams.kafka.catalogue_topic import CatalogueTopic
from freshrec.streams.kafka.deployment import DEPLOYMENT, deployment_id
from freshrec.streams.kafka.log import KafkaLog
from freshrec.streams.kafka.offsets import Fetched, Offsets
from freshrec.streams.kafka.paused_sources import PausedSources
from freshrec.streams.kafka.records import RecordReader, SourceUnavailable, interleave
from freshrec.streams.kafka.topics import offset_cursor, register_topics
from freshrec.streams.runtime.writer import Writer
from freshrec.streams.stores.replica import Drift

COMMIT_BYTES = 8 << 20  # of records' values or of inbox messages, and about as many of rows
MOST_GROWTH = 32  # how many times larger than its records a commit is taken to be, until one has shown it
MAX_RECORD_BYTES = 32 << 20  # once decompressed


class ShardWriter:
    """The single writer of the shards that are assigned to one worker."""

    def __init__(
        self, settings: Settings, store: Store, log: KafkaLog, catalogue: CatalogueTopic, reader: RecordReader
    ) -> None:
        self._topic, self._store, self._log, self._catalogue = settings.kafka.topic, store, log, catalogue
        self.deployment = deployment_id(store)  # first: if Redis is emptied after this, no commit succeeds
        self._shard_count = register_topics(settings, store, log)
        self._catalogue_stamp = f"{self.deployment} {catalogue.create()}"
        self._reader = reader
        self.shards: list[int] = []
        self.offsets = Offsets(log, {}, ())
        self.paused = PausedSources()
        self.writer = Writer(settings, store, self._owns)
        self._cursors: dict[str, str] = {}
        self._may_have_messages = False
        self._unwritten: Commit | None = None  # only while `process` runs
        # An impression brings kilobytes of examples, and Redis stalls on a large commit.
        self._growth: float = MOST_GROWTH
        self.is_alone = False  # this worker reads every partition, so it has no other to follow closely

    def assign(self, partitions: Collection[Partition]) -> None:
        """The worker that has partition n of the main topic owns shard n."""
        self.shards = sorted(n for topic, n in partitions if topic == self._topic and n < self._shard_count)
        stored = self._store.cursors()
        names = [*map(offset_cursor, partitions), *(f"shard:{shard}" for shard in self.shards)]
        self._cursors = {name: stored.get(name, "") for name in names} | {DEPLOYMENT: self.deployment}
        self.offsets = Offsets(self._log, stored, partitions)
        self.paused.keep({topic for topic, _ in partitions})
        self.writer.replica.catch_up()
        self.writer.reload_user_state()
        self._may_have_messages, self.is_alone = True, False
        self._seed_catalogue({n for n in self.shards if stored.get(f"catalogue:{n}") != self._catalogue_stamp})

    def positions(self) -> dict[Partition, int]:
        """Returns the next offset of each partition that is not paused."""
        return {each: offset for each, offset in self.offsets.positions().items() if self.paused.is_due(each[0])}

    def catch_up(self) -> None:
        """Applies the other workers' changes, and steps the events that they have forwarded to this worker."""
        self._may_have_messages |= self.writer.replica.catch_up()
        while self._may_have_messages and self.shards and (inboxes := self._store.inboxes(self.shards)):
            for part in _split_inboxes(inboxes):
                runs = [decode_events(b"".join(messages)) for messages in part.values()]
                self._step(interleave(runs), Commit(consumed={shard: len(found) for shard, found in part.items()}))
            if all(len(messages) < INBOX_PAGE for messages in inboxes.values()):
                break
        self._may_have_messages = False

    def process(self, fetched: Mapping[Partition, Fetched]) -> None:
        if not self.is_alone:
            self.catch_up()
        failed: set[str] = set()
        for part in split_fetch(self.offsets.unread(fetched), int(COMMIT_BYTES / self._growth)):
            while part := {partition: each for partition, each in part.items() if partition[0] not in failed}:
                try:
                    self._process(part)
                    break
                except SourceUnavailable as error:
                    self.paused.pause(error.topic, str(error))
                    failed.add(error.topic)
        self._write()

    def evict_users(self) -> None:
        while self.shards and self.writer.evict_users(recount=True):
            self._step([], Commit())

    def take_text(self, change: TextEmbedded) -> None:
        self.catch_up()
        self.writer.engine.journal.apply(change)
        self._step([], Commit())

    def _process(self, part: Mapping[Partition, Fetched]) -> None:
        now = wall_time()
        readable = {each: [r for r in own.records if _size(r) <= MAX_RECORD_BYTES] for each, own in part.items()}
        runs, rejections = self._reader.read(readable, now)
        for partition, own in part.items():
            if own.records:
                self.paused.resume(partition[0])
            if len(readable[partition]) < len(own.records):
                rejections += [_too_large(record, now) for record in own.records if _size(record) > MAX_RECORD_BYTES]
        events = interleave(runs)
        if self.is_alone and any(event.scenario or event.variant for event in events):
            self.catch_up()  # a server may have stored the scenario or the experiment that they name
        self.writer.count_rejections(rejections)
        self.writer.engine.traffic.activity.count_intake(now, self._reader.clock_counts)
        oldest = min([now, *(own[0].timestamp / 1000 for own in readable.values() if own and own[0].timestamp > 0)])
        self.writer.engine.journal.apply(Arrival(oldest))
        self._prepare(events, commit := Commit(cursors=self.offsets.advance(part), rejections=rejections))
        read = sum(_size(record) for own in readable.values() for record in own)
        if read > COMMIT_BYTES // MOST_GROWTH // 2:
            written = sum(sum(map(len, filter(None, rows.values()))) for rows in commit.rows.values())
            self._growth = min(max(written / read, 1), MOST_GROWTH)

    def _seed_catalogue(self, shards: set[int]) -> None:
        """Writes all items of the shards that the catalogue topic does not have yet, as after an upgrade."""
        models = self.writer.replica.models
        self._catalogue.write(self.deployment, models, self._catalogue.uncommitted)
        self._catalogue.uncommitted = set()
        if not shards:
            return
        self._step([], Commit())  # stamps the shards first, so that no other worker changes their items unseen
        self._catalogue.announce(self.deployment)
        names = list(filter(None, models.catalogue.names))
        items = [name for name, n in zip(names, shards_of(names, self._shard_count), strict=True) if n in shards]
        self._catalogue.write(self.deployment, models, items)
        stamps = {f"catalogue:{shard}": self._catalogue_stamp for shard in shards}
        self._store.commit(Commit(expected=self._cursors, cursors=stamps))

    def _step(self, events: list[Event], commit: Commit) -> None:
        self._prepare(events, commit)
        self._write()

    def _prepare(self, events: list[Event], commit: Commit) -> None:
        """Steps the events, and fills the commit for `_write`."""
        forwarded: defaultdict[int, list[Event]] = defaultdict(list)
        self._step_while_writing(own := self._keep_own(events, forwarded))
        engine = self.writer.engine
        self._keep_own(engine.handovers, forwarded)
        engine.handovers = []

        commit.rejections = commit.rejections + [rejection for _, rejection in self.writer.take_failures()]
        engine.traffic.activity.count_intake(wall_time(), {"rejected": len(commit.rejections)})
        self._log.send_dead(commit.rejections)
        self._catalogue.uncommitted = {event.owner for event in own if event.type in ITEM_TYPES}
        self._catalogue.write(self.deployment, self.writer.replica.models, self._catalogue.uncommitted)

        commit.forwarded = {shard: encode_events(theirs) for shard, theirs in forwarded.items()}
        commit.expected = self._cursors
        commit.cursors |= dict.fromkeys((f"shard:{shard}" for shard in self.shards), secrets.token_hex(8))
        self._unwritten = self.writer.fill(commit)
        if self.writer.replica.is_stale or engine.users.is_full:
            self._write()
        if self.writer.replica.is_stale:
            raise Drift

    def _step_while_writing(self, events: list[Event]) -> None:
        if self._unwritten is None:
            self.writer.step(events)
            return
        self.writer.engine.load_users(events)  # first, since Redis answers nothing during a commit
        with ThreadPoolExecutor(1, "freshrec commit") as thread:
            writing = thread.submit(self._commit, self._unwritten)
            self.writer.step(events)
            writing.result()

    def _write(self) -> None:
        if self._unwritten:
            self._commit(self._unwritten)
            self.writer.engine.users.shrink()

    def _commit(self, commit: Commit) -> None:
        self.writer.write(commit)
        self._cursors, self._catalogue.uncommitted, self._unwritten = self._cursors | commit.cursors, set(), None

    def _keep_own(self, events: list[Event], forwarded: defaultdict[int, list[Event]]) -> list[Event]:
        if len(self.shards) == self._shard_count:
            return events
        own: list[Event] = []
        mine = set(self.shards)
        for event, shard in zip(events, shards_of([event.owner for event in events], self._shard_count), strict=True):
            (own if shard in mine else forwarded[shard]).append(event)
        return own

    def _owns(self, key: int) -> bool:
        return shard_of_key(key, self._shard_count) in self.shards


def split_fetch(fetched: Mapping[Partition, Fetched], limit: int) -> Iterator[dict[Partition, Fetched]]:
    """Parts of at most `limit` bytes, or of one record. The partitions advance together, by their records' times."""
    if sum(_size(record) for own in fetched.values() for record in own.records) <= limit:
        yield dict(fetched)
        return
    runs = [zip(repeat(partition), own.records) for partition, own in fetched.items()]
    merged = list(heapq.merge(*runs, key=lambda pair: pair[1].timestamp or 0))
    positions = {partition: own.start for partition, own in fetched.items()}
    for span in cut([_size(record) for _, record in merged], limit):
        records = defaultdict(list)
        for partition, record in merged[span]:
            records[partition].append(record)
        part = {each: Fetched(positions[each], own[-1].offset + 1, own) for each, own in records.items()}
        positions |= {each: own.stop for each, own in part.items()}
        yield part
    yield {each: Fetched(positions[each], own.stop, []) for each, own in fetched.items() if positions[each] < own.stop}


def _split_inboxes(inboxes: Mapping[int, list[bytes]]) -> Iterator[dict[int, list[bytes]]]:
    schedule = zip_longest(*(zip(repeat(shard), messages) for shard, messages in inboxes.items()))
    in_turn = [pair for pairs in schedule for pair in pairs if pair]
    for span in cut([len(message) for _, message in in_turn], COMMIT_BYTES):
        part = defaultdict(list)
        for shard, message in in_turn[span]:
            part[shard].append(message)
        yield part


def _size(record: Any) -> int:
    return len(record.value or b"")


def _too_large(record: Any, now: float) -> Rejection:
    reason = f"record: has {_size(record)} bytes once decompressed; the limit is {MAX_RECORD_BYTES}"
    excerpt = record.value[:EXCERPT_CHARACTERS].decode(errors="replace")
    return Rejection(f"{record.topic}/{record.partition} offset {record.offset}", reason, excerpt, now)
