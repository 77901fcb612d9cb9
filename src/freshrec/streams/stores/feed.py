"""The feed: what the embedded writer has changed since its last commit, in memory that its followers share.

The store trails the writer by up to a checkpoint. So a follower loads the store, and reads the feed from the offset
that the last commit names. The writer only appends, and never waits for a follower: one that falls behind the oldest
entry loads the store again. The memory has no name, and is freed with the last process. It needs Linux.
"""

import mmap
import os
import secrets

import msgspec

from freshrec.core.ports import Rows
from freshrec.online_models.changes import AnyChange
from freshrec.streams.stores.replica import Drift
from freshrec.streams.stores.shared_memory import shared_words

CURSOR = "feed"
KEPT_BYTES = 16 << 20  # of entries that the store already reflects, for a follower that is briefly behind

# The header is a page of 64-bit words, which the writer alone sets. All but the first are offsets, which only rise.
_TOKEN, _START, _WRITTEN, _SEALED, _ACKNOWLEDGED, _END = range(6)
_LENGTH_BYTES = 8


class FeedEntry(msgspec.Struct, array_like=True, gc=False):
    rows: Rows
    changes: list[AnyChange]
    is_sealed: bool  # it is the last entry of a commit


_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(FeedEntry).decode


class Feed:
    def __init__(self, file: int) -> None:
        """`file` is from `os.memfd_create`. The writer opens it first."""
        self.file, self._header = file, shared_words(file, mmap.PAGESIZE // 8)
        if not self._header[_END]:
            self._header[_TOKEN] = secrets.randbits(63)
            for word in (_START, _WRITTEN, _SEALED, _ACKNOWLEDGED, _END):
                self._header[word] = mmap.PAGESIZE

    @property
    def written(self) -> int:
        """The store reflects all before this offset."""
        return self._header[_WRITTEN]

    @property
    def sealed(self) -> int:
        """The store reflects nothing after this offset."""
        return self._header[_SEALED]

    @property
    def acknowledged(self) -> int:
        """All events that have been acknowledged lie before this offset."""
        return self._header[_ACKNOWLEDGED]

    @property
    def end(self) -> int:
        return self._header[_END]

    def append(self, entry: FeedEntry) -> None:
        encoded = _encode(entry)
        record = len(encoded).to_bytes(_LENGTH_BYTES) + encoded
        if os.pwrite(self.file, record, self.end) < len(record):
            raise MemoryError("the feed of the followers cannot grow")
        self._header[_END] += len(record)
        if entry.is_sealed:
            self._header[_SEALED] = self.end

    def acknowledge(self) -> None:
        self._header[_ACKNOWLEDGED] = self.end

    def restart(self) -> None:
        """Makes all followers load the store again, once it has a commit that names an offset from here on."""
        self._trim(self.end + 1)
        self._header[_END] += 1
        self.acknowledge()

    def cursor(self) -> str:
        """The value of `CURSOR` for a commit of all entries so far."""
        return f"{self._header[_TOKEN]}:{self.end}"

    def note_written(self, cursor: str) -> None:
        """Frees what a commit with that cursor has made needless."""
        self._header[_WRITTEN] = offset = self.offset_of(cursor)
        self._trim(min(offset, self.end - KEPT_BYTES))

    def offset_of(self, cursor: str) -> int:
        """Raises `Drift` if the feed does not go on from a commit with that cursor."""
        token, _, offset = cursor.partition(":")
        if token != str(self._header[_TOKEN]) or int(offset) < self._header[_START]:
            raise Drift
        return int(offset)

    def read(self, offset: int) -> tuple[FeedEntry, int]:
        """The entry at an offset before `end`, and the next one's offset. Raises `Drift` if it has been freed."""
        size = int.from_bytes(self._read(offset, _LENGTH_BYTES))
        return _decode(
            memoryview(self._read(offset, _LENGTH_BYTES + size))[_LENGTH_BYTES:]
        ), offset + _LENGTH_BYTES + size

    def _read(self, offset: int, size: int) -> bytes:
        found = os.pread(self.file, size, offset)
        if offset < self._header[_START]:  # checked afterwards, since freed memory reads as zeros
            raise Drift
        return found

    def _trim(self, start: int) -> None:
        first = self._header[_START] // mmap.PAGESIZE * mmap.PAGESIZE
        if start > self._header[_START]:
            self._header[_START] = start
            if size := (min(start, self.end) - first) // mmap.PAGESIZE * mmap.PAGESIZE:
                with mmap.mmap(self.file, size, offset=first) as freed:
                    freed.madvise(mmap.MADV_REMOVE)
