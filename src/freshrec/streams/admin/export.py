"""The event log as JSON Lines, without the events of deleted users."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from itertools import count

from msgspec.structs import replace

from freshrec.core.clock import wall_time
from freshrec.core.definitions import DEFINITION
from freshrec.core.errors import InputError
from freshrec.core.events import ERASED, ITEM_TYPES, Event
from freshrec.core.intake import encode_events
from freshrec.core.ports import RecordMapper
from freshrec.core.settings import Settings
from freshrec.streams.kafka.log import KafkaLog
from freshrec.streams.kafka.records import RecordReader, interleave
from freshrec.streams.stores.erasure import deleted_events, with_merged_ids
from freshrec.streams.stores.folder import LOG_FILE, existing_folder
from freshrec.streams.stores.sqlite_log import SqliteLog


def export_events(settings: Settings, mappers: Mapping[str, RecordMapper] | None = None) -> Iterator[bytes]:
    """An export from Kafka needs `mappers` to have a mapper for each topic that a source names, or it raises."""
    if bool(settings.data) == bool(settings.kafka.servers):
        raise InputError("give either --data DIR or --kafka HOST:PORT")
    if settings.data:
        with closing(SqliteLog(existing_folder(settings.data) / LOG_FILE)) as log:
            yield from _without_deleted_users(log.replay)
    else:
        reader = RecordReader(settings, mappers or {})
        with closing(KafkaLog(settings.kafka)) as kafka:
            yield from _without_deleted_users(
                lambda: (interleave(reader.read(fetched, wall_time())[0]) for fetched in kafka.records(reader.topics))
            )


def _without_deleted_users(read: Callable[[], Iterable[list[Event]]]) -> Iterator[bytes]:
    """Reads the log for who was deleted, again for their events if anyone was, and last for the others."""
    cuts = [event for events in read() for event in events if event.type in ("merge", "delete_user")]
    deletions, merges = ([event for event in cuts if event.type == kind] for kind in ("delete_user", "merge"))
    related = with_merged_ids((event.owner for event in deletions), merges)

    def numbered() -> Iterator[list[tuple[tuple[str, int] | None, Event]]]:
        """A related user's events go by their number among that user's, which is the same on every read."""
        numbers = defaultdict[str, Iterator[int]](count)
        for events in read():
            owners = [
                None if event.type in ITEM_TYPES or event.owner not in related else event.owner for event in events
            ]
            yield [
                ((owner, next(numbers[owner])) if owner else None, event)
                for owner, event in zip(owners, events, strict=True)
            ]

    deleted = deleted_events(pair for pairs in numbered() for pair in pairs if pair[0]) if related else set()
    for pairs in numbered():
        kept = [event for place, event in pairs if place not in deleted and event.type not in (ERASED, DEFINITION)]
        yield encode_events([replace(event, undated=False) if event.undated else event for event in kept])
