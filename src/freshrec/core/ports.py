"""The ports: the store, whose adapters all pass one contract test, and the mapper of a source topic."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import msgspec

from freshrec.core.errors import StateError
from freshrec.core.intake import Rejection

FORMAT = 2  # of everything that a store, a log or a backup holds
KEPT_REJECTIONS = 200
INBOX_PAGE = 32
SNAPSHOT_CHUNK = 4 << 20

ROW_TABLES = ("recent", "older", "notes", "examples", "models")
Rows = dict[str, dict[str, bytes | None]]  # by table and key; None deletes


def check_format(stored: int, place: str) -> None:
    if stored > FORMAT:
        raise StateError(f"{place} has format {stored}, and this freshrec reads up to {FORMAT}; upgrade freshrec")


class Position(NamedTuple):
    """A place in the changelog. The token tells it from an entry of the same number that a rollback removed."""

    number: int = 0
    token: str = ""


class ChangelogEntry(NamedTuple):
    position: Position
    previous: str  # the token of the entry before it
    changes: bytes


class Commit(msgspec.Struct):
    """One atomic write. It happens only if each cursor in `expected` still has that value ("" for none)."""

    expected: dict[str, str] = {}
    cursors: dict[str, str] = {}
    rows: Rows = {}
    changes: bytes | None = None  # becomes the next changelog entry
    forwarded: dict[int, bytes] = {}  # joins the end of each shard's inbox
    consumed: dict[int, int] = {}  # how many messages leave the front of each shard's inbox
    rejections: list[Rejection] = []


class Frozen(NamedTuple):
    """A store as of one moment."""

    cursors: dict[str, str]
    head: Position
    inbox_messages: list[bytes]  # of all shards
    rows: Iterator[Rows]  # to be applied in order


class Conflict(Exception):
    """A cursor had moved, so nothing was written: the writer's memory is stale."""


class Store(Protocol):
    """Users' rows, cursors, inboxes, and the snapshot and changelog of the shared models.

    A method raises `Unavailable` when it cannot work now. A commit that raised it may still have been written.
    """

    def commit(self, commit: Commit) -> Position:
        """Writes the commit, and returns the changelog's head after it."""

    def cursors(self) -> dict[str, str]: ...

    def read(self, tables: Sequence[str], keys: Sequence[str]) -> list[list[bytes | None]]:
        """Each key's row in each table, all as of one moment."""

    def count(self, table: str) -> int: ...

    def lowest(self, table: str, count: int) -> list[str]:
        """About `count` keys whose rows sort first, or nearly."""

    def scan(self, table: str) -> Iterator[Mapping[str, bytes]]: ...

    def freeze(self) -> AbstractContextManager[Frozen]:
        """Gives the store as of this moment, while writers go on."""

    def head(self) -> Position: ...

    def entries(self, after: int, wait: float = 0) -> list[ChangelogEntry]:
        """Some of the changelog's entries past that number, in order. Waits that many seconds for the first."""

    def snapshot(self) -> tuple[Position, bytes | dict[str, Any]] | None:
        """The bytes that `compact` was given, or the arrays by name where the store keeps them in a file."""

    def compact(self, position: Position, snapshot: bytes) -> None:
        """Stores the shared models as of `position`, unless a later snapshot is there, and trims the changelog."""

    def inboxes(self, shards: Sequence[int]) -> dict[int, list[bytes]]:
        """The first `INBOX_PAGE` messages of each inbox that has any."""

    def rejections(self) -> list[Rejection]:
        """The latest `KEPT_REJECTIONS`, newest first."""

    def size(self) -> tuple[int, int | None]:
        """The bytes in use, and the most that there may be."""

    def close(self) -> None: ...


class RecordMapper(Protocol):
    """Turns the Kafka records of one source topic into raw events."""

    def map(self, records: Sequence[Any]) -> list[list[object]]:
        """Returns each record's raw events. Raises `Unavailable` if the records cannot be decoded now."""
