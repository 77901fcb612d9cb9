"""A process's copy of the shared models, kept in step with the store's changelog."""

from contextlib import AbstractContextManager, nullcontext, suppress

import msgspec

from freshrec.core.errors import StateError
from freshrec.core.ports import FORMAT, ChangelogEntry, Commit, Conflict, Position, Store, check_format
from freshrec.core.settings import Settings
from freshrec.online_models.changes import AnyChange
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.slots import State

COMPACTION_BYTES = 32 << 20  # the shortest changelog that is worth a snapshot
RESTORING = "restoring"  # a cursor that is set while a backup is being restored
_NO_LOCK = nullcontext()
# An entry is decoded a change at a time, since one call for a large entry would keep other threads waiting.
_split_changes = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
_decode_change = msgspec.msgpack.Decoder(AnyChange).decode


class Drift(Exception):
    """The changelog no longer continues from this copy: it was trimmed, or the store lost its recent past."""


def size_of(snapshot: bytes | State) -> int:
    return len(snapshot) if isinstance(snapshot, bytes) else sum(array.nbytes for array in snapshot.values())


def layout_of(settings: Settings) -> dict[str, object]:
    """The settings that give stored numbers their meaning. Changing one needs a rebuild."""
    return {
        "itemcf.similarity": "iuf" if settings.itemcf.similarity == "iuf" else "conditional or cosine",
        "usercf.history": settings.usercf.history,
        "blend.bits": settings.blend.bits,
        "ranker.bits": settings.ranker.bits,
    }


def claim(store: Store, settings: Settings) -> None:
    """Stamps an empty store with the format and layout, or checks a used one's."""
    layout, cursors = layout_of(settings), store.cursors()
    if "format" not in cursors:
        stamp = {"format": str(FORMAT), "layout": msgspec.json.encode(layout).decode()}
        with suppress(Conflict):  # another process was first
            store.commit(Commit(expected={"format": ""}, cursors=stamp))
        cursors = store.cursors()
    check_format(int(cursors["format"]), "the store")
    check_layout(cursors, settings)


def check_restored(store: Store) -> None:
    if store.cursors().get(RESTORING):
        raise StateError(
            "a restore into this store has not finished; if it was interrupted, empty it and restore again"
        )


def check_layout(cursors: dict[str, str], settings: Settings) -> None:
    layout = layout_of(settings)
    for name, stored in msgspec.json.decode(cursors["layout"]).items():
        if layout[name] != stored:
            raise StateError(f"the store was built with {name} = {stored}; set that again, or rebuild from the log")


class Replica:
    """The shared models, loaded from the snapshot and the changelog after it. After a `Drift`, make a new replica."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._store = store
        self._own: set[str] = set()  # entries that this process wrote, and so has applied already
        self.is_stale = False  # the models hold something that the changelog never will
        claim(store, settings)
        while True:
            self.models, self.position = SharedModels(settings), Position()
            self._snapshot_bytes = self._changelog_bytes = 0
            if stored := store.snapshot():
                self.position, self._snapshot_bytes = stored[0], size_of(stored[1])
                self.models.load(stored[1])
            del stored
            self.snapshot_position = self.position
            try:
                self.catch_up()
                return
            except Drift:
                if (stored := store.snapshot()) is None or stored[0] == self.snapshot_position:
                    raise StateError("the store's changelog has a gap; restore a backup") from None

    def catch_up(self) -> bool:
        """Applies all that the changelog holds now. Returns whether there was anything."""
        start = self.position
        self.advance_to(self._store.head())
        return self.position != start

    def advance_to(self, head: Position) -> None:
        if self.is_stale or (head.number <= self.position.number and head != self.position):
            raise Drift
        while self.position.number < head.number:
            if not (entries := self._store.entries(self.position.number)):
                raise Drift
            self.apply(entries[: head.number - self.position.number])
        if self._own:  # the store has lost an entry that this copy reflects
            raise Drift

    def follow(self, lock: AbstractContextManager, wait: float) -> None:
        """Waits for the next entries, and applies each change under the lock."""
        self.apply(entries := self._store.entries(self.position.number, wait), lock)
        if entries or (head := self._store.head()) == self.position:
            return
        if head.number <= self.position.number or not self._store.entries(self.position.number):
            raise Drift

    def apply(self, entries: list[ChangelogEntry], lock: AbstractContextManager = _NO_LOCK) -> None:
        for position, previous, changes in entries:
            if previous != self.position.token:
                raise Drift
            if position.token in self._own:
                self._own.remove(position.token)
            else:
                for change in map(_decode_change, _split_changes(changes)):
                    with lock:
                        self.models.apply(change)
            self.position = position
            self._changelog_bytes += len(changes)

    def wrote(self, position: Position, size: int) -> None:
        """Notes an entry whose changes this process made."""
        if position.number == self.position.number + 1:
            self.position = position
            self._changelog_bytes += size
        else:
            self._own.add(position.token)

    def compaction_is_due(self, shortest: int = COMPACTION_BYTES, *, share: float = 1.0) -> bool:
        """Whether the changelog has outgrown a `share` of the snapshot, and so slows each start."""
        is_long = self._changelog_bytes > max(shortest, share * self._snapshot_bytes)
        return is_long and not self._own and not self.is_stale

    def take_snapshot(self) -> tuple[Position, bytes]:
        """Dumps the models, which must hold no change that the changelog lacks."""
        snapshot = self.models.dump()
        self.begin_compaction()
        self.end_compaction(self.position, len(snapshot))
        return self.position, snapshot

    def begin_compaction(self) -> None:
        self._changelog_bytes = 0

    def end_compaction(self, position: Position, size: int) -> None:
        self.snapshot_position, self._snapshot_bytes = position, size
