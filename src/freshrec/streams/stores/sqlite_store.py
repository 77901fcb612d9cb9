"""The state store of the embedded runtime."""

import secrets
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import msgspec

from freshrec.core.errors import StateError
from freshrec.core.intake import Rejection
from freshrec.core.ports import (
    INBOX_PAGE,
    KEPT_REJECTIONS,
    ROW_TABLES,
    SNAPSHOT_CHUNK,
    ChangelogEntry,
    Commit,
    Conflict,
    Frozen,
    Position,
    Rows,
)
from freshrec.online_models.structures.slots import State
from freshrec.streams.stores.array_files import ArrayFiles
from freshrec.streams.stores.sqlite import Database

_SCHEMA = """
CREATE TABLE cursors (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE recent (key TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE older (key TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE notes (key TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE examples (key TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE models (key TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE stream (number INTEGER PRIMARY KEY, token TEXT, previous TEXT, changes BLOB);
CREATE TABLE head (number INTEGER, token TEXT);
INSERT INTO head VALUES (0, '');
CREATE TABLE snapshot (part INTEGER PRIMARY KEY, number INTEGER, token TEXT, data BLOB);
CREATE TABLE inboxes (id INTEGER PRIMARY KEY, shard INTEGER, message BLOB);
CREATE TABLE rejections (id INTEGER PRIMARY KEY, rejection BLOB)
"""
_SINCE_FORMAT_1 = "CREATE TABLE IF NOT EXISTS examples (key TEXT PRIMARY KEY, value BLOB NOT NULL)"
_PAGE = 500
_SNAPSHOT = "snapshot"


class MissingSnapshot(StateError):
    """Inside `freeze`, it may only mean that a later snapshot has replaced the file."""


class SqliteStore:
    """A store in an SQLite file, with `files` beside it for large arrays. With no path it is in memory."""

    def __init__(self, path: Path | None, preloads: bool = False) -> None:
        self.database = Database(path, _SCHEMA, _SINCE_FORMAT_1)
        self.path, self.files = path and path.absolute(), ArrayFiles(path, preloads) if path else None

    def commit(self, commit: Commit) -> Position:
        with self.database.transaction(write=True) as db:
            cursors = self.cursors()
            if any(cursors.get(name, "") != value for name, value in commit.expected.items()):
                raise Conflict
            db.executemany("REPLACE INTO cursors VALUES (?, ?)", commit.cursors.items())
            for table, rows in commit.rows.items():
                _write_rows(db, table, rows)
            for shard, count in commit.consumed.items():
                first = "SELECT id FROM inboxes WHERE shard = ? ORDER BY id LIMIT ?"
                db.execute(f"DELETE FROM inboxes WHERE id IN ({first})", (shard, count))
            db.executemany("INSERT INTO inboxes (shard, message) VALUES (?, ?)", commit.forwarded.items())
            if commit.rejections:
                encoded = [(msgspec.json.encode(each),) for each in commit.rejections[-KEPT_REJECTIONS:]]
                db.executemany("INSERT INTO rejections (rejection) VALUES (?)", encoded)
                db.execute(
                    "DELETE FROM rejections WHERE id <= (SELECT max(id) FROM rejections) - ?", (KEPT_REJECTIONS,)
                )
            head = self.head()
            if commit.changes is not None:
                previous, head = head.token, Position(head.number + 1, secrets.token_hex(8))
                db.execute("INSERT INTO stream VALUES (?, ?, ?, ?)", (*head, previous, commit.changes))
                db.execute("UPDATE head SET number = ?, token = ?", head)
            return head

    def cursors(self) -> dict[str, str]:
        return dict(self.database.query("SELECT name, value FROM cursors"))

    def read(self, tables: Sequence[str], keys: Sequence[str]) -> list[list[bytes | None]]:
        found: list[dict[str, bytes]] = [{} for _ in tables]
        for start in range(0, len(keys), _PAGE):
            page = keys[start : start + _PAGE]
            for table, key, value in self.database.query(_reading(tuple(tables), len(page)), *page):
                found[table][key] = value
        return [list(map(rows.get, keys)) for rows in found]

    def count(self, table: str) -> int:
        return self.database.query(f"SELECT count(*) FROM {table}")[0][0]

    def lowest(self, table: str, count: int) -> list[str]:
        sql = f"SELECT key FROM {table} ORDER BY substr(value, 1, 8), key LIMIT ?"
        return [key for (key,) in self.database.query(sql, count)]

    def scan(self, table: str) -> Iterator[Mapping[str, bytes]]:
        sql, last = f"SELECT key, value FROM {table} WHERE key > ? ORDER BY key LIMIT ?", ""
        while page := self.database.query(sql, last, _PAGE):
            yield dict(page)
            last = page[-1][0]

    @contextmanager
    def freeze(self) -> Iterator[Frozen]:
        with self.database.transaction():
            messages = [each for (each,) in self.database.query("SELECT message FROM inboxes ORDER BY id")]
            rows: Iterator[Rows] = ({table: dict(page)} for table in ROW_TABLES for page in self.scan(table))
            yield Frozen(self.cursors(), self.head(), messages, rows)

    def head(self) -> Position:
        return Position(*self.database.query("SELECT number, token FROM head")[0])

    def entries(self, after: int, wait: float = 0) -> list[ChangelogEntry]:
        sql = "SELECT number, token, previous, changes FROM stream WHERE number > ? ORDER BY number LIMIT 8"
        if not (found := self.database.query(sql, after)) and wait:
            time.sleep(wait)
            found = self.database.query(sql, after)
        return [
            ChangelogEntry(Position(number, token), previous, changes) for number, token, previous, changes in found
        ]

    def snapshot(self) -> tuple[Position, bytes | State] | None:
        missing = None
        while parts := self.database.query("SELECT number, token, data FROM snapshot ORDER BY part"):
            position, name = Position(*parts[0][:2]), parts[0][2]
            if not (self.files and isinstance(name, str)):
                return position, b"".join(part[2] for part in parts)
            if (arrays := self.files.read(name)) is not None:
                return position, arrays
            if name == missing:
                raise MissingSnapshot(f"{self.database.name}: its snapshot {name} is missing; restore a backup")
            missing = name
        return None

    def snapshot_file(self) -> str:
        """The name of the snapshot's file. It is empty if there is no snapshot, or the database itself holds it."""
        found = self.database.query("SELECT data FROM snapshot WHERE typeof(data) = 'text'")
        return found[0][0] if found else ""

    def compact(self, position: Position, snapshot: bytes) -> None:
        view = memoryview(snapshot)
        self._compact(position, (view[start : start + SNAPSHOT_CHUNK] for start in range(0, len(view), SNAPSHOT_CHUNK)))

    def write_snapshot(self, arrays: State) -> str:
        """Writes a file for `adopt_snapshot`, and returns its name. Any process may, while the writer goes on."""
        assert self.files
        return self.files.write(_SNAPSHOT, arrays)

    def adopt_snapshot(self, position: Position, name: str) -> None:
        """As `compact`, for a file. Only the writer may, and not while another such file is being written."""
        self._compact(position, [name])
        self.delete_unused_snapshots()

    def delete_unused_snapshots(self) -> None:
        if self.files:
            self.files.delete_others(_SNAPSHOT, self.snapshot_file())

    def _compact(self, position: Position, parts: Iterable[memoryview | str]) -> None:
        with self.database.transaction(write=True) as db:
            if not db.execute("SELECT 1 FROM snapshot WHERE number > ? LIMIT 1", (position.number,)).fetchone():
                db.execute("DELETE FROM snapshot")
                db.execute("DELETE FROM stream WHERE number <= ?", (position.number,))
                rows = ((*position, part) for part in parts)
                db.executemany("INSERT INTO snapshot (number, token, data) VALUES (?, ?, ?)", rows)

    def inboxes(self, shards: Sequence[int]) -> dict[int, list[bytes]]:
        sql = f"SELECT message FROM inboxes WHERE shard = ? ORDER BY id LIMIT {INBOX_PAGE}"
        return {shard: [each for (each,) in found] for shard in shards if (found := self.database.query(sql, shard))}

    def rejections(self) -> list[Rejection]:
        found = self.database.query("SELECT rejection FROM rejections ORDER BY id DESC")
        return [msgspec.json.decode(each, type=Rejection) for (each,) in found]

    def size(self) -> tuple[int, int | None]:
        return self.database.size() + (self.files.size() if self.files else 0), None

    def close(self) -> None:
        self.database.close()


@lru_cache(2 * _PAGE)
def _reading(tables: tuple[str, ...], keys: int) -> str:
    """One statement, so that a key's rows are all of one moment."""
    selects = (f"SELECT {number}, key, value FROM {table} WHERE key IN asked" for number, table in enumerate(tables))
    return f"WITH asked AS (VALUES {','.join(['(?)'] * keys)}) {' UNION ALL '.join(selects)}"


def _write_rows(db: sqlite3.Connection, table: str, rows: Mapping[str, bytes | None]) -> None:
    """In the order of the keys, and many to a statement: both are several times as fast."""
    words = [word for key in sorted(rows) if (value := rows[key]) is not None for word in (key, value)]
    for start in range(0, len(words), 2 * _PAGE):
        page = words[start : start + 2 * _PAGE]
        marks = ",".join(["(?, ?)"] * (len(page) // 2))
        db.execute(f"INSERT INTO {table} VALUES {marks} ON CONFLICT DO UPDATE SET value = excluded.value", page)
    gone = [key for key, value in rows.items() if value is None]
    for start in range(0, len(gone), _PAGE):
        keys = gone[start : start + _PAGE]
        db.execute(f"DELETE FROM {table} WHERE key IN ({','.join('?' * len(keys))})", keys)
