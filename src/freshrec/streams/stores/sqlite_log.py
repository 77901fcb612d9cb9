"""The event log of the embedded runtime. A row holds one batch as JSON Lines; a position counts events."""

import sqlite3
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from freshrec.core.events import ERASED, ITEM_TYPES, Event
from freshrec.core.intake import cut, decode_events, encode_events, sizes_of
from freshrec.core.keys import key_of, keys_of
from freshrec.streams.stores.erasure import deleted_events
from freshrec.streams.stores.sqlite import Database

_SCHEMA = """
CREATE TABLE batches (stop INTEGER PRIMARY KEY, start INTEGER, users BLOB, events BLOB);
CREATE TABLE marks (name TEXT PRIMARY KEY, value INTEGER);
CREATE TABLE erasures (position INTEGER, user TEXT)
"""
_ROW_BYTES = 2 << 20


def _user_hashes(users: list[str]) -> bytes:
    """Lets an erasure pass over the batches that cannot hold its user."""
    return keys_of(users).astype(np.uint32).tobytes()


class SqliteLog:
    def __init__(self, path: Path) -> None:
        self.database = Database(path, _SCHEMA)
        self.end: int = self.database.query("SELECT coalesce(max(stop), 0) FROM batches")[0][0]

    @property
    def start(self) -> int:
        """The position of the oldest event that it still holds, or 0 if it is empty."""
        first = self.database.query("SELECT start FROM batches ORDER BY stop LIMIT 1")
        return first[0][0] if first else 0

    def append(self, events: list[Event], marks: dict[str, int] | None = None) -> None:
        with self.database.transaction(write=True) as db:
            for span in cut(sizes_of(events), _ROW_BYTES):
                part, start = events[span], self.end + span.start
                users = {event.user or "" for event in part} | {event.merged_from or "" for event in part}
                row = start + len(part), start, _user_hashes(list(users)), encode_events(part)
                db.execute("INSERT INTO batches VALUES (?, ?, ?, ?)", row)
            erasures = [(self.end + n, event.user) for n, event in enumerate(events, 1) if event.type == "delete_user"]
            db.executemany("INSERT INTO erasures VALUES (?, ?)", erasures)
            db.executemany("REPLACE INTO marks VALUES (?, ?)", (marks or {}).items())
        self.end += len(events)

    def replay(self, after: int = 0) -> Iterator[list[Event]]:
        sql = "SELECT start, stop, events FROM batches WHERE stop > ? ORDER BY stop LIMIT 1"
        while found := self.database.query(sql, after):
            [(start, stop, lines)] = found
            yield decode_events(lines.split(b"\n", after - start)[-1] if after > start else lines)
            after = stop

    def mark(self, name: str) -> int:
        return self.database.query("SELECT coalesce(max(value), 0) FROM marks WHERE name = ?", name)[0][0]

    def marks(self) -> dict[str, int]:
        return dict(self.database.query("SELECT name, value FROM marks"))

    def begin_at(self, position: int) -> None:
        """Moves the end of a log that is behind its store, as after a restore."""
        self.end = max(self.end, position)

    def has_erasures(self) -> bool:
        return bool(self.database.query("SELECT 1 FROM erasures LIMIT 1"))

    def erase_deleted_users(self) -> None:
        """Blanks each deleted user's events, and those of ids merged into theirs. Call once the store has them all."""
        with self.database.transaction(write=True) as db:
            related = _related_events(db, {user for (user,) in db.execute("SELECT user FROM erasures")})
            for stop, places in groupby(sorted(deleted_events(sorted(related.items()))), key=lambda place: place[0]):
                events = _batch(db, stop)
                for _, index in places:
                    event = events[index]
                    key = str(key_of(event.owner)) if event.type == "delete_user" else None
                    events[index] = Event(ERASED, time=event.time, id=key, undated=event.undated)
                db.execute("UPDATE batches SET events = ? WHERE stop = ?", (encode_events(events), stop))
            db.execute("DELETE FROM erasures")
        self.database.scrub()

    def trim(self, budget: int, stored: int) -> None:
        """Past the budget, drops the oldest batches among those that the store already reflects."""
        while self.database.size() > budget:
            sql = "DELETE FROM batches WHERE stop IN (SELECT stop FROM batches WHERE stop < ? ORDER BY stop LIMIT 16)"
            with self.database.transaction(write=True) as db:
                if not db.execute(sql, (stored,)).rowcount:
                    return

    def close(self) -> None:
        self.database.close()


def _batch(db: sqlite3.Connection, stop: int) -> list[Event]:
    return decode_events(db.execute("SELECT events FROM batches WHERE stop = ?", (stop,)).fetchone()[0])


def _related_events(db: sqlite3.Connection, users: set[str]) -> dict[tuple[int, int], Event]:
    """The events of some users and of all ids that were merged into theirs, by their batch and their place in it."""
    related, waiting = {}, set(users)
    while waiting:
        sql = "SELECT stop FROM batches WHERE instr(users, ?)"
        stops = {stop for user in waiting for (stop,) in db.execute(sql, (_user_hashes([user]),))}
        sources = set()
        for stop in stops:
            for index, event in enumerate(_batch(db, stop)):
                if event.owner in waiting and event.type not in ITEM_TYPES:
                    related[stop, index] = event
                if event.type == "merge" and event.user in waiting:
                    sources.add(event.owner)
        waiting, users = sources - users, users | sources
    return related
