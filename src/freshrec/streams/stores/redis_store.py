"""The state store of the scaled-out runtime."""

import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.resources import files
from itertools import chain
from typing import Any

import msgspec

from freshrec.core.errors import InputError, StateError, Unavailable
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
from freshrec.core.settings.cluster import RedisSettings
from freshrec.streams.stores.redis_connections import CommandRefused, RedisConnections
from freshrec.streams.stores.redis_url import parse_redis_url

_COMMIT, _COMPACT, _READ = ((files(__package__) / f"{name}.lua").read_bytes() for name in ("commit", "compact", "read"))
_BEGIN_BACKUP = "return redis.call('HSETNX', KEYS[1], '', '') == 1 and redis.call('EXPIRE', KEYS[1], ARGV[1])"
_OLDEST_REDIS = (6, 2)
_WORDS = 4000  # in one command; Lua's `unpack` takes no more than 8,000
_SAMPLE = 20_000
_UPLOAD_SECONDS = 600
_BACKUP_SECONDS = 300


class RedisStore:
    def __init__(self, settings: RedisSettings, timeout: float = 20) -> None:
        if not settings.url:
            raise InputError("no Redis is set; give --redis URL")
        self._address = parse_redis_url(settings.url)
        self._connections = RedisConnections(self._address, timeout)
        self._prefix = f"{settings.prefix}:"
        self._shows_info = True

    def commit(self, commit: Commit) -> Position:
        script = _Script(self._prefix)
        script.add("hash", "cursors", "HSET", list(chain.from_iterable(commit.cursors.items())))
        for table, rows in commit.rows.items():
            written = [word for row in rows.items() if row[1] is not None for word in row]
            script.add("hash", f"rows:{table}", "HSET", written)
            if len(written) < 2 * len(rows):
                script.add("hash", f"rows:{table}", "HDEL", [key for key, value in rows.items() if value is None])
        for shard, count in commit.consumed.items():
            script.add("list", f"inbox:{shard}", "LTRIM", [count, -1])
        for shard, message in commit.forwarded.items():
            script.add("list", f"inbox:{shard}", "RPUSH", [message])
        if commit.rejections:
            script.add(
                "list", "rejections", "LPUSH", list(map(msgspec.json.encode, commit.rejections[-KEPT_REJECTIONS:]))
            )
            script.add("list", "rejections", "LTRIM", [0, KEPT_REJECTIONS - 1])
        expected: list[Any] = [len(commit.expected), *chain.from_iterable(commit.expected.items())]
        entry: list[Any] = ["", ""] if commit.changes is None else [secrets.token_hex(8), commit.changes]
        arguments = [*script.types.values(), *expected, *entry, *script.words]
        head = self._eval(_COMMIT, list(script.types), arguments)
        if not head:
            raise Conflict
        return Position(head[0], head[1].decode())

    def cursors(self) -> dict[str, str]:
        return _texts(self._send([("HGETALL", self._key("cursors"))])[0])

    def read(self, tables: Sequence[str], keys: Sequence[str]) -> list[list[bytes | None]]:
        if not keys:
            return [[] for _ in tables]
        names = [self._key(f"rows:{table}") for table in tables]
        if len(tables) == 1:
            return self._send([("HMGET", *names, *keys)])
        return self._eval(_READ, names, keys)

    def count(self, table: str) -> int:
        return self._send([("HLEN", self._key(f"rows:{table}"))])[0]

    def lowest(self, table: str, count: int) -> list[str]:
        """The lowest eighth of a random sample, at most: an index of all users would double their cost."""
        size = min(8 * count, _SAMPLE)
        words = self._send([("HRANDFIELD", self._key(f"rows:{table}"), size, "WITHVALUES")])[0]
        ordered = sorted(zip(words[1::2], words[::2], strict=True))
        return [key.decode() for _, key in ordered[: size // 8]]

    def scan(self, table: str) -> Iterator[Mapping[str, bytes]]:
        """A row that is there throughout comes at least once."""
        return self._scan(f"rows:{table}")

    @contextmanager
    def freeze(self) -> Iterator[Frozen]:
        """Rows are read as they are, and then those that have changed are put back as commit.lua noted them."""
        backup, shards = self._key("backup"), range(int(self.cursors().get("shards", 0)))
        begin = ("EVAL", _BEGIN_BACKUP, 1, backup, _BACKUP_SECONDS)
        read = [("HGETALL", self._key("cursors")), ("HMGET", self._key("head"), "number", "token")]
        inboxes = [("LRANGE", self._key(f"inbox:{shard}"), 0, -1) for shard in shards]
        is_first, words, head, *messages = self._send([("MULTI",), begin, *read, *inboxes, ("EXEC",)])[-1]
        if not is_first:
            raise Unavailable(f"another backup is running, or ended abruptly less than {_BACKUP_SECONDS} s ago")
        try:
            yield Frozen(_texts(words), _position(head), list(chain.from_iterable(messages)), self._frozen_rows())
        finally:
            self._send([("UNLINK", backup)])

    def _frozen_rows(self) -> Iterator[Rows]:
        for table in (*ROW_TABLES, None):
            for page in self._scan(f"rows:{table}" if table else "backup"):
                if not self._send([("EXPIRE", self._key("backup"), _BACKUP_SECONDS)])[0]:
                    raise Unavailable("the backup paused too long, and Redis stopped noting changes for it")
                yield {table: dict(page)} if table else _undone(page)

    def _scan(self, name: str) -> Iterator[Mapping[str, bytes]]:
        cursor = None
        while cursor != b"0":
            [(cursor, words)] = self._send([("HSCAN", self._key(name), cursor or 0, "COUNT", 500)])
            yield dict(zip(map(bytes.decode, words[::2]), words[1::2], strict=True))

    def head(self) -> Position:
        return _position(self._send([("HMGET", self._key("head"), "number", "token")])[0])

    def entries(self, after: int, wait: float = 0) -> list[ChangelogEntry]:
        block = ("BLOCK", max(int(wait * 1000), 1)) if wait else ()
        [found] = self._send([("XREAD", "COUNT", 16, *block, "STREAMS", self._key("stream"), f"{after}-0")])
        return [
            ChangelogEntry(Position(int(number[:-2]), token.decode()), previous.decode(), changes)
            for number, (_, token, _, previous, _, changes) in (found[0][1] if found else ())
        ]

    def snapshot(self) -> tuple[Position, bytes] | None:
        """Reads a part at a time, so that Redis buffers no second copy, and starts again after a compaction."""
        key = self._key("snapshot")
        while True:
            position, length = self._send([("LRANGE", key, 0, 1), ("LLEN", key)])
            if not position:
                return None
            parts = [self._send([("LINDEX", key, index)])[0] for index in range(2, length)]
            if self._send([("LRANGE", key, 0, 1)])[0] == position:
                return Position(int(position[0]), position[1].decode()), b"".join(parts)

    def compact(self, position: Position, snapshot: bytes) -> None:
        """The changelog keeps its entries since the previous snapshot, so that a briefly slow reader need not reload.

        A Redis that is half full keeps no such margin: workers that pause for memory take no snapshot to free it.
        """
        used, limit = _memory(self._info())
        keeps_margin = limit is None or used + len(snapshot) < limit / 2
        upload = self._key(f"upload:{secrets.token_hex(8)}")
        starts = range(0, len(snapshot), SNAPSHOT_CHUNK)
        try:
            self._send([("RPUSH", upload, *position), ("EXPIRE", upload, _UPLOAD_SECONDS)])
            for start in starts:
                self._send([("RPUSHX", upload, snapshot[start : start + SNAPSHOT_CHUNK])])
        finally:  # the script drops an upload that is not whole
            keys = [upload, self._key("snapshot"), self._key("stream")]
            self._eval(_COMPACT, keys, [2 + len(starts), int(keeps_margin)])

    def inboxes(self, shards: Sequence[int]) -> dict[int, list[bytes]]:
        found = self._send([("LRANGE", self._key(f"inbox:{shard}"), 0, INBOX_PAGE - 1) for shard in shards])
        return {shard: messages for shard, messages in zip(shards, found, strict=True) if messages}

    def inbox_lengths(self, shards: Sequence[int]) -> list[int]:
        return self._send([("LLEN", self._key(f"inbox:{shard}")) for shard in shards])

    def rejections(self) -> list[Rejection]:
        [found] = self._send([("LRANGE", self._key("rejections"), 0, -1)])
        return [msgspec.json.decode(each, type=Rejection) for each in found]

    def size(self) -> tuple[int, int | None]:
        """Also checks that Redis is recent enough, and will not evict: a lost row would be a silently wrong count."""
        info = self._info()
        if (version := info.get("redis_version")) and tuple(map(int, re.findall(r"\d+", version))) < _OLDEST_REDIS:
            raise StateError(f"Redis has version {version}; freshrec needs 6.2 or later")
        policy = info.get("maxmemory_policy") or self._address.declared_policy
        if policy is None:
            raise StateError(
                "Redis does not show its maxmemory-policy in INFO; set it to noeviction with your provider, "
                "and confirm that by adding ?maxmemory_policy=noeviction to the Redis URL"
            )
        if policy != "noeviction":
            raise StateError(f"Redis has maxmemory-policy {policy}; set it to noeviction")
        return _memory(info)

    def close(self) -> None:
        self._connections.close()

    def _key(self, name: str) -> str:
        return self._prefix + name

    def _info(self) -> dict[str, str]:
        """A managed Redis may leave out any field, or refuse the command."""
        if not self._shows_info:
            return {}
        try:
            text = b"\n".join(self._send([("INFO", "server"), ("INFO", "memory")])).decode(errors="replace")
        except CommandRefused:
            self._shows_info = False
            return {}
        return dict(line.split(":", 1) for line in text.splitlines() if ":" in line)

    def _eval(self, script: bytes, keys: Sequence[str], arguments: Sequence[object]) -> Any:
        """Sends the script's text, since a new primary may not know its digest."""
        return self._send([("EVAL", script, len(keys), *keys, *arguments)])[0]

    def _send(self, commands: list[tuple]) -> list[Any]:
        return self._connections.send(commands)


class _Script:
    """The keys and commands of commit.lua."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.types = {f"{prefix}cursors": "hash", f"{prefix}head": "hash", f"{prefix}stream": "stream"}
        self.types[f"{prefix}backup"] = "hash"
        self.words: list[Any] = []

    def add(self, kind: str, name: str, command: str, words: Sequence[object]) -> None:
        for start in range(0, len(words), _WORDS):
            part = words[start : start + _WORDS]
            self.types[self._prefix + name] = kind
            self.words += (len(part) + 2, command, self._prefix + name)
            self.words += part


def _texts(words: list[bytes]) -> dict[str, str]:
    return dict(zip(map(bytes.decode, words[::2]), map(bytes.decode, words[1::2]), strict=True))


def _memory(info: Mapping[str, str]) -> tuple[int, int | None]:
    return int(info.get("used_memory", 0)), int(info.get("maxmemory", 0)) or None


def _position(head: list[bytes | None]) -> Position:
    return Position(int(head[0] or 0), (head[1] or b"").decode())


def _undone(notes: Mapping[str, bytes]) -> Rows:
    rows: Rows = {}
    for name, note in notes.items():
        if name:
            table, _, key = name.partition(":")
            rows.setdefault(table, {})[key] = note[1:] if note[:1] == b"+" else None
    return rows
