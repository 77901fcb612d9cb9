"""What the SQLite store and log share: a synced connection, and its errors as ours."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from freshrec.core.errors import StateError, Unavailable
from freshrec.core.ports import FORMAT, check_format

OLDEST_SQLITE = (3, 35)  # which has `ON CONFLICT` with no target


class Database:
    """`schema` is for a new file. `additions` are for one of an earlier format, and leave it readable as that."""

    def __init__(self, path: Path | None, schema: str, additions: str = "") -> None:
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise StateError(
                f"this Python has SQLite {sqlite3.sqlite_version}, and freshrec needs 3.35 or later; "
                "upgrade the system's SQLite, or use a Python that brings its own"
            )
        self.name = str(path or ":memory:")
        self._lock = threading.RLock()
        with self._errors():
            self._connection = sqlite3.connect(self.name, timeout=30, isolation_level=None, check_same_thread=False)
            if stored := self._connection.execute("PRAGMA user_version").fetchone()[0]:
                check_format(stored, self.name)
            self._connection.executescript(
                "PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                "PRAGMA secure_delete = ON; PRAGMA cache_size = -65536; PRAGMA journal_size_limit = 67108864;"
            )
            if not stored:
                self._connection.executescript(f"BEGIN; {schema}; PRAGMA user_version = {FORMAT}; COMMIT")
            elif stored < FORMAT:
                self._connection.executescript(additions)

    @property
    def is_busy(self) -> bool:
        """Whether another thread is using the connection."""
        if is_free := self._lock.acquire(blocking=False):
            self._lock.release()
        return not is_free

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        with self._lock, self._errors():
            if self._connection.in_transaction:
                yield self._connection
                return
            with self._connection as connection:
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection

    def query(self, sql: str, *parameters: object) -> list[tuple]:
        with self._lock, self._errors():
            return self._connection.execute(sql, parameters).fetchall()

    def scrub(self) -> None:
        """Empties the write-ahead log, where deleted rows linger."""
        with self._lock:
            self.query("PRAGMA busy_timeout = 200")  # a backup may be reading; then a later checkpoint does it
            self.query("PRAGMA wal_checkpoint(TRUNCATE)")
            self.query("PRAGMA busy_timeout = 30000")

    def size(self) -> int:
        pages, free, size = (
            self.query(f"PRAGMA {name}")[0][0] for name in ("page_count", "freelist_count", "page_size")
        )
        return (pages - free) * size

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise Unavailable(f"{self.name}: {error}") from None
        except sqlite3.DatabaseError as error:
            raise StateError(f"{self.name}: {error}") from None
